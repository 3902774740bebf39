"""Kafka, as a source for one worker or for a consumer group, and as a sink.

Each partition of each topic is a source of its own, a lane, so that the worker can merge them by time.
Offsets live in the state. Those committed to a group only tell monitoring tools how far behind it is.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from pathlib import Path
from time import monotonic
from time import time as wall_clock
from typing import Any, NamedTuple

import anyio
import anyio.from_thread
import anyio.lowlevel
import msgspec
import structlog
from anyio.to_thread import run_sync
from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from streambandit.errors import ConfigError, TransportError
from streambandit.runtime.background import Signal, background
from streambandit.runtime.health import STALL_SECONDS
from streambandit.runtime.transport import POLL_SECONDS, Chunk, LineSink, OutageError, Release
from streambandit.runtime.urls import Url

_TIMEOUT_SECONDS = 3.0
_FETCH_SECONDS = 0.05
_LAYOUT_SECONDS = 2.0  # between looks for new partitions
_CHUNK_MESSAGES = 16384
_MESSAGE_WEIGHT = 256  # bytes of memory, besides the value
_ALL_LANES_WEIGHT, _LEAST_LANE_WEIGHT = 128 << 20, 4 << 20
_UNSENT_MESSAGES = 100_000

_DEFAULTS = {"client.id": "streambandit", "log_level": 2, "reconnect.backoff.max.ms": 2000}
_READER_DEFAULTS = {
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # the default of a second starves a fast reader
}
_WRITER_DEFAULTS = {
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "partitioner": "murmur2_random",  # as Java's clients hash
    "queue.buffering.max.messages": 0,  # the sink bounds its own queue
}
_GROUP_SETTINGS = ("group.", "partition.assignment.")
_FATAL = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError._BAD_COMPRESSION,
    KafkaError._FATAL,
)

log = structlog.get_logger()


class _Cluster:
    """A URL's brokers, topics and client settings."""

    def __init__(self, url: str) -> None:
        self._url = address = Url(url)
        self.name = address.public
        self.topics = list(dict.fromkeys(filter(None, address.path.strip("/").split(","))))
        if not address.hosts or not self.topics:
            raise ConfigError(f"{self.name}: name a broker and a topic, like kafka://localhost:9092/events")
        if path := address.options.pop("settings", None):
            address.options = _read_settings(path) | address.options
        self.settings: dict[str, Any] = _DEFAULTS | address.options | {"bootstrap.servers": address.hosts}
        if address.user:
            self.settings |= {"sasl.username": address.user, "sasl.password": address.password}
            if "sasl" not in str(self.settings.get("security.protocol")).lower():
                raise ConfigError(f"{self.name}: a user needs security.protocol=SASL_SSL or SASL_PLAINTEXT")
        self._last_error, self._last_error_at = "", 0.0

    def client(self, kind: Callable[[dict[str, Any]], Any], settings: dict[str, Any]) -> Any:
        try:
            return kind(settings | {"error_cb": self._note})
        except (KafkaException, ValueError, TypeError) as error:
            raise ConfigError(f"{self.name}: {self._explain(error.args[0])}") from None

    def consumer(self, **fixed: Any) -> Any:
        """One that is told its partitions and offsets, and so takes no part in the group."""
        own = {name: value for name, value in self.settings.items() if not name.startswith(_GROUP_SETTINGS)}
        group = {"group.id": self.settings.get("group.id", "streambandit"), "enable.auto.commit": False}
        return self.client(Consumer, _READER_DEFAULTS | own | group | fixed)

    def error(self, cause: KafkaError | str) -> TransportError:
        fatal = isinstance(cause, KafkaError) and (cause.fatal() or cause.code() in _FATAL)
        recent = f" ({self._last_error})" if monotonic() - self._last_error_at < STALL_SECONDS else ""
        return (TransportError if fatal else OutageError)(f"{self.name}: {self._explain(cause)}{recent}")

    def _note(self, error: KafkaError) -> None:
        """Requests only time out; the reason, such as a wrong password, comes here."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error, self._last_error_at = self._explain(error), monotonic()

    def _explain(self, cause: object) -> str:
        return self._url.explain(cause.str() if isinstance(cause, KafkaError) else cause)


class _Slice(NamedTuple):
    messages: list[Any]
    lines: list[bytes]
    weight: int


class Lane:
    """One partition of one topic. Its position is the next offset."""

    def __init__(self, reader: "_Reader", topic: str, partition: int) -> None:
        # Brokers' addresses change, and differ between workers; the cluster's id does not.
        self.name = f"kafka:{reader.cluster_id}/{topic}/{partition}"
        self.place = topic, partition
        self.reached = OFFSET_BEGINNING  # the offset after all that has been fetched
        self.committed: int | None = None
        self.slices: deque[_Slice] = deque()
        self.weight = 0
        self.failure: TransportError | None = None
        self.changed = Signal()
        self._reader = reader
        self._end, self._end_at = 0, 0.0
        self._moved_at = monotonic()

    @property
    def behind(self) -> bool:
        return not self._end_at or max(self.reached, 0) < self._end

    def note_end(self, offset: int, asked_at: float) -> None:
        self._end, self._end_at = offset, asked_at
        self.changed.notify()

    def add(self, fetched: _Slice, reached: int) -> None:
        if fetched.lines:
            self.slices.append(fetched)
            self.weight += fetched.weight
        self.reached, self._moved_at = reached, monotonic()
        self.changed.notify()

    async def resume(self, position: Any) -> None:
        self.committed = position
        self.reached = OFFSET_BEGINNING if position is None else position
        self._reader.open(self)

    async def read(self) -> Chunk:
        await (anyio.lowlevel.checkpoint() if self.slices else self.changed.wait(POLL_SECONDS))
        if self.slices or not self.behind:
            self._moved_at = monotonic()
        if not self.slices:
            self._raise_any_failure()
        messages, lines = self._take()

        async def acknowledge() -> None:
            self.committed = messages[-1].offset() + 1

        return Chunk(
            lines,
            where=lambda index: f"offset {messages[index].offset()}",
            position=lambda count: messages[count - 1].offset() + 1,
            # Silence proves nothing, after a freeze or in an outage. Only the broker's word on its end does.
            caught_up_at=None if self.slices or self.behind else self._end_at,
            acknowledge=acknowledge if lines else None,
            senders_retry=True,
        )

    def _take(self) -> tuple[list[Any], list[bytes]]:
        messages: list[Any] = []
        lines: list[bytes] = []
        while self.slices and len(lines) < _CHUNK_MESSAGES // 2:
            taken = self.slices.popleft()
            messages += taken.messages
            lines += taken.lines
            self.weight -= taken.weight
        self._reader.changed.notify()
        return messages, lines

    def _raise_any_failure(self) -> None:
        if failure := self.failure or self._reader.failure:
            self._moved_at = monotonic()
            if isinstance(self.failure, OutageError):
                self.failure = None
            raise failure.with_traceback(None)
        if monotonic() - self._moved_at > STALL_SECONDS:
            raise OutageError(f"messages up to offset {self._end} are there, but none arrives")


class _Reader:
    """One consumer fetches for all lanes. Another keeps asking where their partitions end."""

    def __init__(self, cluster: _Cluster, fetcher: Any, prober: Any) -> None:
        self.cluster, self.cluster_id = cluster, ""
        self.sizes: dict[str, int] = {}  # each topic's number of partitions
        self.failure: TransportError | None = None
        self.lanes: dict[tuple[str, int], Lane] = {}
        self.changed, self._probed = Signal(), anyio.Event()
        self._fetcher, self._prober = fetcher, prober
        self._assigned: set[Lane] = set()
        self._paused: set[Lane] = set()
        self.threads = anyio.CapacityLimiter(3)  # so that commits that hang cannot starve these

    def open(self, lane: Lane) -> None:
        self.lanes[lane.place] = lane
        self.changed.notify()

    def close(self, lane: Lane) -> None:
        if self.lanes.get(lane.place) is lane:
            del self.lanes[lane.place]

    async def layout(self) -> dict[str, int]:
        await self._probed.wait()
        if self.failure:
            raise self.failure.with_traceback(None)
        return self.sizes

    async def keep_fetching(self) -> None:
        while True:
            lanes = set(self.lanes.values())
            limit = max(_ALL_LANES_WEIGHT // max(len(lanes), 1), _LEAST_LANE_WEIGHT)
            full = {lane for lane in lanes if lane.weight > (limit // 2 if lane in self._paused else limit)}
            starving = any(lane.behind and not lane.slices for lane in lanes)
            # Pausing throws away what the client has fetched ahead, so it is done only for another's sake.
            if lanes == self._assigned and (not lanes or (full - self._paused and not starving)):
                await self.changed.wait(POLL_SECONDS)
                continue
            try:
                arrivals = await run_sync(self._fetch, lanes, full, limiter=self.threads)
            except KafkaException as error:  # the assignment may be half changed, so this is no outage
                raise TransportError(str(self.cluster.error(error.args[0]))) from None
            for lane, fetched, reached in arrivals:
                lane.add(fetched, reached)

    async def keep_probing(self) -> None:
        looked_at = -_LAYOUT_SECONDS
        while True:
            lanes, asked_at = dict(self.lanes), wall_clock()
            look = self.failure is not None or monotonic() - looked_at > _LAYOUT_SECONDS
            try:
                for end in await run_sync(self._probe, list(lanes), look, limiter=self.threads):
                    lanes[end.topic, end.partition].note_end(end.offset, asked_at)
                self.failure, looked_at = None, monotonic() if look else looked_at
            except KafkaException as error:
                self.failure = self.cluster.error(error.args[0])
            except TransportError as error:
                self.failure = error
            self._probed.set()
            await anyio.sleep(POLL_SECONDS)

    def _probe(self, places: list[tuple[str, int]], look: bool) -> list[Any]:
        try:
            if look:
                self._look()
            wanted = [TopicPartition(*place, OFFSET_END) for place in places]
            ends: list[Any] = self._prober.offsets_for_times(wanted, _TIMEOUT_SECONDS) if wanted else []
        finally:
            self._prober.poll(0)  # delivers the reasons for failures
        for end in ends:
            if end.error:
                raise KafkaException(end.error)
        return ends

    def _look(self) -> None:
        sizes = {}
        for topic in self.cluster.topics:
            found = self._prober.list_topics(topic, _TIMEOUT_SECONDS)
            if (error := found.topics[topic].error) is not None:
                raise self.cluster.error(error)
            self.cluster_id, sizes[topic] = found.cluster_id or "", len(found.topics[topic].partitions)
        if self.sizes and sizes != self.sizes:
            log.warning("the number of partitions changed, so keys may have moved", was=self.sizes, now=sizes)
        self.sizes = sizes

    def _fetch(self, lanes: set[Lane], full: set[Lane]) -> list[tuple[Lane, _Slice, int]]:
        fetcher = self._fetcher
        for change, which in (
            (fetcher.resume, self._paused - full),
            (fetcher.incremental_unassign, self._assigned - lanes),
            (fetcher.incremental_assign, lanes - self._assigned),
            (fetcher.pause, full - self._paused),
        ):
            if which:
                change([TopicPartition(*lane.place, lane.reached) for lane in which])
        self._assigned, self._paused = lanes, full
        # `consume` waits for its full number, so only the first message is waited for.
        messages = fetcher.consume(1, _FETCH_SECONDS)
        messages += fetcher.consume(_CHUNK_MESSAGES, 0) if messages else []
        by_place, fetched = {lane.place: lane for lane in lanes}, []
        for topic, of_topic in groupby(messages, Message.topic):
            for partition, run in groupby(of_topic, Message.partition):
                if lane := by_place.get((topic, partition)):  # type: ignore[arg-type]
                    fetched += self._sorted_out(lane, list(run))
        return fetched

    def _sorted_out(self, lane: Lane, messages: list[Any]) -> list[tuple[Lane, _Slice, int]]:
        """Takes the notices out from among a lane's messages."""
        reached = -1
        if any(map(Message.error, messages)):
            for notice in filter(Message.error, messages):
                if notice.error().code() == KafkaError._PARTITION_EOF:
                    reached = notice.offset()  # which is past any marks that transactions left
                elif notice.error().code() == KafkaError._AUTO_OFFSET_RESET:
                    lane.failure = self._gap(lane)
                else:
                    lane.failure = lane.failure or self.cluster.error(notice.error())
            messages = [message for message in messages if not message.error()]
        lines = [message.value() or b"" for message in messages]
        reached = max(reached, messages[-1].offset() + 1) if messages else reached
        weight = sum(map(len, lines)) + _MESSAGE_WEIGHT * len(lines)
        return [(lane, _Slice(messages, lines, weight), reached)] if reached >= 0 else []

    def _gap(self, lane: Lane) -> TransportError:
        topic, partition = lane.place
        gap = f"offset {lane.reached} is not there"
        with suppress(KafkaException, TypeError):
            low, high = self._fetcher.get_watermark_offsets(TopicPartition(*lane.place), _TIMEOUT_SECONDS)
            if lane.reached < low:
                gap = f"offsets {lane.reached} to {low - 1} were deleted before they were read"
            elif lane.reached > high:
                gap = f"it ends at offset {high}, but the state has read up to {lane.reached}"
        return TransportError(
            f"partition {partition} of {topic}: {gap}. "
            "To go on from its oldest message, add auto.offset.reset=earliest to the URL"
        )


class Lanes:
    """All partitions of the topics, or the one with the same number in each."""

    def __init__(self, reader: _Reader, only: int | None = None) -> None:
        self.name = reader.cluster.name
        self._reader, self._only = reader, only
        self._lanes: dict[tuple[str, int], Lane] = {}

    async def discover(self) -> list[Lane]:
        sizes = await self._reader.layout()
        places = [(topic, n) for topic, size in sizes.items() for n in range(size) if self._only in (None, n)]
        if not places:
            raise OutageError("the partition is not known yet")
        new = {place: Lane(self._reader, *place) for place in places if place not in self._lanes}
        self._lanes |= new
        return list(new.values())

    def close(self) -> None:
        for lane in self._lanes.values():
            self._reader.close(lane)


class Membership:
    """It subscribes to the first topic only. Whoever gets partition n of that reads partition n of all."""

    def __init__(self, reader: _Reader, member: Any) -> None:
        self.name = f"{reader.cluster.name}?group.id={reader.cluster.settings['group.id']}"
        self.release: Release | None = None
        self._reader, self._member = reader, member
        self._subscribed = False
        self._reported: dict[tuple[str, int], int] = {}
        self._reported_at = 0.0

    async def assignment(self, release: Release) -> set[int]:
        reader = self._reader
        if not self._subscribed:
            self._check_alike(await reader.layout())
            self._member.subscribe(reader.cluster.topics[:1], on_revoke=self._revoked)
            self._subscribed = True
        offsets = {place: lane.committed for place, lane in reader.lanes.items() if lane.committed}
        self.release = release
        try:
            numbers = await run_sync(self._poll, offsets, limiter=reader.threads)
        except KafkaException as error:
            raise reader.cluster.error(error.args[0]) from None
        finally:
            self.release = None
        self._check_alike(await reader.layout())
        return numbers

    @asynccontextmanager
    async def open_partition(self, number: int) -> AsyncIterator[Lanes]:
        lanes = Lanes(self._reader, number)
        try:
            yield lanes
        finally:
            lanes.close()

    def _poll(self, offsets: dict[tuple[str, int], int]) -> set[int]:
        notice, member = self._member.poll(POLL_SECONDS), self._member
        if notice is not None and notice.error():
            raise KafkaException(notice.error())
        if assigned := member.assignment():
            member.pause(assigned)  # the lanes do the fetching
        if assigned and offsets and offsets != self._reported and monotonic() - self._reported_at > 1:
            member.commit(offsets=[TopicPartition(*place, offset) for place, offset in offsets.items()])
            self._reported, self._reported_at = offsets, monotonic()
        return {place.partition for place in assigned}

    def _revoked(self, member: Any, places: list[Any]) -> None:
        if self.release:
            anyio.from_thread.run(self.release, {place.partition for place in places})

    def _check_alike(self, sizes: dict[str, int]) -> None:
        if len(set(sizes.values())) > 1:
            listed = ", ".join(f"{topic} has {size}" for topic, size in sizes.items())
            raise TransportError(f"a consumer group's topics need the same number of partitions: {listed}")


class _Address(msgspec.Struct, gc=False):
    """What a decision's message key comes from."""

    id: str
    key: str | None


_addresses = msgspec.json.Decoder(_Address).decode_lines


class KafkaSink(LineSink):
    """A decision's message key is its key, or else its id."""

    def __init__(self, cluster: _Cluster) -> None:
        self.name, self._cluster = cluster.name, cluster
        reports = {"on_delivery": self._report, "delivery.report.only.error": True}
        self._producer = cluster.client(Producer, _WRITER_DEFAULTS | cluster.settings | reports)
        self._refusal: KafkaError | None = None
        self._heard_at = 0.0

    async def resume(self, position: Any) -> None:
        pass

    async def write_lines(self, lines: bytes, *, again: bool) -> None:
        await run_sync(self._write, lines)

    async def flush(self) -> None:
        await run_sync(self._flush)

    def close(self) -> None:
        self._producer.purge(blocking=False)  # what is unsent is still owed, as far as the state knows
        self._producer.poll(0)
        self._producer = None

    def _write(self, lines: bytes) -> None:
        if len(self._producer) > _UNSENT_MESSAGES:
            self._flush()
        produce, topic = self._producer.produce, self._cluster.topics[0]
        try:
            for decision, line in zip(_addresses(lines), lines.splitlines(), strict=True):
                produce(topic, line, decision.key or decision.id)
        except BufferError:
            raise self._cluster.error("the producer's queue is full") from None
        except KafkaException as error:
            self._refusal = error.args[0]
            self._raise_any_refusal()
        self._producer.poll(0)

    def _flush(self) -> None:
        producer, idle = self._producer, not len(self._producer)
        unsent = producer.flush(_TIMEOUT_SECONDS)
        self._raise_any_refusal()
        if unsent:
            raise self._cluster.error(f"{unsent:,} decisions await the broker")
        if idle and monotonic() - self._heard_at < _LAYOUT_SECONDS:
            return
        try:
            if idle:
                producer.list_topics(self._cluster.topics[0], _TIMEOUT_SECONDS)
        except KafkaException as error:
            producer.poll(0)
            raise self._cluster.error(error.args[0]) from None
        self._heard_at = monotonic()

    def _raise_any_refusal(self) -> None:
        if self._refusal is not None:  # never an outage: only a new start would write that decision again
            raise TransportError(f"a decision was refused by {self._cluster.error(self._refusal)}")

    def _report(self, error: KafkaError | None, message: Any) -> None:
        if self._refusal is None:
            self._refusal = error


@asynccontextmanager
async def open_source(url: str, *, follow: bool) -> AsyncIterator[Lanes | Membership]:
    cluster = await run_sync(_Cluster, url)
    async with (
        _closing(cluster.consumer(**{"enable.partition.eof": True})) as fetcher,
        _closing(cluster.consumer()) as prober,
        background() as tasks,
    ):
        reader = _Reader(cluster, fetcher, prober)
        tasks.start_soon(reader.keep_fetching)
        tasks.start_soon(reader.keep_probing)
        if "group.id" not in cluster.settings:
            yield Lanes(reader)
            return
        classic = cluster.settings.get("group.protocol", "classic") == "classic"
        sticky = {"partition.assignment.strategy": "cooperative-sticky"} if classic else {}
        fixed = {"enable.auto.commit": False, "auto.offset.reset": "latest", "enable.partition.eof": False}
        async with _closing(cluster.client(Consumer, sticky | cluster.settings | fixed)) as member:
            yield Membership(reader, member)


@asynccontextmanager
async def open_sink(url: str) -> AsyncIterator[KafkaSink]:
    cluster = await run_sync(_Cluster, url)
    if len(cluster.topics) > 1:
        raise ConfigError(f"{cluster.name}: a sink takes one topic")
    sink = KafkaSink(cluster)
    try:
        yield sink
    finally:
        await _close_soon(sink.close)


@asynccontextmanager
async def _closing(consumer: Any) -> AsyncIterator[Any]:
    try:
        yield consumer
    finally:
        await _close_soon(consumer.close)


async def _close_soon(close: Callable[[], None]) -> None:
    with anyio.move_on_after(_TIMEOUT_SECONDS, shield=True), suppress(KafkaException):
        await run_sync(close, abandon_on_cancel=True)


def _read_settings(path: str) -> dict[str, str]:
    """Lines of name=value, as Kafka's own tools take them."""
    try:
        lines = Path(path).read_text().splitlines()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read the Kafka settings in {path}: {error}") from None
    pairs = (line.partition("=") for line in lines if "=" in line and not line.lstrip().startswith("#"))
    return {name.strip(): value.strip() for name, _, value in pairs}
