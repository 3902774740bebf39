"""Numbers the keys that have been seen."""

from itertools import compress, count, repeat
from operator import is_
from typing import Any

from ..errors import EventError
from ..events import text_bytes


class Keys:
    """Index 0 is for events without a key."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.names: list[str | None] = [None]
        self._indices: dict[str | None, int] = {None: 0}

    def index(self, key: Any) -> int:
        index = self.find(key)
        if index is None:
            index = len(self.names)
            self._add([key])
        return index

    def indices(self, keys: list[Any]) -> list[int]:
        """`index` of each. If any is refused, none is added."""
        found: list[Any] = list(map(self._indices.get, keys))
        if None in found:
            places = list(compress(count(), map(is_, found, repeat(None))))
            new = list(dict.fromkeys(map(keys.__getitem__, places)))
            # Copies lie side by side. The originals lie among their events, and would scatter later ones.
            self._add(list(map(bytes.decode, list(map(text_bytes, new, repeat("key"))))))
            for at in places:
                found[at] = self._indices[keys[at]]
        return found

    def find(self, key: Any) -> int | None:
        try:
            return self._indices[key]
        except (KeyError, TypeError):
            text_bytes(key, "key")
            return None

    def extend(self, keys: list[str]) -> None:
        self._indices.update(zip(keys, count(len(self.names))))
        self.names += keys

    def _add(self, keys: list[str]) -> None:
        if len(self.names) + len(keys) > self.limit + 1:
            raise EventError(f"there are already {self.limit} keys; raise max_keys to add more")
        self.extend(keys)
