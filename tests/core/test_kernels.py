import os
import subprocess
import sys

import streambandit as sb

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
