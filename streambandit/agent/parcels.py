"""A key's whole state in one buffer, so that it is made, found, saved and freed in one step.

A parcel is an array of 64-bit words: the key's seed, its count of draws, the length of each array of the
state, and then those arrays, each padded to a whole word. A blank state supplies their types and other axes.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload
from numpy.typing import NDArray

from ..kernels import kernel

Parcel: TypeAlias = NDArray[np.int64]

SEED, DRAWS, LENGTHS = range(3)  # the first words
_WORD = 8


class Layout:
    """An array with no axes counts as one row."""

    def __init__(self, blank: Any) -> None:
        self._kind = type(blank)
        self._arrays = [(a.dtype, a.shape[1:], a.ndim, a.itemsize * math.prod(a.shape[1:])) for a in blank]

    def fits(self, state: Any) -> bool:
        return [(a.dtype, a.shape[1:], a.ndim) for a in state] == [like[:3] for like in self._arrays]

    def wrap(self, state: Any) -> Parcel:
        return parcel_of([(len(array) if array.ndim else 1, array.tobytes()) for array in state])

    def unwrap(self, parcel: Parcel) -> Any:
        """The state, as views of the parcel."""
        arrays, at = [], _WORD * (LENGTHS + len(self._arrays))
        lengths = parcel[LENGTHS : LENGTHS + len(self._arrays)].tolist()
        for length, (dtype, axes, rank, row_bytes) in zip(lengths, self._arrays, strict=True):
            arrays.append(np.ndarray((length, *axes)[:rank], dtype, parcel, at))
            at += (length * row_bytes + _WORD - 1) & -_WORD
        return self._kind(*arrays)


def parcel_of(arrays: list[tuple[int, bytes]]) -> Parcel:
    """From each array's length and bytes. Its seed and draws are zero."""
    head = np.array([0] * LENGTHS + [length for length, _ in arrays], np.int64)
    padded = [data + bytes(-len(data) % _WORD) for _, data in arrays]
    return np.frombuffer(b"".join([head.tobytes(), *padded]), np.int64).copy()


@kernel
def address(parcel: Parcel) -> int:
    return parcel.ctypes.data


def opened(blank: Any, place: Any) -> tuple[Any, Parcel]:
    """A key's state and its parcel. In a kernel, `place` is an address; in Python it is that pair."""
    return place  # type: ignore[no-any-return]


@overload(opened, strict=False, jit_options={"_nrt": False, "forceinline": True})  # type: ignore[untyped-decorator]
def _opened_in_kernels(blank: Any, place: Any) -> Any:
    return lambda blank, place: _views(blank, place)


@intrinsic  # type: ignore[untyped-decorator]
def _views(_: Any, blank: Any, place: Any) -> Any:
    """`Layout.unwrap`, in a few instructions for each array."""
    stream = types.Array(types.int64, 1, "C")
    pair = types.Tuple([blank, stream])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def view(kind: Any, start: Any, shape: list[Any]) -> tuple[Any, Any]:
            array = context.make_array(kind)(context, builder)
            size = itemsize = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
            strides: list[Any] = []
            for axis in reversed(shape):
                strides, size = [size, *strides], builder.mul(size, axis)
            data = builder.inttoptr(start, array.data.type)
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=None
            )
            return array._getvalue(), size

        word, start = cgutils.intp_t, arguments[1]
        words = builder.inttoptr(start, word.as_pointer())
        arrays, at = [], builder.add(start, word(_WORD * (LENGTHS + len(blank))))
        for i, kind in enumerate(blank):
            like = context.make_array(kind)(context, builder, builder.extract_value(arguments[0], i))
            length = builder.load(builder.gep(words, [word(LENGTHS + i)]))
            shape = [length, *cgutils.unpack_tuple(builder, like.shape)[1:]]
            array, size = view(kind, at, shape[: kind.ndim])
            arrays.append(array)
            at = builder.add(at, builder.and_(builder.add(size, word(_WORD - 1)), word(-_WORD)))
        state = context.make_tuple(builder, blank, arrays)
        return context.make_tuple(builder, pair, [state, view(stream, start, [word(LENGTHS)])[0]])

    return pair(blank, place), generate
