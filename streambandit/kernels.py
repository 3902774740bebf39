"""Compiles and caches numba kernels."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core.registry import CPUDispatcher
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Records: TypeAlias = Any  # a structured array
Record: TypeAlias = Any  # one of its rows, which is a view: writing to a field writes to the array

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that allocates nothing, and returns no array to Python. It counts no references."""
    # numba names cache files after the function, and misses edits to callees in other files.
    function.__qualname__ += "_" + _source_digest(function.__module__)
    compiled = _cached(function)
    if is_kernel(compiled):
        twin = FunctionType(
            function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
        )
        twin.__qualname__ = function.__qualname__ + "_inner"
        compiled.__class__ = _Kernel
        compiled.twin = _cached(twin, no_cpython_wrapper=True)
    return cast(F, compiled)


def record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def specialise(template: F, **callees: Callable[..., Any]) -> F:
    """A copy of `template` that calls `callees` by their names; compiled, if they all are.

    numba cannot cache a function that takes other functions as arguments, but it can cache this.
    """
    if all(map(is_kernel, callees.values())):
        return cast(F, _specialised_kernel(template, **callees))
    # A kernel cannot hand Python a view of an array, so the template's helpers run as Python too.
    scope = template.__globals__ | callees
    for name, helper in template.__globals__.items():
        if is_kernel(helper) and helper.__module__ == template.__module__:
            scope[name] = FunctionType(helper.py_func.__code__, scope, name)
    return cast(F, FunctionType(template.__code__, scope, template.__name__))


@cache  # machine code is slow to load, and is never freed
def _specialised_kernel(template: Callable[..., Any], **callees: Callable[..., Any]) -> Any:
    copy = FunctionType(template.__code__, template.__globals__ | callees, template.__name__)
    names = [f"{callee.__module__}.{callee.__qualname__}" for callee in callees.values()]
    copy.__qualname__ += "_" + _digest(" ".join(names).encode())
    return kernel(copy)


def is_kernel(function: Callable[..., Any]) -> bool:
    return hasattr(function, "py_func")


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """Other kernels call a twin that has no wrapper for Python, which is slow to compile for big tuples."""

    twin: Any

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self.twin)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    compiled = numba.njit(
        nogil=True, error_model="numpy", _nrt=False, forceinline=True, no_cfunc_wrapper=True, **options
    )(function)
    if is_kernel(compiled):
        with suppress(RuntimeError):  # no folder is writable, so each start compiles
            compiled.enable_caching()
    return compiled


@cache
def _source_digest(module_name: str) -> str:
    """Covers a module and the modules that it imports, or whose kernels and classes it imports."""
    module = sys.modules[module_name]
    imported = {
        value.__module__
        for value in vars(module).values()
        if is_kernel(value) or (isinstance(value, type) and value.__module__.startswith("streambandit."))
    }
    modules = [value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)]
    imported |= {name for name in modules if name.startswith("streambandit.")}
    parts = [_source_digest(name).encode() for name in sorted(imported - {module_name})]
    with suppress(OSError):  # a notebook or a prompt has no file, and numba caches nothing for it
        parts.append(Path(getattr(module, "__file__", None) or "").read_bytes())
    return _digest(b"".join(parts))


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=5).hexdigest()


@kernel
def index(number: int) -> int:
    """The same number, if it is a sound index. The compiler then sees that it cannot count from the end."""
    return number & 0xFFFFFFFF
