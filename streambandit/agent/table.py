"""Rows in arrays, found by a 128-bit fingerprint, each standing in one first-in, first-out queue.

Python objects would take several times the memory, and stall the host whenever a dict grows or is collected.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import Record, Records, kernel, record
from ..randomness import mix

FREE, PENDING, SETTLED, WAITING, RECEIPTS, SUBJECTS = range(6)
QUEUES = 6
NOWHERE = -1
PAGE_ROWS = 4096  # a snapshot writes only the pages that changed

ROW = record(
    name_high="i8",
    name_low="i8",
    number="i8",  # decisions count from 0
    time="f8",
    deadline="f8",
    reward="f8",
    delay="f4",
    request="i4",  # a hash of the key and context, to check repeats
    key="i4",
    rewards="i4",
    before="i4",
    after="i4",
    epoch="i4",  # which config made the decision
    group="i1",  # in the trial against the holdout: see `join.BUCKETS`
    queue="i1",
    cancelled="?",
)
QUEUE = record(first="i4", last="i4", size="i8")

Fingerprint = tuple[int, int]


class Table(NamedTuple):
    rows: Records
    queues: Records
    changed: NDArray[np.bool_]  # for each page
    buckets: NDArray[np.int32]  # the index is never saved: `reindex` makes it again
    chain: NDArray[np.int32]


@kernel
def fingerprint(salt: int, text: bytes, start: int, end: int) -> Fingerprint:
    """The low half is a plain hash. The high half picks the bucket, and is near for ids that count up,
    which spares the processor a miss of its cache for each."""
    stem = max(start, end - 2)
    high, low = mix(salt, end - start), salt
    for offset in range(start, stem, 8):
        word = _word(text, offset, 8) if offset + 8 <= stem else _word(text, offset, stem - offset)
        high, low = mix(high, word), mix(low ^ high, word)
    for i in range(stem, end):
        low = mix(low, text[i])
        high += text[i] * (1 if i == end - 1 else 16)
    return high, low


@kernel
def _word(text: bytes, start: int, length: int) -> int:
    """With a length of 8 that the compiler can see, this is one load."""
    word = 0
    for i in range(length):
        word = word << 8 | text[np.uintp(start + i)]
    return word


@kernel
def find(table: Table, name: Fingerprint) -> int:
    slot: int = table.buckets[name[0] & (len(table.buckets) - 1)]
    while slot != NOWHERE and (table.rows[slot]["name_high"], table.rows[slot]["name_low"]) != name:
        slot = table.chain[slot]
    return slot


@kernel
def add(table: Table, name: Fingerprint, queue: int) -> int:
    """Takes the row that has been free longest, so that one freed in a batch stays readable until its end."""
    slot: int = table.queues[FREE]["first"]
    move(table, slot, queue)
    row = table.rows[slot]
    row["name_high"], row["name_low"] = name
    row["rewards"], row["cancelled"], row["delay"] = 0, False, np.nan
    _index(table, slot)
    return slot


@kernel
def remove(table: Table, slot: int) -> None:
    bucket = table.rows[slot]["name_high"] & (len(table.buckets) - 1)
    earlier = table.buckets[bucket]
    if earlier == slot:
        table.buckets[bucket] = table.chain[slot]
    else:
        while table.chain[earlier] != slot:
            earlier = table.chain[earlier]
        table.chain[earlier] = table.chain[slot]
    move(table, slot, FREE)


@kernel
def edit(table: Table, slot: int) -> Record:
    table.changed[slot // PAGE_ROWS] = True
    return table.rows[slot]


@kernel
def move(table: Table, slot: int, queue: int) -> None:
    """Puts a row at the back of `queue`."""
    row = table.rows[slot]
    old = table.queues[row["queue"]]
    if row["before"] == NOWHERE:
        old["first"] = row["after"]
    else:
        edit(table, row["before"])["after"] = row["after"]
    if row["after"] == NOWHERE:
        old["last"] = row["before"]
    else:
        edit(table, row["after"])["before"] = row["before"]
    old["size"] -= 1
    _append(table, slot, queue)


@kernel
def reindex(table: Table, end: int) -> None:
    for slot in range(end):
        if table.rows[slot]["queue"] != FREE:
            _index(table, slot)


@kernel
def supply(table: Table, start: int, end: int) -> None:
    """Adds rows that were never used to the free ones."""
    for slot in range(start, end):
        _append(table, slot, FREE)


@kernel
def _append(table: Table, slot: int, queue: int) -> None:
    row, new = edit(table, slot), table.queues[queue]
    row["queue"], row["before"], row["after"] = queue, new["last"], NOWHERE
    if new["last"] == NOWHERE:
        new["first"] = slot
    else:
        edit(table, new["last"])["after"] = slot
    new["last"] = slot
    new["size"] += 1


@kernel
def _index(table: Table, slot: int) -> None:
    bucket = table.rows[slot]["name_high"] & (len(table.buckets) - 1)
    table.chain[slot] = table.buckets[bucket]
    table.buckets[bucket] = slot
