"""The traffic that the speed benchmarks share, and the peer that they are timed beside."""

import time
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import msgspec
import numpy as np

import streambandit as sb

START = 1_767_312_000.0


def config_text(features: int, default: str = '"ignore"', knobs: int = 1, top: str = "") -> str:
    actions = "".join(f"a{i} = {{ low = 0, high = 1 }}\n" for i in range(knobs))
    context = "".join(f'x{i} = "number"\n' for i in range(features))
    reward = f"default = {default}\nwindow = 60\n"
    return f"seed = 7\n{top}\n[actions]\n{actions}[context]\n{context}[reward]\n{reward}"


def config(*arguments, **options) -> sb.Config:
    return sb.Config.from_dict(msgspec.toml.decode(config_text(*arguments, **options)))


def buyers(rounds: int, features: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each buyer's features, and the most that they will pay."""
    rng = np.random.default_rng(seed)
    table = rng.random((rounds, features)).round(4)
    return table, 0.4 + 0.3 * table[:, :2].mean(axis=1) if features else rng.normal(0.55, 0.08, rounds)


def contexts(table: np.ndarray) -> list[dict[str, float]]:
    names = [f"x{i}" for i in range(table.shape[1])]
    return [dict(zip(names, row, strict=True)) for row in table.tolist()]


def write_events(
    path: Path, rounds: int, features: int = 3, keys: int = 0, first: int = 0, sales: bool = True
):
    """A hundred contexts a second, each followed by a reward, unless `sales` is false."""
    encoder = msgspec.json.Encoder()
    with path.open("ab") as file:
        for start in range(first, first + rounds, 100_000):
            table, budgets = buyers(min(100_000, first + rounds - start), features, start)
            owners = np.random.default_rng(start).integers(max(keys, 1), size=len(table)).tolist()
            events = []
            for i, (context, budget) in enumerate(
                zip(contexts(table), budgets.round(2).tolist(), strict=True)
            ):
                id, now = f"r{start + i}", START + (start + i) / (100 if sales else 1e6)
                events.append(sb.ContextEvent(context, id, f"sku-{owners[i]}" if keys else None, now))
                if sales:
                    events.append(sb.RewardEvent(id, budget, now))
            file.write(encoder.encode_lines(events))


def write_untidy_events(path: Path, rounds: int):
    """Long random ids, ISO 8601 times, missing features, a field that is no feature, and few late sales."""
    rng, encoder = np.random.default_rng(0), msgspec.json.Encoder()
    with path.open("ab") as file:
        for start in range(0, rounds, 1000):
            table, budgets = buyers(1000, 3, start)
            events, sales = [], []
            for i, (context, budget) in enumerate(zip(contexts(table), budgets.tolist(), strict=True)):
                id, now = (
                    str(UUID(bytes=rng.bytes(16))),
                    datetime.fromtimestamp(START + (start + i) / 100, UTC),
                )
                context |= {"page": "home"} | ({} if i % 10 else {"x2": None})
                events.append(sb.ContextEvent(context, id, time=now.isoformat()))
                if budget > 0.58:
                    sales.append(sb.RewardEvent(id, budget, event_id=f"order-{start + i}"))
            for sale in sales:
                sale.time = events[-1].time
            file.write(encoder.encode_lines(events + sales))


def cats_rate(features: int, rounds: int = 60_000) -> float:
    """Rounds a second of Vowpal Wabbit's CATS. Its features are put into text before the clock starts."""
    from vowpalwabbit import Workspace

    table, budgets = buyers(rounds, features)
    lines = ["| " + " ".join(f"{name}:{value}" for name, value in row.items()) for row in contexts(table)]
    peer = Workspace("--cats 32 --bandwidth 0.04 --min_value 0 --max_value 1 --quiet")
    started = time.perf_counter()
    for line, budget in zip(lines, budgets.tolist(), strict=True):
        price, density = peer.predict(line)
        peer.learn(f"ca {price}:{-price if price <= budget else 0}:{density} {line}")
    elapsed = time.perf_counter() - started
    peer.finish()
    return rounds / elapsed
