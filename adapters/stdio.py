"""Standard input and output. A pipe cannot be read again, so what a crash catches in it is lost."""

import os
import select
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import time as wall_clock
from typing import Any

from anyio.to_thread import run_sync

from streambandit.errors import TransportError
from streambandit.runtime.transport import POLL_SECONDS, Chunk, LineSink, LineSplitter

_BLOCK_BYTES = 1 << 20


class InputSource:
    name = "standard input"

    def __init__(self) -> None:
        self._descriptor = sys.stdin.fileno()
        self._splitter = LineSplitter()
        self._line = 1
        self._ended = False

    async def resume(self, position: Any) -> None:
        pass

    async def read(self) -> Chunk | None:
        return None if self._ended else await run_sync(self._read)

    def _read(self) -> Chunk:
        lines: list[bytes] = []
        size, wait, caught_up_at = 0, POLL_SECONDS, None
        while size < _BLOCK_BYTES and not self._ended:
            started = wall_clock()
            if not select.select([self._descriptor], [], [], wait)[0]:
                caught_up_at = started
                break
            block = os.read(self._descriptor, _BLOCK_BYTES)
            size, wait, self._ended = size + len(block), 0, not block
            lines += self._splitter.feed(block) if block else self._splitter.end()
        first, self._line = self._line, self._line + len(lines)
        return Chunk(lines, lambda index: f"line {first + index}", caught_up_at=caught_up_at)


class OutputSink(LineSink):
    name = "standard output"

    def __init__(self) -> None:
        self._descriptor = sys.stdout.fileno()

    async def resume(self, position: Any) -> None:
        pass

    async def write_lines(self, lines: bytes, *, again: bool) -> None:
        rest = memoryview(lines)
        while rest:  # in short waits, so that a reader who has stopped cannot hang a shutdown
            rest = await run_sync(self._write_some, rest)

    async def flush(self) -> None:
        pass

    def _write_some(self, rest: memoryview) -> memoryview:
        try:
            while rest and select.select([], [self._descriptor], [], POLL_SECONDS)[1]:
                rest = rest[os.write(self._descriptor, rest[: select.PIPE_BUF]) :]
        except OSError as error:
            raise TransportError(f"cannot write to standard output: {error.strerror}") from error
        return rest


@asynccontextmanager
async def open_source(url: str, *, follow: bool) -> AsyncIterator[InputSource]:
    yield InputSource()


@asynccontextmanager
async def open_sink(url: str) -> AsyncIterator[OutputSink]:
    yield OutputSink()
