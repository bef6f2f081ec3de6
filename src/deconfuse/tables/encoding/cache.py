"""Embeddings kept on disk, so that each is computed once and a stopped run loses one batch at most."""

import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path

import numpy as np

BUSY_SECONDS = 60  # how long to wait while another process writes


def cache_folder() -> Path:
    from platformdirs import user_cache_dir  # here, so that a table never loads it

    return Path(os.environ.get("DECONFUSE_CACHE") or user_cache_dir("deconfuse"))


class Cache:
    """The vectors of one way of embedding, by the digest of what was embedded."""

    def __init__(self, name: str) -> None:
        folder = cache_folder()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path = folder / f"{name}.sqlite"
            path.touch(mode=0o600)  # an embedding gives away much of its text or image
            self.database = _open(path)
        except (OSError, sqlite3.Error):
            self.database = _open("")  # a temporary one: a read-only home must not stop a prediction

    def __contains__(self, key: bytes) -> bool:
        return bool(self.database.execute("SELECT 1 FROM embeddings WHERE key = ?", (key,)).fetchone())

    def __getitem__(self, key: bytes) -> np.ndarray:
        [vector] = self.database.execute("SELECT vector FROM embeddings WHERE key = ?", (key,)).fetchone()
        return np.frombuffer(vector, "<f4")

    def put(self, keys: Iterable[bytes], vectors: np.ndarray) -> None:
        records = zip(keys, map(np.ndarray.tobytes, vectors.astype("<f4")), strict=True)
        with self.database:
            self.database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", records)

    def close(self) -> None:
        self.database.close()


def _open(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=BUSY_SECONDS)
    try:
        database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
    except sqlite3.Error:
        database.close()
        raise
    return database
