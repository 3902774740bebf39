"""What sources and sinks must provide.

They are registered by URL scheme, as async context managers that raise `ConfigError` for a bad URL:
`open_source(url: str, *, follow: bool)` yields a `Source`, a `Bundle` or a `Group`, and `open_sink(url: str)`
yields a `Sink`. They raise `TransportError` when they cannot go on. Opening and `resume` need no server;
any other call raises `OutageError` while its server is away, and is then made again, with back-off.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from ..errors import EventError, TransportError
from ..events import MAX_LINE_BYTES, Decision, encoder

POLL_SECONDS = 0.2  # the longest that `read` should wait for data

Answer = Decision | EventError | None
Release = Callable[[set[int]], Coroutine[Any, Any, None]]


class OutageError(TransportError):
    """A server cannot be reached just now."""


@dataclass(slots=True)
class Chunk:
    """Some events, each as the bytes of one JSON object. One that is too long may be cut past the limit."""

    lines: Sequence[bytes]
    # Names line i for a person, such as "line 12".
    where: Callable[[int], str] = lambda index: ""
    # JSON from which `Source.resume` goes on after the first n lines; None if they cannot be read again.
    position: Callable[[int], Any] | None = None
    # A wall-clock time at which nothing lay beyond these lines; None if more may.
    caught_up_at: float | None = None
    # Called once all lines are committed: to acknowledge them, or to answer each sender. It must not block.
    acknowledge: Callable[[], Awaitable[None]] | None = None
    reply: Callable[[list[Answer]], Awaitable[None]] | None = None
    fraction: float | None = None  # of the whole input that has now been read, where that is known
    senders_retry: bool = False  # so that a line may come twice, and summed rewards need an event_id


class Source(Protocol):
    name: str  # the key of its position in the state, so stable and without any password

    async def resume(self, position: Any) -> None:
        """Called once, before `read`, with the last committed position or None."""

    async def read(self) -> Chunk | None:
        """The next chunk, which may be empty; None at the end."""


@runtime_checkable
class Bundle(Protocol):
    """Sources that share a connection, such as a topic's partitions. The worker merges them by time."""

    name: str

    async def discover(self) -> Sequence[Source]:
        """Those that no earlier call returned. Called at the start, and then every second."""


@runtime_checkable
class Group(Protocol):
    """Membership of a consumer group, whose broker shares out numbered partitions among workers."""

    name: str

    async def assignment(self, release: Release) -> set[int]:
        """This member's partitions. Called over and over; it awaits `release` before it gives any up."""

    def open_partition(self, number: int) -> AbstractAsyncContextManager[Bundle]: ...


class Sink(Protocol):
    name: str

    async def resume(self, position: Any) -> None:
        """Called once, before `write`, with what `flush` last returned or None."""

    async def write(self, decisions: Sequence[Decision], *, again: bool) -> None:
        """`again` means that some of these may have been written, after that position, before a crash."""

    async def flush(self) -> Any:
        """Returns JSON for `resume`, once all that was written is safe. It is also called while idle."""


class LineSink(ABC):
    """A base for sinks that write JSON Lines. They get the worker's own lines, which is faster."""

    async def write(self, decisions: Sequence[Decision], *, again: bool) -> None:
        await self.write_lines(encoder.encode_lines(decisions), again=again)

    @abstractmethod
    async def write_lines(self, lines: bytes, *, again: bool) -> None: ...


class LineSplitter:
    """Cuts a stream of bytes into lines, in bounded memory."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines and self._rest:
            lines[0] = bytes(self._rest + lines[0])
            self._rest.clear()
        self._rest += rest[: MAX_LINE_BYTES + 1 - len(self._rest)]
        return lines

    def end(self) -> list[bytes]:
        """The last line, if it had no newline."""
        return self.feed(b"\n") if self._rest else []
