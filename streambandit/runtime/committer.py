"""A thread that owns a state, and commits together the events of all callers who are waiting."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from time import time as wall_clock
from typing import Any

import anyio
import anyio.from_thread
import anyio.lowlevel

from ..agent.facts import Processed, answers
from ..errors import StateError
from .state import State
from .store import Rejection, Store, give_up

_TICK_SECONDS = 0.1


class _Futures:
    """An event for asyncio, whose own costs a fifth of each call. Nobody may start to wait once it is set."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._waiting = loop, list[asyncio.Future[None]]()

    def wait(self) -> Awaitable[None]:
        future: asyncio.Future[None] = asyncio.Future(loop=self._loop)
        self._waiting.append(future)
        return future

    def set(self) -> None:
        for future in self._waiting:
            if not future.cancelled():
                future.set_result(None)
        self._waiting.clear()


class Group:
    """The work that shares one commit. Its results may be read once `done` is set."""

    __slots__ = ("answers", "done", "events", "failure", "queries", "received", "rejections", "replies")

    def __init__(self, loop: object) -> None:
        self.events: list[Any] = []
        self.received: dict[
            int, Callable[[str], Rejection]
        ] = {}  # how to keep an event, should it be refused
        self.rejections: list[Rejection] = []
        self.queries: list[Callable[[State], Any]] = []
        self.done = _Futures(loop) if isinstance(loop, asyncio.AbstractEventLoop) else anyio.Event()
        self.answers: list[Any] = []
        self.replies: list[Any] = []
        self.failure: BaseException | None = None

    def check(self) -> None:
        if self.failure is not None:
            raise StateError(str(self.failure)) from self.failure


class Committer:
    """A thread rather than a task, so that no cancellation can fall between a commit and its answers."""

    def __init__(self, open_state: Callable[[], State]) -> None:
        self.lock = threading.Lock()  # hold it to add to `gathering()`
        self.failure: BaseException | None = None
        self.opened, self.closed = anyio.Event(), anyio.Event()
        self._group: Group | None = None
        self._stopping = False
        self._store: Store | None = None
        self._work = threading.Event()
        self._token = anyio.lowlevel.current_token()
        threading.Thread(target=self._run, args=(open_state,), name="streambandit", daemon=True).start()

    def gathering(self) -> Group:
        if self._group is None:
            if self._stopping:
                raise StateError(
                    f"the agent has stopped: {self.failure}" if self.failure else "the agent is closed"
                )
            self._group = Group(self._token.native_token)
            self._work.set()
        return self._group

    def stop(self) -> None:
        with self.lock:
            self._stopping = True
            self._work.set()
        if self._store:
            give_up(self._store)

    def _run(self, open_state: Callable[[], State]) -> None:
        try:
            state = open_state()
            self._store = state.store
            try:
                self._set(self.opened)
                self._serve(state)
            finally:
                state.close()
        except BaseException as error:
            self.failure = error
        self.stop()
        if group := self._take():
            group.failure = self.failure
            self._set(group.done)
        self._set(self.opened)
        self._set(self.closed)

    def _serve(self, state: State) -> None:
        while True:
            self._work.wait(_TICK_SECONDS)
            stopping, caught_up_at = self._stopping, wall_clock()
            group = self._take()
            idle = not (group and group.events)
            if group:
                try:
                    _commit(state, group)
                except BaseException as error:
                    group.failure = error
                    raise
                finally:
                    self._set(group.done)
            if stopping:
                return
            if idle:
                state.advance(state.clock.due(caught_up_at))
            state.maintain()

    def _take(self) -> Group | None:
        with self.lock:
            group, self._group = self._group, None
            if not self._stopping:
                self._work.clear()
        return group

    def _set(self, event: anyio.Event | _Futures) -> None:
        with suppress(RuntimeError):  # the event loop has ended, so nobody is waiting
            anyio.from_thread.run_sync(event.set, token=self._token)


def _commit(state: State, group: Group) -> None:
    if group.events or group.rejections:
        backlog = state.clock.in_grace(wall_clock())
        processed = state.commit(group.events, backlog=backlog, rejections=partial(_rejections, group))
        group.answers = answers(processed, state.engine.space)
        group.events.clear()  # with fewer objects alive at once, the host's garbage collector runs less
    for query in group.queries:
        try:
            group.replies.append(query(state))
        except Exception as error:
            group.replies.append(error)


def _rejections(group: Group, processed: Processed) -> list[Rejection]:
    kept = [
        group.received[at](str(error)) for at, error in processed.refusals.items() if at in group.received
    ]
    return group.rejections + kept
