import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import approx_fprime, linprog

import streambandit as sb
from streambandit.policies.bandit_gradient import estimate_gradient
from streambandit.policies.barriers import barrier_of, expand
from streambandit.policies.base import Problem
from streambandit.policies.projections import projection_for
from streambandit.policies.regions import region_of

KNOBS = {"a": {"low": 0, "high": 10}, "b": {"low": -2, "high": 4}, "c": {"low": 1, "high": 9}}
SLOPE = np.array([0.03, -0.03, 0.01])


def polytope(**rule):
    return {"kind": "polytope", "rules": [{"weights": {"a": 1, "c": 1}} | rule]}


REGIONS = {
    "box": None,
    "ball": {"kind": "ball"},
    "simplex": {"kind": "simplex", "total": 12},
    "polytope": polytope(at_least=3, at_most=12),
}
BEST = {  # of SLOPE @ action
    "box": 0.45,
    "ball": 0.17 + np.linalg.norm(SLOPE * [5, 3, 4]),
    "simplex": 0.4,
    "polytope": 0.38,
}


def region_named(name):
    return region_of(Problem(sb.Config(actions=KNOBS, reward={"default": 0}, region=REGIONS[name])))


@pytest.mark.parametrize("name", REGIONS)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(point=arrays(float, 3, elements=st.floats(-50, 50)), share=st.floats(0, 0.9))
def test_projections_find_the_nearest_point_of_the_shrunken_set(name, point, share):
    region, nearest = region_named(name), point.copy()
    margin = share * region.radius
    projection_for(region)(region, nearest, margin)
    away = point - nearest
    if name == "ball":
        assert np.linalg.norm(nearest - region.centre) <= region.radius - margin + 1e-12
        farthest = away @ region.centre + np.linalg.norm(away) * (region.radius - margin)
    else:
        assert (region.walls @ nearest <= region.levels - margin + 1e-12).all()
        plane = ([region.normal], [region.normal @ region.centre]) if name == "simplex" else ()
        assert not plane or region.normal @ nearest == pytest.approx(plane[1][0], abs=1e-12)
        farthest = -linprog(-away, region.walls, region.levels - margin, *plane).fun
    assert farthest <= away @ nearest + 1e-6  # nothing feasible lies beyond it, towards the point


@pytest.mark.parametrize("name", REGIONS)
def test_barriers_have_the_right_derivatives(name):
    barrier = barrier_of(region_named(name))
    size = barrier.walls.shape[1]

    def value(z):
        if name == "ball":
            return -np.log(1 - z @ z / barrier.radius**2)
        return -np.log(barrier.levels - barrier.walls @ z).sum()

    def expanded(z):
        gradient, root = np.zeros(size), np.zeros((size, size))
        expand(barrier, z, gradient, root)
        return gradient, root @ root.T

    z = np.array([0.1, -0.15, 0.05])[:size]
    assert expanded(z)[0] == pytest.approx(approx_fprime(z, value), abs=1e-4)
    assert expanded(z)[1] == pytest.approx(approx_fprime(z, lambda z: expanded(z)[0]), abs=1e-3)


def decide(agent, count):
    ids, actions, _ = agent.decide_many(count)
    return ids, np.column_stack(list(actions.values()))


def memos(agent, count):
    engine = agent.engine
    lockers = engine.ledger.lockers
    return lockers.contents[lockers.by_slot[engine.slots[:count]], -engine.policy.memo_size :]


@pytest.mark.parametrize("region", ["box", "simplex"])
@pytest.mark.parametrize(
    "options",
    [
        {"estimator": "coordinate"},
        {"estimator": "sphere"},
        {"estimator": "covariance", "covariance": [[2, 1, 0], [1, 2, 0], [0, 0, 1]]},
    ],
)
def test_estimators_are_unbiased_and_the_doubly_robust_one_is_steadier(clicker, region, options):
    random, variances, draws = np.random.default_rng(0), [], 10_000
    for robust in (False, True):
        policy = {"name": "bandit-gradient", "doubly_robust": robust, **options}
        agent = clicker(policy, KNOBS, region=REGIONS[region])
        for count in [10] * 30 + [draws]:
            ids, actions = decide(agent, count)
            rewards = 0.4 + actions @ SLOPE + random.normal(0, 0.005, count)
            estimates = np.zeros((count, 3))
            for row in zip(memos(agent, count), rewards, estimates, strict=True):
                estimate_gradient(*row)
            agent.reward_many(ids, rewards)
        basis = region_named(region).basis
        errors = (estimates - SLOPE * [10, 6, 8]) @ basis
        assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / draws**0.5).all()
        variances.append(errors.var(axis=0).sum())
    assert variances[0] > 10 * variances[1]


@pytest.mark.parametrize("region", REGIONS)
def test_scribles_estimate_is_unbiased_near_a_wall(clicker, region):
    agent = clicker({"name": "scrible", "rate": 5}, KNOBS, region=REGIONS[region])
    for count in [10] * 30 + [40_000]:
        ids, actions = decide(agent, count)
        estimates = memos(agent, count) * (actions @ SLOPE - 0.3)[:, None]
        agent.reward_many(ids, 0.4 + actions @ SLOPE)
    errors = estimates - (SLOPE * [10, 6, 8]) @ region_named(region).basis
    assert (np.abs(errors.mean(axis=0)) < 4 * errors.std(axis=0) / 200).all()


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("policy", ["online-gradient", "bandit-gradient", {"name": "scrible", "rate": 8}])
def test_linear_rewards_lead_to_the_best_corner(clicker, region, policy):
    agent = clicker(policy, KNOBS, region=REGIONS[region])
    for _ in range(600):
        ids, actions = decide(agent, 5)
        agent.reward_many(ids, [SLOPE] * 5 if policy == "online-gradient" else 0.2 + actions @ SLOPE)
    assert BEST[region] - 0.08 < SLOPE @ list(agent.best().values()) <= BEST[region] + 1e-9


@pytest.mark.parametrize("region", REGIONS)
def test_scrible_stays_inside_at_an_absurd_rate_with_late_rewards(clicker, region):
    agent, shape = (
        clicker({"name": "scrible", "rate": 1e6}, KNOBS, region=REGIONS[region]),
        region_named(region),
    )
    for _ in range(40):
        ids, actions = decide(agent, 100)
        points = (actions - [0, -2, 1]) / [10, 6, 8]
        assert (points @ shape.walls.T <= shape.levels + 1e-12).all()
        assert region != "ball" or (np.linalg.norm(points - 0.5, axis=1) <= 0.5).all()
        agent.reward_many(ids, 0.4 + actions @ SLOPE)


def test_a_linear_policy_follows_a_feature_of_any_scale_and_a_category(clicker):
    agent = clicker("bandit-gradient", context={"size": "number", "tier": "category"})
    random = np.random.default_rng(0)
    for _ in range(1000):
        share, gold = random.random(10), random.random(10) < 0.5
        ids, actions, _ = agent.decide_many(
            {"size": 1e6 + 1e4 * share, "tier": np.where(gold, "gold", "tin")}
        )
        agent.reward_many(ids, 1 - (actions["a0"] - (0.2 + 0.4 * share + 0.2 * gold)) ** 2)
    assert agent.best({"size": 1e6, "tier": "tin"})["a0"] == pytest.approx(0.2, abs=0.06)
    assert agent.best({"size": 1.01e6, "tier": "gold"})["a0"] == pytest.approx(0.8, abs=0.06)


def test_one_huge_vector_does_not_end_learning(clicker):
    agent = clicker("online-gradient")
    for vector in [1.0] * 5 + [1e25] + [-1.0] * 100:
        agent.reward(agent.decide().id, [vector])
    assert agent.best() == {"a0": 0}
    assert agent.engine.policy.progress(agent.engine.learners.peek(0)).outliers == 1


@pytest.mark.parametrize(
    ("policy", "knobs", "no_density"),
    [
        ("online-gradient", 2, "point"),
        ("bandit-gradient", 1, "point"),
        ("bandit-gradient", 2, "surface"),
        ({"name": "bandit-gradient", "estimator": "coordinate"}, 2, "point"),
        ({"name": "bandit-gradient", "estimator": "covariance"}, 2, None),
        ("scrible", 2, "surface"),
    ],
)
def test_the_record_says_where_there_is_no_density(clicker, policy, knobs, no_density):
    decision = clicker(policy, knobs).decide()
    assert decision.no_density == no_density
    assert (decision.propensity is None) == bool(no_density)


@pytest.mark.parametrize(
    ("region", "changed", "complaint"),
    [
        ({"kind": "simplex", "total": 30}, {}, "is empty"),
        ({"kind": "simplex", "total": 23}, {}, "is flat"),
        (REGIONS["simplex"], {"a": KNOBS["a"] | {"step": 1}}, "would break the total"),
        (REGIONS["ball"], {"c": KNOBS["c"] | {"scale": "log"}}, "linear scale"),
        (REGIONS["ball"], {"c": KNOBS["c"] | {"step": 8}}, "steps are so coarse"),
        (polytope(at_least=20), {}, "is empty"),
        (polytope(at_least=5, at_most=5), {}, "is flat"),
        (polytope(at_most=1), {}, "is flat"),
        (polytope(), {}, "at_least or at_most"),
        (polytope(at_most=1, weights={"z": 1}), {}, "'z', which is not an action"),
        (None, {"a": ["x", "y"]}, "needs ranges"),
    ],
)
def test_a_bad_region_is_a_clear_error(clicker, region, changed, complaint):
    with pytest.raises(sb.ConfigError, match=complaint):
        clicker("scrible", KNOBS | changed, region=region)


@pytest.mark.parametrize("matrix", [[[1]], [[1, 2], [2, 1]], [[1, 0], [0.5, 1]], [[1, 0], [0]], []])
def test_a_bad_covariance_is_a_clear_error(clicker, matrix):
    with pytest.raises(sb.ConfigError, match="positive definite matrix of 2 by 2"):
        clicker({"name": "bandit-gradient", "estimator": "covariance", "covariance": matrix}, 2)


def test_only_a_polytope_needs_the_solver(clicker, monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy", None)
    region_named("simplex")
    with pytest.raises(sb.ConfigError, match=r"pip install '\.\[solver\]'"):
        region_named("polytope")
