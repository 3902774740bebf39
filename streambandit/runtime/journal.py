"""The meaning of a store's entries. Reading counts from here needs neither numba nor a learner."""

from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from ..config import Config
from ..errors import StateError
from .store import Entry, Store

FORMAT = 2


class Head(Struct):
    """How things stand after a commit."""

    format: int
    counts: dict[str, int] = {}
    time: float | None = None  # the agent's clock
    rejected: int = 0
    positions: dict[str, Any] = {}  # by source
    for_sink: bool = False  # whether a sink must get this commit's decisions
    delivered: int = 0  # the last commit whose decisions are surely in the sink
    sink: tuple[str, Any] | None = None  # its name, and its position then
    unnamed: list[str] = []  # context fields that the config does not name


class Setup(Struct):
    """A config, as it came into force."""

    table: dict[str, Any]
    seed: int
    epoch: int  # goes up whenever learners must be rebuilt
    learner: str  # a digest of all that a learner's state depends on
    vectors: bool

    def config(self) -> Config:
        return Config(**self.table)


def seal(data: bytes) -> bytes:
    return data + crc32(data).to_bytes(4)


def unseal(sealed: bytes | None) -> memoryview | None:
    """The data, or None if it is missing or damaged."""
    if not isinstance(sealed, bytes) or len(sealed) < 4:
        return None
    data = memoryview(sealed)[:-4]
    return data if crc32(data).to_bytes(4) == sealed[-4:] else None


def body_of(store: Store, entry: Entry) -> memoryview:
    return _intact(store, entry, entry.body)


def head_of(store: Store, entry: Entry) -> Head:
    table = msgspec.json.decode(_intact(store, entry, entry.head))
    if table["format"] > FORMAT:
        raise StateError(
            f"{store.name} has format {table['format']}, from a newer streambandit; upgrade to open it"
        )
    return msgspec.convert(table, Head)


def last_head(store: Store) -> Head:
    entry = store.last()
    if entry is None:
        raise StateError(f"{store.name} holds no state yet")
    return head_of(store, entry)


def setups_of(store: Store) -> dict[int, Setup]:
    """By entry number, in order."""
    return {entry.number: msgspec.json.decode(body_of(store, entry), type=Setup) for entry in store.setups()}


def setup_at(setups: dict[int, Setup], number: int) -> Setup:
    return setups[max(start for start in setups if start <= number)]


def all_counts(head: Head) -> dict[str, int]:
    return head.counts | {"rejected": head.rejected}


def total_counts(heads: list[Head]) -> dict[str, int]:
    """Over the partitions of a state."""
    counts = [all_counts(head) for head in heads]
    return {name: sum(part[name] for part in counts) for name in counts[0]}


def _intact(store: Store, entry: Entry, sealed: bytes) -> memoryview:
    data = unseal(sealed)
    if data is None:
        raise StateError(f"commit {entry.number} in the journal of {store.name} is damaged; restore a backup")
    return data
