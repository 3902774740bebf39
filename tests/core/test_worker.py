import json
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from streambandit import StateError
from streambandit.runtime.journal import last_head
from streambandit.runtime.store import open_store

CONFIG = """
seed = 1
[actions]
price = { low = 5, high = 50 }
[context]
hour = "number"
[reward]
default = 0
window = %s
"""
RUN = ("run", "agent.toml", "--source", "in.jsonl", "--sink", "out.jsonl", "--state", "state")


@pytest.fixture(autouse=True)
def config_file(tmp_path):
    (tmp_path / "agent.toml").write_text(CONFIG % 10)


def context(i, **more):
    return (
        json.dumps({"type": "context", "id": f"a{i}", "time": i / 10, "context": {"hour": i % 24}} | more)
        + "\n"
    )


def reward(i, **more):
    return json.dumps({"type": "reward", "id": f"a{i}", "time": i / 10 + 0.05, "reward": i % 7} | more) + "\n"


def rounds(count):
    return "".join(context(i) + reward(i) for i in range(count))


def counts(tmp_path, state="state"):
    with suppress(StateError), closing(open_store(tmp_path / state, write=False)) as store:
        return last_head(store).counts
    return {"decisions": 0, "learned": 0}


def start(tmp_path, *arguments):
    return subprocess.Popen([sys.executable, "-m", "streambandit", *arguments], cwd=tmp_path)


def wait_until(condition, worker):
    while not condition() and worker.poll() is None:
        time.sleep(0.002)


def test_ten_kills_leave_the_sink_and_the_lessons_of_an_unbroken_run(tmp_path, cli):
    (tmp_path / "in.jsonl").write_text(rounds(150_000))
    cli(*RUN[:4], "--sink", "unbroken.jsonl", "--state", "unbroken")
    rng = random.Random(0)
    for goal in sorted(rng.sample(range(140_000), 10)):
        with start(tmp_path, *RUN, "--follow") as worker:
            wait_until(lambda goal=goal: counts(tmp_path)["decisions"] >= goal, worker)
            time.sleep(rng.random() * 0.02)
            worker.kill()
    cli(*RUN)
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()
    assert counts(tmp_path) == counts(tmp_path, "unbroken")
    assert counts(tmp_path)["rewards"] == 150_000
    assert cli("export", "state").stdout == cli("export", "unbroken").stdout


def test_a_second_run_goes_on_and_the_end_of_a_file_closes_no_window(tmp_path, cli):
    (tmp_path / "in.jsonl").write_text(context(0) + context(1))
    cli(*RUN)
    with (tmp_path / "in.jsonl").open("a") as file:
        file.write(reward(0) + context(1) + context(105) + context(106))
    cli(*RUN)
    status = json.loads(cli("status", "state", "--json").stdout)
    expected = {"decisions": 4, "learned": 2, "defaulted": 1, "pending": 2, "duplicates": 1, "late": 0}
    assert {name: status[name] for name in expected} == expected
    assert [json.loads(line)["id"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == [
        "a0", "a1", "a105", "a106",
    ]  # fmt: skip
    first = json.loads(cli("export", "state").stdout.splitlines()[0])
    assert first.keys() >= {"type", "id", "key", "time", "context", "action", "propensity", "reward"}


def test_bad_lines_are_kept_with_their_place_and_cause(tmp_path, cli):
    bad = {
        b"{not json\n": "malformed",
        b'{"type":"refund","id":"a"}\n': "refund",
        b'{"type":"reward","id":"a0","reward":NaN}\n': "malformed",
        b'{"type":"reward","id":"a0","reward":1e999}\n': "range",
        b'{"type":"reward","id":"a0","reward":"1"}\n': "reward",
        b'{"type":"context","id":"\xff"}\n': "UTF-8",
        b'{"type":"advance","time":1e9}\n': "advance",
        context(1, context={"hour": "noon"}).encode(): "hour",
        context(0, key="other").encode(): "already used",
        context(1, pad="x" * 3_000_000).encode(): "longer",
        b'{"type":"context","context":{"a":' + b"[" * 50_000 + b"]" * 50_000 + b"}}\n": "deep",
    }
    (tmp_path / "in.jsonl").write_bytes(context(0).encode() + b"".join(bad) + b"\r\n" + context(2).encode())
    for _ in range(2):
        cli(*RUN)
    rejected = [json.loads(line) for line in cli("rejected", "state").stdout.splitlines()]
    assert [r["position"] for r in rejected] == [f"line {n}" for n in range(2, 2 + len(bad))]
    for found, cause in zip(rejected, bad.values(), strict=True):
        assert cause in found["cause"]
    assert rejected[0]["line"] == "{not json"
    status = json.loads(cli("status", "state", "--json").stdout)
    assert (status["rejected"], status["decisions"]) == (len(bad), 2)


def test_bad_lines_keep_their_numbers_deep_in_a_file(tmp_path, cli):
    lines, places = rounds(10_000).splitlines(keepends=True), range(700, 20_000, 777)
    for place in places:
        lines.insert(place - 1, "{\n" if place % 2 else context(-place, time=None, context={"hour": "noon"}))
    (tmp_path / "in.jsonl").write_text("".join(lines))
    cli(*RUN)
    rejected = map(json.loads, cli("rejected", "state").stdout.splitlines())
    assert [found["position"] for found in rejected] == [f"line {place}" for place in places]
    exported = list(map(json.loads, cli("export", "state").stdout.splitlines()))
    decisions = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert len(decisions) == 10_000 and len(exported) > 9_800
    assert all(
        (o["id"], o["action"]) == (d["id"], d["action"]) for o, d in zip(exported, decisions, strict=False)
    )


def test_no_depth_of_nesting_stops_the_worker(tmp_path, cli):
    places = [
        '{"type":"context","context":{"hour":%s}}',
        '{"type":"context","context":{"other":%s}}',
        '{"type":"context","limits":{"price":%s}}',
        '{"type":"outcome","action":{"price":%s},"reward":1}',
        '{"type":"outcome","action":{"price":9},"reward":1,"limits":{"price":%s}}',
    ]
    lines = [place % ("[" * depth + "]" * depth) for place in places for depth in range(40, 1100)]
    (tmp_path / "in.jsonl").write_text("\n".join(lines) + "\n" + context(0, context={"hour": 10**25}))
    cli(*RUN)
    status = json.loads(cli("status", "state", "--json").stdout)
    assert (status["rejected"], status["decisions"]) == (len(lines), 1)


def test_files_merge_by_time(tmp_path, cli):
    (tmp_path / "in.jsonl").write_text(rounds(40_000))
    (tmp_path / "contexts.jsonl").write_text("".join(map(context, range(40_000))))
    (tmp_path / "rewards.jsonl").write_text("".join(map(reward, range(40_000))))
    cli(*RUN)
    sources = "--source", "rewards.jsonl", "--source", "contexts.jsonl"
    merged = cli("run", "agent.toml", *sources, "--sink", "-", "--state", "merged")
    assert merged.stdout == (tmp_path / "out.jsonl").read_text()
    assert counts(tmp_path, "merged") == counts(tmp_path)


def test_an_outage_does_not_turn_a_backlog_of_sales_into_silence(tmp_path, cli):
    (tmp_path / "agent.toml").write_text(CONFIG % 0.5)
    (tmp_path / "in.jsonl").write_text("".join(context(i, time=None) for i in range(100)))
    cli(*RUN)
    time.sleep(1.1)
    with (tmp_path / "in.jsonl").open("a") as file:
        file.writelines(context(i, time=None) for i in range(100, 30_000))
        file.writelines(reward(i, time=None) for i in range(100))
    with start(tmp_path, *RUN, "--follow") as worker:
        wait_until(lambda: counts(tmp_path)["learned"] == 30_000, worker)
        cli(*RUN, expect=1)
        worker.send_signal(signal.SIGTERM)
    assert worker.returncode == 0
    assert (counts(tmp_path)["late"], counts(tmp_path)["defaulted"]) == (0, 29_900)


def test_a_full_disk_stops_the_worker_and_the_next_run_is_whole(tmp_path, cli):
    (tmp_path / "in.jsonl").write_text(rounds(40_000))
    cli(*RUN[:4], "--sink", "unbroken.jsonl", "--state", "unbroken")
    for limit in (2_500_000, 4_000_000):
        full = cli(
            *RUN, expect=1, preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n))
        )
        assert "error: cannot" in full.stderr
    cli(*RUN)
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()
    assert counts(tmp_path) == counts(tmp_path, "unbroken")


def test_mistakes_on_the_command_line_get_one_message(tmp_path, cli):
    assert "in.jsonl does not exist" in cli(*RUN, expect=2).stderr
    assert "no state in" in cli("status", "state", expect=1).stderr
    assert "unknown source scheme" in cli(*RUN[:2], "--source", "ftp://x", "--state", "s", expect=2).stderr
    (tmp_path / "agent.toml").write_text("[actions]\nprice = { low = 5, high = 50 }")
    assert cli(*RUN, expect=2).stderr.count("\n") == 1
    assert not (tmp_path / "state").exists()
