"""The rules that join rewards to decisions. They turn a tape of events into a list of tasks for learners.

Nothing here depends on what a learner chooses, so a whole batch is joined before any learner runs.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import Floats, Record, Records, kernel, record
from ..randomness import mix, uniform
from . import tape
from .lockers import Lockers, lend, take_back
from .table import (
    NOWHERE,
    PENDING,
    RECEIPTS,
    SETTLED,
    SUBJECTS,
    WAITING,
    Fingerprint,
    Table,
    add,
    edit,
    find,
    fingerprint,
    move,
    remove,
)

AGGREGATES = ("first", "last", "sum", "max", "mean")
FIRST, LAST, SUM, MAX, MEAN = range(5)

ACCEPTED, REPEAT, CONFLICT, FULL = range(4)  # an event's verdict
CHOOSE, LEARN, DEFAULT, TEACH, EXPIRE, CANCEL = range(6)  # a task's kind
# Decisions are tallied in buckets, each subject always in the same one, so that the spread between buckets
# gives an honest interval for the lift. A row's group is its bucket, plus BUCKETS in the holdout.
BUCKETS = 60
NO_GROUP = -1
ROWS_PER_EVENT = 2  # the most that one event adds to the table

COUNTS = (
    "decisions", "learned", "defaulted", "expired", "cancelled",
    "rewards", "outcomes", "duplicates", "late", "waiting", "unmatched",
)  # fmt: skip
BOOKS = record(
    now="f8",
    jump="f8",  # a time far ahead that no other event has confirmed yet; NaN if there is none
    stamp="f8",  # when a context without a time last arrived
    jumper="i8",
    salt="i8",
    **dict.fromkeys(COUNTS, "i8"),
)
RULES = record(
    window="f8",
    default="f8",  # NaN for "ignore"
    holdout="f8",
    seed="i8",
    aggregate="i8",
    max_pending="i8",
    max_settled="i8",
    epoch="i8",
    features="i8",
    knobs="i8",
    vector="i8",  # the length of a reward vector; 0 for plain rewards
    tasks="i8",  # how many this batch has made so far
)
TALLY = record(count="i8", total="f8")
TASK = record(slot="i4", key="i4", event="i4", held="i4", kind="i4")


class Sheets(NamedTuple):
    """The ledger's arrays. `drawn` has a row for each of the table's."""

    table: Table
    books: Records
    rules: Records
    trial: Records  # a tally for each group
    drawn: Floats  # the propensity, then the action, in the user's units
    lockers: Lockers
    tasks: Records


class Joining(NamedTuple):
    sheets: Sheets
    events: Floats
    verdicts: NDArray[np.int32]  # one for each event
    slots: NDArray[np.int32]  # the row of each context's decision


@kernel
def join(joining: Joining, count: int, text: bytes) -> int:
    """Returns the number of tasks. `text` holds each event's id and note, end to end."""
    sheets, events, verdicts, slots = joining
    books, rules = sheets.books[0], sheets.rules[0]
    for i in range(rules["tasks"]):  # only now are the last batch's lessons surely over
        if sheets.tasks[i]["kind"] != CHOOSE:
            take_back(sheets.lockers, sheets.tasks[i]["slot"])
    rules["tasks"] = end = 0
    for at in range(count):
        event = events[at]
        start, middle = end, end + int(event[tape.ID_BYTES])
        end = middle + int(event[tape.NOTE_BYTES])
        name = fingerprint(books["salt"], text, start, middle)
        verdicts[at] = ACCEPTED
        if event[tape.KIND] == tape.CONTEXT:
            subject = fingerprint(rules["seed"], text, middle, end)[1] if end > middle else 0
            verdicts[at], slots[at] = _decide(sheets, event, at, name, subject)
        elif event[tape.KIND] == tape.ADVANCE:
            books["jump"] = math.nan
            _advance(sheets, event[tape.TIME], at, True)
        else:
            _see_time(sheets, event, at, name[1] if middle > start else books["outcomes"])
            if end > middle and _seen_before(sheets, fingerprint(name[1], text, middle, end), event):
                books["duplicates"] += 1
                verdicts[at] = REPEAT
            elif event[tape.KIND] == tape.OUTCOME:
                _teach(sheets, event, at)
            else:
                _answer(sheets, event, at, name)
    return rules["tasks"]  # type: ignore[no-any-return]


@kernel
def _decide(sheets: Sheets, event: Floats, at: int, name: Fingerprint, subject: int) -> tuple[int, int]:
    table, books, rules = sheets.table, sheets.books[0], sheets.rules[0]
    request = _request_hash(event, rules["features"], subject)
    slot = find(table, name)
    if slot != NOWHERE and table.rows[slot]["queue"] != WAITING:
        row = table.rows[slot]
        # Another config's features hash differently, so only the key can be compared.
        alike = row["epoch"] != rules["epoch"] or row["request"] == request
        alike = alike or row["request"] == _format_1_hash(event, rules["features"], subject)
        if row["key"] != event[tape.KEY] or not alike:
            return CONFLICT, slot
        books["duplicates"] += 1
        return REPEAT, slot
    _see_time(sheets, event, at, name[1])
    if table.queues[PENDING]["size"] >= rules["max_pending"]:
        return FULL, slot
    if slot != NOWHERE and table.rows[slot]["queue"] == WAITING:
        books["waiting"] -= table.rows[slot]["rewards"]
        move(table, slot, PENDING)
    else:
        slot = add(table, name, PENDING)
        lend(sheets.lockers, slot)
    row = _open(sheets, slot, event)
    row["number"], row["request"], row["epoch"] = books["decisions"], request, rules["epoch"]
    row["key"], row["group"] = event[tape.KEY], _group(rules, subject or mix(rules["seed"], row["number"]))
    _keep(sheets, slot, event, tape.DETAILS, 0, rules["features"])
    books["decisions"] += 1
    task = _assign(sheets, CHOOSE, slot, at)
    if subject:
        task["held"] = _subject_slot(sheets, event, subject)
    _settle_early(sheets, slot, at)
    return ACCEPTED, slot


@kernel
def _answer(sheets: Sheets, event: Floats, at: int, name: Fingerprint) -> None:
    """Applies a reward or a cancellation."""
    table, books, rules = sheets.table, sheets.books[0], sheets.rules[0]
    slot = find(table, name)
    if slot == NOWHERE:
        slot = _remember(sheets, name, WAITING, event, rules["max_pending"])
        lend(sheets.lockers, slot)
    row, cancels = edit(table, slot), event[tape.KIND] == tape.CANCEL
    overdue = event[tape.TIME] > max(row["deadline"], row["time"] + rules["window"])
    if row["cancelled"] if cancels else row["rewards"] and rules["aggregate"] == FIRST:
        books["duplicates"] += 1
    elif row["queue"] == SETTLED or (overdue and event[tape.TIME_SOURCE] == tape.OWN_TIME):
        books["late"] += 1
    else:
        if cancels:
            row["cancelled"] = True
        else:
            _add_reward(sheets, slot, event)
        if row["queue"] == PENDING:
            _settle_early(sheets, slot, at)


@kernel
def _add_reward(sheets: Sheets, slot: int, event: Floats) -> None:
    row, books, rules = sheets.table.rows[slot], sheets.books[0], sheets.rules[0]
    reward, aggregate = event[tape.VALUE], rules["aggregate"]
    row["rewards"] += 1
    books["rewards"] += 1
    books["waiting"] += row["queue"] == WAITING
    if row["rewards"] == 1:
        row["reward"], row["delay"] = reward, max(event[tape.TIME] - row["time"], 0.0)
        _keep_vector(sheets, slot, event)
    elif aggregate == LAST:
        row["reward"] = reward
    elif aggregate == SUM:
        row["reward"] += reward
    elif aggregate == MAX:
        row["reward"] = max(row["reward"], reward)
    else:
        row["reward"] += (reward - row["reward"]) / row["rewards"]


@kernel
def _teach(sheets: Sheets, event: Floats, at: int) -> None:
    """Passes an outcome to its learner in a borrowed row."""
    rules = sheets.rules[0]
    slot = add(sheets.table, (0, 0), PENDING)
    lend(sheets.lockers, slot)
    row = sheets.table.rows[slot]
    row["key"], row["reward"], row["epoch"] = event[tape.KEY], event[tape.VALUE], rules["epoch"]
    sheets.drawn[slot, 0] = event[tape.PROPENSITY]
    _copy(event, tape.DETAILS + rules["features"], sheets.drawn[slot], 1, rules["knobs"])
    _keep(sheets, slot, event, tape.DETAILS, 0, rules["features"])
    _keep_vector(sheets, slot, event)
    sheets.books[0]["outcomes"] += 1
    _assign(sheets, TEACH, slot, at)
    remove(sheets.table, slot)


@kernel
def _settle_early(sheets: Sheets, slot: int, at: int) -> None:
    # Where silence has a value it comes late, so learning sales on arrival would teach that all prices sell.
    row, rules = sheets.table.rows[slot], sheets.rules[0]
    if row["cancelled"] or (row["rewards"] and rules["aggregate"] == FIRST and math.isnan(rules["default"])):
        _settle(sheets, slot, at)


@kernel
def _settle(sheets: Sheets, slot: int, at: int) -> None:
    table, books, rules = sheets.table, sheets.books[0], sheets.rules[0]
    row = table.rows[slot]
    if row["cancelled"] or (not row["rewards"] and math.isnan(rules["default"])):
        books["expired"] += 1
        books["cancelled"] += row["cancelled"]
        _assign(sheets, CANCEL if row["cancelled"] else EXPIRE, slot, at)
    else:
        books["learned"] += 1
        if not row["rewards"]:
            books["defaulted"] += 1
            row["reward"] = rules["default"]
        if row["group"] != NO_GROUP:
            sheets.trial[row["group"]]["count"] += 1
            sheets.trial[row["group"]]["total"] += row["reward"]
        _assign(sheets, LEARN if row["rewards"] else DEFAULT, slot, at)
    _trim(sheets, SETTLED, rules["max_settled"])
    move(table, slot, SETTLED)
    row["deadline"] = books["now"] + rules["window"]


@kernel
def _see_time(sheets: Sheets, event: Floats, at: int, sender: int) -> None:
    """Moves the clock to an event's time. A jump past the window waits for an event with another id."""
    books, window, time = sheets.books[0], sheets.rules[0]["window"], event[tape.TIME]
    asks = event[tape.KIND] == tape.CONTEXT
    if asks and event[tape.TIME_SOURCE] != tape.OWN_TIME:
        books["stamp"] = max(books["stamp"], time)
    if event[tape.TIME_SOURCE] == tape.STAMPED_IN_BACKLOG:
        return
    if time > books["now"] + window:
        if not asks and event[tape.TIME_SOURCE] == tape.STAMPED:
            return  # decisions may carry times of their own, far from the wall clock
        if not math.isnan(books["jump"]):
            if sender == books["jumper"]:
                return
            _advance(sheets, min(time, books["jump"]), at, False)
        if time > books["now"] + window:
            books["jump"], books["jumper"] = time, sender
            return
    books["jump"] = math.nan
    _advance(sheets, time, at, False)


@kernel
def _advance(sheets: Sheets, time: float, at: int, inclusive: bool) -> None:
    """Closes windows. One that ends just now stays open for events, unless `inclusive`."""
    table, books, window = sheets.table, sheets.books[0], sheets.rules[0]["window"]
    if time < books["now"] or (time == books["now"] and not inclusive):
        return
    books["now"] = time
    end = np.nextafter(time, math.inf) if inclusive else time
    for queue in range(PENDING, SUBJECTS + 1):
        while table.queues[queue]["size"] and table.rows[table.queues[queue]["first"]]["deadline"] < end:
            slot = table.queues[queue]["first"]
            row = table.rows[slot]
            if end <= row["time"] + window < time + 2 * window:
                # It came ahead of the clock, and its time has proved true.
                edit(table, slot)["deadline"] = row["time"] + window
            elif queue == PENDING:
                _settle(sheets, slot, at)
            else:
                _forget(sheets, slot)


@kernel
def _seen_before(sheets: Sheets, receipt: Fingerprint, event: Floats) -> bool:
    if find(sheets.table, receipt) != NOWHERE:
        return True
    rules = sheets.rules[0]
    _remember(sheets, receipt, RECEIPTS, event, max(rules["max_pending"], rules["max_settled"]))
    return False


@kernel
def _subject_slot(sheets: Sheets, event: Floats, subject: int) -> int:
    """The row that holds this subject's action, under this key, for one window."""
    name = mix(mix(sheets.books[0]["salt"], subject), int(event[tape.KEY])), subject
    slot = find(sheets.table, name)
    if slot == NOWHERE:
        slot = _remember(sheets, name, SUBJECTS, event, sheets.rules[0]["max_pending"])
        sheets.drawn[slot, 0] = math.nan
    edit(sheets.table, slot)
    return slot


@kernel
def _remember(sheets: Sheets, name: Fingerprint, queue: int, event: Floats, limit: int) -> int:
    _trim(sheets, queue, limit)
    slot = add(sheets.table, name, queue)
    _open(sheets, slot, event)
    return slot


@kernel
def _trim(sheets: Sheets, queue: int, limit: int) -> None:
    while sheets.table.queues[queue]["size"] >= limit:
        _forget(sheets, sheets.table.queues[queue]["first"])


@kernel
def _forget(sheets: Sheets, slot: int) -> None:
    row, books = sheets.table.rows[slot], sheets.books[0]
    if row["queue"] == WAITING:
        books["waiting"] -= row["rewards"]
        books["unmatched"] += row["rewards"]
        take_back(sheets.lockers, slot)
    remove(sheets.table, slot)


@kernel
def _open(sheets: Sheets, slot: int, event: Floats) -> Record:
    # Deadlines follow the clock, not the event, so each queue is in their order.
    row = sheets.table.rows[slot]
    row["time"], row["deadline"] = event[tape.TIME], sheets.books[0]["now"] + sheets.rules[0]["window"]
    return row


@kernel
def _assign(sheets: Sheets, kind: int, slot: int, at: int) -> Record:
    rules = sheets.rules[0]
    task = sheets.tasks[rules["tasks"]]
    rules["tasks"] += 1
    task["kind"], task["slot"], task["event"], task["key"] = kind, slot, at, sheets.table.rows[slot]["key"]
    task["held"] = NOWHERE
    return task


@kernel
def _group(rules: Record, seed: int) -> int:
    if not rules["holdout"]:
        return NO_GROUP
    return int(uniform(seed, 0) * BUCKETS) + (BUCKETS if uniform(seed, 1) < rules["holdout"] else 0)


@kernel
def _request_hash(event: Floats, features: int, subject: int) -> int:
    seed = digest = mix(subject, int(event[tape.UNNAMED]))
    for i in range(features):
        digest ^= mix(seed ^ _feature_bits(event, i), i)
    return digest >> 32


@kernel
def _format_1_hash(event: Floats, features: int, subject: int) -> int:
    """A state of that format may still hold decisions with this hash. Each step waits for the last."""
    digest = mix(subject, int(event[tape.UNNAMED]))
    for i in range(features):
        digest = mix(digest, _feature_bits(event, i))
    return digest >> 32


@kernel
def _feature_bits(event: Floats, i: int) -> int:
    return np.float64(event[np.uintp(tape.DETAILS + i)]).view(np.int64)  # type: ignore[return-value]


@kernel
def _keep_vector(sheets: Sheets, slot: int, event: Floats) -> None:
    rules = sheets.rules[0]
    _keep(sheets, slot, event, len(event) - rules["vector"], rules["features"], rules["vector"])


@kernel
def _keep(sheets: Sheets, slot: int, event: Floats, start: int, at: int, count: int) -> None:
    _copy(event, start, sheets.lockers.contents[sheets.lockers.by_slot[slot]], at, count)


@kernel
def _copy(source: Floats, start: int, target: Floats, at: int, count: int) -> None:
    for i in range(count):
        target[np.uintp(at + i)] = source[np.uintp(start + i)]
