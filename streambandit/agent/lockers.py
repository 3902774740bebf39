"""Lends each open decision a row for its features and its learner's notes.

A settled decision is remembered for a window, but needs none of that. So the few rows in use are used again
and again, and stay in the processor's cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import Floats, Records, kernel, record

STOCK = record(spare="i8", made="i8")  # how many lockers are free again, and how many were ever lent


class Lockers(NamedTuple):
    contents: Floats  # features, reward vector, point and memo: what only this config's learner can read
    by_slot: NDArray[np.int32]  # means nothing unless the table's row is pending or waiting
    spare: NDArray[np.int32]  # a stack
    stock: Records


@kernel
def lend(lockers: Lockers, slot: int) -> None:
    stock = lockers.stock[0]
    if stock["spare"]:
        stock["spare"] -= 1
        lockers.by_slot[slot] = lockers.spare[stock["spare"]]
    else:
        lockers.by_slot[slot] = stock["made"]
        stock["made"] += 1


@kernel
def take_back(lockers: Lockers, slot: int) -> None:
    lockers.spare[lockers.stock[0]["spare"]] = lockers.by_slot[slot]
    lockers.stock[0]["spare"] += 1
