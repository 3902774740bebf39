"""Runs a log's rows through the engine that serves live traffic, with no Python object for a row."""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from ..agent import tape
from ..agent.engine import Engine, build_policy
from ..config import Config
from ..errors import ConfigError, EventError
from ..kernels import Floats, kernel
from ..randomness import mix
from .rows import Rows
from .source import Indices
from .weights import points_of

_WINDOW = 1.0
_MOST_EVENTS = 8192  # in a batch, which is forgotten at the start of the next
_ID_BYTES = 4
_IDS = np.arange(_MOST_EVENTS, dtype=">u2").tobytes().hex().encode()  # so every batch can use the same
_OWN_STREAM = -1


class Understudy:
    """A learner whose decisions are never played. They expire unless rewarded before its next call."""

    def __init__(self, config: Config, saved: Engine | None = None) -> None:
        """It starts blank, or from a copy of what `saved` has learned."""
        policy = build_policy(config)
        if policy.wants_vector:
            raise ConfigError(f"{config.policy_name} learns from reward vectors, and a log's are not read")
        reward = msgspec.structs.replace(config.reward, default="ignore", window=_WINDOW, aggregate="first")
        # With the seed of the agent that wrote the log, its draws would copy the logged ones.
        seed = mix(config.seed or 0, _OWN_STREAM)
        rules = msgspec.structs.replace(
            config, reward=reward, seed=seed, max_pending=_MOST_EVENTS, max_settled=_MOST_EVENTS
        )
        self.engine, self._time = Engine(policy, config=rules), 0.0
        if saved:
            self.engine.keys.extend([name for name in saved.keys.names if name is not None])
            self.engine.learners.shelf = saved.learners.copy
            self.engine.learners.shelved_keys = len(saved.keys.names)
            self.engine.learners.reseed(seed)

    def choose(self, rows: Rows, learns: bool, draws: int = 1) -> Floats:
        """Points by row, draw and knob. If it `learns`, it sees each outcome just after choosing for it."""
        step = _MOST_EVENTS // (draws + learns)
        parts = [rows.part(slice(at, at + step)) for at in range(0, len(rows.rewards), step)]
        actions = np.concatenate([self._run(part, learns, draws) for part in parts])
        return points_of(self.engine.space, actions).reshape(len(rows.rewards), draws, -1)

    def reward(self, row: int, reward: float) -> None:
        """Rewards one of the decisions that it has just made."""
        name = _IDS[row * _ID_BYTES : (row + 1) * _ID_BYTES].decode()
        self.engine.run(1, self.engine.tape.reward(0, self._time, tape.OWN_TIME, name, float(reward), None))

    def _run(self, rows: Rows, learns: bool, draws: int) -> Floats:
        engine = self.engine
        try:
            keys = _looked_up(rows.key, lambda at: engine.keys.index(rows.keys[at]))
            limits = _looked_up(
                rows.limit, lambda at: engine.tape.limits.add(at, rows.limits[at] or {}, 0)[0]
            )
        except EventError as error:
            raise ConfigError(f"this log does not suit the config: {error}") from None
        self._time += 4 * _WINDOW
        engine.reserve((draws + learns) * len(keys) + 2)
        events = _write_tape(
            engine.tape.rows, self._time, learns, draws, rows.features, keys, limits,
            rows.actions, rows.propensities, rows.rewards,
        )  # fmt: skip
        engine.run(events, _IDS)
        slots = engine.slots[2:events].reshape(len(keys), -1)[:, :draws].ravel()
        return engine.ledger.drawn.take(slots, axis=0)[:, 1:]


def _looked_up(which: Indices, find: Callable[[int], int]) -> Floats:
    """Asks once for each entry that is in use."""
    found = np.bincount(which).astype(float)
    used = np.flatnonzero(found)
    found[used] = list(map(find, used.tolist()))
    return found[which]


@kernel
def _write_tape(
    events: Floats,
    time: float,
    learns: bool,
    draws: int,
    features: Floats,
    keys: Floats,
    limits: Floats,
    actions: Floats,
    propensities: Floats,
    rewards: Floats,
) -> int:
    """Returns the number of events. The first two close the last batch's decisions, and then forget them."""
    _start(events[0], tape.ADVANCE, time - 2 * _WINDOW)
    _start(events[1], tape.ADVANCE, time)
    at, width = 2, features.shape[1]
    for row in range(len(rewards)):
        for turn in range(draws + learns):
            event = events[at]
            at += 1
            _start(event, tape.CONTEXT if turn < draws else tape.OUTCOME, time)
            event[tape.KEY] = keys[row]
            for i in range(width):
                event[tape.DETAILS + i] = features[row, i]
            if turn < draws:
                event[tape.ID_BYTES], event[tape.LIMITS] = _ID_BYTES, limits[row]
                continue
            event[tape.VALUE], propensity = rewards[row], propensities[row]
            event[tape.PROPENSITY] = tape.UNKNOWN_PROPENSITY if math.isnan(propensity) else propensity
            for k in range(actions.shape[1]):
                event[tape.DETAILS + width + k] = actions[row, k]
    return at


@kernel
def _start(event: Floats, kind: float, time: float) -> None:
    for column in range(tape.DETAILS):
        event[column] = 0.0
    event[tape.KIND], event[tape.TIME], event[tape.TIME_SOURCE] = kind, time, tape.OWN_TIME
