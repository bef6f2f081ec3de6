"""DuckDB, which is imported only where it saves more time than that takes."""

import glob
from functools import cache
from pathlib import Path
from typing import Any

# It stays off the network, and keeps nothing of a file in memory once that is read.
_SETTINGS = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")


def connect(threads: int | None = None) -> Any:
    """A connection for one thread's use, which leaves the terminal alone."""
    return _database(threads).cursor().execute("SET enable_progress_bar = false")


def literal(path: Path) -> str:
    """DuckDB would take the user's name for a pattern or an address."""
    return glob.escape(str(path.absolute()))


@cache  # starting one takes as long as reading a piece of a file
def _database(threads: int | None) -> Any:
    import duckdb

    config: dict[str, Any] = dict.fromkeys(_SETTINGS, False)
    return duckdb.connect(config=config | ({"threads": threads} if threads else {}))
