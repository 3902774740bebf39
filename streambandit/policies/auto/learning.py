"""Learns from one reward. Every part of the model takes its share of one error, that of the prediction.

The prediction is made when the reward comes, and needs no propensity. So late rewards, and those from
another system's logs, are learned like any other.
"""

import math

from ...kernels import Floats, Record, Records, kernel
from ...randomness import uniform
from ..base import Lesson
from .categories import tally
from .cells import centre, find, height, noise_in, note
from .context import lift_at, read_context, shift_of, zone_span, zones_at
from .effects import absorb
from .links import absorb_links
from .refitting import refit_if_due
from .rewards import FINEST, tamed, warm_up
from .state import BASELINE, WARM_UP, Model, State, span
from .terms import observe
from .tracking import merit, position, track_drift, track_level
from .trials import try_out

YOUTH = 32  # lessons for which a key keeps its small first state
LONGEST_MEMORY = 1e6  # lessons; the age stops here, and with it counts and the fall of exploration
NOISE_PACE = 3.8  # over the age: the pace of the noise
DELAY_MEMORY = 0.05  # the pace of the delay
MISFIT = 0.075  # times the relief, added to the noise: where there is none, the model is still not exact
DAMPING = 0.33  # times the noise, added to a shift's squared pull, so that a flat curve takes no wild steps
STEEP_DAMPING = 0.17  # the same, times its mean
SECANT = 0.64  # a slope is taken over this many standard errors of the shift
LEAST_SECANT = 0.34  # or this many times the spread of play, if that is more
SPREAD_PACE = 0.02  # the pace of that spread
SCALES_KNOWN = 500.0  # lessons after which scales need only a share of them
TRIALS_IDLE = 4000.0  # the same for trials, counted from their last success or the last change
LEAST_SHARE = 0.04  # of lessons that both always get


@kernel
def learn(model: Model, state: State, lesson: Lesson) -> bool:
    summary = state.summary[0]
    summary["lessons"] += 1
    summary["cramped"] |= summary["lessons"] == YOUTH
    draw = uniform(summary["lessons"], 0) - LEAST_SHARE  # a fixed schedule that no cycle in features matches
    if draw * summary["lessons"] < SCALES_KNOWN:
        for j in range(len(state.scales)):
            observe(state.scales[j], lesson.features[j])
    if summary["jumps"] < WARM_UP:
        warm_up(summary, lesson.reward)
        return summary["cramped"]  # type: ignore[no-any-return]
    if lesson.own:
        summary["delay"] += DELAY_MEMORY * (max(summary["lessons"] - lesson.memo[0], 1) - summary["delay"])
    summary["age"] = min(summary["age"] + 1, LONGEST_MEMORY)
    expected, noise = _expect(model, state, lesson)
    error = tamed(summary, lesson.reward, expected, model.bounded) - expected
    summary["noise"] += NOISE_PACE / (summary["age"] + 2 * NOISE_PACE) * (error * error - summary["noise"])
    summary["noise"] = max(summary["noise"], (1e-4 * summary["jump"]) ** 2, FINEST**2)
    summary["bias"] += error
    _teach_curves(model, state, error)
    absorb_links(state, error, noise)
    if len(state.heads):
        trying = draw * min(summary["lessons"] - summary["term_admitted"], summary["age"]) < TRIALS_IDLE
        _teach_heads(state, lesson.features, error, noise, trying)
    change = track_level(state.level[0], error, summary, not (model.separate and len(state.heads) > 0))
    refit_if_due(model, state, lesson, change)
    return summary["cramped"] or summary["lost"]  # type: ignore[no-any-return]


@kernel
def _expect(model: Model, state: State, lesson: Lesson) -> tuple[float, float]:
    """The reward's mean and noise. On the way, notes the cells and heads that they depend on."""
    summary, expected, noise = state.summary[0], position(state.level[0]), 0.0
    read_context(model, state, lesson.features)
    summary["touched"] = 0
    if len(state.heads):
        expected += state.heads[BASELINE]["value"]
        _touch(state, BASELINE, 1.0)
    for k in range(len(state.curves)):
        plan, curve, cells = model.plans[k], state.curves[k], state.cells[span(state, k)]
        shift, blur = shift_of(plan, state, k)
        curve["offset"] = offset = lesson.point[k] - shift
        curve["at"] = find(cells, offset)
        cell, zones = cells[curve["at"]], state.heads[zone_span(plan)]
        expected += height(cell, offset)
        if curve["zoned"]:
            expected += lift_at(zones, plan["ordered"], cell, lesson.point[k])[0]
        noise += noise_in(cell, summary["noise"])
        if plan["ordered"]:
            curve["pull"] = _pull(curve, cells, blur)
            if len(state.heads):
                _touch(state, plan["shift"], curve["pull"])
                state.heads[plan["shift"]]["damping"] = (
                    DAMPING * summary["noise"] + STEEP_DAMPING * state.drifts[k]["steepness"]
                )
        if len(state.heads) and plan["zones"]:
            left, right, share = zones_at(zones, plan["ordered"], cell, lesson.point[k])
            _touch(state, plan["first_zone"] + left, 1 - share)
            if share:
                _touch(state, plan["first_zone"] + right, share)
    return expected, noise / len(state.curves) + MISFIT * summary["relief"]


@kernel
def _touch(state: State, h: int, pull: float) -> None:
    state.touched[state.summary[0]["touched"]], state.heads[h]["pull"] = h, pull
    state.summary[0]["touched"] += 1


@kernel
def _pull(curve: Record, cells: Records, blur: float) -> float:
    """The slope by the shift, taken over the distance that matters: a cliff's own slope is 0 or endless."""
    offset, reach = curve["offset"], max(SECANT * math.sqrt(blur), LEAST_SECANT * curve["spread"], 1e-9)
    apart = min(abs(offset - centre(cells[curve["best"]])), 4 * curve["spread"] + 1e-4)  # leaves out far play
    curve["spread"] += SPREAD_PACE * (apart - curve["spread"])
    below, above = max(offset - reach, -1.0), min(offset + reach, 2.0)
    return (height(cells[find(cells, below)], below) - height(cells[find(cells, above)], above)) / (2 * reach)


@kernel
def _teach_curves(model: Model, state: State, error: float) -> None:
    summary, share = state.summary[0], 1 / len(state.curves)
    for k in range(len(state.curves)):
        curve, cells = state.curves[k], state.cells[span(state, k)]
        cell = cells[curve["at"]]
        steady_error = error + cell["value"] - cell["steady_mean"]
        summary["restless"] += share * merit(cell["mean"] - cell["steady_mean"], steady_error, summary)
        note(cell, curve["offset"], error)
        summary["news"] += share / (cell["count"] + 1)
        if model.plans[k]["ordered"]:
            track_drift(state.drifts[k], curve, cells, error, summary)


@kernel
def _teach_heads(state: State, features: Floats, error: float, noise: float, trying: bool) -> None:
    touched = state.touched[: state.summary[0]["touched"]]
    for h in touched:
        noise += (
            state.heads[h]["pull"] ** 2 * state.heads[h]["doubt"]
        )  # so that they cannot overshoot together
    for h in touched:
        absorb(state, h, error, noise)
    if trying:
        try_out(state, features, error, noise)
    tally(state, features, error, noise)
