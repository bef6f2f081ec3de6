"""A fit on Dask data frames or arrays: on the current client's cluster, or else a partition at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Real
from operator import methodcaller
from typing import Any, Self

import dask
import dask.array
import numpy as np

from deconfuse.analysis import fitting as analysed
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.core.settings import Progress
from deconfuse.large import fitting
from deconfuse.large.sample import Plan, survey
from deconfuse.large.shards import Answers, in_order
from deconfuse.large.workers import Threads, Workers, scratch_folder, threads
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.model.options import Options
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading.table import Table
from deconfuse.tables.roles import Roles

# From one partition of each argument to its columns, their roles and whatever else the front keeps.
Tabulate = Callable[..., tuple[Columns, Roles, Any]]


@dataclass(frozen=True)
class Partition:
    columns: Columns
    roles: Roles
    layout: Any

    @classmethod
    def of(cls, tabulate: Tabulate, **arguments: Any) -> Self:
        return cls(*tabulate(**arguments))

    def read(self) -> Table:
        return Table("the data", self.columns, [])


def fit(
    tabulate: Tabulate,
    arguments: dict[str, Any],
    options_of: Callable[[Any], Options],
    progress: Progress | None,
) -> tuple[Model, Any, Any, Sequence[object]]:
    """The model, the layout that `tabulate` gives last, each row's domain as a Dask array, and notices."""
    given = {
        n: _partitions(n, value) for n, value in arguments.items() if not isinstance(value, str | Real | None)
    }
    if len({len(parts) for parts in given.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(parts)}" for name, parts in given.items())
        raise InputError(f"The partitions differ in number: {sizes}. Take them all from one Dask data frame.")
    tables = [
        dask.delayed(Partition.of)(tabulate, **arguments | dict(zip(given, parts, strict=True)))
        for parts in zip(*given.values(), strict=True)
    ]
    with _placed(tables) as (workers, partitions):
        [(roles, layout)] = workers.gather(_roles, partitions[:1])
        options = options_of(layout)
        labelled = options.kind == "classification"
        others = tuple(name for name, _ in roles.listed() if name not in (*roles.target, roles.group))
        levelled = labelled or options.family == "ordinal"
        labels = (*(roles.target if levelled else ()), *filter(None, [roles.known]))
        size = fitting.sample_size(options, labelled, len(roles.listed()))
        pieces, sample = survey(workers, partitions, Plan(size, roles.target, roles.group, others, labels))
        work = partial(analysed.fit, sample.columns, roles, options)
        model, _, answers = fitting.fit(pieces, sample, _as_given, roles, options, work, _domain, progress)
        return model, layout, _labels(answers), answers.notices


def _partitions(name: str, value: Any) -> list[Any]:
    if not dask.is_dask_collection(value):
        raise InputError(f"X is a Dask collection and {name} is not. Take both from one Dask data frame.")
    if isinstance(value, dask.array.Array):
        return value.rechunk(dict.fromkeys(range(1, value.ndim), -1)).to_delayed().ravel().tolist()
    # Dask would optimise X and y separately, and might then join their files into different partitions.
    return value.to_delayed(optimize_graph=False)


@contextmanager
def _placed(tables: Sequence[Any]) -> Iterator[tuple[Workers, list[Any]]]:
    try:
        from distributed import default_client

        client = default_client()
    except (ImportError, ValueError):
        client = None
    if client is None:
        with scratch_folder() as scratch, threads(scratch) as workers:
            yield workers, workers.keep(methodcaller("compute", scheduler="sync"), tables)
    else:
        from deconfuse.large.cluster import Cluster

        yield Cluster(client), client.compute(tables)


def _roles(partition: Partition) -> tuple[Roles, Any]:
    return partition.roles, partition.layout


def _as_given(table: Table) -> tuple[Columns, list[Notice]]:
    return table.columns, []


def _domain(found: Assignment, model: Model) -> Columns:
    return {"domain": found.domain.astype(np.int8)}


def _in_order(found: Columns) -> Ints:
    return in_order(found)["domain"]


def _labels(answers: Answers) -> Any:
    """Each row's domain as a Dask array.

    On a cluster it stays there. Otherwise it is read into memory, since the scratch folder is about to go.
    """
    workers = answers.workers
    if isinstance(workers, Threads):
        return dask.array.concatenate(list(map(dask.array.from_array, workers.map(_in_order, answers.parts))))
    kept = workers.keep(_in_order, answers.parts)
    sizes = workers.gather(len, kept)  # this also waits, so that the fit leaves no work running
    blocks = [dask.array.from_delayed(part, (size,), np.int8) for part, size in zip(kept, sizes, strict=True)]
    return dask.array.concatenate(blocks)
