"""Owns the arrays that the join works on: makes room in them, and saves them page by page."""

import math
import secrets
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..config import Config
from ..kernels import Floats
from .join import AGGREGATES, BOOKS, BUCKETS, COUNTS, NO_GROUP, ROWS_PER_EVENT, RULES, TALLY, TASK, Sheets
from .lockers import STOCK, Lockers
from .table import FREE, NOWHERE, PAGE_ROWS, PENDING, QUEUE, QUEUES, ROW, WAITING, Table, reindex, supply

_GROWTH = 4  # rows take no memory until they are used, so arrays can grow by much, and seldom


class Ledger:
    def __init__(self) -> None:
        self.books = np.zeros(1, BOOKS)
        self.books["now"] = self.books["stamp"] = -math.inf
        self.books["jump"], self.books["salt"] = math.nan, secrets.randbits(63)
        self.rules = np.zeros(1, RULES)
        self.trial = np.zeros(2 * BUCKETS, TALLY)
        self.queues = np.zeros(QUEUES, QUEUE)
        self.queues["first"] = self.queues["last"] = NOWHERE
        self.pages = 0  # in use
        self.rows = np.zeros(0, ROW)
        self.drawn: Floats = np.zeros((0, 1))
        self.lockers = Lockers(
            np.zeros((0, 0)), np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(1, STOCK)
        )
        self.tasks = np.zeros(0, TASK)
        self.changed = np.zeros(0, np.bool_)

    def set_rules(self, config: Config, seed: int) -> None:
        rules, reward = self.rules[0], config.reward
        rules["window"], rules["aggregate"] = reward.window, AGGREGATES.index(reward.aggregate)
        rules["holdout"] = config.holdout
        rules["default"] = math.nan if reward.default == "ignore" else reward.default
        rules["max_pending"], rules["max_settled"], rules["seed"] = (
            config.max_pending,
            config.max_settled,
            seed,
        )

    def restart_trial(self) -> None:
        """Decisions made under another holdout would bias the lift."""
        self.trial[:] = 0
        self.rows["group"][: self.pages * PAGE_ROWS] = NO_GROUP
        self.changed[: self.pages] = True

    def set_layout(self, epoch: int, features: int, knobs: int, vector: int, memo: int) -> None:
        """Clears what the last learner kept with each decision."""
        rules = self.rules[0]
        rules["epoch"], rules["features"], rules["knobs"], rules["vector"] = epoch, features, knobs, vector
        contents = np.zeros((self.lockers.stock[0]["made"], features + vector + knobs + memo))
        contents[:, features + vector] = math.nan  # no point is known
        self.lockers = self.lockers._replace(contents=contents)
        self.changed[: self.pages] = True
        self._allocate(max(self.pages, 1), max(self.drawn.shape[1], 1 + knobs))

    def make_room(self, events: int) -> None:
        short = events * ROWS_PER_EVENT - int(self.queues[FREE]["size"])
        if short > 0:
            pages = self.pages + math.ceil(short / PAGE_ROWS)
            if pages * PAGE_ROWS > len(self.rows):
                self._allocate(pages, self.drawn.shape[1])
            supply(self.sheets.table, self.pages * PAGE_ROWS, pages * PAGE_ROWS)
            self.pages = pages

    def counts(self) -> dict[str, int]:
        counts = dict(zip(COUNTS, self.books.item(0)[-len(COUNTS) :], strict=True))
        counts["pending"] = self.queues.item(PENDING)[-1]
        return counts

    def slots_in(self, queue: int) -> NDArray[np.intp]:
        return np.flatnonzero(self.rows["queue"][: self.pages * PAGE_ROWS] == queue)

    def oldest_pending(self) -> int:
        """Its number, or the next decision's if none is pending."""
        queue = self.queues[PENDING]
        return int(self.rows[queue["first"]]["number"] if queue["size"] else self.books[0]["decisions"])

    def next_deadline(self) -> float:
        """When the clock next changes a count."""
        firsts = [queue["first"] for queue in self.queues[[PENDING, WAITING]] if queue["size"]]
        return float(min(self.rows["deadline"][firsts], default=math.inf))

    def take_changed_pages(self) -> list[int]:
        pages: list[int] = np.flatnonzero(self.changed).tolist()
        self.changed[:] = False
        return pages

    def page(self, index: int) -> bytes:
        span = slice(index * PAGE_ROWS, (index + 1) * PAGE_ROWS)
        contents, holders = self.lockers.contents, self._holders(span)
        private = np.zeros((PAGE_ROWS, contents.shape[1]))
        private[holders] = contents.take(self.lockers.by_slot[span][holders], axis=0)
        return b"".join(array.tobytes() for array in (self.rows[span], self.drawn[span], private))

    def totals(self) -> list[bytes]:
        return [array.tobytes() for array in (self.books, self.queues, self.trial)]

    def load(
        self, totals: list[bytes], pages: Iterable[bytes], count: int, drawn: int, keep_private: bool
    ) -> None:
        """Into a ledger that has seen no event."""
        for records, saved in zip((self.books, self.queues, self.trial), totals, strict=True):
            records[:] = np.frombuffer(saved, records.dtype)
        self.pages = made = 0
        self._allocate(count, drawn)
        for index, page in enumerate(pages):
            span, offset = slice(index * PAGE_ROWS, (index + 1) * PAGE_ROWS), 0
            for array in (self.rows, self.drawn):
                target = array[span].view(np.uint8).reshape(-1)
                target[:] = np.frombuffer(page, np.uint8, len(target), offset)
                offset += len(target)
            holders = self._holders(span)
            first, made = made, made + len(holders)
            self.lockers.by_slot[span][holders] = np.arange(first, made)
            if keep_private:
                private = np.frombuffer(page, offset=offset).reshape(PAGE_ROWS, -1)
                self.lockers.contents[first:made] = private.take(holders, axis=0)
        self.lockers.stock["made"] = made
        self.pages = count
        reindex(self.sheets.table, count * PAGE_ROWS)

    def _holders(self, span: slice) -> NDArray[np.intp]:
        """Which of these rows have a locker."""
        queues = self.rows["queue"][span]
        return np.flatnonzero((queues == PENDING) | (queues == WAITING))

    def _allocate(self, pages: int, drawn_width: int) -> None:
        """Moves the rows in use to arrays that hold at least `pages`."""
        size, used = PAGE_ROWS, self.pages * PAGE_ROWS
        while size < pages * PAGE_ROWS:
            size *= _GROWTH
        self.rows = _moved(self.rows[:used], np.zeros(size, ROW))
        self.drawn = _moved(self.drawn[:used], np.zeros((size, drawn_width)))
        contents, by_slot, spare, stock = self.lockers
        self.lockers = Lockers(
            _moved(contents[: stock[0]["made"]], np.zeros((size, contents.shape[1]))),
            _moved(by_slot[:used], np.zeros(size, np.int32)),
            _moved(spare[: stock[0]["spare"]], np.zeros(size, np.int32)),
            stock,
        )
        self.changed = _moved(self.changed[: self.pages], np.zeros(size // PAGE_ROWS, np.bool_))
        buckets, chain = np.full(size, NOWHERE, np.int32), np.empty(size, np.int32)
        table = Table(self.rows, self.queues, self.changed, buckets, chain)
        reindex(table, used)
        # An event makes two tasks at most, and a pending decision one.
        self.tasks = _moved(self.tasks[: self.rules[0]["tasks"]], np.empty(2 * size, TASK))
        self.sheets = Sheets(table, self.books, self.rules, self.trial, self.drawn, self.lockers, self.tasks)


def _moved(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    # As bytes, numpy copies records at full speed and without the GIL.
    if old.size:
        target = new[tuple(map(slice, old.shape))]
        target.view(np.uint8)[:] = old.view(np.uint8)
    return new
