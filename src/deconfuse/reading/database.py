"""DuckDB, which is imported only where it saves more time than that takes."""

import glob
from functools import cache
from pathlib import Path
from typing import Any

# It stays off the network, and keeps nothing of a file in memory once that is read.
_SETTINGS = ("autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache")


def connect(for_piece: bool = True) -> Any:
    """A connection for one caller, which leaves the terminal alone.

    Pieces are worked on side by side, so each takes one thread. They share a database, since starting one
    takes as long as reading a piece. A whole file gets all cores, and a database whose memory goes with it.
    """
    connection = _shared().cursor() if for_piece else _database()
    return connection.execute("SET enable_progress_bar = false")


def literal(path: Path) -> str:
    """DuckDB would take the user's name for a pattern or an address."""
    return glob.escape(str(path.absolute()))


@cache
def _shared() -> Any:
    return _database(threads=1)


def _database(**more: Any) -> Any:
    import duckdb

    return duckdb.connect(config={**dict.fromkeys(_SETTINGS, False), **more})
