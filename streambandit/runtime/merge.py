"""Turns the chunks of several sources into batches of events, in order of time."""

import math
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..agent.facts import Processed
from ..errors import EventError
from ..events import LATEST_TIME, MAX_LINE_BYTES, parse_lines, seconds
from ..kernels import Floats
from .senders import require_event_id
from .store import Rejection
from .transport import Answer, Chunk, Source

# Lines are parsed and processed in slices of about this size, whose objects stay in the processor's cache.
# Those of whole chunks do not, and they scatter the heap, which can cost half of the rate.
_SLICE_BYTES = 100_000
_SLICE_LINES = range(256, 2048)


class Slice:
    """Some lines of a chunk, parsed."""

    def __init__(self, chunk: Chunk, start: int, needs_event_ids: bool) -> None:
        sample = chunk.lines[start : start + 16]
        fitting = _SLICE_BYTES * len(sample) // (1 + sum(map(len, sample)))
        lines = chunk.lines[start : start + min(max(fitting, _SLICE_LINES.start), _SLICE_LINES.stop)]
        self.start, self.end = start, start + len(lines)
        self.open_ended = chunk.caught_up_at is None or self.end < len(chunk.lines)
        self.items, self.clean = parse_lines(lines)  # clean if every line is an event
        if needs_event_ids and chunk.senders_retry:
            self.items = list(map(require_event_id, self.items))
            self.clean = all(map(_is_event, self.items))

    @cached_property
    def times(self) -> Floats:
        """The latest so far, at each line. One without a usable time goes straight after the one before."""
        try:
            times = np.frombuffer(array("d", map(attrgetter("time"), self.items)))
        except (TypeError, AttributeError):
            times = np.fromiter(map(_time, self.items), float)
        return np.maximum.accumulate(np.where(times < LATEST_TIME, times, -math.inf))


class Reading:
    """A chunk, and how much of it is taken."""

    def __init__(self, chunk: Chunk, needs_event_ids: bool = False) -> None:
        self.chunk = chunk
        self.taken = 0
        self.answers: list[Answer] = []
        self._needs_event_ids = needs_event_ids
        self._slice: Slice | None = None

    @property
    def used_up(self) -> bool:
        return self.taken == len(self.chunk.lines)

    def ahead(self) -> Slice:
        """The slice that holds the next line."""
        self._slice = self._slice or Slice(self.chunk, self.taken, self._needs_event_ids)
        return self._slice

    def take(self, count: int) -> None:
        if self.taken + count == self.ahead().end:
            self._slice = None
        self.taken += count


class Feed:
    """A source, and what has been read from it but not yet committed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.current: Reading | None = None
        self.queue: deque[Reading] = deque()
        self.ended = False
        self.caught_up_at: float | None = None  # as of the last chunk that was used up

    def load(self) -> None:
        """Moves on to the next chunk, if the last is used up."""
        if self.current is None and self.queue:
            self.current = self.queue.popleft()

    @property
    def holds_back(self) -> bool:
        """Whether an earlier event may yet come from here, so that other sources must wait."""
        return self.current is None and not self.ended and self.caught_up_at is None


class Run(NamedTuple):
    """Consecutive lines of one source's chunk."""

    source: str
    reading: Reading
    slice: Slice
    span: range  # of the slice's items


class Batch:
    """Takes what can be taken from the next slices of feeds whose chunks are loaded."""

    def __init__(self, feeds: list[Feed]) -> None:
        self._runs = _takeable(feeds)
        self._items: list[Any] = []  # including blank and bad lines
        for run in self._runs:
            self._items += run.slice.items[run.span.start : run.span.stop]
            run.reading.take(len(run.span))
        self.lines = len(self._items)
        self._order: list[int] | None = None
        if len(self._runs) > 1:
            times = np.concatenate([run.slice.times[run.span.start : run.span.stop] for run in self._runs])
            self._order = times.argsort(kind="stable").tolist()
            self._items = list(map(self._items.__getitem__, self._order))
        clean = all(run.slice.clean for run in self._runs)
        self.events = self._items if clean else list(filter(_is_event, self._items))

    def rejections(self, processed: Processed) -> list[Rejection]:
        if len(self.events) == self.lines and not processed.refusals:
            return []
        found = []
        for run, results in self._by_run(map(processed.refusals.get, range(len(self.events)))):
            chunk = run.reading.chunk
            for index, result in enumerate(results, run.slice.start + run.span.start):
                if isinstance(result, EventError):
                    where, line = chunk.where(index), chunk.lines[index][:MAX_LINE_BYTES]
                    found.append(Rejection(processed.facts.arrival, run.source, where, str(result), line))
        return found

    def distribute(self, answers: list[Answer]) -> None:
        """Gives each chunk the answers to its lines."""
        for run, results in self._by_run(answers):
            run.reading.answers += results

    def _by_run(self, results: Iterable[Any]) -> Iterator[tuple[Run, list[Any]]]:
        """For each line of each run, its event's result, or why it has no event."""
        rest = iter(results)
        lines = (
            list(rest)
            if self.events is self._items
            else [next(rest) if _is_event(item) else item for item in self._items]
        )
        if self._order:
            lines = list(map(lines.__getitem__, np.argsort(self._order).tolist()))
        end = 0
        for run in self._runs:
            start, end = end, end + len(run.span)
            yield run, lines[start:end]


def _takeable(feeds: list[Feed]) -> list[Run]:
    """Everything up to the end of the first slice to run out, among those with more to come."""
    loaded = [(feed.source.name, feed.current) for feed in feeds if feed.current]
    if any(reading.used_up and reading.chunk.caught_up_at is None for _, reading in loaded):
        return []
    runs = []
    for name, reading in loaded:
        if not reading.used_up:
            ahead = reading.ahead()
            runs.append(Run(name, reading, ahead, range(reading.taken - ahead.start, len(ahead.items))))
    open_ended = [order for order, run in enumerate(runs) if run.slice.open_ended]
    if len(runs) > 1 and open_ended:
        time, last = min((runs[order].slice.times[-1], order) for order in open_ended)
        for order, run in enumerate(runs):  # at equal times, the earlier source goes first
            end = run.slice.times.searchsorted(time, "right" if order <= last else "left")
            runs[order] = run._replace(span=range(run.span.start, end))
    return [run for run in runs if run.span]


def _is_event(item: Any) -> bool:
    return item is not None and not isinstance(item, EventError)


def _time(item: Any) -> float:
    time = getattr(item, "time", None)
    try:
        return -math.inf if time is None else seconds(time)
    except EventError:
        return -math.inf
