"""Puts a batch of ordinary events on the tape a column at a time, which is faster than row by row.

It refuses nothing. A batch with anything unusual in it goes row by row instead, where each fault is named.
"""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ..events import LATEST_TIME, ContextEvent, RewardEvent, seconds
from ..kernels import Floats
from . import tape as columns
from .keys import Keys
from .tape import Tape

_SMALLEST_BATCH = 64  # below this, numpy's fixed costs outweigh the gain
_pack = msgspec.msgpack.Encoder().encode
_PACKED_FLOAT, _FLOAT_TAG = np.dtype([("tag", "u1"), ("number", ">f8")]), 0xCB


class _UnusualError(ValueError):
    pass


def stage_ordinary(
    tape: Tape, keys: Keys, events: Sequence[Any], arrival: float, stamp: float
) -> bytes | None:
    """The events' ids, end to end, or None if the events are not all ordinary."""
    if len(events) < _SMALLEST_BATCH:
        return None
    try:
        return _stage(tape, keys, events, arrival, stamp)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError, struct.error):
        return None


def _stage(tape: Tape, keys: Keys, events: Sequence[Any], arrival: float, stamp: float) -> bytes:
    requests = [e for e in events if type(e) is ContextEvent and e.limits is None]
    rewards = [e for e in events if type(e) is RewardEvent]
    _require(len(requests) + len(rewards) == len(events) and not (rewards and tape.wants_vector))
    asks = np.frombuffer(bytes([type(e) is ContextEvent for e in events]), np.bool_)
    rows = tape.rows[: len(events)]
    rows[:, : columns.DETAILS] = 0
    rows[:, columns.KIND] = np.where(asks, columns.CONTEXT, columns.REWARD)
    subjects = [e for e in requests if e.subject is not None]
    text = _write_texts(rows, events, noted=bool(subjects or [e for e in rewards if e.event_id is not None]))
    _write_times(rows, events, arrival, stamp)
    if rewards:
        rows[:, columns.VALUE][~asks] = _floats([e.reward for e in rewards], *tape.reward_bounds)
    if requests:
        features, unnamed = tape.features.encode_all([e.context for e in requests])
        rows[asks, columns.DETAILS : columns.DETAILS + features.shape[1]] = features
        rows[:, columns.UNNAMED][asks] = unnamed
        names = [e.key for e in requests]
        if names[0] is not None or names.count(None) < len(names):  # last, since it adds keys
            rows[:, columns.KEY][asks] = keys.indices(names)
    return text


def _write_texts(rows: Floats, events: Sequence[Any], noted: bool) -> bytes:
    """Each id, followed by its subject or event id if any event is `noted`."""
    texts = [e.id for e in events]
    if noted:
        notes = [e.subject if type(e) is ContextEvent else e.event_id for e in events]
        _require("" not in notes)
        ids, texts = texts, texts * 2
        texts[::2], texts[1::2] = ids, ["" if note is None else note for note in notes]
    text = "".join(texts)
    lengths = np.frombuffer(bytes(map(len, texts if text.isascii() else map(str.encode, texts))), np.uint8)
    rows[:, columns.ID_BYTES : columns.NOTE_BYTES + noted] = lengths.reshape(len(rows), -1)
    _require(rows[:, columns.ID_BYTES].all())
    return text.encode()


def _write_times(rows: Floats, events: Sequence[Any], arrival: float, stamp: float) -> None:
    times = [e.time for e in events]
    if times[0] is None and times.count(None) == len(times):
        rows[:, columns.TIME], rows[:, columns.TIME_SOURCE] = arrival, stamp
        return
    if type(times[0]) is not float:
        times = list(map(seconds, times))
        for event, time in zip(events, times, strict=True):
            event.time = time
    rows[:, columns.TIME] = _floats(times, 0, LATEST_TIME - 1)


def _floats(values: list[Any], low: float, high: float) -> Floats:
    # MessagePack checks the types of a list and converts it faster than anything in Python or numpy.
    packed = _pack(values)
    header = 1 if len(values) < 16 else 3 if len(values) < 1 << 16 else 5
    items = np.frombuffer(packed, _PACKED_FLOAT, len(values), header)
    numbers = items["number"].astype(float)
    _require((items["tag"] == _FLOAT_TAG).all() and low <= numbers.min() and numbers.max() <= high)
    return numbers


def _require(condition: Any) -> None:
    if not condition:
        raise _UnusualError
