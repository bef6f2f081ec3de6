"""Control of the linear algebra libraries' threads, which spin on their cores long after each call."""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

_lock = threading.Lock()
# A limit holds for the whole process, so only the last thread to leave lifts it.
_users: Counter[str] = Counter()
_before: dict[str, int] = {}


@lru_cache(2)
def _libraries(n_modules: int, only_scipy: bool) -> list[Any]:
    """The loaded BLAS libraries.

    Finding them takes milliseconds, so they are cached until an import changes `n_modules`.
    """
    from threadpoolctl import ThreadpoolController  # here, so that predicting a few rows does not load it

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    folders = (Path(library.filepath).parts[-3:-1] for library in found)
    in_scipy = (any(name in ("scipy", "scipy.libs") for name in own) for own in folders)
    return [library for library, own in zip(found, in_scipy, strict=True) if own or not only_scipy]


@contextmanager
def one_blas_thread(only_scipy: bool = False) -> Iterator[None]:
    """Limit BLAS to one thread, since small matrices gain nothing from more.

    With `only_scipy`, NumPy's copy keeps its threads for large matrices, and SciPy's no longer competes with
    it for the cores.
    """
    with _lock:
        libraries = _libraries(len(sys.modules), only_scipy)
        for library in libraries:
            if not _users[library.filepath]:
                _before[library.filepath] = library.num_threads
                library.set_num_threads(1)
            _users[library.filepath] += 1
    try:
        yield
    finally:
        with _lock:
            for library in libraries:
                _users[library.filepath] -= 1
                if not _users[library.filepath]:
                    library.set_num_threads(_before[library.filepath])
