"""An engine as named parts, so that a snapshot writes only what changed."""

from collections.abc import Callable, Iterable, Iterator

import msgspec
import numpy as np
from msgspec import Struct

from .engine import Engine
from .parcels import LENGTHS, Parcel, parcel_of
from .squeeze import is_squeezed, squeeze, unsqueeze
from .tasks import POOL

KEYS_PER_PART = 4096


class Outline(Struct):
    """The small things, and how many parts there are."""

    totals: list[bytes]
    pages: int
    drawn_width: int
    keys: int

    def part_names(self) -> Iterator[str]:
        return _names(range(self.pages), range(self.keys), range(POOL, self.keys))


def outline(engine: Engine) -> Outline:
    ledger = engine.ledger
    return Outline(ledger.totals(), ledger.pages, ledger.drawn.shape[1], len(engine.keys.names))


def take_changes(engine: Engine, known_keys: int) -> set[str]:
    """The parts that changed since the last call, when there were `known_keys`."""
    new_keys = range(known_keys, len(engine.keys.names))
    learners = [*engine.learners.take_changed(), *new_keys]
    return set(_names(engine.ledger.take_changed_pages(), new_keys, learners))


def dump(engine: Engine, name: str) -> bytes:
    kind, _, number = name.partition("/")
    index = int(number)
    if kind == "page":
        return engine.ledger.page(index)
    if kind == "keys":
        return msgspec.msgpack.encode(engine.keys.names[index * KEYS_PER_PART : (index + 1) * KEYS_PER_PART])
    parcel = engine.learners.parcel(index)
    return b"" if parcel is None else squeeze(parcel.data)


def restore(engine: Engine, saved: Outline, read: Callable[[str], bytes], same_learner: bool) -> None:
    """Loads the ledger and the keys' names into a new engine."""
    pages = (read(f"page/{index}") for index in range(saved.pages))
    engine.load_ledger(saved.totals, pages, saved.pages, saved.drawn_width, same_learner)
    for name in _names((), range(saved.keys), ()):
        engine.keys.extend([key for key in msgspec.msgpack.decode(read(name)) if key is not None])


def shelve(engine: Engine, read: Callable[[str], bytes], keep: set[str]) -> None:
    """Drops from memory each learner that is not in `keep`. From now on, `read` can supply any of them."""
    learners = engine.learners
    learners.shelf = lambda index: _parcel_in(read(f"learner/{index}"))
    learners.shelved_keys = len(engine.keys.names)
    learners.unload({index for index in learners.loaded() if f"learner/{index}" in keep})


def _parcel_in(part: bytes) -> Parcel | None:
    if is_squeezed(part):
        return np.frombuffer(unsqueeze(part), np.int64).copy()
    return _from_format_1(part) if part else None


def _from_format_1(part: bytes) -> Parcel:
    """A key keeps this form until it is next used: MessagePack, with each array's length and bytes."""
    (_, stream), *arrays = msgspec.msgpack.decode(part)
    parcel = parcel_of(arrays)
    parcel[:LENGTHS] = np.frombuffer(stream, np.int64)
    return parcel


def _names(pages: Iterable[int], keys: range, learners: Iterable[int]) -> Iterator[str]:
    yield from (f"page/{index}" for index in pages)
    if keys:
        yield from (f"keys/{i}" for i in range(keys[0] // KEYS_PER_PART, keys[-1] // KEYS_PER_PART + 1))
    yield from (f"learner/{index}" for index in learners)
