"""Who does the work on each part, and where parts wait between passes: here, threads and a scratch folder."""

import os
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from deconfuse.tables.columns import Columns
from deconfuse.tables.reading.table import stacked, taken

T = TypeVar("T")

# The column that says to which part a row is sent. No file's header and no sane frame has this name.
TO = "\0to"
# Each thread holds a part, so this bounds the memory however many cores there are.
MOST_THREADS = 4


class Workers(Protocol):
    """Each method calls `function` as `map` does. A handle among the items stands for its value."""

    def map(self, function: Callable[..., T], *items: Sequence[Any]) -> Iterator[T]:
        """The results in order, one at a time."""

    def gather(self, function: Callable[..., T], *items: Sequence[Any]) -> list[T]:
        """The results in order, where they are small."""

    def keep(self, function: Callable[..., Any], *items: Sequence[Any]) -> list[Any]:
        """Handles of the results, which stay where they were made for as long as their handles live."""

    def exchange(self, count: int, function: Callable[..., Columns], *items: Sequence[Any]) -> list[Any]:
        """Handles of `count` tables, each with the rows of all results that have its number in `TO`."""


def routed(columns: Columns, edges: Iterable[int]) -> list[Columns]:
    """The rows whose `TO` lies between each edge and the next, in the order that they had."""
    order = np.argsort(columns[TO], kind="stable")
    cuts = np.searchsorted(columns[TO][order], list(edges))
    return [taken(columns, rows) for rows in np.split(order, cuts)[1:-1]]


class Stored:
    """Values in a file of their own, which goes when they are no longer needed."""

    def __init__(self, folder: Path, join: Callable[[list[Any]], Any] = lambda values: values[0]) -> None:
        handle, name = tempfile.mkstemp(dir=folder)
        os.close(handle)
        self.path, self.join, self.count = Path(name), join, 0

    def add(self, value: Any) -> "Stored":
        with self.path.open("ab") as file:
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        self.count += 1
        return self

    def load(self) -> Any:
        # Only this process can have written it: temporary folders are private to their user.
        with self.path.open("rb") as file:
            return self.join([pickle.load(file) for _ in range(self.count)])

    def __del__(self) -> None:
        self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Threads:
    scratch: Path
    pool: ThreadPoolExecutor
    size: int

    def map(self, function: Callable[..., T], *items: Sequence[Any]) -> Iterator[T]:
        def call(arguments: tuple[Any, ...]) -> T:
            return function(*(item.load() if isinstance(item, Stored) else item for item in arguments))

        running: deque[Future[T]] = deque()
        for arguments in zip(*items, strict=True):
            running.append(self.pool.submit(call, arguments))
            if len(running) > self.size:  # results that nobody has taken yet would fill the memory
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def gather(self, function: Callable[..., T], *items: Sequence[Any]) -> list[T]:
        return list(self.map(function, *items))

    def keep(self, function: Callable[..., Any], *items: Sequence[Any]) -> list[Any]:
        return self.gather(lambda *arguments: Stored(self.scratch).add(function(*arguments)), *items)

    def exchange(self, count: int, function: Callable[..., Columns], *items: Sequence[Any]) -> list[Any]:
        parts = [Stored(self.scratch, stacked) for _ in range(count)]
        for parcels in self.map(lambda *arguments: routed(function(*arguments), range(count + 1)), *items):
            for part, parcel in zip(parts, parcels, strict=True):
                if len(parcel[TO]) or not part.count:
                    part.add(parcel)
        return parts


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="deconfuse-") as folder:
        yield Path(folder)


@contextmanager
def threads(scratch: Path) -> Iterator[Workers]:
    size = min(os.cpu_count() or 1, MOST_THREADS)
    pool = ThreadPoolExecutor(size)
    try:
        yield Threads(scratch, pool, size)
    finally:
        pool.shutdown(cancel_futures=True)
