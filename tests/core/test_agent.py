import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest

import streambandit as sb

FEATURES = {"hour": "number", "load": "number", "country": "category"}


def test_actions_come_in_the_users_units(make_config):
    actions = {
        "price": {"low": 0.05, "high": 9.99, "step": 0.01},
        "batch": {"low": 1, "high": 1000, "step": 1, "scale": "log"},
        "timeout": {"low": 0.001, "high": 10, "scale": "log"},
        "banner": ["red", 7],
    }
    agent = sb.Agent(make_config(actions=actions))
    for action in [agent.decide().action for _ in range(300)] + [agent.best()]:
        assert action["price"] == round(action["price"], 2) and 0.05 <= action["price"] <= 9.99
        assert type(action["batch"]) is int and 1 <= action["batch"] <= 1000
        assert 0.001 <= action["timeout"] <= 10
        assert action["banner"] in ("red", 7)


def test_the_density_on_a_log_scale_is_in_the_users_units(make_config):
    agent = sb.Agent(make_config(policy="uniform", actions={"x": {"low": 1, "high": 100, "scale": "log"}}))
    decision = agent.decide()
    assert decision.propensity == pytest.approx(1 / (decision.action["x"] * math.log(100)))


def test_a_steps_propensity_is_its_frequency(make_config):
    knob = {"low": 1, "high": 6, "step": 1, "scale": "log"}
    _, actions, propensities = sb.Agent(make_config(policy="uniform", actions={"n": knob})).decide_many(
        40_000
    )
    for value in range(1, 7):
        assert np.mean(actions["n"] == value) == pytest.approx(
            propensities[actions["n"] == value][0], abs=0.01
        )


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.decide({"hour": "noon"}), "feature hour"),
        (lambda a: a.decide({"hour": math.nan, "load": 1}), "finite"),
        (lambda a: a.decide({"hour": 1, "load": 10**400}), "finite"),
        (lambda a: a.decide({"country": ["de"]}), "feature country"),
        (lambda a: a.decide({"country": "x" * 2000}), "category"),
        (lambda a: a.decide({"other": object()}), "JSON"),
        (lambda a: a.decide({"other": nested(100)}), "nested"),
        (lambda a: a.decide([1, 2]), "context must be"),
        (lambda a: a.decide(id=5), "id must be text"),
        (lambda a: a.decide(id=""), "id must have"),
        (lambda a: a.decide(key="\ud800"), "key must be text"),
        (lambda a: a.decide(key=["k"]), "key must be text"),
        (lambda a: a.decide(time=1767312000000), "milliseconds"),
        (lambda a: a.decide(time="2026-01-02T00:00:00"), "no zone"),
        (lambda a: a.decide(time="01/02/2026"), "ISO 8601"),
        (lambda a: a.decide(limits={"price": {"low": 60}}), "no room"),
        (lambda a: a.decide(limits={"price": {"low": math.nan}}), "price"),
        (lambda a: a.decide(limits={"price": {"min": 6}}), "min"),
        (lambda a: a.decide(limits={"cost": {"low": 6}}), "not an action"),
        (lambda a: a.decide(limits=[1]), "limits"),
        (lambda a: a.reward("a", math.inf), "finite"),
        (lambda a: a.reward("a", math.nan), "finite"),
        (lambda a: a.reward("a", 1e300), "finite"),
        (lambda a: a.reward("a", "1"), "must be a number"),
        (lambda a: a.reward("a", [1.0]), "must be a number"),
        (lambda a: a.reward_many(["a", "b"], [1, math.nan]), "finite"),
        (lambda a: a.reward_many(["a", "b"], [1]), "as many"),
        (lambda a: a.decide_many({"hour": [1, 2], "load": [1]}), "load"),
        (lambda a: a.decide_many({"hour": [1, math.inf]}), "finite"),
        (lambda a: a.learn(sb.Outcome({"price": 99}, 1)), "from 5 to 50"),
        (lambda a: a.learn(sb.Outcome({"price": 9}, 1, propensity=0)), "propensity"),
        (lambda a: a.advance(math.nan), "time"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(make_config, call, message):
    agent, twin = sb.Agent(make_config(context=FEATURES)), sb.Agent(make_config(context=FEATURES))
    assert agent.decide(id="a", time=0) == twin.decide(id="a", time=0)
    with pytest.raises(ValueError, match=message):
        call(agent)
    assert agent.counts() == twin.counts()
    assert agent.decide(id="b", time=1) == twin.decide(id="b", time=1)


def test_features_may_be_missing_and_times_spelt_in_several_ways(make_config):
    agent = sb.Agent(make_config(context=FEATURES))
    moments = [
        1767312000,
        "2026-01-02T00:00:00Z",
        "2026-01-02 01:00:00+01:00",
        datetime(2026, 1, 2, tzinfo=UTC),
    ]
    contexts = [None, {"hour": None}, {"hour": np.float32(1), "country": np.int64(3)}, {"country": ""}]
    assert {agent.decide(c, time=t).time for c, t in zip(contexts, moments, strict=True)} == {1767312000.0}


def train(agent, best, key=None, rounds=3000):
    rng = np.random.default_rng(0)
    for noise in rng.normal(size=rounds):
        decision = agent.decide(key=key, time=0)
        agent.reward(decision.id, noise - abs(decision.action["price"] - best), time=0)


def test_each_key_learns_alone_and_best_leaves_no_trace(make_config):
    agent, alone = sb.Agent(make_config()), sb.Agent(make_config())
    train(agent, 12, "cheap")
    train(agent, 40, "dear")
    train(alone, 40, "dear")
    assert agent.best(key="cheap")["price"] == pytest.approx(12, abs=2)
    assert agent.best(key="dear")["price"] == pytest.approx(40, abs=2)
    agent.best(key="unseen")
    assert agent.engine.keys.names == [None, "cheap", "dear"]
    assert agent.decide(key="dear").action == alone.decide(key="dear").action


def test_a_new_key_can_start_from_the_others(make_config):
    agent = sb.Agent(make_config(share_keys=True))
    train(agent, 12, "old")
    assert np.median(agent.decide_many(200, key="new", time=0).actions["price"]) == pytest.approx(12, abs=4)


def test_keys_are_limited(make_config):
    agent = sb.Agent(make_config(max_keys=1))
    agent.decide(key="a")
    with pytest.raises(sb.EventError, match="max_keys"):
        agent.decide(key="b")


def test_a_large_batch_adds_the_keys_that_fit(make_config):
    answers = sb.Agent(make_config(max_keys=70)).process(
        sb.ContextEvent(id=str(i), key=f"k{i % 100}") for i in range(200)
    )
    assert [isinstance(answer, sb.Decision) for answer in answers] == [i % 100 < 70 for i in range(200)]


@pytest.mark.parametrize("shared", [False, True])
def test_many_keys_grow_alike_in_any_batching(make_config, shared):
    config, rng = make_config(context={"hour": "number"}, share_keys=shared), np.random.default_rng(0)
    events = []
    for i, key in enumerate(rng.zipf(1.3, 3000).tolist()):
        events += [sb.ContextEvent({"hour": i % 24}, str(i), f"k{key}", 1.0)]
        events += [sb.RewardEvent(str(i), rng.random(), 1.0)]
    single = sb.Agent(config)
    assert sb.Agent(config).process(events) == [single.process([event])[0] for event in events]


def test_it_finds_the_price_when_sales_come_at_once_and_silence_late(make_config):
    agent, rng = sb.Agent(make_config(default=0, window=1000)), np.random.default_rng(0)
    for time, budget in enumerate(rng.normal(25, 4, 30_000)):
        decision = agent.decide(time=time)
        if decision.action["price"] <= budget:
            agent.reward(decision.id, decision.action["price"], time=time)
    assert agent.best()["price"] == pytest.approx(20.3, abs=1.5)


def test_arrays_give_the_same_decisions_as_single_calls(make_config):
    many, single = sb.Agent(make_config(context=FEATURES)), sb.Agent(make_config(context=FEATURES))
    rng = np.random.default_rng(0)
    for _ in range(20):
        hours, countries, rewards = rng.random(50), rng.choice(["de", "fr"], 50), rng.random(50)
        batch = many.decide_many({"hour": hours, "country": countries}, key="k", time=0)
        many.reward_many(batch.ids, rewards, time=0)
        decisions = [
            single.decide({"hour": h, "country": c}, key="k", time=0)
            for h, c in zip(hours, countries, strict=True)
        ]
        for decision, reward in zip(decisions, rewards, strict=True):
            single.reward(decision.id, reward, time=0)
        assert [d.action["price"] for d in decisions] == batch.actions["price"].tolist()
        assert [d.propensity for d in decisions] == batch.propensities.tolist()
    assert many.counts() == single.counts()


@pytest.mark.parametrize(
    "odd",
    [
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "fine", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de", "more": 1}, "0", "k0", 1.0),
        sb.ContextEvent({"hour": 1, "country": "de", "more": 1}, "x", time=1.0),
        sb.ContextEvent({"hour": math.nan, "load": 2, "country": "de"}, "x", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": [1]}, "x", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", "", 1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", time=1e12),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "größe", "größe", 1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "\ud800", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", ["k"], 1.0),
        sb.ContextEvent({"hour": "1", "load": 2, "country": "de"}, "x", time=1.0),
        sb.ContextEvent({"hour": 10**400, "load": 2, "country": "de"}, "x", time=1.0),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", time=1),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", time="8 bytes."),
        sb.ContextEvent({"hour": 1, "load": None}, "x", time=1.0, subject="größe"),
        sb.ContextEvent({"hour": 1, "load": 2, "country": "de"}, "x", time=1.0, subject=""),
        sb.RewardEvent("0", 1.0, 1.0, event_id=0),
        sb.RewardEvent("0", math.nan, 1.0),
        sb.RewardEvent("0", math.inf, 1.0),
        sb.RewardEvent("0", True, 1.0),
    ],
)
def test_a_large_batch_is_taken_as_its_events_would_be_one_by_one(make_config, odd):
    batched, single = sb.Agent(make_config(context=FEATURES)), sb.Agent(make_config(context=FEATURES))
    events = []
    for i in range(400):
        context = {"hour": i % 24, "load": i / 7, "country": "defr"[i % 3 :]}
        events += [sb.ContextEvent(context, str(i), f"k{i % 2}", 1.0), sb.RewardEvent(str(i), i % 5 / 2, 1.0)]
    events += [odd, events[0]]
    assert repr(batched.process(events)) == repr([single.process([event])[0] for event in events])
    assert batched.counts() == single.counts()


def test_a_large_batch_of_untidy_traffic_is_taken_as_its_events_would_be_one_by_one(make_config):
    def traffic():
        for i in [*range(300), *range(100)]:
            time = datetime.fromtimestamp(i / 100, UTC).isoformat()
            context = {"hour": i % 24 or None, "country": "de", "page": i % 3}
            yield sb.ContextEvent(context, str(i), time=time, subject=f"s{i % 50}" if i % 3 else None)
            yield sb.RewardEvent(str(i), i % 5 / 2, time, event_id=f"e{i}" if i % 2 else None)
        yield sb.ContextEvent({"country": "de", "page": 1}, "0", time=time)

    config = make_config(context=FEATURES, default=0, aggregate="sum", window=1)
    batched, single = sb.Agent(config), sb.Agent(config)
    answers = batched.process(traffic())
    assert repr(answers) == repr([single.process([event])[0] for event in traffic()])
    assert batched.counts() == single.counts() and batched.counts()["duplicates"] > 0


def test_limits_hold_and_the_propensity_is_of_what_they_allow(make_config):
    actions = {"price": {"low": 5, "high": 50, "step": 0.01}, "banner": ["red", "green", "blue"]}
    agent = sb.Agent(make_config(policy="uniform", actions=actions))
    limits = {"price": {"low": 12.295, "high": 12.33}, "banner": ["red", "blue"]}
    decisions = agent.process([sb.ContextEvent(limits=limits) for _ in range(300)])
    assert {d.action["price"] for d in decisions} == {12.3, 12.31, 12.32, 12.33}
    assert {d.action["banner"] for d in decisions} == {"red", "blue"}
    assert decisions[0].propensity == pytest.approx(1 / 8)


def test_a_subject_keeps_its_price_for_a_window_unless_limits_forbid(make_config):
    agent = sb.Agent(make_config())
    first, again = agent.decide(subject="ann", time=0), agent.decide(subject="ann", time=5)
    assert (again.action, again.propensity, again.no_density) == (first.action, None, "held")
    assert agent.decide(subject="bob", time=5).action != first.action
    floor = first.action["price"] + 0.01
    raised = agent.decide(subject="ann", time=6, limits={"price": {"low": floor}})
    assert raised.action["price"] >= floor and raised.propensity > 0
    assert agent.decide(subject="ann", time=12).no_density is None


def test_the_holdout_gets_the_start_and_keeps_its_subjects(make_config):
    agent = sb.Agent(make_config(start={"price": 20}, holdout=0.2))
    groups = Counter()
    for visitor in range(1000):
        visits = [agent.decide(subject=str(visitor), key=key, time=visitor) for key in "ab"]
        groups[sum(visit.no_density == "holdout" for visit in visits)] += 1
        assert all(visit.action == {"price": 20} for visit in visits if visit.no_density)
    assert groups.keys() == {0, 2} and 150 < groups[2] < 250


def test_threads_can_share_an_agent(make_config):
    agent = sb.Agent(make_config(window=1000))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [agent.reward(agent.decide().id, 1.0) for _ in range(3000)], range(4)))
    assert agent.counts()["learned"] == 12_000
