"""JSON Lines files: a source that follows one across rotation, and a sink that holds each decision once."""

import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from glob import escape
from hashlib import blake2b
from io import FileIO
from pathlib import Path
from time import time as wall_clock
from typing import Any, NamedTuple

import anyio
import structlog
from anyio.to_thread import run_sync

from streambandit.errors import ConfigError, EventError, TransportError
from streambandit.events import MAX_LINE_BYTES, parse_line
from streambandit.runtime.transport import Chunk, LineSink
from streambandit.runtime.urls import local_path

_BLOCK_BYTES = MAX_LINE_BYTES + 1
_PRINT_BYTES = 1024  # of the start of a file, and of what was last read, that identify it
_FOLLOW_SECONDS = 0.05

log = structlog.get_logger()


class Place(NamedTuple):
    offset: int = 0
    line: int = 1
    fingerprint: str = ""
    skipping: bool = False  # the rest of a line that was too long


class FileSource:
    def __init__(self, path: Path, follow: bool) -> None:
        self.name = str(path)
        self._path, self._follow = path, follow
        self._file: FileIO | None = None
        self._place = Place()

    async def resume(self, position: Any) -> None:
        self._place = Place(*position or ())

    async def read(self) -> Chunk | None:
        chunk = await run_sync(self._read)
        if chunk and not chunk.lines and chunk.caught_up_at:
            await anyio.sleep(_FOLLOW_SECONDS)
        return chunk

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    def _read(self) -> Chunk | None:
        with _translated("read", self._path):
            started = wall_clock()
            if self._file is None or not _holds(self._file, self._place):
                self._find()
            if self._file is None:
                return Chunk([], caught_up_at=started) if self._follow else None
            successor = self._successor(self._file)  # asked first, so that nothing written before is missed
            block = _bytes_at(self._file, self._place.offset, _BLOCK_BYTES)
            whole, at_end = block[: block.rfind(b"\n") + 1], len(block) < _BLOCK_BYTES
            if not whole and at_end and successor == self._path and self._switch_to_longer_copy():
                return Chunk([])
            if whole or not at_end or (block and (successor or self._last_line_is_due(block))):
                caught_up = at_end and self._follow and not successor
                return self._take(self._file, whole or block, started if caught_up else None)
            if successor:
                self.close()
                self._place = Place()
                with suppress(FileNotFoundError):
                    self._file = FileIO(successor)
                return Chunk([])
            return Chunk([], caught_up_at=started) if self._follow else None

    def _take(self, file: FileIO, block: bytes, caught_up_at: float | None) -> Chunk:
        place, ends_line = self._place, block.endswith(b"\n")
        lines = block.split(b"\n")[: -1 if ends_line else None]
        before = max(0, place.offset - _PRINT_BYTES)
        start, around = (
            _bytes_at(file, 0, _PRINT_BYTES),
            _bytes_at(file, before, place.offset - before) + block,
        )
        if not _holds(file, place):  # it was truncated while we read
            return Chunk([])
        skipping = not ends_line and (place.skipping or len(block) > MAX_LINE_BYTES)

        def after(count: int) -> Place:
            whole = count == len(lines)
            offset = place.offset + (len(block) if whole else sum(map(len, lines[:count])) + count)
            fingerprint = _fingerprint(start[:offset], around[: offset - before][-_PRINT_BYTES:])
            return Place(
                offset, place.line + count - (whole and not ends_line), fingerprint, whole and skipping
            )

        self._place = after(len(lines))
        fraction = self._place.offset / max(os.fstat(file.fileno()).st_size, 1)
        events = [b"", *lines[1:]] if place.skipping else lines
        return Chunk(
            events, lambda index: f"line {place.line + index}", after, caught_up_at, fraction=fraction
        )

    def _last_line_is_due(self, line: bytes) -> bool:
        """A line with no newline may be half-written."""
        if self._follow or self._place.skipping:
            return self._place.skipping
        if isinstance(problem := parse_line(line), EventError):
            log.warning(
                "left an unfinished last line unread",
                file=self.name,
                line=self._place.line,
                cause=str(problem),
            )
        return not isinstance(problem, EventError)

    def _find(self) -> None:
        self.close()
        self._file = _file_holding(self._path, self._place)
        if self._file is None and self._place.offset and self._path.is_file():
            log.warning(
                "the file was replaced, and no rotated copy holds our place; reading it from its top",
                file=self.name,
                was_at_line=self._place.line,
            )
            self._place, self._file = Place(), FileIO(self._path)

    def _switch_to_longer_copy(self) -> bool:
        """An editor or rsync adds to a file by replacing it with one that starts the same."""
        file = _opened_if_it_holds(self._path, self._place) if self._place.offset else None
        if file:
            self.close()
            self._file = file
        return file is not None

    def _successor(self, file: FileIO) -> Path | None:
        """What to read after this file, if rotation has retired it."""
        own, current = os.fstat(file.fileno()), _stat(self._path)
        if current and os.path.samestat(current, own):
            return None
        rotated = {path: found for path in _rotated(self._path) if (found := _stat(path))}
        styles = {_style(path, self._path) for path, found in rotated.items() if os.path.samestat(found, own)}
        later = [
            (found.st_mtime_ns, path)
            for path, found in rotated.items()
            if _style(path, self._path) in styles and found.st_mtime_ns > own.st_mtime_ns and found.st_size
        ]
        # Until the new file has data, its writer may still be using the old one.
        return min(later)[1] if later else self._path if current and current.st_size else None


class FileSink(LineSink):
    """It only ever appends."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._file = FileIO(path, "a+")
        self._written: set[bytes] | None = None
        self._place: Place | None = None

    async def resume(self, position: Any) -> None:
        self._place = Place(*position) if position else None

    async def write_lines(self, lines: bytes, *, again: bool) -> None:
        await run_sync(self._write, lines, again)

    async def flush(self) -> Place:
        return await run_sync(self._flush)

    def close(self) -> None:
        self._file.close()

    def _write(self, data: bytes, again: bool) -> None:
        with _translated("write", self._path):
            if again:
                written = self._lines_since_flush()
                data = b"".join(line for line in data.splitlines(keepends=True) if line not in written)
            if data:
                rest = memoryview(self._joined_to_end(data))
                while rest:
                    rest = rest[self._file.write(rest) :]

    def _lines_since_flush(self) -> set[bytes]:
        if self._written is None:
            data, start = b"", self._size() if self._place is None else 0
            if self._place and (file := _file_holding(self._path, self._place)):
                with file:
                    if os.path.sameopenfile(file.fileno(), self._file.fileno()):
                        start = self._place.offset
                    else:  # it has been rotated since
                        data = _bytes_at(file, self._place.offset, -1).rpartition(b"\n")[0] + b"\n"
            data += _bytes_at(self._file, start, -1) if start < self._size() else b""
            self._written = set(data.splitlines(keepends=True))
        return self._written

    def _joined_to_end(self, data: bytes) -> bytes:
        """Finishes a line that a crash cut short, or starts a new one after somebody else's."""
        size = self._size()
        if not size or _bytes_at(self._file, size - 1, 1) == b"\n":
            return data
        cut = _bytes_at(self._file, max(0, size - MAX_LINE_BYTES), MAX_LINE_BYTES).rpartition(b"\n")[2]
        return data[len(cut) :] if data.startswith(cut) else b"\n" + data

    def _flush(self) -> Place:
        with _translated("write", self._path):
            if self._path.is_file():  # a device cannot be synced
                os.fsync(self._file.fileno())
            if not self._path.exists() or not os.path.samestat(
                self._path.stat(), os.fstat(self._file.fileno())
            ):
                self._file.close()  # it was rotated away
                self._file = FileIO(self._path, "a+")
            self._written, size = None, self._size()
            return Place(size, fingerprint=_fingerprint_at(self._file, size) if size else "")

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


@asynccontextmanager
async def open_source(url: str, *, follow: bool) -> AsyncIterator[FileSource]:
    path = Path(await anyio.Path(local_path(url).parent).resolve(), local_path(url).name)
    if not await anyio.Path(path).is_file():
        if await anyio.Path(path).exists():
            raise ConfigError(f"the source {path} is not a plain file; send a pipe to standard input, as -")
        if not follow:
            raise ConfigError(f"the source {path} does not exist")
        log.info("waiting for the file to appear", file=str(path))
    source = FileSource(path, follow)
    try:
        yield source
    finally:
        source.close()


@asynccontextmanager
async def open_sink(url: str) -> AsyncIterator[FileSink]:
    path = Path(await anyio.Path(local_path(url).parent).resolve(), local_path(url).name)
    with _translated("write", path):
        sink = await run_sync(FileSink, path)
    try:
        yield sink
    finally:
        sink.close()


def _rotated(original: Path) -> list[Path]:
    """Files named like events.jsonl.1, events.jsonl-20270102 or events.1.jsonl."""
    return [
        path
        for path in sorted(original.parent.glob(f"{escape(original.stem)}*"))
        if path != original and (path.name.startswith(original.name) or path.suffix == original.suffix)
    ]


def _style(path: Path, original: Path) -> str:
    """The same for all the files that one rotation scheme names."""
    return re.sub(r"\d+", "0", path.name.removeprefix(original.stem))


def _file_holding(path: Path, place: Place) -> FileIO | None:
    """Opens the named file, or what rotation renamed or copied it to."""
    candidates = [path, *_rotated(path)] if place.offset else [path]
    return next(filter(None, (_opened_if_it_holds(candidate, place) for candidate in candidates)), None)


def _opened_if_it_holds(path: Path, place: Place) -> FileIO | None:
    with suppress(FileNotFoundError):
        if path.is_file():
            file = FileIO(path)
            if _holds(file, place):
                return file
            file.close()
    return None


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _holds(file: FileIO, place: Place) -> bool:
    return not place.offset or _fingerprint_at(file, place.offset) == place.fingerprint


def _fingerprint_at(file: FileIO, offset: int) -> str:
    size = min(offset, _PRINT_BYTES)
    return _fingerprint(_bytes_at(file, 0, size), _bytes_at(file, offset - size, size))


def _fingerprint(start: bytes, before: bytes) -> str:
    return blake2b(start + before, digest_size=12).hexdigest()


def _bytes_at(file: FileIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


@contextmanager
def _translated(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TransportError(f"cannot {verb} {path}: {error.strerror or error}") from error
