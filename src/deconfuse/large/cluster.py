"""Workers on a Dask cluster. All that they hold comes from tasks, so Dask redoes what a lost worker had."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from deconfuse.core.errors import InputError, MissingExtraError
from deconfuse.large.workers import TO, Workers
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading.table import stacked, taken

try:
    import distributed
    from dask.utils import funcname
except ImportError:
    raise MissingExtraError("A scheduler needs Dask. Run: pip install 'deconfuse[dask]'") from None

T = TypeVar("T")

# Rows are sent on in rounds of this many ways, so that tasks grow with the parts and not with their square.
WAYS = 16
# A scheduler that is up answers at once, while workers may still be starting.
CONNECT_SECONDS, WORKER_SECONDS = 10, 120
# Room for all the arrays of one chunk, in blocks that are small enough to come from the heap.
ROOM_BYTES, BLOCK_BYTES = 32_000_000, 120_000

_thread = threading.local()


@dataclass(frozen=True)
class Cluster:
    client: Any

    def map(self, function: Callable[..., T], *items: Sequence[Any]) -> Iterator[T]:
        futures = deque(self.keep(function, *items))
        while futures:
            yield futures.popleft().result()

    def gather(self, function: Callable[..., T], *items: Sequence[Any]) -> list[T]:
        return self.client.gather(self.keep(function, *items))

    def keep(self, function: Callable[..., Any], *items: Sequence[Any], **where: Any) -> list[Any]:
        roomy = partial(_with_room, function)
        return self.client.map(roomy, *items, key=funcname(function), pure=False, **where)

    def exchange(self, count: int, function: Callable[..., Columns], *items: Sequence[Any]) -> list[Any]:
        # A pass waits for its busiest worker, and Dask would leave each part where most of its rows are.
        homes = [worker for worker, threads in self.client.nthreads().items() for _ in range(threads)]
        homes = [homes[i] for i in np.arange(count) * len(homes) // count] if homes else [None] * count
        return self._sent(self.keep(function, *items), 0, count, homes)

    def _sent(self, parts: list[Any], low: int, high: int, homes: list[Any]) -> list[Any]:
        """One part for each number from `low` up to `high`, which are all that the rows of `parts` have."""
        if high - low == 1:
            return self.keep(stacked, [parts], workers=homes[low], allow_other_workers=bool(homes[low]))
        sent = []
        for a, b in pairwise(np.linspace(low, high, min(WAYS, high - low) + 1).astype(int).tolist()):
            parcels = self.keep(_between, parts, [a] * len(parts), [b] * len(parts))
            if b - a > 1:
                parcels = self.keep(stacked, [parcels[i : i + WAYS] for i in range(0, len(parcels), WAYS)])
            sent += self._sent(parcels, a, b, homes)
        return sent


def _with_room(function: Callable[..., T], *arguments: Any) -> T:
    """Dask has glibc return freed memory at once, and fetching it anew makes a pass four times as slow.

    The allocator cannot return what lies below a block in use, so that space serves array after array.
    """
    _thread.roof = [np.empty(BLOCK_BYTES, np.uint8) for _ in range(ROOM_BYTES // BLOCK_BYTES)][-1]
    return function(*arguments)


def _between(columns: Columns, low: int, high: int) -> Columns:
    return taken(columns, np.flatnonzero((low <= columns[TO]) & (columns[TO] < high)))


@contextmanager
def cluster(address: str) -> Iterator[Workers]:
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach the scheduler at {address} ({error}). Check the address, such as "
            "tcp://host:8786, or leave out --scheduler to work on this machine."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"The scheduler at {address} has no workers. Start some.") from None
        try:
            yield Cluster(client)
        except (CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError) as error:
            raise OSError(f"The cluster at {address} failed ({error}). See its logs.") from None
