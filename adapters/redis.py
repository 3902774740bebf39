"""Redis Streams, from Redis 7. Each entry holds one JSON object, in its field `event`."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from time import time as wall_clock
from typing import Any
from urllib.parse import urlencode

import redis
import structlog
from anyio.to_thread import run_sync
from redis.backoff import NoBackoff
from redis.retry import Retry

from streambandit.errors import ConfigError, TransportError
from streambandit.events import MAX_LINE_BYTES
from streambandit.runtime.transport import POLL_SECONDS, Chunk, LineSink, OutageError
from streambandit.runtime.urls import Url

_TIMEOUT_SECONDS = 5
_CHUNK_BYTES = 1 << 20
_FEWEST, _MOST = 16, 8192  # entries in one call, during which Redis serves nobody else
_AWAY = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.ReadOnlyError,
    redis.OutOfMemoryError,
    redis.exceptions.MasterDownError,
)

# A script sees the entries and the stream's counters at one moment, and its flat reply is quick to parse.
_READ = """
if redis.call('EXISTS', KEYS[1]) == 0 then return {{}, '', 0, 0, '0-0', '0-0'} end
local info, fields = {}, redis.call('XINFO', 'STREAM', KEYS[1])
for i = 1, #fields, 2 do info[fields[i]] = fields[i + 1] end
if not info['entries-added'] then return redis.error_reply('streams are read from Redis 7 or later') end
local entries = redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])
local lines, ids, longest = {}, {}, tonumber(ARGV[3])
for i = 1, #entries do
    local pairs, line = entries[i][2], nil
    for j = 1, #pairs, 2 do if pairs[j] == 'event' or #pairs == 2 then line = pairs[j + 1] end end
    line = line or cjson.encode(pairs)
    if #line > longest then line = string.sub(line, 1, longest + 1) end
    lines[i], ids[i] = line, entries[i][1]
end
local first = info['first-entry'] and info['first-entry'][1] or '0-0'
local last = info['last-generated-id']
return {lines, table.concat(ids, ' '), info['entries-added'], info['length'], first, last}
"""
_WRITE = """
for line in string.gmatch(ARGV[1], '[^\\n]+') do redis.call('XADD', KEYS[1], '*', 'event', line) end
if ARGV[2] ~= '0' then redis.call('XTRIM', KEYS[1], 'MAXLEN', '~', ARGV[2]) end
"""

log = structlog.get_logger()


class _Stream:
    def __init__(self, url: Url) -> None:
        self.key = url.options.pop("stream", "")
        if not self.key:
            raise ConfigError(f"{url.public}: name the stream, like redis://localhost:6379/0?stream=events")
        # Without the host, so that a new address for the same data does not read it all again.
        self.name = url.options.pop("name", f"redis:{url.path.strip('/') or 0}/{self.key}")
        self._url = url
        try:
            self.client: Any = redis.Redis.from_url(
                f"{url.base}?{urlencode(url.options)}",
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
            pool = self.client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # refuses unknown options, without connecting
        except (ValueError, TypeError, redis.RedisError) as error:
            raise ConfigError(f"{url.public}: {url.explain(error)}") from None

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            away = isinstance(error, _AWAY) and not isinstance(error, redis.AuthenticationError)
            kind = OutageError if away or str(error).startswith("BUSY ") else TransportError
            raise kind(f"cannot use {self.key} at {self._url.public}: {self._url.explain(error)}") from None


class RedisSource:
    """Its position is an entry's id, and how many entries the stream had been given up to that one."""

    def __init__(self, stream: _Stream, skip_gaps: bool) -> None:
        self.name, self._stream, self._skip_gaps = stream.name, stream, skip_gaps
        self._script = stream.client.register_script(_READ)
        self._id = "0-0"
        self._ordinal: int | None = None
        self._count, self._caught_up = _FEWEST, False

    async def resume(self, position: Any) -> None:
        self._id, self._ordinal = position or ("0-0", None)

    async def read(self) -> Chunk:
        return await run_sync(self._read)

    def _read(self) -> Chunk:
        stream = self._stream
        with stream.translated():
            if self._caught_up:
                stream.client.xread({stream.key: self._id}, count=1, block=int(1000 * POLL_SECONDS))
            started = wall_clock()
            reply = self._script([stream.key], [self._id, self._count, MAX_LINE_BYTES])
        lines, joined_ids, added, length, first, last = reply
        ids, self._caught_up = joined_ids.decode().split(), len(lines) < self._count
        ordinal = self._checked_ordinal(added, length, first.decode(), last.decode())
        if self._caught_up:
            ordinal = added - len(lines)  # also right after entries were deleted one by one
        self._ordinal = ordinal + len(lines)
        if lines:
            self._id = ids[-1]
            fitting = _CHUNK_BYTES * len(lines) // (1 + sum(map(len, lines)))
            self._count = max(_FEWEST, min(fitting, 4 * self._count, _MOST))
        return Chunk(
            lines,
            where=lambda index: f"entry {ids[index]}",
            position=lambda count: [ids[count - 1], ordinal + count],
            caught_up_at=started if self._caught_up else None,
            senders_retry=True,
        )

    def _checked_ordinal(self, added: int, length: int, first: str, last: str) -> int:
        removed, ordinal = added - length, self._ordinal
        if ordinal is None:
            return removed
        if added < ordinal:
            log.warning("the stream lost entries or was replaced", source=self.name, going_on_after=self._id)
        if length and _order(first) <= _order(self._id):
            return ordinal
        if removed > ordinal:
            gap = (
                f"{removed - ordinal:,} entries of {self.name} were trimmed before they were read: "
                f"those after {self._id} and {f'before {first}' if length else f'up to {last}'}"
            )
            if not self._skip_gaps:
                raise TransportError(f"{gap}. To go on without them, add gaps=skip to the URL")
            log.warning(gap)
        return removed


class RedisSink(LineSink):
    def __init__(self, stream: _Stream, maxlen: int) -> None:
        self.name, self._stream, self._maxlen = stream.name, stream, maxlen
        self._script = stream.client.register_script(_WRITE)

    async def resume(self, position: Any) -> None:
        pass

    async def write_lines(self, lines: bytes, *, again: bool) -> None:
        with self._stream.translated():
            await run_sync(self._write, lines)

    async def flush(self) -> None:
        with self._stream.translated():
            await run_sync(self._stream.client.ping)

    def _write(self, data: bytes) -> None:
        lines = data.splitlines(keepends=True)
        for start in range(0, len(lines), _MOST):
            self._script([self._stream.key], [b"".join(lines[start : start + _MOST]), self._maxlen])


@asynccontextmanager
async def open_source(url: str, *, follow: bool) -> AsyncIterator[RedisSource]:
    address = Url(url)
    if (gaps := address.options.pop("gaps", "stop")) not in ("stop", "skip"):
        raise ConfigError(f"{address.public}: gaps must be stop or skip")
    stream = _Stream(address)
    with stream.client:
        yield RedisSource(stream, gaps == "skip")


@asynccontextmanager
async def open_sink(url: str) -> AsyncIterator[RedisSink]:
    address = Url(url)
    maxlen = address.take_number("maxlen", 0, least=0)
    stream = _Stream(address)
    with stream.client:
        yield RedisSink(stream, maxlen)


def _order(entry_id: str) -> tuple[int, ...]:
    return tuple(map(int, entry_id.split("-")))
