"""Turns a context into the vector of numbers that learners read."""

import math
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import starmap
from operator import itemgetter
from typing import Any
from zlib import crc32

import msgspec
import numpy as np

from ..config import LARGEST, plain_value
from ..errors import EventError
from ..events import MAX_DEPTH, MAX_LINE_BYTES, MAX_TEXT_BYTES
from ..kernels import Floats
from ..policies.base import Problem

MAX_UNNAMED_REPORTED = 32

_canonical = msgspec.json.Encoder(enc_hook=plain_value, order="sorted").encode


class Features:
    def __init__(self, problem: Problem) -> None:
        self._numbers, self._categories = problem.numbers, problem.categories
        self._names = frozenset(problem.config.context)
        self.count = len(self._names)
        self._pick_numbers: Callable[[Any], tuple[Any, ...]] = self._pick_first
        self._pick_categories = _picker(self._categories)
        self._pack_numbers = struct.Struct(f"{len(self._numbers)}d").pack
        self.pack = struct.Struct(f"{self.count}d").pack
        self._missing = (math.nan,) * self.count
        self.unnamed: set[str] = set()  # fields that contexts had and the config does not name

    def encode(self, context: Any, note_unnamed: bool = True) -> tuple[Sequence[float], int]:
        """The features, and a hash of the context's other fields."""
        try:  # the usual case: every feature is there and sound
            features = self._pick_numbers(context)
            usual = math.hypot(*features) < LARGEST and type(context) is dict
            if self._categories:
                features += tuple(map(_category_code, self._pick_categories(context)))
        except (LookupError, TypeError, ValueError, OverflowError):
            usual = False
        if usual and len(context) == self.count:
            return features, 0
        if not usual:
            if context is None:
                return self._missing, 0
            if not isinstance(context, (dict, Mapping)):
                raise EventError(f"context must be an object of features, not {context!r:.60}")
            features = (
                *[_number(name, context.get(name)) for name in self._numbers],
                *[_category(name, context.get(name)) for name in self._categories],
            )
        if not note_unnamed or self._names.issuperset(context):
            return features, 0
        return features, self._hash_unnamed(context)

    def encode_all(self, contexts: list[Any]) -> tuple[Floats, Sequence[int] | int]:
        """`encode`, with a row for each context."""
        with suppress(LookupError, TypeError, ValueError, OverflowError, struct.error):
            return self._encode_usual(contexts), 0
        features, unnamed = zip(*map(self.encode, contexts), strict=True)
        packed = b"".join(starmap(self.pack, features))
        return np.frombuffer(packed).reshape(len(contexts), self.count), unnamed

    def _encode_usual(self, contexts: list[Any]) -> Floats:
        """Raises unless each context has every feature, sound, and nothing else."""
        if not self.count and contexts.count(None) == len(contexts):
            return np.zeros((len(contexts), 0))
        if sum(map(dict.__len__, contexts)) != self.count * len(contexts):
            raise ValueError
        numbers = np.frombuffer(b"".join(starmap(self._pack_numbers, map(self._pick_numbers, contexts))))
        if not (abs(numbers) < LARGEST).all():
            raise ValueError
        codes = [list(map(_category_code, map(itemgetter(name), contexts))) for name in self._categories]
        return np.column_stack([numbers.reshape(len(contexts), len(self._numbers)), *codes])

    def encode_columns(self, columns: Any, out: Floats) -> None:
        """`encode`, for a mapping from names to columns, such as a data frame. NaN is a missing number."""
        table = np.full((self.count, len(out)), math.nan)
        for i, name in enumerate(self._numbers + self._categories):
            if name not in columns:
                continue
            column, numeric = np.asarray(columns[name]), i < len(self._numbers)
            if column.shape != (len(out),):
                raise EventError(f"feature {name} must have {len(out)} values")
            if numeric and column.dtype.kind in "biuf":
                table[i] = column
            else:
                encode = _number if numeric else _category
                table[i] = [encode(name, None if value != value else value) for value in column.tolist()]
        if np.fmax.reduce(np.abs(table), axis=None, initial=0) >= LARGEST:
            i, at = np.argwhere(np.abs(table) >= LARGEST)[0]
            _number(self._numbers[i], table[i, at])  # says why
        out[:] = table.T

    def _pick_first(self, context: Any) -> tuple[Any, ...]:
        """Adopts the caller's own strings for the names, since a dict finds a key fastest by identity."""
        own = {name: name for name in dict.keys(context)}
        self._pick_numbers = pick = _picker([own.get(name, name) for name in self._numbers])
        return pick(context)

    def _hash_unnamed(self, context: Mapping[str, Any]) -> int:
        others = {name: value for name, value in context.items() if name not in self._names}
        digest = checked_hash(others, "context")
        if len(self.unnamed) < MAX_UNNAMED_REPORTED and not self.unnamed.issuperset(others):
            self.unnamed.update(str(name)[:100] for name in list(others)[:MAX_UNNAMED_REPORTED])
        return digest


def checked_hash(fields: Mapping[str, Any], name: str, start: int = 0) -> int:
    """Hashes a user's JSON, and refuses any that the journal could not keep and read back."""
    try:
        text = _canonical(fields)
    except RecursionError:
        raise EventError(f"{name} is nested more than {MAX_DEPTH} deep") from None
    except (TypeError, ValueError) as error:
        raise EventError(f"{name} must be JSON: {error}") from None
    if len(text) > MAX_LINE_BYTES:
        raise EventError(f"{name} is longer than {MAX_LINE_BYTES} bytes")
    if len(text) > 2 * MAX_DEPTH and text.count(b"[") + text.count(b"{") > MAX_DEPTH and _too_deep(fields):
        raise EventError(f"{name} is nested more than {MAX_DEPTH} deep")
    return crc32(text, start)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        groups = [group.values() if isinstance(group, dict) else group for group in level]
        level = [item for group in groups for item in group if isinstance(item, dict | list | tuple)]
    return bool(level)


def _picker(names: list[str]) -> Callable[[Any], tuple[Any, ...]]:
    if len(names) > 1:
        return itemgetter(*names)
    return (lambda context: (context[names[0]],)) if names else (lambda context: ())


def _number(name: str, value: Any) -> float:
    if value is None:
        return math.nan
    try:
        if math.fabs(value) < LARGEST:
            return float(value)
    except TypeError:
        raise EventError(f"feature {name} must be a number, not {value!r:.60}") from None
    except OverflowError:
        pass
    raise EventError(f"feature {name} must be finite and below {LARGEST:g}; use null where it is missing")


def _category(name: str, value: Any) -> float:
    try:
        return _category_code(value)
    except (TypeError, ValueError):
        wanted = f"a category: a number, or text of up to {MAX_TEXT_BYTES} bytes"
        raise EventError(f"feature {name} must be {wanted}, not {value!r:.60}") from None


@lru_cache(maxsize=1 << 16, typed=True)
def _category_code(value: Any) -> float:
    """7, 7.0 and "7" are one category, since logs and senders seldom agree on types."""
    value = msgspec.to_builtins(value, enc_hook=plain_value)
    if value is None:
        return math.nan
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, (str, int)) and not math.isfinite(value):
        raise TypeError
    text = (str(value).lower() if isinstance(value, bool) else str(value)).encode()
    if len(text) > MAX_TEXT_BYTES:
        raise ValueError
    return float(int.from_bytes(blake2b(text, digest_size=6).digest()))  # six bytes fit a float exactly
