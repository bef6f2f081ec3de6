"""Control of the linear algebra library's threads."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds


def one_blas_thread() -> AbstractContextManager[object]:
    """The matrices of a fit are small, and threads are better spent on chunks."""
    return _controller().limit(limits=1, user_api="blas")
