"""The synchronous agent: in memory, with no I/O."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from time import time as wall_clock
from typing import Any

from numpy.typing import ArrayLike

from ..config import Config
from ..errors import EventError
from ..events import CancelEvent, ContextEvent, Decision, Event, Outcome, seconds
from . import arrays
from .engine import Engine, build_policy
from .facts import Advance, answers
from .ids import ids
from .tape import OWN_TIME, STAMPED
from .tasks import NO_DENSITY

Moment = float | str | datetime
Context = Mapping[str, Any]


class Agent:
    """Chooses actions and learns from their rewards. Threads may share one.

    Bad input raises `EventError`, which is a `ValueError`, and changes nothing.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.engine = Engine(build_policy(config))
        self._lock = threading.Lock()

    def decide(
        self,
        context: Context | None = None,
        *,
        id: str | None = None,
        key: str | None = None,
        time: Moment | None = None,
        limits: Mapping[str, Any] | None = None,
        subject: str | None = None,
    ) -> Decision:
        """Choose an action. A repeated `id` gets the decision that it got before."""
        engine = self.engine
        learners = engine.learners
        now, source = (wall_clock(), STAMPED) if time is None else (seconds(time), OWN_TIME)
        if id is None:
            id = next(ids.texts)
        self._lock.acquire()  # half the cost of `with`
        try:
            text = engine.tape.context(0, now, source, id, context, key, limits, subject)
            if status := learners.perform(learners.roster, engine.desk, 1, text, 0):
                engine.finish(status, engine.desk, 1, text)
            if engine.verdict_at[0]:
                return engine.earlier_decision(0, ContextEvent(id=id, key=key))
            drawn = engine.unpack_drawn(engine.drawn_bytes, engine.slot_at[0] * engine.drawn_stride)
            if drawn[0] > 0:
                return Decision(id, key, now, engine.space.action(drawn[1:]), drawn[0])
            return Decision(id, key, now, engine.space.action(drawn[1:]), None, NO_DENSITY[drawn[0]])
        finally:
            self._lock.release()

    def reward(
        self,
        id: str,
        reward: float | Sequence[float],
        *,
        time: Moment | None = None,
        event_id: str | None = None,
    ) -> None:
        """Report a decision's reward. One that is repeated, late or unknown is counted, and is no error."""
        engine = self.engine
        learners = engine.learners
        now, source = (wall_clock(), STAMPED) if time is None else (seconds(time), OWN_TIME)
        self._lock.acquire()
        try:
            text = engine.tape.reward(0, now, source, id, reward, event_id)
            if status := learners.perform(learners.roster, engine.desk, 1, text, 0):
                engine.finish(status, engine.desk, 1, text)
        finally:
            self._lock.release()

    def cancel(self, id: str, *, time: Moment | None = None) -> None:
        """Withdraw a decision that was overridden or never shown, so that it teaches nothing."""
        self._process_one(CancelEvent(id, None if time is None else seconds(time)))

    def learn(self, outcome: Outcome) -> None:
        """Learn from a decision that was made elsewhere."""
        self._process_one(outcome)

    def advance(self, time: Moment) -> None:
        """Move the clock to `time`, closing every window that has ended by then."""
        self._process_one(Advance(seconds(time)))

    def best(self, context: Context | None = None, *, key: str | None = None) -> dict[str, Any]:
        """The action believed best. It explores nothing and leaves no trace."""
        with self._lock:
            return self.engine.best(context, key)

    def process(self, events: Iterable[Event]) -> list[Decision | EventError | None]:
        """Take events in order. Each gets its decision, the reason that it was refused, or None."""
        with self._lock:
            return answers(self.engine.process(list(events), wall_clock()), self.engine.space)

    def decide_many(
        self, contexts: int | Mapping[str, ArrayLike], *, key: str | None = None, time: Moment | None = None
    ) -> arrays.Decisions:
        """Decide for each row of a data frame or a mapping of columns; or, without context, so many times."""
        with self._lock:
            return arrays.decide(self.engine, contexts, key, time)

    def reward_many(self, ids: ArrayLike, rewards: ArrayLike, *, time: Moment | None = None) -> None:
        """`reward`, for arrays. If any value is bad, none is taken."""
        with self._lock:
            arrays.reward(self.engine, ids, rewards, time)

    def counts(self) -> dict[str, int]:
        """Always, decisions = learned + pending + expired."""
        with self._lock:
            return self.engine.ledger.counts()

    def _process_one(self, event: Any) -> None:
        if isinstance(answer := self.process([event])[0], EventError):
            raise answer
