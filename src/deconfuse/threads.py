"""Control of the linear algebra library's threads."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

# Finding the loaded libraries takes milliseconds, and only an import can add one.
_controller = lru_cache(1)(lambda n_modules: ThreadpoolController())
_lock, _limit = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threads are better spent on chunks. The library's own also spin long after a call, and block a core.

    The limit holds for the whole process, so only the last thread to leave lifts it.
    """
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller(len(sys.modules)).limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
