"""Numba decorators, and the array layout that kernels accept."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# Serial and without the GIL, since Polars calls from several threads. Blanket fastmath would remove NaN tests.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}
# A subroutine needs no Python wrappers and allocates nothing, so it can skip reference counting too.
_SUBROUTINE_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile an entry point on first use, and cache it on disk for later processes."""
    try:
        return _compile_function(function, _OPTIONS | {"no_cfunc_wrapper": True, "cache": True})
    except RuntimeError:  # No cache directory is writable, so each process compiles.
        return _compile_function(function, _OPTIONS)


def compile_subroutine[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _compile_function(function, _SUBROUTINE_OPTIONS)


def compile_reduction[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a subroutine whose sums may be reassociated, so that they vectorise."""
    return _compile_function(function, _SUBROUTINE_OPTIONS | {"fastmath": {"contract", "nsz", "reassoc"}})


def as_contiguous(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a writeable C-contiguous array. Each other layout or read-only flag would compile a kernel again."""
    values = np.ascontiguousarray(values, np.float64)
    return values if values.flags.writeable else values.copy()


def _compile_function[Function: Callable[..., object]](function: Function, options: dict[str, Any]) -> Function:
    compiled: Function = numba.njit(**options)(function)
    return compiled
