import pytest

from segue.maths.threads import limit


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    """BLAS threads spin while they wait, which slows the dense answers badly on a busy machine."""
    with limit(1):
        yield
