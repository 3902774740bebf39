"""What the context in hand does to each knob: it shifts the curve, and lifts some zones of it."""

from ...kernels import Floats, Record, Records, index, kernel
from .categories import add_categories
from .effects import predict
from .links import linked
from .state import Model, State, clamp
from .terms import expand
from .tracking import drift_doubt, position

TRACK_DOUBT = 0.2  # the weight of a moving drift's doubt
MOVING_BLUR = 0.0001  # and the least that it has
SHIFT_DOUBT = 0.69  # the weight of the doubt of a context's shift
BLUR = 3.3  # over the age: the doubt of shifts that context may yet turn out to have
LINK_BLUR = 0.41  # the same, for links
BLUR_AGE = 75.0  # added to that age


@kernel
def read_context(model: Model, state: State, features: Floats) -> None:
    """Fills `inputs` and `heads`."""
    if len(state.heads):
        expand(state, features)
        predict(model, state)
        add_categories(state, features)


@kernel
def shift_of(plan: Record, state: State, k: int) -> tuple[float, float]:
    """The shift of a knob's curve, and its doubt. Earlier knobs must have their `offset` set."""
    if not plan["ordered"]:
        return 0.0, 0.0
    drift, summary = state.drifts[k], state.summary[0]
    shift = position(drift) + linked(state, k, False)
    blur = (BLUR * (plan["shift"] >= 0) + LINK_BLUR * (len(state.curves) > 1)) / (summary["age"] + BLUR_AGE)
    if drift["leader"]:
        blur += TRACK_DOUBT * drift_doubt(drift, summary["noise"]) + MOVING_BLUR
    if len(state.heads):
        shift += state.heads[plan["shift"]]["value"]
        blur += SHIFT_DOUBT * state.heads[plan["shift"]]["doubt"]
    return clamp(shift, -1.0, 1.0), blur


@kernel
def zone_span(plan: Record) -> slice:
    """A knob's rows of `heads`."""
    return slice(plan["first_zone"], plan["first_zone"] + plan["zones"])


@kernel
def zones_at(zones: Records, ordered: bool, cell: Record, point: float) -> tuple[int, int, float]:
    """The zones on either side of an action, and the share of the second. An arm has one."""
    if not ordered:
        return index(cell["zone"]), index(cell["zone"]), 0.0
    place = clamp(point, 0.0, 1 - 1e-9) * (len(zones) - 1)
    left = index(int(place))
    return left, left + 1, place - left


@kernel
def lift_at(zones: Records, ordered: bool, cell: Record, point: float) -> tuple[float, float]:
    """What the zones add to the curve, and its doubt. Only for a curve that is `zoned`."""
    left, right, share = zones_at(zones, ordered, cell, point)
    one, other = zones[left], zones[right]
    value = one["value"] + share * (other["value"] - one["value"])
    return value, one["doubt"] + share * (other["doubt"] - one["doubt"])
