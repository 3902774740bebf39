"""What the worker promises about any source or sink, shown with ones that misbehave on purpose."""

import random
import subprocess
import sys
from heapq import merge
from types import SimpleNamespace

import anyio
import pytest
from stream_commands import assert_each_round_once, context, counts, reward, rounds
from streambandit.adapters.memory import Channel, MemorySink, MemorySource

from streambandit import ConfigError, EventError, TransportError
from streambandit.checks.common import running, until
from streambandit.events import parse_lines
from streambandit.runtime import health
from streambandit.runtime import worker as worker_module
from streambandit.runtime.merge import Batch, Feed, Reading
from streambandit.runtime.transport import Chunk, OutageError
from streambandit.runtime.urls import Url, public
from streambandit.runtime.worker import Worker, open_state, open_worker


@pytest.fixture
def channels():
    with Channel("in") as events, Channel("out") as decisions:
        yield events, decisions


@pytest.fixture
def work(channels, make_config, tmp_path):
    def work(**settings):
        return open_worker(
            make_config(policy="uniform", **settings), ["memory://in"], "memory://out", tmp_path / "state"
        )

    return work


@pytest.mark.parametrize("seed", range(20))
def test_merging_does_not_depend_on_where_chunks_or_slices_end(seed, monkeypatch):
    monkeypatch.setattr("streambandit.runtime.merge._SLICE_LINES", range(1, 1 + seed))
    rng, feeds, streams = random.Random(seed), [], []
    for source in range(3):
        stream = [(n // 3 + rng.randrange(4), f"{source}-{n}") for n in range(rng.randrange(1, 60))]
        lines = [context(name, time=time) for time, name in stream]
        lines.insert(rng.randrange(len(lines)), b"bad")
        streams.append(stream)
        feeds.append(Feed(SimpleNamespace(name=source)))
        while lines:
            size = rng.randrange(1, 20)
            feeds[-1].queue.append(Reading(Chunk(lines[:size])))
            del lines[:size]
    everything, taken = [reading for feed in feeds for reading in feed.queue], []
    while feeds := [feed for feed in feeds if feed.current or feed.queue]:
        for feed in feeds:
            feed.load()
        batch = Batch(feeds)
        taken += [event.id for event in batch.events]
        batch.distribute(batch.events)
        for feed in feeds:
            feed.current = None if feed.current.used_up else feed.current
    assert taken == [f"a{name}" for _, name in merge(*streams, key=lambda pair: pair[0])]
    assert all(repr(reading.answers) == repr(parse_lines(reading.chunk.lines)[0]) for reading in everything)


async def test_a_stalled_source_fails_health_and_shutdown_has_a_deadline(work, monkeypatch):
    monkeypatch.setattr(health, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(worker_module, "SHUTDOWN_SECONDS", 0.3)
    monkeypatch.setattr(MemorySource, "read", lambda self: anyio.sleep_forever())
    with pytest.raises(TransportError, match="hung"):
        async with work() as worker, running(worker):
            await until(lambda: "memory://in: stalled" in "".join(worker.problems()), "it looks healthy")


async def test_a_full_sink_holds_back_the_source_and_fails_health(work, channels, monkeypatch):
    monkeypatch.setattr(health, "STALL_SECONDS", 0.3)
    events, decisions = channels
    await decisions.put([None] * 65536)
    async with work() as worker, running(worker):
        for number in range(10):
            await events.send([context(number)])
            await anyio.sleep(0.02)
        await until(lambda: "memory://out: stalled" in "".join(worker.problems()), "it looks healthy")
        assert worker.lines + len(events.items) == 10
        await decisions.receive()
        await until(lambda: len(decisions.items) == 10 and not worker.problems(), "it did not recover")


async def test_cancelling_a_worker_acknowledges_only_what_it_committed(work, channels, tmp_path):
    events, decisions = channels
    for turn in range(6):
        await events.send(rounds(2000 * turn, 2000 * (turn + 1)))
        async with work() as worker:
            with anyio.move_on_after(0.002 * turn):
                await worker.run()
        found = counts(tmp_path / "state")
        assert events.removed <= found["decisions"] + found["rewards"]
    events.end()
    async with work() as worker:
        await worker.run()
    assert_each_round_once(tmp_path / "state", 12_000)
    assert len({decision.id for decision in decisions.items}) == 12_000


async def test_no_window_closes_during_an_outage(work, channels, monkeypatch):
    async def away(*_, **__):
        attempts.append(None)
        raise OutageError("away")

    events, attempts = channels[0], []
    await events.send([context(1), context(2)])
    read = MemorySource.read

    async def read_once(source):
        monkeypatch.setattr(MemorySource, "read", away)
        return await read(source)

    monkeypatch.setattr(MemorySource, "read", read_once)
    async with work(default=0, window=0.3) as worker, running(worker):
        await until(lambda: len(attempts) >= 5, "it did not try again")  # which takes over two windows
        assert worker.problems() == ["memory://in: away"] and worker.counts()["pending"] == 2
        await events.send([reward(1)])
        monkeypatch.undo()
        await until(lambda: worker.counts()["learned"] == 2, "the clock did not go on")
    assert (worker.counts()["defaulted"], worker.counts()["late"]) == (1, 0)


async def test_a_sink_is_told_when_a_write_is_a_retry(work, channels, monkeypatch):
    async def flaky(sink, decisions, *, again):
        calls.append(again)
        if len(calls) < 3:
            raise OutageError("away")

    calls = []
    monkeypatch.setattr(MemorySink, "write", flaky)
    await channels[0].send([context(1)])
    channels[0].end()
    async with work() as worker:
        await worker.run()
    assert calls == [False, True, True]


async def test_a_source_that_a_bundle_finds_later_is_read(channels, make_config, tmp_path):
    async def discover():
        return [MemorySource(unseen.pop())] if unseen else []

    unseen = list(channels)
    for number, channel in enumerate(channels):
        await channel.send([context(number)])
    async with open_state(make_config(policy="uniform"), tmp_path / "state") as state:
        worker = Worker(state, [SimpleNamespace(name="both", discover=discover)])
        async with running(worker):
            await until(lambda: worker.counts()["decisions"] == 2, "the second source was not read")


async def test_a_channel_takes_text_and_refuses_what_is_not_json(channels):
    await channels[0].send(['{"type":"context"}', {"type": "context"}])
    assert channels[0].items == [b'{"type":"context"}'] * 2
    with pytest.raises(EventError, match="not JSON"):
        await channels[0].send([{"type": object()}])


def test_standard_input_is_answered_line_by_line_and_drained_at_a_stop(start, tmp_path):
    worker = start(
        "run",
        "--source",
        "-",
        "--sink",
        "-",
        "--state",
        "state",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    for number in range(3):
        worker.process.stdin.write(context(number) + b"\n" + reward(number) + b"\n")
        assert b'"a%d"' % number in worker.process.stdout.readline()
    worker.stop()
    assert_each_round_once(tmp_path / "state", 3)


def test_urls_are_taken_apart_and_shown_without_secrets():
    url = Url("kafka://me:p%40ss@a:1,[::1]:2/x,y?sasl.password=other&who=me@here+there")
    assert (url.user, url.password, url.hosts, url.options["who"]) == (
        "me",
        "p@ss",
        "a:1,[::1]:2",
        "me@here+there",
    )
    assert (url.public, url.explain("p@ss and\n other")) == ("kafka://a:1,[::1]:2/x,y", "*** and ***")
    for password in ("se@cret", "se/cret", "se?cret", "se#cret", "12?cret", "12/cret"):
        with pytest.raises(ConfigError, match="percent-encode") as caught:
            Url(unreadable := f"redis://me:{password}@host/0?stream=s")
        assert "cret" not in str(caught.value) + public(unreadable)


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("confluent_kafka", "kafka", "run agent.toml --source kafka://127.0.0.1:1/t --state s"),
        ("redis", "redis", "run agent.toml --source redis://127.0.0.1:1?stream=s --state s"),
        ("psycopg", "postgresql", "status postgresql://127.0.0.1:1/d"),
        ("starlette", "http", "serve agent.toml --state s --port 0"),
    ],
)
def test_a_missing_extra_gives_the_install_command(module, extra, arguments, start, tmp_path):
    program = f"import sys; sys.modules[{module!r}] = None; from streambandit.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2 and f"pip install '.[{extra}]'" in done.stderr
