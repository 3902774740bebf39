import sqlite3
from contextlib import closing

import numpy as np
import pytest

import streambandit as sb
from streambandit.agent.facts import Advance
from streambandit.runtime import records
from streambandit.runtime import state as state_module
from streambandit.runtime.state import State, read_engine


def play(state, start, end, keys=(None,), best=30):
    """Rounds with a reward of minus the distance from `best`, in commits of 100. Returns the decisions."""
    made = []
    for first in range(start, end, 100):
        requests = [
            sb.ContextEvent({"hour": i % 24}, str(i), keys[i % len(keys)], i / 100)
            for i in range(first, first + 100)
        ]
        decisions = state.commit(requests).facts.decisions(state.engine.space)
        state.commit([sb.RewardEvent(d.id, -abs(d.action["price"] - best), d.time) for d in decisions])
        made += decisions
    return made


def crash(state):
    state.store.close()


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "state.sqlite")) as db, db:
        return db.execute(statement).fetchall()


def exported(state):
    return [outcome for batch in records.outcomes(state.store) for outcome in batch]


@pytest.mark.parametrize("share_keys", [False, True])
def test_restarts_and_crashes_change_no_decision(make_config, tmp_path, share_keys):
    config = make_config(default=0, window=3, context={"hour": "number"}, share_keys=share_keys)
    key_sets = [("a", "b"), ("a",), ("c",), ("a",), ("a", None), ("c",), ("b", "d"), ("a", "b", "c", "d")]
    with closing(State.open(tmp_path / "unbroken", config)) as unbroken:
        for part, keys in enumerate(key_sets):
            state = State.open(tmp_path / "broken", config)
            span = part * 3000, (part + 1) * 3000
            assert play(state, *span, keys) == play(unbroken, *span, keys)
            assert state.counts() == unbroken.counts()
            crash(state) if part % 3 == 1 else state.close()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE snapshots SET data = zeroblob(length(data)) WHERE slot = {} AND name = 'page/0'",
        "UPDATE snapshots SET data = substr(data, 1, 20) WHERE slot = {} AND name = 'learner/0'",
        "DELETE FROM snapshots WHERE slot = {} AND name = 'manifest'",
        "UPDATE snapshots SET data = 'text' WHERE slot >= {}",
    ],
)
@pytest.mark.parametrize("slot", [0, 1])
def test_a_damaged_snapshot_falls_back_to_the_one_before(make_config, tmp_path, damage, slot):
    config = make_config(default=0, window=3)
    with closing(State.open(tmp_path / "sound", config)) as sound:
        for part in range(6):
            with closing(State.open(tmp_path / "damaged", config)) as state:
                assert play(state, part * 500, part * 500 + 500) == play(sound, part * 500, part * 500 + 500)
            if part == 2:
                sql(tmp_path / "damaged", damage.format(slot))


def test_a_damaged_journal_or_a_newer_format_is_named(make_config, tmp_path, monkeypatch):
    state = State.open(tmp_path / "a", make_config())
    play(state, 0, 200)
    crash(state)
    sql(tmp_path / "a", "UPDATE journal SET body = zeroblob(50) WHERE number = 3")
    with pytest.raises(sb.StateError, match=r"commit 3 .* is damaged"):
        State.open(tmp_path / "a", make_config())
    monkeypatch.setattr(state_module, "FORMAT", 99)
    crash(State.open(tmp_path / "b", make_config()))
    with pytest.raises(sb.StateError, match="newer streambandit"):
        State.open(tmp_path / "b", make_config())


def test_a_second_owner_is_refused_by_name(make_config, tmp_path):
    with (
        closing(State.open(tmp_path, make_config())),
        pytest.raises(sb.StateLockedError, match=r"process \d+ on"),
    ):
        State.open(tmp_path, make_config())


def test_a_seed_that_was_drawn_is_kept(make_config, tmp_path):
    seeds = []
    for folder in "aab":
        with closing(State.open(tmp_path / folder, make_config(seed=None))) as state:
            seeds.append(state.engine.seed)
    assert seeds[0] == seeds[1] != seeds[2]


@pytest.mark.parametrize("stop", [crash, State.close])
@pytest.mark.parametrize(
    "change",
    [
        {"actions": {"price": {"low": 20, "high": 80, "step": 0.5}}},
        {"context": {"hour": "number", "country": "category"}},
        {"policy": "auto"},
    ],
)
def test_an_edited_config_keeps_what_was_learned_and_what_is_pending(make_config, tmp_path, change, stop):
    state = State.open(tmp_path, make_config(policy="uniform" if "policy" in change else "auto"))
    play(state, 0, 3000)
    request = sb.ContextEvent({"hour": 1}, "open", time=30.0, limits={"price": {"high": 10}})
    [pending] = state.commit([request], positions={"file": 7}).facts.decisions(state.engine.space)
    counts = state.counts()
    stop(state)
    for _ in range(2):
        state = State.open(tmp_path, make_config(**change))
        assert (state.counts(), state.head.positions) == (counts, {"file": 7})
        assert state.engine.best({"hour": 1}, None)["price"] == pytest.approx(30, abs=2)
        stop(state)
    with closing(State.open(tmp_path, make_config(**change))) as state:
        assert state.commit(
            [sb.ContextEvent({"hour": 1}, "open"), sb.RewardEvent("open", -20.0, 31.0)]
        ).repeats == {0: pending}
        play(state, 3100, 3300)
        assert state.counts()["learned"] == len(exported(state)) == 3201
        assert exported(state)[3000].action == pending.action
        assert read_engine(state.store).best({"hour": 1}, None) == state.engine.best({"hour": 1}, None)


def test_knobs_can_be_added_and_taken_away_again(make_config, tmp_path):
    two = {"price": {"low": 5, "high": 50}, "banner": ["red", "blue"]}
    for part, config in enumerate([make_config(0), make_config(0, actions=two), make_config(0)]):
        state = State.open(tmp_path, config)
        play(state, part * 2000, part * 2000 + 2000)
        assert state.counts()["decisions"] == part * 2000 + 2000
        crash(state)
    sql(tmp_path, "DELETE FROM snapshots")
    with closing(State.open(tmp_path, config)) as state:
        assert state.engine.best(None, None)["price"] == pytest.approx(30, abs=2)


def test_a_new_window_applies_forwards_and_rebuilds_nothing(make_config, tmp_path):
    with closing(State.open(tmp_path, make_config(default=0, window=100))) as state:
        state.commit([Advance(0.0), sb.ContextEvent(id="old", time=0.0)])
    with closing(State.open(tmp_path, make_config(default=0, window=5))) as state:
        state.commit([Advance(50.0), sb.RewardEvent("old", 1.0, 50.0), Advance(100.0)])
        assert [o.reward for o in exported(state)] == [1.0]
        assert len(state.engine.spaces) == 1


def test_a_learner_of_another_version_is_rebuilt(make_config, tmp_path, monkeypatch):
    with closing(State.open(tmp_path, make_config())) as state:
        play(state, 0, 2000)
    monkeypatch.setattr(type(state.engine.policy), "version", 1000)
    with closing(State.open(tmp_path, make_config())) as state:
        assert len(state.engine.spaces) == 2
        assert state.engine.best(None, None)["price"] == pytest.approx(30, abs=2)


def test_retention_spares_what_recovery_and_pending_decisions_need(make_config, tmp_path):
    config = make_config(window=1000, retention_days=1e-12)
    for part in range(5):
        with closing(State.open(tmp_path, config)) as state:
            if part == 2:
                state.commit([sb.ContextEvent(id="slow", time=20.0)])
            play(state, part * 1000, part * 1000 + 1000)
    with closing(State.open(tmp_path, config)) as state:
        state.commit([sb.RewardEvent("slow", 1.0, 50.0)])
        assert {o.id for o in exported(state)} == {"slow", *map(str, range(2000, 5000))}


def test_a_snapshot_writes_what_changed_and_cold_keys_leave_memory(make_config, tmp_path, monkeypatch):
    monkeypatch.setattr(state_module, "_QUIET_SNAPSHOT_SECONDS", -1)
    keys = [f"key-{i}" for i in range(500)]
    with closing(State.open(tmp_path, make_config())) as state:
        play(state, 0, 20_000, keys)
        best, written, save = state.engine.best(None, "key-7"), [], state.store.save
        monkeypatch.setattr(
            state.store,
            "save",
            lambda slot, parts, clear: save(slot, written.append(list(parts)) or written[-1], clear=clear),
        )
        for part in range(200, 204):
            play(state, part * 100, part * 100 + 100, ["key-0"])
            state.maintain()
        assert len(written[0]) > 500 and len(written[-1]) < 8
        assert len(state.engine.learners.loaded()) == 1
        assert state.engine.best(None, "key-7") == best


def test_export_tells_how_each_decision_ended(make_config, tmp_path):
    with closing(State.open(tmp_path, make_config())) as state:
        limits = {"price": {"low": 9}}
        state.commit([sb.ContextEvent({"n": np.int64(1)}, id, "k", 0.0, limits, "s" + id) for id in "abc"])
        state.commit([sb.RewardEvent("c", 3.0, 2.0), sb.CancelEvent("b", 2.0), Advance(20.0)])
        state.commit([sb.Outcome({"price": 6}, 1.0, time=21.0)])
        outcomes = exported(state)
    assert [(o.id, o.reward, o.settled) for o in outcomes] == [
        ("c", 3.0, None), ("b", None, "cancelled"), ("a", None, "expired"), (None, 1.0, None),
    ]  # fmt: skip
    assert (outcomes[0].context, outcomes[0].limits, outcomes[0].delay) == ({"n": 1}, limits, 2.0)
