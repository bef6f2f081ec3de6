"""DATA that is too large for memory, or is on a cluster."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from deconfuse.cli.data import Data, Describe, Fitting, Held, Results
from deconfuse.cli.inputs import model_columns
from deconfuse.cli.plans import Afresh, FromModel
from deconfuse.cli.selection import names
from deconfuse.cli.terminal import progress_bar, tell
from deconfuse.columns import Columns
from deconfuse.large import fitting
from deconfuse.large.answer import Answer
from deconfuse.large.messages import numbering
from deconfuse.large.sample import Plan, survey
from deconfuse.large.shards import Pieces
from deconfuse.large.workers import Workers, scratch_folder, threads
from deconfuse.model import Model, classifies
from deconfuse.reading import ReadOptions, Table
from deconfuse.reading.pieces import Piece, cut


@dataclass(frozen=True)
class Streamed:
    table: Table  # the first rows
    workers: Workers
    pieces: list[Piece]

    def answer(self, model: Model, function: Callable[[Columns], Answer]) -> Results:
        group = model.roles.group if model.roles.group in model_columns(self.table, model.roles) else None
        pieces = Pieces.counted(self.workers, self.pieces)
        tell(pieces.notices)
        prepare = partial(model_columns, roles=model.roles, quiet=True)
        return pieces.shards(prepare, group, fitting.width_of(model)).answer(function)

    def fitting(self, plan: Afresh | FromModel, describe: Describe) -> Fitting:
        assert isinstance(plan, Afresh)
        with progress_bar("Drawing a sample"):
            pieces, sample = survey(self.workers, self.pieces, self._sampling(plan))
        tell(pieces.notices)
        table = replace(self.table, columns=sample.columns)
        with numbering(sample.rows):
            prepared = plan.prepare(table)
        roles = prepared.selection.roles
        prepare = partial(model_columns, roles=roles, quiet=True)
        run = partial(fitting.fit, pieces, sample, prepare, roles, prepared.work, describe)
        return Fitting(
            table, None if table.n_rows == pieces.n_rows else sample.rows, pieces.n_rows, prepared, run
        )

    def _sampling(self, plan: Afresh) -> Plan:
        table, request = self.table, plan.request

        def resolved(*given: str | None) -> tuple[str, ...]:
            return table.resolve(filter(None, given))

        target, group, known = names(table, request.target), resolved(request.group), resolved(request.known)
        wanted = (
            *(names(table, request.features) or table.columns),
            *names(table, sum(plan.options.columns.values(), ())),
            *resolved(request.weight, request.known, request.offset, request.trials),
        )
        others = tuple(sorted(set(wanted) - {*target, *group, *names(table, request.ignore)}))
        labelled = classifies(request.kind, {name: table.columns[name] for name in target})
        size = fitting.sample_size(plan.options, labelled, len(table.columns))
        return Plan(size, target, next(iter(group), None), others, known + (target if labelled else ()))


@contextmanager
def streamed(path: Path, reading: ReadOptions, scheduler: str | None) -> Iterator[Data]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            # A job queue's polite kill must not leave gigabytes behind.
            before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        if scheduler is None:
            scratch = stack.enter_context(scratch_folder())
            workers = stack.enter_context(threads(scratch))
        else:
            from deconfuse.large.cluster import cluster

            scratch, workers = None, stack.enter_context(cluster(scheduler))
        pieces, first = cut(path, reading, scratch)
        if len(pieces) == 1 and scheduler is None:  # its format cannot be cut, and all of it has been read
            tell(first.notices)
            yield Held(first)
        else:
            yield Streamed(first, workers, pieces)
