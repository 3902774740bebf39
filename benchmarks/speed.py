"""Times each interface beside its peer, in one run, and prints one table.

python benchmarks/speed.py [SECTION ...]
"""

import asyncio
import gc
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

import anyio.to_thread
import msgspec
import numpy as np
from workloads import (
    START,
    buyers,
    cats_rate,
    config,
    config_text,
    contexts,
    write_events,
    write_untidy_events,
)

import streambandit as sb
from streambandit.events import parse_lines

REPEATS = 3  # each figure is the best of these, for us and for the peer alike


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def race(what: str, rate, features: int, target: str) -> float:
    ours, theirs = map(max, zip(*[(rate(), cats_rate(features)) for _ in range(REPEATS)], strict=True))
    row(what, f"{ours:,.0f} rounds/s", f"CATS {theirs:,.0f}", f"{ours / theirs:.1f}x", target)
    return ours


def single_rate(features: int, rounds: int, knobs: int = 1, keys: int = 1) -> float:
    agent = sb.Agent(config(features, knobs=knobs))
    table, budgets = buyers(rounds, features)
    owners = (
        [f"sku-{i}" for i in np.random.default_rng(0).integers(keys, size=rounds)]
        if keys > 1
        else [None] * rounds
    )
    requests = zip(contexts(table), budgets.tolist(), owners, strict=True)
    started = perf_counter()
    for context, budget, key in requests:
        decision = agent.decide(context, key=key)
        price = decision.action["a0"]
        agent.reward(decision.id, price if price <= budget else 0.0)
    return rounds / (perf_counter() - started)


def array_rate(features: int, size: int, rounds: int = 500_000) -> float:
    agent = sb.Agent(config(features))
    table, budgets = buyers(rounds, features)
    columns = {f"x{i}": column.copy() for i, column in enumerate(table.T)}
    started = perf_counter()
    for start in range(0, rounds, size):
        span = slice(start, start + size)
        ids, actions, _ = agent.decide_many({name: column[span] for name, column in columns.items()} or size)
        agent.reward_many(ids, actions["a0"] * (actions["a0"] <= budgets[span]))
    return rounds / (perf_counter() - started)


def embedded(folder: Path) -> None:
    for features in (0, 3, 30):
        race(
            f"`decide` and `reward`, {features} features",
            lambda f=features: single_rate(f, 200_000),
            features,
            "3x",
        )
    for features in (0, 3, 30):
        race(
            f"Arrays of 1,000 rounds, {features} features",
            lambda f=features: array_rate(f, 1000),
            features,
            "20x",
        )
    race("Arrays of 50 rounds, 3 features", lambda: array_rate(3, 50, 100_000), 3, "")


def command(*arguments) -> tuple[float, int]:
    """The seconds and the peak bytes of a whole process."""
    program = (
        "import atexit; from streambandit.cli import main\n"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))\n"
        "main()"
    )
    started = perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, check=True
    )
    return perf_counter() - started, 1024 * int(done.stdout.split()[-1])


def work(folder: Path, events: Path, text: str, state: Path | None = None) -> tuple[float, int]:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "agent.toml").write_text(text)
        outputs = "--sink", Path(scratch, "out.jsonl"), "--state", state or Path(scratch, "state")
        return command("run", Path(scratch, "agent.toml"), "--source", events, *outputs)


def bare_database(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (data BLOB)")
    return db


def floor_seconds(folder: Path, events: Path) -> float:
    """Decoding, encoding a constant decision for each context, committing and writing, with no agent."""
    decision = sb.Decision("r1000000", None, START, {"a0": 0.5123456789012345}, 3.123456789012345)
    started = perf_counter()
    with tempfile.TemporaryDirectory(dir=folder) as scratch, events.open("rb") as source:
        with closing(bare_database(Path(scratch, "db"))) as db, Path(scratch, "out").open("wb") as sink:
            while lines := source.readlines(1 << 20):
                db.execute("INSERT INTO log VALUES (?)", (msgspec.msgpack.encode(parse_lines(lines)[0]),))
                sink.write(msgspec.json.Encoder().encode_lines([decision] * (len(lines) // 2)))
        return perf_counter() - started


def worker(folder: Path) -> None:
    rounds, events = 1_500_000, folder / "events.jsonl"
    for features in (0, 3):
        events.unlink(missing_ok=True)
        write_events(events, rounds, features)
        text = config_text(features, "0")
        what = f"Worker, file to file, 1.5M rounds, {features} features"
        rate = race(what, lambda text=text: rounds / work(folder, events, text)[0], features, "3x")
    floor = rounds / min(floor_seconds(folder, events) for _ in range(REPEATS))
    row(
        "The same, beside its floor",
        f"{rate:,.0f} rounds/s",
        f"floor {floor:,.0f}",
        f"{rate / floor:.2f}x",
        "",
    )
    events.unlink()
    write_untidy_events(events, rounds)
    race("Worker, 1.5M untidy rounds, 3 features", lambda: rounds / work(folder, events, text)[0], 3, "")


def keys(folder: Path) -> None:
    rounds, text, counts = 1_500_000, config_text(3, "0"), (1, 1000, 20_000, 100_000)
    for count in counts:
        write_events(folder / f"keys-{count}.jsonl", rounds, keys=count)
    runs = [[work(folder, folder / f"keys-{count}.jsonl", text) for count in counts] for _ in range(REPEATS)]
    (one, small), *others = map(min, zip(*runs, strict=True))
    for count, (seconds, _) in zip(counts[1:], others, strict=True):
        row(
            f"Worker with {count:,} keys",
            f"{rounds / seconds:,.0f} rounds/s",
            f"one key {rounds / one:,.0f}",
            f"{one / seconds:.2f}x",
            "0.5x" if count == 100_000 else "",
        )
    row("Memory for a young key, 3 features", f"{(others[-1][1] - small) / 1e8:.1f} KB", "", "", "8 KB")


def pending(folder: Path) -> None:
    text, state, nothing = config_text(3, "0"), folder / "pending", folder / "nothing.jsonl"
    nothing.touch()
    write_events(events := folder / "contexts.jsonl", 1_000_000, sales=False)
    work(folder, events, text, state)
    _, idle = work(folder, nothing, text)
    seconds, peak = min(work(folder, nothing, text, state) for _ in range(REPEATS))
    row("Memory for a pending decision, 3 features", f"{(peak - idle) / 1e6:.0f} bytes", "", "", "250 bytes")
    row("Restart with 1M pending, whole process", f"{seconds:.2f} s", "", "", "2 s")
    stall, snapshots = asyncio.run(longest_stall(state))
    row(
        f"Longest stall of the loop, 1M pending, {snapshots} snapshots",
        f"{stall * 1e3:.1f} ms",
        "",
        "",
        "10 ms",
    )


async def longest_stall(state: Path, seconds: float = 15) -> tuple[float, int]:
    gaps, snapshots = [], set()

    async def watch():
        while True:
            before = perf_counter()
            await asyncio.sleep(0.001)
            gaps.append(perf_counter() - before - 0.001)

    async def call(agent, context):
        while perf_counter() < end:
            await agent.reward((await agent.decide(context, time=START + 1)).id, 1.0, time=START + 1)

    async with sb.AsyncAgent(config(3, "0"), state) as agent:
        gc.collect()
        watcher, end = asyncio.create_task(watch()), perf_counter() + seconds
        callers = asyncio.gather(*[call(agent, context) for context in contexts(buyers(256, 3)[0])])
        while not callers.done():
            snapshots.add(await agent.query(lambda state: state.snapshot_number))
            await asyncio.sleep(0.2)
    watcher.cancel()
    return max(gaps), len(snapshots)


async def async_latencies(folder: Path, callers: int, rounds: int) -> tuple[float, list[float]]:
    table, budgets = buyers(rounds, 3)
    requests, latencies = zip(contexts(table), budgets.tolist(), strict=True), []

    async def call(agent):
        for context, budget in requests:
            before = perf_counter()
            decision = await agent.decide(context)
            latencies.append(perf_counter() - before)
            price = decision.action["a0"]
            await agent.reward(decision.id, price if price <= budget else 0.0)

    with tempfile.TemporaryDirectory(dir=folder) as state:
        async with sb.AsyncAgent(config(3), state) as agent:
            started = perf_counter()
            await asyncio.gather(*[call(agent) for _ in range(callers)])
            return rounds / (perf_counter() - started), latencies


async def bare_commit(folder: Path) -> float:
    latencies = []
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        closing(bare_database(Path(scratch, "db"))) as db,
    ):
        for _ in range(3000):
            before = perf_counter()
            await anyio.to_thread.run_sync(db.execute, "INSERT INTO log VALUES (?)", (bytes(200),))
            latencies.append(perf_counter() - before)
    return median(latencies)


def asynchronous(folder: Path) -> None:
    race(
        "`AsyncAgent`, 256 callers, 3 features",
        lambda: asyncio.run(async_latencies(folder, 256, 150_000))[0],
        3,
        "1x",
    )
    pairs = [
        (median(asyncio.run(async_latencies(folder, 1, 2000))[1]), asyncio.run(bare_commit(folder)))
        for _ in range(REPEATS)
    ]
    ours, bare = map(min, zip(*pairs, strict=True))
    row(
        "`AsyncAgent`, one caller, p50",
        f"{ours * 1e6:.0f} µs",
        f"commit and hop {bare * 1e6:.0f}",
        f"{ours / bare:.1f}x",
        "2x at most",
    )


def start_up(folder: Path) -> None:
    def seconds(*arguments: str) -> float:
        started = perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        return perf_counter() - started

    first = "from streambandit import *; Agent(Config(actions={'p': Range(0, 1)}, reward=Reward(0))).decide()"
    for what, arguments, target in [
        ("`import streambandit`", ("-c", "import streambandit"), "0.5 s"),
        ("`streambandit --help`", ("-m", "streambandit", "--help"), "0.5 s"),
        ("A first decision, once compiled", ("-c", first), ""),
    ]:
        row(what, f"{min(seconds(*arguments) for _ in range(REPEATS)):.2f} s", "", "", target)


SECTIONS = {
    section.__name__: section for section in (embedded, worker, asynchronous, pending, keys, start_up)
}

if __name__ == "__main__":
    single_rate(3, 10), single_rate(0, 10)  # compiles, if this is the first run
    row("What", "streambandit", "Reference", "Ratio", "Target")
    row(*["---"] * 5)
    for name in sys.argv[1:] or SECTIONS:
        # Not the system's temporary folder, which may be in memory, where a commit costs nothing.
        with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
            SECTIONS[name](Path(scratch).absolute())
