"""Gets each committed decision to the sink, across crashes and outages."""

from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import anyio
import msgspec
from anyio.to_thread import run_sync

from ..events import Decision, encoder
from .background import Signal, pause
from .health import Watch
from .journal import head_of
from .records import batches
from .state import State
from .transport import LineSink, OutageError, Sink

_FLUSH_SECONDS = 1.0  # bounds what must be written again after a crash

_decode_lines = msgspec.json.Decoder(Decision).decode_lines

T = TypeVar("T")


class _Flushed(NamedTuple):
    through: int  # the number of a commit
    position: Any


class Delivery:
    """`run` writes one batch while the worker commits the next. The worker calls the rest, between commits.

    Once `stopped` is set, an outage is not waited out: the next start writes what the sink lacks.
    """

    def __init__(self, state: State, sink: Sink, stopped: anyio.Event) -> None:
        self.watch = Watch(sink.name)
        self.abandoned: OutageError | None = None
        self._state, self._sink, self._stopped = state, sink, stopped
        self._owed: bytes | None = None
        self._handed = self._written = state.head.delivered
        self._flushed = self._recorded = _Flushed(-1, None)
        self._changed, self._ending, self._ended = Signal(), False, anyio.Event()

    async def resume(self) -> None:
        """Writes the decisions that were committed but are not known to have arrived."""
        state, start = self._state, self._written
        name, position = state.head.sink or (None, None)
        self._handed = state.number
        await self._sink.resume(position if name == self._sink.name else None)
        if name != self._sink.name:  # without a starting position, a crash now would write twice
            await self._flush()
            await self.record()
        owed = (
            encoder.encode_lines(batch.facts.decisions(batch.space))
            for batch in batches(state.store, start)
            if head_of(state.store, batch.entry).for_sink
        )
        while not self.abandoned and (decisions := await in_thread(next, owed, None)) is not None:
            await self._write(decisions, again=True)
        self._written = self._handed
        await self._flush()
        await self.record()

    async def hand_over(self, decisions: bytes) -> None:
        """Takes the latest commit's decisions, as JSON Lines, once the one before is written."""
        while self._owed is not None:
            await self._changed.wait()
        self._owed, self._handed = decisions, self._state.number
        self._changed.notify()

    async def record(self) -> None:
        """Commits how far the sink has surely come."""
        if (flushed := self._flushed) != self._recorded:
            through = self._state.number if flushed.through == self._handed else flushed.through
            self._state.note_delivery(through, self._sink.name, flushed.position)
            await in_thread(self._state.commit_head)
            self._recorded = flushed

    async def finish(self) -> None:
        self._ending = True
        self._changed.notify()
        await self._ended.wait()
        await self.record()

    async def run(self) -> None:
        flush_at = monotonic() + _FLUSH_SECONDS
        while self._owed is not None or not self._ending:
            if self._owed is not None:
                await self._write(self._owed, again=False)
                self._owed, self._written = None, self._handed
                self._changed.notify()
            else:
                await self._changed.wait(flush_at - monotonic())
            if monotonic() >= flush_at:  # while idle too, which notices an outage or a file's rotation
                await self._flush()
                flush_at = monotonic() + _FLUSH_SECONDS
        if self._flushed.through == self._written:
            self.abandoned = None
        else:
            await self._flush()
        self._ended.set()

    async def _write(self, lines: bytes, *, again: bool) -> None:
        if not lines:
            return
        sink = self._sink
        if isinstance(sink, LineSink):
            await self._persist(lambda retrying: sink.write_lines(lines, again=again or retrying))
        else:
            decisions = _decode_lines(lines)
            await self._persist(lambda retrying: sink.write(decisions, again=again or retrying))

    async def _flush(self) -> None:
        position = await self._persist(lambda _: self._sink.flush())
        if not self.abandoned:
            self._flushed = _Flushed(self._written, position)

    async def _persist(self, attempt: Callable[[bool], Awaitable[Any]]) -> Any:
        retrying = False
        while not self.abandoned:
            try:
                with self.watch:
                    return await attempt(retrying)
            except OutageError as error:
                retrying, self.abandoned = True, error if self._stopped.is_set() else None
                await pause(self.watch.failed(error), self._stopped)


async def in_thread(call: Callable[..., T], *arguments: Any) -> T:
    """For calls on a state, which may hang with its store. Its lock makes it safe to leave one running."""
    return await run_sync(call, *arguments, abandon_on_cancel=True)
