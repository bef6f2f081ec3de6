"""DuckDB, which stays off the network and the terminal, and is imported only when it is needed."""

import glob
from functools import cache
from pathlib import Path
from typing import Any

_OFF = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")
_QUIET = "SET enable_progress_bar = false"


def connect(threads: int | None = None) -> Any:
    """A database of its own, whose memory goes with it."""
    import duckdb

    config: dict[str, Any] = dict.fromkeys(_OFF, False)
    return duckdb.connect(config=config | ({"threads": threads} if threads else {})).execute(_QUIET)


def borrow() -> Any:
    """A connection to a database that stays open, for jobs that take less time than starting one."""
    return _shared().cursor().execute(_QUIET)


def literal(path: Path) -> str:
    """DuckDB would take the user's name for a pattern or an address."""
    return glob.escape(str(path.absolute()))


@cache
def _shared() -> Any:
    return connect(threads=1)
