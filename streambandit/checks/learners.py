"""The conformance suite that every learner passes, and that yours should.

    check_learner("my-learner")

runs each of `CHECKS` on each of `PROBLEMS` that the learner accepts. A check takes any `Config` that has
a seed, `reward.default = "ignore"` and a reward range, so it can also be run alone on a problem of your own.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..agent import snapshots
from ..agent.agent import Agent
from ..agent.engine import build_policy
from ..config import Ball, Config, Knob, Polytope, Range, Simplex, arms_of
from ..errors import ConfigError, EventError
from ..events import ContextEvent, Decision, Event, Outcome, RewardEvent
from ..kernels import Floats

_PRICE = {"low": 5, "high": 50}
_BID = {"low": 0.1, "high": 10, "scale": "log"}
_ARMS = ["red", "green", "blue", "grey", "pink"]
_CONTEXT = {"hour": {"low": 0, "high": 24}, "basket": "number", "country": "category"}
_BUDGET = {"web": {"low": 0, "high": 80}, "radio": {"low": 10, "high": 40}, "print": {"low": 0, "high": 100}}
_RULES = [
    {"weights": {"web": 1, "radio": 1, "print": 1}, "at_least": 40, "at_most": 100},
    {"weights": {"web": 1, "print": -2}, "at_most": 0},
]
_STEPPED_BUDGET = _BUDGET | {"web": {"low": 0, "high": 80, "step": 5}}

PROBLEMS: dict[str, dict[str, Any]] = {
    "box": {"actions": {"price": _PRICE, "bid": _BID}},
    "steps": {"actions": {"price": _PRICE | {"step": 15}, "bid": _BID | {"low": 1, "step": 1}}},
    "taxonomy": {"actions": {"ad": {"taxonomy": {"a": {"b": [1, 2, 3], "c": [4]}, "d": [5, 6], "e": [7]}}}},
    "arms and a range": {"actions": {"banner": _ARMS, "price": _PRICE}},
    "arms in context": {"actions": {"banner": _ARMS}, "context": _CONTEXT},
    "range in context": {"actions": {"price": _PRICE}, "context": _CONTEXT},
    "ball": {"actions": _STEPPED_BUDGET, "region": {"kind": "ball"}},
    "simplex": {"actions": _BUDGET, "region": {"kind": "simplex", "total": 100}},
    "polytope": {"actions": _STEPPED_BUDGET, "region": {"kind": "polytope", "rules": _RULES}},
}

ROUNDS = 300  # of traffic in most checks
LONGEST_DELAY = 12  # rounds
SIGMAS = 5.0  # by which a frequency may miss its propensity
NEIGHBOURS, MEDIAN_MASS = 4, 3.672  # the median of a Gamma(4) variable
EDGE_BIAS = 0.05  # of a density estimated from neighbours
SLACK = 1e-9  # of a simplex's total


class ConformanceError(AssertionError):
    """A learner broke the protocol."""


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise ConformanceError(complaint)


class _Traffic:
    """Plays an agent with two keys, limits, logged outcomes, and rewards that come late and out of order."""

    def __init__(self, config: Config) -> None:
        self.config, self.agent = config, Agent(config)
        self.policy, self.space = self.agent.engine.policy, self.agent.engine.space
        self.random = np.random.default_rng(0)
        self.events: list[Event] = []
        self.decisions: list[Decision] = []
        self.requests: list[ContextEvent] = []

    def play(self, rounds: int = ROUNDS) -> "_Traffic":
        due: defaultdict[int, list[Event]] = defaultdict(list)
        for now in range(rounds):
            limits = self.limits() if self.random.random() < 0.2 else None
            key = "other" if self.random.random() < 0.2 else None
            request = ContextEvent(self.context(), str(now), key, 0.0, limits)
            batch = [request, *due.pop(now, [])]
            self.events += batch
            (decision,) = _decisions(self.agent, batch)
            reward = self.rewards(np.array([self.space.values(decision.action)]))[0].tolist()
            later = due[now + int(self.random.integers(1, LONGEST_DELAY))]
            later.append(RewardEvent(decision.id, reward, 0.0))
            if self.random.random() < 0.1:
                propensity = (decision.propensity, 1e-9, None)[now % 3]
                later.append(Outcome(decision.action, reward, self.context(), propensity, time=0.0))
            self.requests.append(request)
            self.decisions.append(decision)
        return self

    def context(self) -> dict[str, Any]:
        return {
            name: f"c{self.random.integers(3)}" if kind == "category" else self.random.uniform(0, 24)
            for name, kind in self.config.context.items()
            if self.random.random() < 0.9
        }

    def limits(self) -> dict[str, Any] | None:
        limits = {name: _limit(knob) for name, knob in self.config.actions.items()}
        return limits if self.policy.honours_limits else None

    def rewards(self, actions: Floats) -> Floats:
        """Noisy, and best with every knob high, so that learners press against the region's walls."""
        knobs, (low, high) = self.space.knobs, self.config.reward.bounds
        if self.policy.wants_vector:
            return self.random.normal(1.0, 1.0, actions.shape)
        heights = ((actions - knobs["low"]) / (knobs["high"] - knobs["low"])).mean(axis=1)
        return np.where(self.random.random(len(actions)) < heights, high, low)


def _limit(knob: Knob) -> Any:
    if not isinstance(knob, Range):
        return arms_of(knob)[::2]
    span = knob.high - knob.low
    return {"low": knob.low + 0.2 * span, "high": knob.low + max(0.7 * span, 1.5 * (knob.step or 0))}


def _decisions(agent: Agent, events: list[Any]) -> list[Decision]:
    answers = agent.process(events)
    for answer in answers:
        _require(not isinstance(answer, EventError), f"an event was refused: {answer}")
    return [answer for answer in answers if isinstance(answer, Decision)]


def _require_feasible(config: Config, action: Mapping[str, Any], limits: Any = None) -> None:
    for name, knob in config.actions.items():
        value, limit = action[name], (limits or {}).get(name)
        if isinstance(knob, Range):
            low, high = (limit["low"], limit["high"]) if limit else (knob.low, knob.high)
            _require(low <= value <= high, f"{name} = {value} is not from {low} to {high}")
        else:
            _require(value in (limit or arms_of(knob)), f"{name} = {value} is not an allowed arm")
    _require(_in_region(config, action), f"{action} is outside the region")


def _in_region(config: Config, action: Mapping[str, Any]) -> bool:
    region = config.region
    if isinstance(region, Ball):
        knobs = config.actions.items()
        return math.hypot(*((2 * action[n] - k.low - k.high) / (k.high - k.low) for n, k in knobs)) <= 1
    if isinstance(region, Simplex):
        return math.isclose(sum(action.values()), region.total, rel_tol=SLACK, abs_tol=SLACK)
    for rule in region.rules if isinstance(region, Polytope) else []:
        total = sum(weight * action[name] for name, weight in rule.weights.items())
        if (rule.at_least is not None and total < rule.at_least) or (
            rule.at_most is not None and total > rule.at_most
        ):
            return False
    return True


def check_feasible_actions(config: Config) -> None:
    """Every action, and the best one, keeps to the ranges, the region and the request's limits."""
    traffic = _Traffic(config).play()
    for request, decision in zip(traffic.requests, traffic.decisions, strict=True):
        _require_feasible(config, decision.action, request.limits)
    for key in (None, "other", "never seen"):
        _require_feasible(config, traffic.agent.best(traffic.context(), key=key))


def check_true_propensities(config: Config, draws: int = 4000) -> None:
    """With learning paused, actions come as often as their propensities say, with limits and without."""
    traffic = _Traffic(config).play()
    context, limits = traffic.context(), traffic.limits()
    for limit in [None, limits] if limits else [None]:
        asked = [ContextEvent(context, time=0.0, limits=limit) for _ in range(draws)]
        decisions = _decisions(traffic.agent, asked)
        stated = [decision for decision in decisions if decision.no_density is None]
        _require(all(0 < (d.propensity or 0) < math.inf for d in stated), "a propensity is 0 or not finite")
        if stated:
            actions = np.array([traffic.space.values(decision.action) for decision in stated])
            propensities = np.array([decision.propensity for decision in stated])
            finite = traffic.space.knobs["levels"] > 0
            if finite.all():
                _require_probabilities(actions, propensities, draws)
            else:
                _require_densities(actions[:, ~finite], actions[:, finite], propensities, draws)


def _require_probabilities(actions: Floats, propensities: Floats, draws: int) -> None:
    distinct, which, counts = np.unique(actions, axis=0, return_inverse=True, return_counts=True)
    stated = counts / np.bincount(which.ravel(), 1 / propensities)
    for action, count, chance in zip(distinct, counts, stated, strict=True):
        allowance = SIGMAS * (1 + math.sqrt(draws * chance * abs(1 - chance)))
        complaint = f"{action} has propensity {chance:.4g}, but came {count} times in {draws}"
        _require(abs(count - draws * chance) <= allowance, complaint)


def _require_densities(points: Floats, levels: Floats, densities: Floats, draws: int) -> None:
    """Under a true density, the cube out to a draw's kth neighbour holds a Gamma(k) number of draws."""
    queries = min(len(points), draws // 8)
    scales = points.std(axis=0)
    _require(scales.all() and queries > NEIGHBOURS, "an action that never varies has no density")
    distances = np.zeros((queries, len(points)), np.float32)
    for column in ((points - points.mean(axis=0)) / scales).T.astype(np.float32):
        np.maximum(distances, np.abs(column[:queries, None] - column), out=distances)
    for column in levels.T:
        distances[column[:queries, None] != column] = np.inf
    sides = 2 * np.partition(distances, NEIGHBOURS, axis=1)[:, NEIGHBOURS].astype(float)
    ratios = draws * densities[:queries] * sides ** points.shape[1] * scales.prod() / MEDIAN_MASS
    # Errors could cancel over all draws, so halves are checked too: by density, and by each knob.
    orders = [column[:queries].argsort(kind="stable") for column in (densities, *points.T)]
    for group in [orders[0], *(half for order in orders for half in np.array_split(order, 2))]:
        ratio = float(np.median(ratios[group]))
        allowance = EDGE_BIAS + SIGMAS * math.sqrt(math.pi / 2 / NEIGHBOURS / len(group))
        complaint = f"stated densities are {ratio:.3g} times those of the draws"
        _require(ratio > 0 and abs(math.log(ratio)) <= allowance, complaint)


def check_exact_resume(config: Config) -> None:
    """A new agent that loads a snapshot, with rewards still to come, decides as the old one would have."""
    traffic = _Traffic(config).play()
    agent, decisions = Agent(config), []
    for part in np.array_split(np.arange(len(traffic.events)), 3):
        decisions += _decisions(agent, [traffic.events[at] for at in part])
        outline = snapshots.outline(agent.engine)
        saved = {name: snapshots.dump(agent.engine, name) for name in outline.part_names()}
        agent = Agent(config)
        snapshots.restore(agent.engine, outline, saved.__getitem__, same_learner=True)
        snapshots.shelve(agent.engine, saved.__getitem__, keep=set())
    _require(
        decisions == traffic.decisions, "decisions changed after a restart: is all it knows in its state?"
    )


def check_any_batching(config: Config) -> None:
    """Decisions depend neither on how events are batched, nor on who asked for the best action between."""
    traffic = _Traffic(config).play()
    for size in (7, len(traffic.events)):
        agent, decisions = Agent(config), []
        for first in range(0, len(traffic.events), size):
            decisions += _decisions(agent, traffic.events[first : first + size])
            before = snapshots.dump(agent.engine, "learner/0")
            agent.best(traffic.context())
            _require(snapshots.dump(agent.engine, "learner/0") == before, "`best` changed the state")
        _require(decisions == traffic.decisions, f"decisions changed in batches of {size}")


def check_finite_state(config: Config, rounds: int = 20_000) -> None:
    """A long run, with spells of the lowest and the highest reward, leaves no NaN or infinity."""
    traffic, batches = _Traffic(config), 100
    agent, space, size = traffic.agent, traffic.space, rounds // batches
    for batch in range(batches):
        columns = {name: np.full(size, value) for name, value in traffic.context().items()}
        ids, actions, _ = agent.decide_many(columns or size, time=0.0)
        for name in space.arms:
            actions[name] = np.array([space.arm_index(name, arm) for arm in actions[name]])
        rewards = traffic.rewards(np.column_stack([actions[name] for name in space.names]))
        if batch < batches // 5:
            rewards[:] = config.reward.bounds[batch < batches // 10]
        agent.reward_many(ids, rewards, time=0.0)
    # A learner may mark what it has not seen yet with NaN or infinity, in fields that start that way.
    fields = zip(_fields(agent.engine.learners.peek(0)), _fields(traffic.policy.start()), strict=True)
    for (name, values), (_, first) in fields:
        _require(np.isfinite(values).all() or not np.isfinite(first).all(), f"state.{name} is not finite")
    _require_feasible(config, agent.decide(traffic.context(), time=0.0).action)
    _require_feasible(config, agent.best(traffic.context()))


def _fields(state: Any) -> Iterator[tuple[str, Floats]]:
    for name, array in state._asdict().items():
        if array.dtype.names:
            yield from ((f"{name}.{field}", array[field]) for field in array.dtype.names)
        else:
            yield name, array


CHECKS: list[Callable[[Config], None]] = [
    check_feasible_actions,
    check_true_propensities,
    check_exact_resume,
    check_any_batching,
    check_finite_state,
]


def accepted_problems(policy: str | dict[str, Any]) -> dict[str, Config]:
    """Those of `PROBLEMS` for which the learner raises no `ConfigError`; the last such error, if none."""
    accepted, refusal = {}, None
    for name, tables in PROBLEMS.items():
        reward = {"default": "ignore", "low": -1, "high": 3}
        try:
            config = Config.from_dict({"policy": policy, "seed": 1, "reward": reward, **tables})
            build_policy(config)
            accepted[name] = config
        except ConfigError as error:
            refusal = error
    if refusal and not accepted:
        raise refusal
    return accepted


def check_learner(policy: str | dict[str, Any]) -> list[str]:
    """Takes a config's `policy`. Returns the problems that it passed, or raises `ConformanceError`."""
    problems = accepted_problems(policy)
    for name, config in problems.items():
        for check in CHECKS:
            try:
                check(config)
            except ConformanceError as error:
                raise ConformanceError(f"{check.__name__} on {name!r}: {error}") from None
    return list(problems)
