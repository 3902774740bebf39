"""Carries out the join's tasks with a learner. `specialise` compiles `perform` once for each learner."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import Floats, Record, Records, kernel
from ..policies.base import POINT, SURFACE, Lesson, Turn
from ..randomness import mix
from ..spaces import stretch, to_unit, to_user
from . import tape
from .join import BUCKETS, CHOOSE, DEFAULT, ROWS_PER_EVENT, TEACH, Joining, join
from .limits import UNIT_HIGH, UNIT_LOW, USER_HIGH, USER_LOW
from .lockers import Lockers
from .parcels import DRAWS, SEED, opened
from .table import FREE, NOWHERE

HELD = -3.0  # in place of a propensity: the subject already had this action
HOLDOUT = -4.0
NO_DENSITY: dict[float, Any] = {POINT: "point", SURFACE: "surface", HELD: "held", HOLDOUT: "holdout"}

POOL = -1  # the key of the state that only learns, and from every key
NO_ROOM = -1  # nothing was done, because the ledger must grow first

# `specialise` fills these in.
choose: Any = None
learn: Any = None


class Roster(NamedTuple):
    """Every key's learner. Its arrays are indexed by `key - POOL`."""

    model: Any
    blank: Any  # a state
    places: NDArray[Any]  # what `opened` takes, or 0 for a key that is not in memory
    used: NDArray[np.bool_]  # since the last snapshot
    shared: bool  # the pool follows each task with a step of its own


class Desk(NamedTuple):
    """What `perform` works on, besides the learner."""

    joining: Joining
    knobs: Records
    rules: Records
    tasks: Records
    rows: Records
    drawn: Floats
    lockers: Lockers
    events: Floats
    bounds: Floats
    allowed: NDArray[np.bool_]
    start: Floats  # the holdout's action
    pinned: Floats  # in recovery, the batch's decisions as they were journalled
    first_number: int  # of the first of those


def perform(rosters: list[Roster], desks: list[Desk], events: int, text: bytes, step: int) -> int:
    """Joins the tape's first `events`, if any, then does the tasks from `step` until a key has no place.

    Returns 0 if all are done, or `NO_ROOM`, or the next step plus one, negated if a state must grow first.
    """
    desk, (model, blank, places, used, shared) = desks[0], rosters[0]
    if events:
        if desk.joining.sheets.table.queues[FREE]["size"] < events * ROWS_PER_EVENT:
            return NO_ROOM
        join(desk.joining, events, text)
    end = desk.rules[0]["tasks"] << shared
    while step < end:
        key = _key_at(desk, step, shared)
        if key - POOL >= len(places) or not places[key - POOL]:
            return step + 1
        state, stream = opened(blank, places[key - POOL])
        used[key - POOL] = True
        while step < end and _key_at(desk, step, shared) == key:
            task = desk.tasks[step >> shared]
            step += 1
            if task["kind"] == CHOOSE:
                if key != POOL:
                    turn = _turn(desk, task, mix(stream[SEED], stream[DRAWS]))
                    stream[DRAWS] += 1
                    if not _preset(desk, task):
                        _record(desk, task, turn, choose(model, state, turn))
                    _finish(desk, task)
            elif _teaches(desk, task) and learn(model, state, _lesson(desk, task, key == POOL)):
                return -(step + 1)
    return 0


@kernel
def _key_at(desk: Desk, step: int, shared: bool) -> int:
    return POOL if step & shared else int(desk.tasks[step >> shared]["key"])


@kernel
def _parts(desk: Desk, slot: int) -> tuple[Floats, Floats, Floats, Floats]:
    """A row's features, reward vector, point and memo."""
    private, rules = desk.lockers.contents[desk.lockers.by_slot[slot]], desk.rules[0]
    vector = rules["features"]
    point = vector + rules["vector"]
    memo = point + rules["knobs"]
    return private[:vector], private[vector:point], private[point:memo], private[memo:]


@kernel
def _turn(desk: Desk, task: Record, seed: int) -> Turn:
    features, _, point, memo = _parts(desk, task["slot"])
    limit = int(desk.events[task["event"], tape.LIMITS])
    low, high = desk.bounds[limit, UNIT_LOW], desk.bounds[limit, UNIT_HIGH]
    return Turn(desk.knobs, features, seed, limit > 0, low, high, desk.allowed[limit], point, memo)


@kernel
def _preset(desk: Desk, task: Record) -> bool:
    """Gives a holdout the starting action, and a known subject the action that it had, if limits allow."""
    drawn = desk.drawn[task["slot"]]
    if desk.rows[task["slot"]]["group"] >= BUCKETS:
        drawn[0] = HOLDOUT
        for k in range(len(desk.knobs)):
            drawn[1 + k] = _nearest_allowed(desk, task, k, desk.start[k])
        return True
    if task["held"] == NOWHERE or math.isnan(desk.drawn[task["held"], 0]):
        return False
    drawn[0] = HELD
    for k in range(len(desk.knobs)):
        drawn[1 + k] = desk.drawn[task["held"], 1 + k]
        if _nearest_allowed(desk, task, k, drawn[1 + k]) != drawn[1 + k]:
            return False
    return True


@kernel
def _nearest_allowed(desk: Desk, task: Record, k: int, value: float) -> float:
    limit, knob = int(desk.events[task["event"], tape.LIMITS]), desk.knobs[k]
    if knob["first_arm"] >= 0 and not desk.allowed[limit, knob["first_arm"] + int(value)]:
        for arm in range(knob["levels"]):
            if desk.allowed[limit, knob["first_arm"] + arm]:
                return float(arm)
    return min(max(value, desk.bounds[limit, USER_LOW, k]), desk.bounds[limit, USER_HIGH, k])


@kernel
def _record(desk: Desk, task: Record, turn: Turn, propensity: float) -> None:
    drawn = desk.drawn[task["slot"]]
    for k in range(len(desk.knobs)):
        # Rounding must never carry an action past a limit.
        drawn[1 + k] = _nearest_allowed(desk, task, k, to_user(desk.knobs[k], turn.point[k]))
    drawn[0] = propensity / stretch(desk.knobs, drawn[1:]) if propensity > 0 else propensity


@kernel
def _finish(desk: Desk, task: Record) -> None:
    drawn = desk.drawn[task["slot"]]
    index = desk.rows[task["slot"]]["number"] - desk.first_number
    if index < len(desk.pinned):
        # Another machine may round differently, and what was answered must stand.
        pinned = desk.pinned[index]
        width, agrees = 1 + len(desk.knobs), True
        for i in range(width):
            agrees &= drawn[i] == pinned[i]
            drawn[i] = pinned[i]
        if not agrees:
            _parts(desk, task["slot"])[2][0] = math.nan
    if task["held"] != NOWHERE:
        for i in range(len(drawn)):
            desk.drawn[task["held"], i] = drawn[i]


@kernel
def _teaches(desk: Desk, task: Record) -> bool:
    # NaN marks a reward that never came, or an action that this config cannot express.
    slot, rules = task["slot"], desk.rules[0]
    if task["kind"] > TEACH:
        return False
    if desk.rows[slot]["epoch"] != rules["epoch"] and math.isnan(_parts(desk, slot)[2][0]):
        return False
    return desk.drawn[slot, 0] != HOLDOUT and not math.isnan(desk.rows[slot]["reward"])


@kernel
def _lesson(desk: Desk, task: Record, pooled: bool) -> Lesson:
    row, drawn = desk.rows[task["slot"]], desk.drawn[task["slot"]]
    features, vector, point, memo = _parts(desk, task["slot"])
    propensity, reward = drawn[0], row["reward"]
    own = task["kind"] != TEACH and propensity != HELD and not math.isnan(point[0])
    if row["epoch"] != desk.rules[0]["epoch"]:
        own, propensity = False, POINT  # its point was set when the config changed
    elif not own:
        for k in range(len(point)):
            point[k] = to_unit(desk.knobs[k], drawn[1 + k])
    if propensity > 0:
        propensity *= stretch(desk.knobs, drawn[1:])
    for k in range(len(vector)):
        if task["kind"] == DEFAULT:
            vector[k] = 0.0
        reward += vector[k] * to_user(desk.knobs[k], point[k])
    return Lesson(desk.knobs, features, point, own and not pooled, memo, propensity, reward, vector)
