"""One learner state for each key."""

from collections.abc import Callable, Container
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..boxes import Packer, bind
from ..kernels import is_kernel, specialise
from ..policies.base import Policy
from ..policies.tree import lengthened
from ..randomness import mix
from .keys import Keys
from .parcels import LENGTHS, SEED, Layout, Parcel, address
from .tasks import POOL, Desk, Roster, perform


class Learners:
    """`shelf` returns a key's saved parcel, if it has one, so that only keys in use need be in memory."""

    def __init__(self, policy: Policy, keys: Keys, seed: int) -> None:
        self.policy = policy
        self.shelf: Callable[[int], Parcel | None] = lambda index: None
        self.shelved_keys = 0  # later keys were never saved
        self._parcels = np.zeros(2, object)  # those in memory, indexed like the roster
        self._peeked: tuple[Parcel | None, Any] = None, None  # views are slow to make
        self._keys, self._seed = keys, seed
        blank = policy.start()
        self._layout = Layout(blank)
        self._blank = self._layout.wrap(blank)
        self._template = specialise(perform, choose=policy.choose, learn=policy.learn)
        self._compiled = is_kernel(self._template)
        places = np.zeros(2, np.intp if self._compiled else object)
        shared = policy.problem.config.share_keys
        self._roster = Roster(
            policy.model, self._layout.unwrap(self._blank), places, np.zeros(2, bool), shared
        )
        self._pack = Packer(self._roster, self._template)
        self.roster = self._pack(self._roster)

    def compile(self, desk: Desk) -> None:
        self.pack_desk = Packer(desk, self._template)
        self.perform = bind(self._template, self._pack, self.pack_desk, 0, b"", 0)

    def finish(self, status: int, desk: Any, task_keys: Any, end: int) -> None:
        """Does the steps that were left when `perform` returned `status`."""
        while status:
            step = abs(status) - 1
            if status < 0:
                self._grow(self._key_at(step - 1, task_keys))
            elif self._roster.shared:  # a new key starts from the pool as it is at that moment
                self._load(self._key_at(step, task_keys))
            else:
                self._load_all(np.asarray(task_keys[step:end]))
            status = self.perform(self.roster, desk, 0, b"", step)

    def take_changed(self) -> list[int]:
        """The keys that were used since the last call."""
        changed: list[int] = (np.flatnonzero(self._roster.used) + POOL).tolist()
        self._roster.used[:] = False
        return changed

    def loaded(self) -> list[int]:
        """The keys that are in memory."""
        return (np.flatnonzero(self._roster.places) + POOL).tolist()

    def unload(self, keep: Container[int]) -> None:
        """Drops every other key from memory. The shelf must have them."""
        dropped = [index - POOL for index in self.loaded() if index not in keep]
        self._roster.places[dropped] = self._parcels[dropped] = 0

    def peek(self, index: int | None) -> Any:
        """A key's state, leaving no trace. None stands for a key that was never seen."""
        parcel = None if index is None else self.parcel(index)
        if parcel is None:
            return self._layout.unwrap(self._fresh(index))
        last, state = self._peeked
        if last is not parcel:
            state = self._layout.unwrap(parcel)
            self._peeked = parcel, state
        return state

    def parcel(self, index: int) -> Parcel | None:
        """None if the key has no state yet."""
        if index - POOL < len(self._parcels) and self._roster.places[index - POOL]:
            return self._parcels[index - POOL]  # type: ignore[no-any-return]
        return self.shelf(index) if index < self.shelved_keys else None

    def copy(self, index: int) -> Parcel | None:
        parcel = self.parcel(index)
        return None if parcel is None else parcel.copy()

    def reseed(self, seed: int) -> None:
        self._seed = seed
        for index in range(len(self._keys.names)):
            if (parcel := self.parcel(index)) is not None:
                parcel[SEED] = self._key_seed(index)
                self._place(index, parcel)

    def _key_at(self, step: int, task_keys: Any) -> int:
        at, pooled = divmod(step, 1 + self._roster.shared)
        return POOL if pooled else task_keys[at]

    def _load_all(self, indices: NDArray[np.int32]) -> None:
        self._make_room()
        for index in dict.fromkeys(indices[self._roster.places[indices - POOL] == 0].tolist()):
            self._load(index)

    def _load(self, index: int) -> None:
        parcel = self.parcel(index)
        if parcel is None:
            parcel = self._fresh(index)
            parcel[SEED] = self._key_seed(index)
        self._place(index, parcel)

    def _grow(self, index: int) -> None:
        old = self._parcels[index - POOL]
        new = self._wrap(self.policy.grow(self._layout.unwrap(old)))
        new[:LENGTHS] = old[:LENGTHS]
        self._place(index, new)

    def _place(self, index: int, parcel: Parcel) -> None:
        self._make_room()
        roster, at = self._roster, index - POOL
        roster.places[at] = address(parcel) if self._compiled else (self._layout.unwrap(parcel), parcel)
        roster.used[at], self._parcels[at] = True, parcel

    def _make_room(self) -> None:
        """For every key that has a name."""
        roster, needed = self._roster, len(self._keys.names) - POOL
        if needed > len(self._parcels):
            self._parcels, places, used = (
                lengthened(array, 2 * needed) for array in (self._parcels, roster.places, roster.used)
            )
            self._roster = roster._replace(places=places, used=used)
            self.roster = self._pack(self._roster)

    def _fresh(self, index: int | None) -> Parcel:
        pool = self.parcel(POOL) if self._roster.shared and index != POOL else None
        if pool is None:
            return self._blank.copy()
        return self._wrap(self.policy.spawn(self._layout.unwrap(pool)))

    def _key_seed(self, index: int) -> int:
        name = (self._keys.names[index] or "").encode()
        return mix(self._seed, int.from_bytes(blake2b(name, digest_size=7).digest()))

    def _wrap(self, state: Any) -> Parcel:
        # Kernels are called without a check of types, so a slip here would corrupt memory.
        if not self._layout.fits(state):
            raise TypeError(f"{type(self.policy).__name__} changed the layout of its state")
        return self._layout.wrap(state)
