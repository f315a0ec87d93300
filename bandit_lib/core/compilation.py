"""Numba compilation, with a disk cache that cannot go stale."""

import functools
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, cast

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread compiles could never take this lock.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@functools.cache
def _compute_file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


def _compute_checksum(function: Any) -> int | None:
    """Hash the source, callees and frozen globals of ``function``, if all are in files."""
    code = function.__code__
    if function.__module__ == "__main__" or not Path(code.co_filename).is_file():
        return None
    parts: list[Any] = [_compute_file_checksum(code.co_filename)]
    for value in map(function.__globals__.get, code.co_names):
        if is_jitted(value):
            parts.append(getattr(value, "checksum", None))
        elif isinstance(value, int | float | tuple | np.ndarray):
            parts.append(value.tobytes() if isinstance(value, np.ndarray) else value)
    return None if None in parts else zlib.crc32(repr(parts).encode())


def _compile(function: Any, **options: Any) -> Any:
    # Numba watches only the file that defines a function, so an edit to a callee or a
    # constant elsewhere would leave old machine code in use. The cache file is named
    # after the function, so the checksum goes in that name. Code in a notebook has no
    # checksum, and is never cached.
    checksum = _compute_checksum(function)
    if checksum is not None:
        function.__qualname__ += f"_{checksum:x}"
    # An option that is left unset would be inherited from the first caller.
    options = {"error_model": "numpy", "fastmath": False, "_nrt": True, **options}
    try:
        dispatcher: Any = numba.njit(cache=checksum is not None, **options)(function)
    except RuntimeError:  # no cache directory is writable
        dispatcher = numba.njit(**options)(function)
    dispatcher.checksum = checksum
    return dispatcher


def jit[F: Callable[..., Any]](function: F) -> F:
    """Compile a function. Division by zero gives infinity, as in NumPy."""
    return cast(F, _compile(function))


def jit_nogil[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of many rows, during which other threads may run."""
    return cast(F, _compile(function, nogil=True))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function into each of its callers, to save the call."""
    return cast(F, _compile(function, forceinline=True))


def jit_step[F: Callable[..., Any]](function: F) -> F:
    """Like `jit_inline`, for a function that creates no array and returns none.

    It counts no references, which for many arrays is most of the cost of a short call. It
    may call this module's other functions, if they return no array.
    """
    return cast(F, _compile(function, forceinline=True, _nrt=False))


def jit_simd[F: Callable[..., Any]](function: F) -> F:
    """Compile a function whose sums may be reordered to use vector instructions."""
    return cast(F, _compile(function, fastmath={"reassoc", "contract", "nsz"}))


def specialize[F: Callable[..., Any]](template: F, **steps: Any) -> F:
    """Compile, like `jit_step`, a copy of ``template`` whose named globals are ``steps``.

    Numba can also take functions as arguments, but then cannot cache the result.
    """
    source: Any = template
    copy = FunctionType(source.__code__, source.__globals__ | steps)
    names = " ".join(f"{f.__module__}.{f.__name__}" for f in steps.values())
    copy.__qualname__ += f"_{zlib.crc32(names.encode()):x}"
    # A user's step may allocate or return arrays, which needs reference counting.
    needs_nrt = not all(f.__module__.startswith("bandit_lib.") for f in steps.values())
    return cast(F, _compile(copy, _nrt=needs_nrt))


def get_entry_point[F: Callable[..., Any]](function: F, *example: Any) -> F:
    """Return the machine code for arguments typed like ``example``.

    Calling it skips Numba's look-up of types, which costs a microsecond for a named
    tuple. Nothing is checked: every call must pass exactly the example's types.
    """
    if not is_jitted(function):  # NUMBA_DISABLE_JIT
        return function
    dispatcher: Any = function
    return cast(F, dispatcher.compile(tuple(map(numba.typeof, example))))


def bind_compiled(function: Any, *arguments: Any) -> Callable[[], object]:
    """Return a call to run at commit, compiling now since that can be interrupted.

    Every call of ``function`` must pass the same types.
    """
    if not getattr(function, "overloads", True):
        get_entry_point(function, *arguments)
    return functools.partial(function, *arguments)
