"""The one path that every event takes: onto the tape, through the join, to its learner."""

import math
import secrets
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..config import Config
from ..errors import ConfigError, EventError, OverloadError
from ..events import CancelEvent, ContextEvent, Decision, Outcome, RewardEvent, seconds
from ..kernels import Floats
from ..policies.base import Policy, Problem
from ..spaces import Space
from .bulk import stage_ordinary
from .facts import STEP, Advance, Facts, Processed, make_decisions
from .features import checked_hash
from .ids import ids
from .join import CHOOSE, CONFLICT, FULL, Joining
from .keys import Keys
from .learners import Learners
from .ledger import Ledger
from .tape import OWN_TIME, STAMPED, STAMPED_IN_BACKLOG, Tape
from .tasks import NO_ROOM, Desk

_NOT_PINNED = np.zeros((0, 0))


def build_policy(config: Config) -> Policy:
    kind, options = config.learner()
    policy: Policy = kind(Problem(config), options)
    if config.region is not None and not policy.honours_region:
        raise ConfigError(
            f"{config.policy_name} cannot keep to a region; use bandit-gradient, scrible or online-gradient"
        )
    if policy.wants_vector and config.reward.aggregate != "first":
        raise ConfigError(f'{config.policy_name} takes reward vectors, so reward.aggregate must be "first"')
    return policy


class Engine:
    """Not safe for threads; `Agent` and the runtime each make sure of one caller at a time."""

    def __init__(
        self,
        policy: Policy,
        seed: int | None = None,
        spaces: Sequence[Space] = (),
        config: Config | None = None,
    ) -> None:
        """The last three are for recovery; `config` may differ from the policy's in what learners ignore."""
        config = config or policy.problem.config
        self.seed = next(s for s in (config.seed, seed, secrets.randbits(63)) if s is not None)
        self.keys = Keys(config.max_keys)
        self.ledger = Ledger()
        self._task_count = self.ledger.rules["tasks"].data
        self.spaces = list(spaces)  # one for each epoch, to spell the decisions that it made
        self.config = config
        self.install(policy, config)

    def install(self, policy: Policy, config: Config) -> None:
        """Starts a new epoch, in which `policy` knows nothing yet."""
        self.policy, self.space = policy, policy.problem.space
        self.spaces.append(self.space)
        self._start = self.space.values(config.start) if config.start else []
        self.tape = Tape(policy, self.keys, limits_moved=self._arrange)
        self.learners = Learners(policy, self.keys, self.seed)
        knobs, epoch = len(self.space), len(self.spaces) - 1
        self.ledger.set_layout(
            epoch, self.tape.features.count, knobs, knobs * policy.wants_vector, policy.memo_size
        )
        self._size_results()
        self.learners.compile(self._lay_desk(_NOT_PINNED))
        self.set_rules(config)

    def set_rules(self, config: Config) -> None:
        """Applies the settings that leave learners as they are."""
        if config.seed is not None and config.seed != self.seed:
            self.seed = config.seed
            self.learners.reseed(self.seed)
        if (config.holdout, config.start) != (self.config.holdout, self.config.start):
            self.ledger.restart_trial()
        self.config, self.keys.limit = config, config.max_keys
        self.ledger.set_rules(config, self.seed)
        self._arrange()

    def reserve(self, events: int) -> None:
        """Makes room on the tape for a batch."""
        if events > len(self.tape.rows):
            self.tape.resize(events)
            self._size_results()
            self._arrange()

    def run(self, count: int, text: bytes, pinned: Floats | None = None) -> int:
        """Runs the first `count` events on the tape, whose ids are in `text`. Returns the number of tasks."""
        if not count:
            return 0
        learners = self.learners
        desk = self.desk if pinned is None else learners.pack_desk(self._lay_desk(pinned))
        if status := learners.perform(learners.roster, desk, count, text, 0):
            self.finish(status, desk, count, text, pinned)
        return self._task_count[0]

    def finish(self, status: int, desk: Any, count: int, text: bytes, pinned: Floats | None = None) -> None:
        """Does whatever the first call of `perform` left undone."""
        if status == NO_ROOM:
            self.ledger.make_room(count)
            self._arrange()
            self.run(count, text, pinned)
        else:
            self.learners.finish(status, desk, self._task_keys, self._task_count[0])

    def load_ledger(self, *saved: Any) -> None:
        self.ledger.load(*saved)
        self._arrange()

    def process(
        self, events: Sequence[Any], arrival: float, backlog: bool = False, pinned: Floats | None = None
    ) -> Processed:
        """Takes a batch, filling in the events' missing ids and turning their times into seconds."""
        self.reserve(len(events))
        text, refusals = self._stage(events, arrival, STAMPED_IN_BACKLOG if backlog else STAMPED)
        given = len(events)
        positions: Sequence[int] = range(given)
        if refusals:
            positions = [at for at in positions if at not in refusals]
            events = [events[at] for at in positions]
        tasks = self.run(len(events), text, pinned)
        repeats = {}
        for at in self.verdicts[: len(events)].nonzero()[0].tolist():
            if type(events[at]) is ContextEvent:
                try:
                    repeats[positions[at]] = self.earlier_decision(at, events[at])
                except EventError as error:
                    refusals[positions[at]] = error
        facts = Facts(list(events), arrival, backlog, *self._steps(tasks))
        return Processed(facts, refusals, repeats, positions, given)

    def earlier_decision(self, at: int, event: ContextEvent) -> Decision:
        """The answer to a context that got no new decision. It raises if there is none."""
        verdict, slot = self.verdicts[at], self.slots[at]
        if verdict == CONFLICT:
            raise EventError(f"id {event.id!r} was already used with another key or context")
        if verdict == FULL:
            raise OverloadError(f"{self.config.max_pending} decisions await rewards already (max_pending)")
        row = self.ledger.rows[slot]
        drawn = self.ledger.drawn[slot : slot + 1]
        return next(make_decisions(self.spaces[row["epoch"]], [event], [float(row["time"])], drawn))

    def best(self, context: Any, key: Any) -> dict[str, Any]:
        features = np.array(self.tape.features.encode(context, note_unnamed=False)[0], float)
        return self.space.action_at(self.policy.best(self.learners.peek(self.keys.find(key)), features))

    @property
    def now(self) -> float | None:
        now = float(self.ledger.books[0]["now"])
        return now if math.isfinite(now) else None

    def _stage(
        self, events: Sequence[Any], arrival: float, stamp: float
    ) -> tuple[bytes, dict[int, EventError]]:
        if (ordinary := stage_ordinary(self.tape, self.keys, events, arrival, stamp)) is not None:
            return ordinary, {}
        tape, texts, refusals = self.tape, list[bytes](), dict[int, EventError]()
        context, reward = tape.context, tape.reward
        for event in events:
            try:
                kind, at, time, source = type(event), len(texts), event.time, OWN_TIME
                if time is None:
                    time, source = arrival, stamp
                elif type(time) is not float or not 0 <= time < 4e9:
                    time = event.time = seconds(time)
                if kind is ContextEvent:
                    if event.id is None:
                        event.id = next(ids.texts)
                    text = context(
                        at, time, source, event.id, event.context, event.key, event.limits, event.subject
                    )
                elif kind is RewardEvent:
                    text = reward(at, time, source, event.id, event.reward, event.event_id)
                elif kind is Outcome:
                    if event.limits is not None:
                        checked_hash(event.limits, "limits")
                    text = tape.outcome(at, time, source, event)
                elif kind is CancelEvent:
                    text = tape.cancel(at, time, source, event.id)
                elif kind is Advance:
                    text = tape.advance(at, event.time)
                else:
                    raise EventError(f"a {kind.__name__} is not an event")
                texts.append(text)
            except EventError as error:
                refusals[len(texts) + len(refusals)] = error
            except RecursionError:
                refusals[len(texts) + len(refusals)] = EventError("the event is nested too deep")
        return b"".join(texts), refusals

    def _steps(self, count: int) -> tuple[Any, Floats]:
        ledger = self.ledger
        tasks = ledger.tasks[:count]
        slots, steps = tasks["slot"], np.zeros(count, STEP)
        rows = ledger.rows.take(slots)
        steps["kind"], steps["event"] = tasks["kind"], tasks["event"]
        steps["number"], steps["reward"], steps["delay"] = rows["number"], rows["reward"], rows["delay"]
        return steps, ledger.drawn.take(slots[tasks["kind"] == CHOOSE], axis=0)

    def _size_results(self) -> None:
        self.verdicts, self.slots = np.empty((2, len(self.tape.rows)), np.int32)
        self.verdict_at, self.slot_at = self.verdicts.data, self.slots.data

    def _arrange(self) -> None:
        """Looks again at every array that may have moved."""
        self._task_keys = self.ledger.tasks["key"].data
        self.drawn_bytes, self.drawn_stride = self.ledger.drawn.data, self.ledger.drawn.strides[0]
        self.unpack_drawn = struct.Struct(f"{1 + len(self.space)}d").unpack_from
        self.desk = self.learners.pack_desk(self._lay_desk(_NOT_PINNED))

    def _lay_desk(self, pinned: Floats) -> Desk:
        ledger, limits = self.ledger, self.tape.limits
        start = np.array(self._start, float)
        return Desk(
            Joining(ledger.sheets, self.tape.rows, self.verdicts, self.slots),
            self.space.knobs, ledger.rules, ledger.tasks, ledger.rows, ledger.drawn, ledger.lockers,
            self.tape.rows, limits.bounds, limits.allowed, start,
            pinned, int(ledger.books[0]["decisions"]),
        )  # fmt: skip
