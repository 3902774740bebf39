"""The worker: reads sources, commits batches, then acknowledges and emits."""

import math
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from time import monotonic
from time import time as wall_clock

import anyio
import anyio.to_thread
import structlog
from anyio.abc import TaskGroup, TaskStatus

from ..agent.facts import answers
from ..config import Config
from ..errors import ConfigError, TransportError
from ..events import encoder
from .background import Signal, background, pause
from .delivery import Delivery, in_thread
from .health import Watch
from .merge import Batch, Feed, Reading
from .senders import needs_event_ids
from .state import State
from .store import Remote, give_up
from .transport import POLL_SECONDS, Bundle, Chunk, Group, OutageError, Sink, Source
from .urls import Location, opener

SHUTDOWN_SECONDS = 20.0
_WARNING_SECONDS = 10.0  # between warnings of rejected events
_DISCOVERY_SECONDS = 1.0
_FRESH_SECONDS = 2.0  # for so long, a source that was caught up lets others go ahead of it

log = structlog.get_logger()


class Worker:
    """Sources are read at most two chunks ahead of the commits, so a slow disk or sink slows them."""

    def __init__(self, state: State, sources: Sequence[Source | Bundle], sink: Sink | None = None) -> None:
        self.state = state
        self.lines = 0  # committed by this worker
        self.fractions: dict[str, float] = {}  # how much of each source is read, where that is known
        self._sources = sources
        self._feeds: list[Feed] = []
        self._changed, self._stopped = Signal(), anyio.Event()
        self._delivery = Delivery(state, sink, self._stopped) if sink else None
        self._remote = state.store if isinstance(state.store, Remote) else None
        self._committing = Watch(state.store.name)
        self._watches = [self._committing, *([self._delivery.watch] if self._delivery else [])]
        self._started, self._deadline = False, anyio.CancelScope()
        self._warned_at, self._caught_up_at = -math.inf, wall_clock()

    @property
    def workers(self) -> dict[str, "Worker"]:
        """By partition, as a member of a consumer group has them."""
        return {"": self}

    def counts(self) -> dict[str, int]:
        return self.state.counts()

    def problems(self) -> list[str]:
        """What is down or stalled; nothing while it is healthy."""
        problems = [
            *(watch.problem for watch in self._watches),
            self._remote.problem if self._remote else None,
        ]
        return list(filter(None, problems)) or ([] if self._started else ["starting"])

    def seconds_behind(self) -> float:
        """Since every source was last caught up."""
        return max(wall_clock() - self._caught_up_at, 0.0)

    def stop(self) -> None:
        """Makes `run` commit what cannot be read again, and return; or raise, after `SHUTDOWN_SECONDS`."""
        self._stopped.set()
        self._deadline.deadline = min(self._deadline.deadline, anyio.current_time() + SHUTDOWN_SECONDS)
        self._changed.notify()

    async def run(self) -> None:
        """Returns when every source has ended, or after `stop`."""
        with self._deadline:
            await self._run()
        if self._deadline.cancelled_caught:
            raise TransportError(
                f"a source, sink or store hung for {SHUTDOWN_SECONDS:g} s of shutdown; commits are safe"
            )
        if self._delivery and (outage := self._delivery.abandoned):
            raise OutageError(f"the sink is away, so the next start will write what it lacks: {outage}")

    async def _run(self) -> None:
        async with background() as tasks:
            if self._delivery:
                await self._delivery.resume()
                tasks.start_soon(self._delivery.run)
            for source in self._sources:
                if isinstance(source, Bundle):
                    await tasks.start(self._discover, source, tasks)
                else:
                    await self._add([source], tasks)
            self._started = True
            while await self._step():
                pass
            if not self._stopped.is_set():
                await in_thread(self.state.advance, self.state.clock.due_at_end())
            if self._delivery:
                await self._delivery.finish()

    async def _add(self, sources: Sequence[Source], tasks: TaskGroup) -> None:
        feeds = [Feed(source) for source in sources]
        self._feeds = self._feeds + feeds
        if len({feed.source.name for feed in self._feeds}) < len(self._feeds):
            raise ConfigError("give each source only once")
        for feed in feeds:
            await feed.source.resume(self.state.head.positions.get(feed.source.name))
            tasks.start_soon(self._read, feed)

    async def _discover(self, bundle: Bundle, tasks: TaskGroup, *, task_status: TaskStatus[None]) -> None:
        """Counts as started once the bundle has answered, since no other source may run ahead of it."""
        watch, started = self._watch(bundle.name), False
        while not self._stopped.is_set():
            try:
                with watch:
                    await self._add(await bundle.discover(), tasks)
            except OutageError as error:
                await pause(watch.failed(error), self._stopped)
                continue
            if not started:
                started = True
                task_status.started()
            await pause(_DISCOVERY_SECONDS, self._stopped)
        if not started:
            task_status.started()

    async def _read(self, feed: Feed) -> None:
        watch = self._watch(feed.source.name)
        while not self._stopped.is_set():
            try:
                with watch:
                    chunk = await feed.source.read()
            except OutageError as error:
                await self._offer(feed, Chunk([]))  # not caught up, so the clock waits for it
                await pause(watch.failed(error), self._stopped)
                continue
            if chunk is None:
                break
            await self._offer(feed, chunk)
        feed.ended = True
        self._changed.notify()

    async def _offer(self, feed: Feed, chunk: Chunk) -> None:
        if feed.queue and not feed.queue[-1].chunk.lines:
            feed.queue.pop()
        feed.queue.append(Reading(chunk, needs_event_ids(self.state.engine.config)))
        self._changed.notify()
        while feed.queue and feed.queue[-1].chunk.lines and not self._stopped.is_set():
            await self._changed.wait()

    async def _step(self) -> bool:
        """Commits one batch, or waits for one. Returns false when no more will come."""
        if self._remote:
            self._remote.check()
        for feed in self._feeds:
            self._load(feed)
        self._changed.notify()
        ready = [feed for feed in self._feeds if feed.current]
        if not ready and all(feed.ended for feed in self._feeds):
            return False
        if ready and not any(feed.holds_back for feed in self._feeds):
            await self._commit(ready)
        else:
            await self._changed.wait(POLL_SECONDS)
        if self._delivery:
            await self._delivery.record()
        return True

    def _load(self, feed: Feed) -> None:
        feed.load()
        while self._stopped.is_set() and feed.current and feed.current.chunk.position:
            feed.current = None  # the next start reads it again
            feed.load()
        if feed.caught_up_at is not None and wall_clock() - feed.caught_up_at > _FRESH_SECONDS:
            feed.caught_up_at = None

    async def _commit(self, feeds: list[Feed]) -> None:
        decisions = None
        if any(feed.current and feed.current.chunk.lines for feed in feeds):
            with self._committing:
                decisions = await in_thread(self._process, feeds)
        for feed in feeds:
            if (reading := feed.current) and reading.used_up:
                chunk = reading.chunk
                feed.current, feed.caught_up_at = None, chunk.caught_up_at
                if chunk.fraction is not None:
                    self.fractions[feed.source.name] = chunk.fraction
                if chunk.reply:
                    await chunk.reply(reading.answers)
                if chunk.acknowledge:
                    await chunk.acknowledge()
        if self._delivery and decisions is not None:
            await self._delivery.hand_over(decisions)
        if (time := self._clock_due()) is not None or self.state.maintenance_due():
            with self._committing:
                await in_thread(self._keep_house, time)

    def _process(self, feeds: list[Feed]) -> bytes | None:
        """Commits all that can be taken, if any can. Returns the sink's decisions, as JSON Lines."""
        if not (batch := Batch(feeds)).lines:
            return None
        replying = any(feed.current and feed.current.chunk.reply for feed in feeds)
        space, lines, decisions = self.state.engine.space, 0, list[bytes]()
        # Lines may have waited for long, so their arrival says nothing of the time until sources catch up.
        with self.state.committing(backlog=True, for_sink=self._delivery is not None) as draft:
            while batch.lines:
                processed = draft.process(batch.events)
                draft.rejections += batch.rejections(processed)
                if replying:
                    batch.distribute(answers(processed, space))
                if self._delivery:
                    decisions.append(encoder.encode_lines(processed.facts.decisions(space)))
                lines += batch.lines
                del batch, processed  # so that the next events take the same memory
                batch = Batch(feeds)
            for feed in feeds:
                if (reading := feed.current) and reading.taken and reading.chunk.position:
                    draft.positions[feed.source.name] = reading.chunk.position(reading.taken)
        self.lines += lines
        if draft.rejections and monotonic() - self._warned_at > _WARNING_SECONDS:
            self._warned_at, first = monotonic(), draft.rejections[0]
            log.warning("rejected an event", source=first.source, at=first.position, cause=first.cause)
        return b"".join(decisions)

    def _clock_due(self) -> float | None:
        live = [feed for feed in self._feeds if not feed.ended]
        times = [feed.caught_up_at for feed in live if feed.caught_up_at is not None]
        unread = any(feed.current or (feed.ended and feed.queue) for feed in self._feeds)
        if self._stopped.is_set() or unread or not live or len(times) < len(live):
            return None
        self._caught_up_at = min(times)
        return self.state.clock.due(self._caught_up_at)

    def _keep_house(self, time: float | None) -> None:
        self.state.advance(time)
        self.state.maintain()

    def _watch(self, name: str) -> Watch:
        self._watches.append(Watch(name))
        return self._watches[-1]


@asynccontextmanager
async def open_state(config: Config, location: Location) -> AsyncIterator[State]:
    state = await anyio.to_thread.run_sync(State.open, location, config)
    try:
        yield state
    finally:
        give_up(state.store)
        with anyio.move_on_after(SHUTDOWN_SECONDS, shield=True):
            await in_thread(state.close)


@asynccontextmanager
async def open_sources(
    urls: Sequence[Location], follow: bool
) -> AsyncIterator[list[Source | Bundle | Group]]:
    async with AsyncExitStack() as stack:
        opened = [
            await stack.enter_async_context(opener("sources", url)(os.fspath(url), follow=follow))
            for url in urls
        ]
        if not opened or len({source.name for source in opened}) < len(opened):
            raise ConfigError("give at least one source, and each only once")
        yield opened


@asynccontextmanager
async def open_sink(
    url: Location | None, sources: Sequence[Source | Bundle | Group]
) -> AsyncIterator[Sink | None]:
    if url is None:
        yield None
        return
    async with opener("sinks", url)(os.fspath(url)) as sink:
        if sink.name in (source.name for source in sources):
            raise ConfigError(f"{sink.name} cannot be both a source and the sink")
        yield sink


@asynccontextmanager
async def open_worker(
    config: Config,
    sources: Sequence[Location],
    sink: Location | None,
    state: Location,
    *,
    follow: bool = False,
) -> AsyncIterator[Worker]:
    """Opens everything that a worker needs, by URL, and closes it afterwards."""
    async with open_sources(sources, follow) as opened, assemble(config, opened, sink, state) as worker:
        yield worker


@asynccontextmanager
async def assemble(
    config: Config, sources: Sequence[Source | Bundle | Group], sink: Location | None, state: Location
) -> AsyncIterator[Worker]:
    plain = [source for source in sources if not isinstance(source, Group)]
    if len(plain) < len(sources):
        raise ConfigError("a consumer group must be the only source, and is run by open_any_worker")
    if sink is not None:
        opener("sinks", sink)  # a misspelt scheme must not leave an empty state behind
    async with open_state(config, state) as durable, open_sink(sink, sources) as output:
        yield Worker(durable, plain, output)
