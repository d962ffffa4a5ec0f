import os

import pytest
from threadpoolctl import threadpool_info

from segue.maths.threads import available_cpus, kernel_threads, limit


@pytest.fixture(scope="module")
def one_thread():
    """These tests set the limits themselves."""


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_thread_counts_follow_the_cpus_that_the_process_may_use():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with limit(None) as threads:
            assert threads == available_cpus() == kernel_threads() == 1
            assert set(blas_threads()) <= {1}
    finally:
        os.sched_setaffinity(0, allowed)


def test_limits_nest_and_are_undone():
    before = blas_threads()
    with limit(3), limit(None):
        with limit(1):
            assert kernel_threads() == 1
            assert set(blas_threads()) <= {1}
        assert kernel_threads() == 3
    assert (blas_threads(), kernel_threads()) == (before, available_cpus())


def test_no_threads_is_refused():
    with pytest.raises(ValueError, match="at least 1"), limit(0):
        pass
