"""Gives a new learner what an older config's learner was given."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..errors import EventError
from ..events import Outcome
from ..spaces import Space
from .engine import Engine
from .history import History
from .table import PENDING, SUBJECTS


def reteach(engine: Engine, outcomes: Iterable[Outcome], made_in: Space) -> None:
    """Teaches the old outcomes that still fit, and leaves the clock and counts alone."""
    comparable = _same(made_in, engine.space)
    lessons = [
        Outcome(
            _fitted(engine.space, old.action),
            old.reward,
            old.context,
            old.propensity if comparable else None,
            key=old.key,
        )
        for old in outcomes
        if old.reward is not None and old.no_density != "holdout"
    ]
    books = engine.ledger.books.copy()
    engine.process(lessons, 0.0, backlog=True)
    engine.ledger.books[:] = books


def adopt_pending(engine: Engine, history: History) -> None:
    """Restates each pending decision in the new learner's terms, where it can be."""
    ledger, rules = engine.ledger, engine.ledger.rules[0]
    point = slice(rules["features"] + rules["vector"], rules["features"] + rules["vector"] + rules["knobs"])
    for slot in ledger.slots_in(PENDING).tolist():
        request, decision = history.open[int(ledger.rows[slot]["number"])]
        locker = ledger.lockers.contents[ledger.lockers.by_slot[slot]]
        with suppress(EventError):
            locker[: rules["features"]] = engine.tape.features.encode(request.context)[0]
            locker[point] = engine.space.point(_fitted(engine.space, decision.action))
    if not _same(engine.spaces[-2], engine.space):
        ledger.drawn[ledger.slots_in(SUBJECTS), 0] = np.nan


def _fitted(space: Space, action: Mapping[str, Any]) -> dict[str, Any]:
    return {name: action[name] for name in space.names if name in action}


def _same(old: Space, new: Space) -> bool:
    return (old.names, old.arms, old.knobs.tolist()) == (new.names, new.arms, new.knobs.tolist())
