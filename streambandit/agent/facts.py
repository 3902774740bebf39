"""What one batch did: the unit of the journal, and the source of recovery, sinks and export."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from ..config import plain_value
from ..errors import EventError
from ..events import CancelEvent, ContextEvent, Decision, Outcome, RewardEvent, encoder
from ..kernels import Floats, Records
from ..spaces import Space
from .join import CHOOSE
from .squeeze import is_squeezed, squeeze, unsqueeze
from .tasks import NO_DENSITY

_WORTH_SQUEEZING = 1 << 13  # bytes; a small commit waits for the disk however small it is
_FIELDS = 7  # of each batch in a commit
STEP = np.dtype([("number", "i8"), ("reward", "f8"), ("delay", "f4"), ("event", "i4"), ("kind", "i1")])


class Advance(Struct, tag="advance", tag_field="type", gc=False):
    """Moves the clock on trust, so no source may send it."""

    time: float | str


Entry = ContextEvent | RewardEvent | CancelEvent | Outcome | Advance
_pack = msgspec.msgpack.Encoder(enc_hook=plain_value, decimal_format="number").encode
_unpack = msgspec.msgpack.Decoder(Entry).decode
_unpack_all = msgspec.msgpack.Decoder(list[Entry]).decode


def plain_copy(event: Any) -> Entry:
    """A caller's event as the journal will give it back, so that recovery sees just what was processed."""
    try:
        copy: Entry = _unpack(_pack(event))
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise EventError(f"the event is not sound: {error}") from None
    return copy


class Facts(Struct):
    events: list[Any]  # those that passed the checks, with ids filled in and times in seconds
    arrival: float  # the time of events that have none
    backlog: bool
    steps: Records  # the join's tasks, in order
    drawn: Floats  # the propensity and action of each new decision

    def fields(self) -> tuple[Any, ...]:
        """What `encode_facts` takes. It holds on to no event."""
        try:
            events, as_json = _pack(self.events), False
        except OverflowError:  # MessagePack is faster, but has no integers past 64 bits
            events, as_json = encoder.encode(self.events), True
        steps, drawn = self.steps.view(np.uint8).data, self.drawn.reshape(-1).view(np.uint8).data
        return events, as_json, self.arrival, self.backlog, steps, self.drawn.shape, drawn

    @classmethod
    def decode(cls, data: bytes | memoryview) -> "Facts":
        """As one batch, however many were encoded."""
        fields = msgspec.msgpack.decode(unsqueeze(data) if is_squeezed(data) else data)
        events, steps, drawn = list[Any](), [], []
        for at in range(0, len(fields), _FIELDS):
            packed, as_json, arrival, backlog, step_bytes, shape, drawn_bytes = fields[at : at + _FIELDS]
            steps.append(np.frombuffer(step_bytes, STEP).copy())
            steps[-1]["event"] += len(events)
            events += msgspec.json.decode(packed, type=list[Entry]) if as_json else _unpack_all(packed)
            drawn.append(np.frombuffer(drawn_bytes).reshape(shape))
        return cls(events, arrival, backlog, np.concatenate(steps), np.concatenate(drawn))

    def deciders(self) -> list[int]:
        """Which events got a new decision."""
        return self.steps["event"][self.steps["kind"] == CHOOSE].tolist()  # type: ignore[no-any-return]

    def decisions(self, space: Space) -> list[Decision]:
        events, arrival = [self.events[at] for at in self.deciders()], self.arrival
        times = [arrival if event.time is None else event.time for event in events]
        return list(make_decisions(space, events, times, self.drawn))


def encode_facts(batches: list[tuple[Any, ...]]) -> bytes:
    """From the `fields` of batches that came one after another, with the same arrival."""
    data = _pack(list(chain.from_iterable(batches)))
    return squeeze(data) if len(data) >= _WORTH_SQUEEZING else data


class Processed(NamedTuple):
    """`refusals` and `repeats` are keyed by position among the events that were given."""

    facts: Facts
    refusals: dict[int, EventError]
    repeats: dict[int, Decision]
    positions: Sequence[int]  # of the events in `facts`
    given: int


def answers(processed: Processed, space: Space) -> list[Decision | EventError | None]:
    """What to tell the sender of each event."""
    facts, refusals, repeats, positions, given = processed
    found: list[Decision | EventError | None] = [None] * given
    for at, decision in zip(facts.deciders(), facts.decisions(space), strict=True):
        found[positions[at]] = decision
    for at, answer in (refusals | repeats).items():
        found[at] = answer
    return found


def make_decisions(
    space: Space, events: Sequence[ContextEvent], times: list[float], drawn: Floats
) -> Iterator[Decision]:
    ids, keys, propensities = [e.id for e in events], [e.key for e in events], drawn[:, 0].tolist()
    columns: list[Any] = [propensities]
    if min(propensities, default=1) <= 0:
        columns = [[p if p > 0 else None for p in propensities], map(NO_DENSITY.get, propensities)]
    return map(Decision, ids, keys, times, space.actions(drawn[:, 1:]), *columns)
