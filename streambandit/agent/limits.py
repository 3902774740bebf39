"""The limits of single requests, such as a cost floor or the arms in stock, as arrays for kernels."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from ..config import Arm, Settings, plain_value
from ..errors import EventError
from ..kernels import Floats, Records, kernel
from ..policies.base import Policy
from ..spaces import Space, level_cell, level_value, to_unit
from .features import checked_hash

UNIT_LOW, UNIT_HIGH, USER_LOW, USER_HIGH = range(4)
_Limits, _Arms = dict[str, Any], list[Arm]


class _Bounds(Settings):
    low: float = -math.inf
    high: float = math.inf


class Limits:
    """Entry 0 allows everything, and entry n + 1 belongs to the tape's event n."""

    def __init__(self, policy: Policy, moved: Callable[[], None]) -> None:
        self._policy, self._moved = policy, moved
        self._space = policy.problem.space
        bounds, allowed = restrict(self._space, {})
        self.bounds, self.allowed = bounds[None], allowed[None]

    def add(self, at: int, limits: Any, request_hash: int) -> tuple[int, int]:
        """The event's entry, and the request's hash with the limits in it."""
        if limits == {}:
            return 0, request_hash
        if not self._policy.honours_limits:
            raise EventError(f"{self._policy.problem.config.policy_name} cannot keep to limits on a request")
        request_hash = checked_hash(limits, "limits", request_hash)
        while at + 1 >= len(self.bounds):
            self.bounds = np.concatenate([self.bounds, self.bounds])
            self.allowed = np.concatenate([self.allowed, self.allowed])
            self._moved()
        self.bounds[at + 1], self.allowed[at + 1] = restrict(self._space, limits)
        return at + 1, request_hash


def restrict(space: Space, limits: Any) -> tuple[Floats, Any]:
    """Each knob's bounds under `limits`, in unit and user coordinates, and the mask of allowed arms."""
    bounds, allowed = map(np.ndarray.copy, _unlimited(space))
    for name, limit in _typed(limits, _Limits, "limits").items():
        if name not in space.names:
            raise EventError(f"limits name {name!r:.60}, which is not an action")
        k = space.names.index(name)
        if name in space.arms:
            arms = [space.arm_index(name, arm) for arm in _typed(limit, _Arms, f"limits.{name}")]
            if not arms:
                raise EventError(f"limits allow no arm of {name}")
            mask = allowed[space.knobs[k]["first_arm"] :][: len(space.arms[name])]
            mask[:] = False
            mask[arms] = True
            continue
        given = _typed(limit, _Bounds, f"limits.{name}")
        if not _narrow(space.knobs, k, given.low, given.high, bounds):
            whole = f"{space.knobs[k]['low']:g} to {space.knobs[k]['high']:g}"
            raise EventError(f"limits from {given.low:g} to {given.high:g} leave {name} no room in {whole}")
    return bounds, allowed


@lru_cache(maxsize=16)
def _unlimited(space: Space) -> tuple[Floats, Any]:
    bounds = np.empty((4, len(space)))
    bounds[UNIT_LOW], bounds[UNIT_HIGH] = 0.0, 1.0
    bounds[USER_LOW], bounds[USER_HIGH] = space.knobs["low"], space.knobs["high"]
    return bounds, np.ones(space.arm_count, np.bool_)


@kernel
def _narrow(knobs: Records, k: int, least: float, most: float, bounds: Floats) -> bool:
    """Fills knob k's column of `bounds`, unless no room is left."""
    knob = knobs[k]
    start, step = knob["low"], knob["step"]
    if not (least <= min(most, knob["high"]) and start <= most):
        return False
    low, high = max(least, start), min(most, knob["high"])
    if not step:
        bounds[UNIT_LOW, k], bounds[UNIT_HIGH, k] = to_unit(knob, low), to_unit(knob, high)
        bounds[USER_LOW, k], bounds[USER_HIGH, k] = low, high
        return bool(bounds[UNIT_LOW, k] < bounds[UNIT_HIGH, k])
    first, last = math.ceil((low - start) / step - 1e-9), math.floor((high - start) / step + 1e-9)
    bounds[UNIT_LOW, k], bounds[UNIT_HIGH, k] = level_cell(knob, first)[0], level_cell(knob, last)[1]
    bounds[USER_LOW, k], bounds[USER_HIGH, k] = level_value(knob, first), level_value(knob, last)
    return bool(first <= last)


def _typed(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=plain_value), kind)
    except msgspec.ValidationError as error:
        raise EventError(f"{where}: {error}") from None
