"""Draws an action, one knob after another, from densities that are known exactly.

A cell's density falls with its gap to the best, squared, over the variance of that gap. This is Maillard
sampling (Bian and Jun, 2022): random like Thompson sampling, but with probabilities in closed form.
"""

import math

from ...kernels import Record, Records, index, kernel
from ...randomness import uniform
from ...spaces import level_at, level_cell
from ..base import Turn
from ..tree import HIGH, LOW, allowed_share, draw_inside
from .cells import centre, find, width
from .context import lift_at, read_context, shift_of, zone_span
from .state import TINY, Model, State, clamp, span

GREED = 2.4  # how fast a range's density falls with the evidence against a cell
ARM_GREED = 4.0  # the same, for arms
HOPEFUL_GREED = 31.0  # the same for arms in context, where hope does most of the exploring
ZONE_DOUBT = 1.1  # the weight of the zones' doubt
FLOOR = 0.15  # over the root of the age: the share of play that is uniform
ARM_FLOOR = 0.08  # the same, for arms
ARM_HOPE = 1.8  # standard errors added to what context does to an arm, as in LinUCB (Li et al., 2010)
ODD_FADE = 20000.0  # lessons in which the search for needles halves
NEAR_START = 0.04  # the share of a range, around the starting action, in which play begins
START_FADE = 1000.0  # lessons in which that grows to the whole range
OTHER_ARM = 0.12  # the distance from the starting arm to any other
BLUR_CHANGE = 2.0  # the factor by which a shift's doubt may change before cells are weighed again


@kernel
def choose(model: Model, state: State, turn: Turn) -> float:
    read_context(model, state, turn.features)
    turn.memo[0] = state.summary[0]["lessons"]
    propensity = 1.0
    for k in range(len(turn.knobs)):
        plan, curve, cells = model.plans[k], state.curves[k], state.cells[span(state, k)]
        shift, blur = shift_of(plan, state, k)
        alike = curve["blur"] / BLUR_CHANGE <= blur <= curve["blur"] * BLUR_CHANGE
        if turn.limited or not (curve["weighed"] and alike and 0 < curve["favourite"] + shift < 1):
            weigh(plan, state, turn, k, shift, blur, ARM_HOPE * model.separate)
        at, mass = _draw_cell(curve, cells, turn, k, shift)
        if plan["ordered"]:
            propensity *= _draw_in_range(cells, at, turn, k, shift) / mass
        else:
            _show_box(state, cells[at])
            chance = draw_inside(state.box, _one_knob(turn, k), len(turn.knobs) + k)
            propensity *= chance * cells[at]["density"] * _room(state, cells[at], turn, k, shift) / mass
        curve["offset"] = turn.point[k] - shift
    return max(propensity, TINY)


@kernel
def weigh(plan: Record, state: State, turn: Turn, k: int, shift: float, blur: float, hope: float) -> None:
    """Sets the density of each cell. Without limits, even of those that this shift puts out of range."""
    curve, cells, summary = state.curves[k], state.cells[span(state, k)], state.summary[0]
    _measure(state, cells, turn, k, shift)
    best = _appraise(cells, state.heads[zone_span(plan)], plan["ordered"], curve["zoned"], shift, hope)
    greed = GREED if plan["ordered"] else HOPEFUL_GREED if hope and curve["zoned"] else ARM_GREED
    total, room = _contend(cells, best, greed * summary["greed"], blur)
    uniform_share = (FLOOR if plan["ordered"] else ARM_FLOOR) / math.sqrt(summary["age"] + 1)
    floor = uniform_share * total / room / len(turn.knobs)
    odd = total / len(turn.knobs) ** 2 / (1 + summary["age"] / ODD_FADE)  # needles are hopeless in many knobs
    starting, mass = plan["start"] >= 0 and summary["lessons"] < START_FADE, 0.0
    for i in range(len(cells)):
        cell = cells[i]
        cell["density"] += odd * cell["odd"] + floor
        if starting:
            cell["density"] *= _nearness(plan, cell, shift, summary["lessons"])
        length = cell["below"] if turn.limited else width(cell)
        cell["below"] = mass
        mass += cell["density"] * length
    curve["favourite"], curve["mass"], curve["blur"] = centre(cells[best]), mass, blur
    usual = 0 < centre(cells[curve["best"]]) + shift < 1
    curve["weighed"] = usual and not (turn.limited or curve["zoned"] or starting)


@kernel
def _measure(state: State, cells: Records, turn: Turn, k: int, shift: float) -> None:
    """For now, `below` gets the length of the part of each cell that the request allows."""
    for i in range(len(cells)):
        cells[i]["below"] = _room(state, cells[i], turn, k, shift)


@kernel
def _appraise(cells: Records, zones: Records, ordered: bool, zoned: bool, shift: float, hope: float) -> int:
    """The best allowed cell. Sets each one's lift; for now, `density` gets its doubt."""
    best, top = 0, -math.inf
    for i in range(len(cells)):
        cell = cells[i]
        lift, doubt = lift_at(zones, ordered, cell, centre(cell) + shift) if zoned else (0.0, 0.0)
        lift += hope * math.sqrt(doubt) if hope else 0.0
        cell["lift"], cell["density"] = lift, cell["doubt"] + ZONE_DOUBT * doubt
        bound = cell["value"] + lift - cell["margin"] if cell["below"] > 0 else -math.inf
        if bound > top:
            best, top = i, bound
    return best


@kernel
def _contend(cells: Records, best: int, greed: float, blur: float) -> tuple[float, float]:
    """Turns doubts into densities. Returns the mass and the length of what is allowed."""
    bar, bar_doubt = cells[best]["value"] + cells[best]["lift"], cells[best]["density"] + TINY
    middle, sharpness, total, room = centre(cells[best]), 1 / (blur + TINY), 0.0, 0.0
    for i in range(len(cells)):
        cell = cells[i]
        gap, apart = max(bar - cell["value"] - cell["lift"], 0.0), centre(cell) - middle
        # A cell contends if its value may be the best, or if a wrong shift may put the best there.
        against = min(gap * gap / (cell["density"] + bar_doubt), apart * apart * sharpness)
        cell["density"] = cell["size"] * _decay(greed * against)
        total, room = total + cell["density"] * cell["below"], room + cell["below"]
    return total, room


@kernel
def _decay(x: float) -> float:
    """Close to exp(-x), and far cheaper."""
    root = max(1 - x / 16, 0.0)
    root *= root
    root *= root
    root *= root
    return root * root


@kernel
def _nearness(plan: Record, cell: Record, shift: float, lessons: int) -> float:
    apart = max(cell["low"] + shift - plan["start"], plan["start"] - cell["high"] - shift, 0.0)
    apart = apart if plan["ordered"] else OTHER_ARM * (apart > 0)
    return 1 / (1 + (apart / (NEAR_START + lessons / START_FADE)) ** 2) ** 2


@kernel
def _overlap(cell: Record, shift: float, low: float, high: float) -> float:
    return max(min(cell["high"] + shift, high) - max(cell["low"] + shift, low), 0.0)


@kernel
def _room(state: State, cell: Record, turn: Turn, k: int, shift: float) -> float:
    """The length of the part of a cell that the request allows."""
    if not turn.limited or turn.knobs[k]["first_arm"] < 0:
        return _overlap(cell, shift, turn.low[k], turn.high[k])
    _show_box(state, cell)
    return width(cell) * allowed_share(state.box, _one_knob(turn, k))


@kernel
def _show_box(state: State, cell: Record) -> None:
    state.box[LOW, 0], state.box[HIGH, 0] = cell["low"], cell["high"]


@kernel
def _one_knob(turn: Turn, k: int) -> Turn:
    knob, low, high, point = turn.knobs[k : k + 1], turn.low[k:], turn.high[k:], turn.point[k:]
    return Turn(knob, turn.features, turn.seed, turn.limited, low, high, turn.allowed, point, turn.memo)


@kernel
def _draw_cell(curve: Record, cells: Records, turn: Turn, k: int, shift: float) -> tuple[int, float]:
    """A cell, and the mass of all that the request allows."""
    first, last, least, most = 0, len(cells) - 1, 0.0, curve["mass"]
    if not turn.limited:
        first, last = find(cells, -shift), find(cells, 1 - shift)
        least = cells[first]["below"] + cells[first]["density"] * (-shift - cells[first]["low"])
        most = cells[last]["below"] + cells[last]["density"] * (1 - shift - cells[last]["low"])
    mass = least + (most - least) * uniform(turn.seed, k) * (1 - 1e-14)  # rounding must not reach `most`
    at, length = first, last - first + 1
    while length > 1:
        half = length >> 1
        at += half * (cells[index(at + half)]["below"] <= mass)
        length -= half
    return at, most - least


@kernel
def _draw_in_range(cells: Records, at: int, turn: Turn, k: int, shift: float) -> float:
    """Plays uniformly in a cell. Returns the density there or, on a stepped range, the step's whole mass."""
    knob, cell = turn.knobs[k], cells[at]
    low, high = max(cell["low"] + shift, turn.low[k]), min(cell["high"] + shift, turn.high[k])
    point = low + (high - low) * uniform(turn.seed, len(turn.knobs) + k)
    turn.point[k] = clamp(point, turn.low[k], turn.high[k])
    if not knob["levels"]:
        return cell["density"]  # type: ignore[no-any-return]
    start, end = level_cell(knob, level_at(knob, turn.point[k]))
    mass = 0.0
    for i in range(find(cells, start - shift), find(cells, end - shift) + 1):
        mass += cells[i]["density"] * _overlap(cells[i], shift, start, end)
    return mass
