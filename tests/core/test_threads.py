import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from deconfuse.core.threads import one_blas_thread


def counts():
    return {info["filepath"]: info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_limits_that_end_out_of_order_are_all_lifted():
    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread(only_scipy=True)
        first.__enter__()
        second.__enter__()
        assert set(counts().values()) <= {1}
        first.__exit__(None, None, None)
        assert counts() == {path: 1 if "scipy.libs" in path else n for path, n in before.items()}
        second.__exit__(None, None, None)
        assert counts() == before
