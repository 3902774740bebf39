"""A commit in the making: one or more batches, with their sources' positions and their rejections."""

from collections.abc import Sequence
from time import monotonic
from time import time as wall_clock
from typing import Any

from ..agent.engine import Engine
from ..agent.facts import Processed, encode_facts
from .store import Rejection


class Draft:
    def __init__(self, engine: Engine, backlog: bool) -> None:
        self.positions: dict[str, Any] = {}
        self.rejections: list[Rejection] = []
        self.seconds = 0.0  # that the engine took, as it would again in recovery
        self._engine, self._backlog, self._arrival = engine, backlog, wall_clock()
        self._batches: list[tuple[Any, ...]] = []
        self._events = 0

    @property
    def empty(self) -> bool:
        return not (self._events or self.rejections or self.positions)

    def process(self, events: Sequence[Any]) -> Processed:
        """Nobody may hear of the results until the draft is committed."""
        started = monotonic()
        processed = self._engine.process(events, self._arrival, self._backlog)
        self.seconds += monotonic() - started
        self._batches.append(processed.facts.fields())
        self._events += len(processed.facts.events)
        return processed

    def body(self) -> bytes:
        if not self._batches:
            self.process([])
        return encode_facts(self._batches)
