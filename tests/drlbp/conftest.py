import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def one_blas_thread():
    """These matrices are tiny, and on a busy machine BLAS's threads mostly wait for each other."""
    with threadpool_limits(1):
        yield
