"""Thread counts, set on purpose: BLAS threads nested inside kernel threads can cost 20x in a container."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import joblib
import numpy as np  # noqa: F401  (loads the BLAS that `limit` must find)
from threadpoolctl import ThreadpoolController

Each = Callable[..., Iterable[Any]]  # `map`, or a thread pool's

_kernel_threads: ContextVar[int | None] = ContextVar("kernel_threads", default=None)


def available_cpus() -> int:
    """How many CPUs this process may use, given its affinity and its container's quota."""
    return max(1, int(joblib.cpu_count()))


def kernel_threads() -> int:
    """How many threads a refit may start here: the innermost `limit`, else every available CPU."""
    return _kernel_threads.get() or available_cpus()


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> ThreadpoolController:
    """Find the BLAS libraries. That takes milliseconds, and only an import can bring in another."""
    return ThreadpoolController().select(user_api="blas")


class _BlasLimits:
    """BLAS has one count for the whole process, so limits that overlap agree on the lowest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[int] = []
        self._first: Any = None

    def hold(self, threads: int) -> None:
        with self._lock:
            self._held.append(threads)
            applied = _libraries(len(sys.modules)).limit(limits=min(self._held))
            self._first = self._first or applied

    def release(self, threads: int) -> None:
        with self._lock:
            self._held.remove(threads)
            if self._held:
                _libraries(len(sys.modules)).limit(limits=min(self._held))
            else:
                self._first.restore_original_limits()
                self._first = None


_blas = _BlasLimits()


@contextmanager
def limit(threads: int | None) -> Iterator[int]:
    """Use at most this many threads for BLAS and for kernels, and yield the count.

    None keeps an enclosing limit, or else means every available CPU.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    count = threads or kernel_threads()
    _blas.hold(count)
    token = _kernel_threads.set(count)
    try:
        yield count
    finally:
        _kernel_threads.reset(token)
        _blas.release(count)


@contextmanager
def pooled(threads: int) -> Iterator[Each]:
    """Each thread makes its own BLAS calls. After an error, work that has not begun is dropped."""
    pool = ThreadPoolExecutor(threads)
    with limit(1):
        try:
            yield pool.map if threads > 1 else map
        finally:
            pool.shutdown(cancel_futures=True)
