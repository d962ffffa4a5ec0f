"""Kernels do not check their indices, so what callers pass is checked here first."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segue.maths.jit import kernel, plain


def factor_matrix(item_factors: ArrayLike) -> NDArray[np.float32]:
    """Return the factors as float32, without a copy if they already are."""
    factors = np.asarray(item_factors, np.float32)
    if factors.ndim != 2 or factors.shape[1] == 0:
        raise ValueError(f"item_factors must be items by factors, but its shape is {factors.shape}")
    if not np.isfinite([factors.min(initial=0), factors.max(initial=0)]).all():
        raise ValueError("item_factors holds NaN or infinite values")
    return factors


def item_rows(
    name: str, indptr: ArrayLike, items: ArrayLike, users: int, item_count: int
) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return a CSR pattern with one row a user, in the types that kernels take."""
    indptr, items = plain(indptr, np.int64), plain(items, np.int32)
    if indptr.shape != (users + 1,) or items.ndim != 1 or not _in_range(indptr, items, item_count):
        raise ValueError(f"{name} must be {users} CSR rows of item numbers from 0 to below {item_count}")
    return indptr, items


def row_values(name: str, values: ArrayLike, count: int) -> NDArray[np.float32]:
    """Return exactly `count` values as float32."""
    values = plain(values, np.float32)
    if values.shape != (count,):
        raise ValueError(f"{name} must hold {count} values, but its shape is {values.shape}")
    return values


@kernel
def _in_range(indptr: NDArray[np.int64], items: NDArray[np.int32], item_count: int) -> bool:
    good = indptr[0] >= 0 and indptr[-1] <= len(items)
    for row in range(len(indptr) - 1):
        good &= indptr[row] <= indptr[row + 1]
    for entry in range(len(items)):
        good &= (items[entry] >= 0) & (items[entry] < item_count)
    return good
