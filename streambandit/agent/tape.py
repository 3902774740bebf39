"""Checks events and writes each as a row of numbers, which is how kernels read them."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from ..config import LARGEST
from ..errors import EventError
from ..events import Outcome, seconds, text_bytes
from ..policies.base import Policy
from .features import Features
from .keys import Keys
from .limits import Limits

CONTEXT, REWARD, CANCEL, OUTCOME, ADVANCE = map(float, range(5))

# Where an event's time came from: the event, the clock, or the clock while a backlog was being read.
OWN_TIME, STAMPED, STAMPED_IN_BACKLOG = map(float, range(3))

# A row's columns. Features start at DETAILS; an action and a reward vector follow them.
KIND, TIME, TIME_SOURCE, ID_BYTES, NOTE_BYTES, VALUE, KEY, LIMITS, DETAILS = range(9)
UNNAMED = VALUE  # a context has no reward, but a hash of what the features leave out
PROPENSITY = LIMITS  # an outcome has no limits
UNKNOWN_PROPENSITY = -5.0
_DETAILS_AT = 8 * DETAILS  # in bytes


class Tape:
    """Each method fills row `at`, and returns the event's text: its id, then its subject or event id."""

    def __init__(self, policy: Policy, keys: Keys, limits_moved: Callable[[], None]) -> None:
        problem = policy.problem
        self.features = Features(problem)
        self.limits = Limits(policy, limits_moved)
        self._keys = keys
        self._space = problem.space
        self._low, self._high = self.reward_bounds = problem.config.reward.bounds
        self.wants_vector = policy.wants_vector
        self._action_at = DETAILS + self.features.count
        self._vector_at = self._action_at + len(self._space)
        self._width = self._vector_at + len(self._space) * policy.wants_vector
        self._row_bytes, self._features_end = 8 * self._width, 8 * self._action_at
        self._featured = self.features.count > 0
        self._pack_reward = struct.Struct(f"{KEY}d").pack_into
        self._pack_header = struct.Struct(f"{DETAILS}d").pack_into
        self._pack_features = self.features.pack
        self.resize(1)

    def resize(self, events: int) -> None:
        self._buffer = memoryview(bytearray(events * self._row_bytes))
        self.rows = np.frombuffer(self._buffer).reshape(events, self._width)

    def context(
        self, at: int, time: float, source: float, id: str, context: Any, key: Any, limits: Any, subject: Any
    ) -> bytes:
        text = text_bytes(id, "id")
        id_bytes, offset, unnamed, limit = len(text), at * self._row_bytes, 0, 0
        if subject is not None:
            text += text_bytes(subject, "subject")
        if self._featured or (context is not None and context != {}):
            features, unnamed = self.features.encode(context)
            self._buffer[offset + _DETAILS_AT : offset + self._features_end] = self._pack_features(*features)
        if limits is not None:
            limit, unnamed = self.limits.add(at, limits, unnamed)
        index = 0 if key is None else self._keys.index(key)
        self._pack_header(
            self._buffer, offset, CONTEXT, time, source, id_bytes, len(text) - id_bytes, unnamed, index, limit
        )
        return text

    def reward(self, at: int, time: float, source: float, id: str, reward: Any, event_id: Any) -> bytes:
        text = text_bytes(id, "id")
        id_bytes = len(text)
        if event_id is not None:
            text += text_bytes(event_id, "event_id")
        if type(reward) is not float or not self._low <= reward <= self._high or self.wants_vector:
            reward = self.checked_reward(reward, at)
        self._pack_reward(
            self._buffer, at * self._row_bytes, REWARD, time, source, id_bytes, len(text) - id_bytes, reward
        )
        return text

    def cancel(self, at: int, time: float, source: float, id: str) -> bytes:
        text = text_bytes(id, "id")
        self.rows[at, :KEY] = CANCEL, time, source, len(text), 0, 0
        return text

    def advance(self, at: int, time: Any) -> bytes:
        self.rows[at, :KEY] = ADVANCE, seconds(time), OWN_TIME, 0, 0, 0
        return b""

    def outcome(self, at: int, time: float, source: float, outcome: Outcome) -> bytes:
        text = text_bytes(outcome.id, "id") if outcome.id else b""
        note = b"" if outcome.event_id is None else text_bytes(outcome.event_id, "event_id")
        self.rows[at, self._action_at : self._vector_at] = self._space.values(outcome.action)
        reward = math.nan if outcome.reward is None else self.checked_reward(outcome.reward, at)
        propensity = outcome.propensity
        if propensity is None or outcome.no_density:
            propensity = UNKNOWN_PROPENSITY
        elif not 0 < propensity < math.inf:
            raise EventError(f"propensity must be positive and finite, not {propensity}")
        self.rows[at, DETAILS : self._action_at] = self.features.encode(outcome.context)[0]
        index = 0 if outcome.key is None else self._keys.index(outcome.key)
        self._pack_header(
            self._buffer,
            at * self._row_bytes,
            OUTCOME,
            time,
            source,
            len(text),
            len(note),
            reward,
            index,
            propensity,
        )
        return text + note

    def checked_reward(self, reward: Any, at: int) -> float:
        if type(reward) is not int and hasattr(reward, "tolist"):
            reward = reward.tolist()
        if not self.wants_vector:
            return _number(reward, self._low, self._high)
        if not isinstance(reward, list | tuple) or len(reward) != len(self._space):
            raise EventError(f"this learner needs each reward as a list of {len(self._space)} numbers")
        self.rows[at, self._vector_at :] = [_number(part, -LARGEST, LARGEST) for part in reward]
        return 0.0


def _number(value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise EventError(f"reward must be a number, not {value!r:.60}")
    if not low <= value <= high:
        raise EventError(f"reward must be finite and from {low:g} to {high:g}, not {value!r:.60}")
    return float(value)
