"""Calls kernels at the least cost, since one decision is less work than an ordinary call into numba.

An ordinary call checks the type of each array and converts it. A box holds a tuple of arrays already
converted, and a bound kernel checks nothing. So use these only on arrays that we allocate ourselves.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import cpu_target

from .kernels import F, is_kernel, specialise

T = TypeVar("T")


class Box(np.ndarray):
    """A kernel reads the contents as `box[0]`."""

    __slots__ = ("contents",)
    contents: Any  # keeps the arrays alive


class Packer(Generic[T]):
    """Boxes tuples that have the same types as `example`, for a function that may be plain Python."""

    def __init__(self, example: T, reader: Callable[..., Any]) -> None:
        self._compiled = is_kernel(reader)
        if self._compiled:
            kind, context = numba.typeof(example), cpu_target.target_context
            self.type = numba.types.Array(kind, 1, "C")
            self._dtype = np.dtype((np.void, context.get_abi_sizeof(context.get_data_type(kind))))
            # One copy for each reader: numba cannot open a cache that names a class which is gone.
            self._fill = cast(Any, specialise(_fill, reader=reader)).compile((self.type, kind))

    def __call__(self, contents: T) -> Any:
        if not self._compiled:
            return (contents,)
        box = Box(1, self._dtype)
        box.contents = contents
        self._fill(box, contents)
        return box


def bind(function: F, *examples: Any) -> F:
    """`function`, compiled now for arguments like `examples`. A packer stands for its boxes."""
    if not is_kernel(function):
        return function
    kinds = tuple(e.type if isinstance(e, Packer) else numba.typeof(e) for e in examples)
    return cast(F, cast(Any, function).compile(kinds))


def _fill(box: Any, contents: Any) -> None:
    box[0] = contents
