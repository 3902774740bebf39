"""An engine whose every batch is committed to a store before anyone hears of it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from time import time as wall_clock
from typing import Any, Self

import msgspec
import structlog

from ..agent.engine import Engine, build_policy
from ..agent.facts import Advance, Processed
from ..config import Config
from ..errors import StateError
from ..policies.base import Policy
from .checkpoints import Checkpoints
from .clock import IdleClock
from .draft import Draft
from .journal import FORMAT, Head, Setup, all_counts, head_of, last_head, seal, setups_of
from .recovery import apply_setup, learner_digest, recover
from .store import Entry, Rejection, Store, open_store
from .urls import Location

# A snapshot is due once replaying the journal would take this many seconds...
_REPLAY_SECONDS = 1.0
# ...and this many times what the last snapshot took, which bounds their share of the work.
_WORK_PER_SNAPSHOT = 10
_QUIET_SNAPSHOT_SECONDS = 600  # with little traffic, so that retention and cold keys are still seen to

log = structlog.get_logger()


class State:
    """Every method blocks. After a failure, memory may be ahead of the store, so all later calls fail too."""

    def __init__(self, store: Store, policy: Policy) -> None:
        """Recovers what `store` holds, and puts the policy's config in force from here on."""
        self.store = store
        self._lock = threading.Lock()
        self._failure: BaseException | None = None
        config, last = policy.problem.config, store.last()
        self.number, self.head = (last.number, head_of(store, last)) if last else (0, Head(FORMAT))
        setups = setups_of(store)
        self._checkpoints = Checkpoints(store)
        self.engine = recover(store, setups, self._checkpoints, policy) if setups else Engine(policy)
        old = setups[max(setups)] if setups else None
        digest, seed = learner_digest(policy), self.engine.seed if config.seed is None else config.seed
        epoch = 0 if old is None else old.epoch + (old.learner != digest)
        setup = Setup(config.to_dict(), seed, epoch, digest, policy.wants_vector)
        self._work, self._snapshot_cost, self._snapshot_at = 0.0, 0.0, monotonic()
        self.engine.tape.features.unnamed.update(self.head.unnamed)
        if self.head.format < FORMAT:  # so that an older release stops before it meets a newer snapshot
            self.head.format = FORMAT
            self.commit_head()
        if old is None or msgspec.json.encode(old) != msgspec.json.encode(setup):
            self.head.unnamed = []
            self.engine.tape.features.unnamed.clear()
            self._append(msgspec.json.encode(setup), is_setup=True)
            if old is not None:
                log.info("the config changed", rebuilding_learners=epoch > old.epoch)
                apply_setup(store, self.engine, self._checkpoints, setup, self.number, policy)
                self.engine.tape.features.unnamed.clear()
                self._snapshot()
        self.clock = IdleClock(self.engine)

    @classmethod
    def open(cls, location: Location, config: Config) -> Self:
        policy = build_policy(config)  # first, so that a config that cannot run leaves no empty state behind
        store = open_store(location, write=True)
        try:
            return cls(store, policy)
        except BaseException:
            store.close()
            raise

    def commit(
        self,
        events: Sequence[Any],
        *,
        backlog: bool = False,
        positions: dict[str, Any] | None = None,
        rejections: Callable[[Processed], list[Rejection]] | None = None,
    ) -> Processed:
        """Processes a batch and makes it durable, in one transaction with its positions and rejections."""
        with self.committing(backlog=backlog, for_sink=False) as draft:
            processed = draft.process(events)
            draft.positions.update(positions or {})
            draft.rejections += rejections(processed) if rejections else []
        return processed

    @contextmanager
    def committing(self, *, backlog: bool, for_sink: bool) -> Iterator[Draft]:
        """`commit`, for as many batches as the block processes."""
        with self._guard():
            draft = Draft(self.engine, backlog)
            yield draft
            self._work += draft.seconds
            if not draft.empty:
                self.head.positions.update(draft.positions)
                self.head.rejected += len(draft.rejections)
                self._append(draft.body(), draft.rejections, for_sink=for_sink)
            self.clock.note_events()

    def advance(self, time: float | None) -> None:
        """Journals a move of the clock that `self.clock` found due."""
        if time is not None:
            self.commit([Advance(time)])

    def note_delivery(self, number: int, sink: str, position: Any) -> None:
        """The next commit will record that the sink holds every decision up to commit `number`."""
        self.head.delivered, self.head.sink = number, (sink, position)

    def commit_head(self) -> None:
        with self._guard():
            self._append(Draft(self.engine, backlog=False).body())

    def maintenance_due(self) -> bool:
        busy = self._work > max(_REPLAY_SECONDS, _WORK_PER_SNAPSHOT * self._snapshot_cost)
        return busy or monotonic() - self._snapshot_at > _QUIET_SNAPSHOT_SECONDS

    def maintain(self) -> None:
        """Takes a snapshot and prunes the journal, if that is due. Call it between batches."""
        if self.maintenance_due():
            with self._guard():
                self._snapshot()

    @property
    def snapshot_number(self) -> int:
        """The last commit that a snapshot covers."""
        return self._checkpoints.newest.number if self._checkpoints.newest else 0

    def counts(self) -> dict[str, int]:
        return all_counts(self.head)

    def close(self) -> None:
        try:
            if self._failure is None:
                with self._guard():
                    self._snapshot()
        finally:
            with self._lock:
                self._failure = self._failure or StateError("it is closed")
                self.store.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            if self._failure is not None:
                raise StateError(f"{self.store.name} takes no more events: {self._failure}")
            try:
                yield
            except BaseException as error:
                self._failure = error
                raise

    def _append(
        self,
        body: bytes,
        rejected: Sequence[Rejection] = (),
        *,
        is_setup: bool = False,
        for_sink: bool = False,
    ) -> None:
        head, number = self.head, self.number + 1
        head.counts, head.time, head.for_sink = self.engine.ledger.counts(), self.engine.now, for_sink
        head.unnamed = sorted(self.engine.tape.features.unnamed)
        if head.delivered == self.number and not for_sink:
            head.delivered = number
        self.store.append(
            Entry(number, wall_clock(), is_setup, seal(msgspec.json.encode(head)), seal(body)), rejected
        )
        self.number = number

    def _snapshot(self) -> None:
        started = monotonic()
        if self.snapshot_number < self.number:
            self._checkpoints.save(self.engine, self.number)
        self._work, self._snapshot_at = 0.0, monotonic()
        self._snapshot_cost = self._snapshot_at - started
        self._prune()

    def _prune(self) -> None:
        """Drops commits past retention, except those that recovery, the sink or a pending decision needs."""
        cutoff, ledger = wall_clock() - 86400 * self.engine.config.retention_days, self.engine.ledger
        needed = min(self._checkpoints.oldest_number, last_head(self.store).delivered, self.number - 1)
        oldest_pending = ledger.oldest_pending()
        through = 0
        for entry in self.store.entries(0):
            if entry.time > cutoff or entry.number > needed:
                break
            if head_of(self.store, entry).counts["decisions"] > oldest_pending:
                break
            through = entry.number
        if through:
            self.store.prune(through)


def read_engine(store: Store) -> Engine:
    """What a state has learned, as of its last commit. Nothing is written; `store` must stay open."""
    last_head(store)
    setups = setups_of(store)
    setup = setups[max(setups)]
    policy, checkpoints = build_policy(setup.config()), Checkpoints(store)
    engine = recover(store, setups, checkpoints, policy)
    if (digest := learner_digest(policy)) != setup.learner:  # it was saved by another version of the learner
        setup = msgspec.structs.replace(setup, epoch=setup.epoch + 1, learner=digest)
        apply_setup(store, engine, checkpoints, setup, 2**63, policy)
    return engine
