"""The one way Segue compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused, so they vectorise. Infinity and NaN keep their meaning.
_FAST_FLAGS = {"reassoc", "contract", "nsz", "arcp"}


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, fastmath: bool = False, inner: bool = False) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, fastmath: bool = False, inner: bool = False) -> Any:
    """Compile on first use, keep the machine code on disk, and run without the GIL.

    Use as `@kernel` or `@kernel(fastmath=True)`. An `inner` kernel compiles sooner, but only other
    kernels may call it.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": _FAST_FLAGS if fastmath else False}

    def decorate(function: Any) -> Any:
        if inner:
            return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)
        try:
            return numba.njit(cache=True, no_cfunc_wrapper=True, **options)(function)
        except RuntimeError:  # Neither the install nor the user's cache folder can be written.
            return numba.njit(no_cfunc_wrapper=True, **options)(function)

    return decorate if function is None else decorate(function)
