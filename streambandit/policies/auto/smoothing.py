"""Lets the cells of a range share what they know.

The prior says that a cell lies near its neighbour, and nearer still to the line through both neighbours.
Where the last fit found a step or a bend the prior gives way, as in trend filtering, so cliffs and
needles survive. The posterior is Gaussian with five bands, so a fit takes time in proportion to the cells.
"""

import math

from ...kernels import Record, Records, kernel
from .cells import centre, hidden, noise_in, width

RISE = 8.0  # times the relief: the variance of a rise over the whole range
CLIFF = 0.29  # the share of a rise's square that is added to its variance
BEND = 29.0  # as RISE, for a bend
KINK = 1.5  # as CLIFF, for a bend
BEND_POWER = 0.94  # a bend's variance falls with the distances to both neighbours
REVEAL = 0.2  # how fast a cell's rewards rule out what it may hide
TETHER = 0.34  # holds the curve near its average where nothing was played
CAUTION = 0.14  # standard errors by which the best cell must lead
SIZE_POWER = 0.49  # below 1, narrow cells are played more densely than wide ones that look as good
ODD = 0.43  # the density of play in a cell whose own rewards say nothing against it
ODD_GREED = 3.0  # how fast that falls with the evidence against it
OWN_NOISE = 1.1  # the weight of a cell's own noise in that evidence
ODD_MOST = 4.2  # the most that it falls, as a logarithm, so that a region that gets better is noticed
ODD_HOPE = 0.93  # times its width, in standard deviations of the curve: how far its best may beat its mean


@kernel
def smooth(curve: Record, cells: Records, bands: Records, relief: float, noise: float) -> None:
    """Fits every cell's value, slope and doubt, and finds the best."""
    for i in range(len(cells)):
        cell, row = cells[i], bands[i]
        data, tether = cell["count"] / noise_in(cell, noise), TETHER * width(cell) / relief
        row["main"], row["unknown"] = data + tether, data * cell["mean"] + tether * curve["average"]
        row["near"] = row["far"] = 0.0
    _add_prior(cells, bands, relief)
    _factorise(bands, relief)
    _solve(bands)
    _read_posterior(cells, bands)
    best = curve["best"] = leader(cells, curve["low"])
    for i in range(len(cells)):
        bands[i]["unknown"] = i == best
    _solve(bands)  # gives each cell's covariance with the best
    for i in range(len(cells)):
        cell, before, after = cells[i], cells[max(i - 1, 0)], cells[min(i + 1, len(cells) - 1)]
        apart = cell["doubt"] + bands[best]["unknown"] - 2 * bands[i]["unknown"]
        inside = hidden(width(cell), relief)
        cell["doubt"] = max(apart, 0.0) + inside / (1 + REVEAL * cell["count"] * inside / noise)
        cell["slope"] = (after["value"] - before["value"]) / (centre(after) - centre(before))
        cell["size"] = width(cell) ** (SIZE_POWER - 1)
        gap = max(cells[best]["value"] - cell["mean"] - ODD_HOPE * width(cell) * math.sqrt(relief), 0.0)
        against = cell["count"] * gap * gap / max(noise, OWN_NOISE * cell["noise"])
        cell["odd"] = ODD * math.exp(-min(ODD_GREED * against, ODD_MOST))
    for i in range(len(cells)):  # zeros take no room in a snapshot
        bands[i]["main"] = bands[i]["near"] = bands[i]["far"] = bands[i]["unknown"] = 0.0


@kernel
def leader(cells: Records, low: float) -> int:
    """The best of the cells between `low` and `low + 1`."""
    best, top = 0, -math.inf
    for i in range(len(cells)):
        bound = cells[i]["value"] - CAUTION * math.sqrt(cells[i]["doubt"])
        if bound > top and cells[i]["high"] > low and cells[i]["low"] < low + 1:
            best, top = i, bound
    return best


@kernel
def _add_prior(cells: Records, bands: Records, relief: float) -> None:
    for i in range(1, len(cells)):
        left, rise = centre(cells[i]) - centre(cells[i - 1]), cells[i]["value"] - cells[i - 1]["value"]
        stiffness = 1 / (RISE * relief * left + CLIFF * rise * rise)
        bands[i - 1]["main"] += stiffness
        bands[i]["main"] += stiffness
        bands[i - 1]["near"] -= stiffness
        if i + 1 < len(cells):
            right = centre(cells[i + 1]) - centre(cells[i])
            on_left, on_right = right / (left + right), left / (left + right)
            bend = on_left * rise - on_right * (cells[i + 1]["value"] - cells[i]["value"])
            stiffness = 1 / (BEND * relief * (left * right) ** BEND_POWER + KINK * bend * bend)
            bands[i - 1]["main"] += stiffness * on_left * on_left
            bands[i]["main"] += stiffness
            bands[i + 1]["main"] += stiffness * on_right * on_right
            bands[i - 1]["near"] -= stiffness * on_left
            bands[i]["near"] -= stiffness * on_right
            bands[i - 1]["far"] += stiffness * on_left * on_right


@kernel
def _factorise(bands: Records, relief: float) -> None:
    """LDL', in place: `main` becomes the inverse of D, and the other bands become L."""
    for i in range(len(bands)):
        row = bands[i]
        row["main"] = 1 / max(row["main"], 1e-9 / relief)  # rounding must not make a pivot negative
        if i + 1 < len(bands):
            bands[i + 1]["main"] -= row["near"] * row["near"] * row["main"]
            bands[i + 1]["near"] -= row["near"] * row["far"] * row["main"]
        if i + 2 < len(bands):
            bands[i + 2]["main"] -= row["far"] * row["far"] * row["main"]
        row["near"] *= row["main"]
        row["far"] *= row["main"]


@kernel
def _solve(bands: Records) -> None:
    one = two = 0.0  # what the rows one and two steps away contribute
    for i in range(len(bands)):
        row = bands[i]
        value = row["unknown"] - one
        one, two = two + row["near"] * value, row["far"] * value
        row["unknown"] = value * row["main"]
    one = two = 0.0
    for i in range(len(bands) - 1, -1, -1):
        row = bands[i]
        one, two = row["unknown"] - row["near"] * one - row["far"] * two, one
        row["unknown"] = one


@kernel
def _read_posterior(cells: Records, bands: Records) -> None:
    """Variances come from Takahashi's recurrence, which needs only those of the next two cells."""
    one = two = both = 0.0
    for i in range(len(cells) - 1, -1, -1):
        near, far = bands[i]["near"], bands[i]["far"]
        with_one, with_two = -near * one - far * both, -near * both - far * two
        one, two, both = bands[i]["main"] - near * with_one - far * with_two, one, with_one
        cells[i]["value"], cells[i]["doubt"] = bands[i]["unknown"], max(one, 0.0)
