import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np

import streambandit as sb
from streambandit.agent.parcels import DRAWS, Layout, address, opened
from streambandit.kernels import kernel

PLUGIN = """
from typing import NamedTuple
from streambandit.boxes import Packer
from streambandit.kernels import kernel

class State(NamedTuple):
    count: int

@kernel
def read(box):
    return box[0].count

Packer(State(1), read)(State(2))
"""


def test_the_cache_of_a_learner_that_was_uninstalled_harms_no_other(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for name in ("gone", "other"):
        (tmp_path / f"{name}.py").write_text(PLUGIN)
        done = subprocess.run(
            [sys.executable, "-Bc", f"import {name}"], cwd=tmp_path, env=environment, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        (tmp_path / f"{name}.py").unlink()


def test_agents_share_their_machine_code(make_config):
    first, second = sb.Agent(make_config()), sb.Agent(make_config(seed=2))
    assert first.engine.learners.perform is second.engine.learners.perform


class Odd(NamedTuple):
    flags: np.ndarray
    nothing: np.ndarray
    alone: np.ndarray
    table: np.ndarray


@kernel
def _mark_ends(blank, place):
    state, stream = opened(blank, place)
    state.flags[-1], state.alone[()], state.table[-1, -1] = True, 7 + len(state.nothing), 9
    stream[DRAWS] += 1


def test_kernels_and_python_see_the_same_arrays_in_a_parcel():
    blank = Odd(np.zeros(1, bool), np.zeros((0, 2)), np.zeros((), np.int32), np.zeros((1, 3), np.float32))
    layout = Layout(blank)
    parcel = layout.wrap(blank._replace(flags=np.zeros(11, bool), table=np.ones((3, 3), np.float32)))
    _mark_ends(blank, address(parcel))
    state = layout.unwrap(parcel)
    assert state.flags.tolist() == [False] * 10 + [True]
    assert (state.nothing.shape, state.alone.tolist(), parcel[DRAWS]) == ((0, 2), 7, 1)
    assert state.table.tolist() == [[1, 1, 1], [1, 1, 1], [1, 1, 9]]
