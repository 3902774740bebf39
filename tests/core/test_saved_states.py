"""States saved by released versions must keep opening. Never make an archive here again; add a new one."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest

import streambandit as sb
from streambandit.runtime import records
from streambandit.runtime.journal import FORMAT, last_head, setups_of
from streambandit.runtime.state import State
from streambandit.runtime.store import open_store

STATES = Path(__file__).parent / "states"


def unpacked(number, folder):
    """The config that the state last ran with."""
    archive = STATES / f"format-{number}.sqlite.gz"
    (folder / "state.sqlite").write_bytes(gzip.decompress(archive.read_bytes()))
    with closing(open_store(folder, write=False)) as store:
        return list(setups_of(store).values())[-1].config()


@pytest.mark.parametrize("reopened", [False, True])
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_saved_state_opens_whole(tmp_path, number, reopened):
    """Each was killed with commits after its last snapshot, and has had its config edited."""
    expected = json.loads((STATES / f"format-{number}.json").read_text())
    config = unpacked(number, tmp_path)
    if reopened:
        State.open(tmp_path, config).close()
    with closing(State.open(tmp_path, config)) as state:
        assert state.counts().items() >= expected["counts"].items()
        assert state.head.positions == expected["positions"]
        assert [r.cause for r in state.store.rejections()] == ["a bad line"]
        assert sum(map(len, records.outcomes(state.store))) == expected["exported"]
        assert state.engine.best({"hour": 1}, "sku")["price"] == pytest.approx(30, abs=3)
        pending = expected["pending"]
        repeat = state.commit(
            [sb.ContextEvent({"hour": 1}, pending["id"], "sku", subject="v" + pending["id"])], backlog=True
        ).repeats[0]
        assert (repeat.action, repeat.propensity) == (pending["action"], pending["propensity"])


def test_a_state_is_marked_with_the_new_format_before_anything_else_is_written(tmp_path):
    with closing(State.open(tmp_path, unpacked(1, tmp_path))) as state:
        assert last_head(state.store).format == FORMAT
