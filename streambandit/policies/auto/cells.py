"""A knob's cells: intervals of offsets, in order, that each remember the rewards earned in them."""

from ...kernels import Record, Records, index, kernel
from .state import State, span

POOLED = 24.0  # rewards' worth of the overall noise, mixed into a cell's own
HIDDEN = 3.0  # times the relief: the variance that a cell as wide as the range may hide
HIDDEN_POWER = 1.5  # between a random walk's 1 and a straight line's 2


@kernel
def find(cells: Records, offset: float) -> int:
    """The cell that holds `offset`, or the nearest."""
    at, length = 0, len(cells)
    while length > 1:
        half = length >> 1
        at += half * (cells[index(at + half)]["low"] <= offset)
        length -= half
    return index(at)


@kernel
def centre(cell: Record) -> float:
    return (cell["low"] + cell["high"]) / 2  # type: ignore[no-any-return]


@kernel
def width(cell: Record) -> float:
    return cell["high"] - cell["low"]  # type: ignore[no-any-return]


@kernel
def height(cell: Record, offset: float) -> float:
    return cell["value"] + cell["slope"] * (offset - centre(cell))  # type: ignore[no-any-return]


@kernel
def noise_in(cell: Record, overall: float) -> float:
    return (cell["count"] * cell["noise"] + POOLED * overall) / (cell["count"] + POOLED)  # type: ignore[no-any-return]


@kernel
def hidden(length: float, relief: float) -> float:
    """The variance that the curve may have inside an interval of this length."""
    return HIDDEN * relief * length**HIDDEN_POWER  # type: ignore[no-any-return]


@kernel
def note(cell: Record, offset: float, error: float) -> None:
    """Adds a reward that was `error` above the model's prediction."""
    cell["count"] += 1
    cell["steady_count"] += 1
    cell["visits"] += 1
    pace, side = 1 / cell["count"], 1.0 if offset > centre(cell) else -1.0
    cell["mean"] += pace * (error + cell["value"] - cell["mean"])
    cell["steady_mean"] += (error + cell["value"] - cell["steady_mean"]) / cell["steady_count"]
    cell["tilt"] += pace * (side * (error + height(cell, offset) - cell["mean"]) - cell["tilt"])
    cell["noise"] += pace * (error * error - cell["noise"])


@kernel
def repeat(state: State, k: int, at: int, copies: int) -> None:
    """Follows a cell with copies of itself. The caller has checked that there is room."""
    curve = state.curves[k]
    curve["used"] += copies
    curve["best"] += copies * (curve["best"] > at)
    cells = state.cells[span(state, k)]
    for i in range(len(cells) - 1, at, -1):
        cells[i] = cells[max(i - copies, at)]
