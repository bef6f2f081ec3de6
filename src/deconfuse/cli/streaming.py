"""DATA that is too large for memory, or is on a cluster."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deconfuse.cli.data import Data, Describe, Fitting, Held, Results
from deconfuse.cli.inputs import Reader
from deconfuse.cli.plans import Afresh, FromModel, Prepared
from deconfuse.cli.selection import names
from deconfuse.cli.terminal import progress_bar, tell
from deconfuse.core.errors import InputError, renumbering
from deconfuse.core.notices import Notice
from deconfuse.large import fitting
from deconfuse.large.answer import Answer
from deconfuse.large.sample import Plan, Sample, survey
from deconfuse.large.sequences import bordered
from deconfuse.large.shards import Pieces
from deconfuse.large.workers import Workers, scratch_folder, threads
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import classifies
from deconfuse.model.spells import is_dated
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.cells import Cells
from deconfuse.tables.encoding.coders import CODERS, MAX_LEVELS, DateCoder, NumberCoder
from deconfuse.tables.encoding.dates import DATE_ORDERS, read_days, shown_order
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.numbers import is_number
from deconfuse.tables.encoding.parsing import Parser, parse
from deconfuse.tables.reading import ReadOptions, Table
from deconfuse.tables.reading.cutting import cut
from deconfuse.tables.reading.pieces import Piece


@dataclass(frozen=True)
class Streamed:
    table: Table  # the first rows
    workers: Workers
    pieces: list[Piece]

    def answer(self, model: Model, reader: Reader, function: Callable[[Columns], Answer]) -> Results:
        table, roles = self.table, model.roles
        table.resolve(roles.features)
        group, order = (name if name and table.find(name) else None for name in (roles.group, roles.order))
        order = order if model.mixture.persistent else None
        reader = _timed(reader, model.diagnostics.history.get("dated", False), roles.date_order)
        numbers = {parser.name for parser in reader.parsers if isinstance(parser, NumberCoder)}
        labels = {table.find(name) for name, _ in roles.listed() if name not in numbers}
        pieces = Pieces.counted(self.workers, _wanting(self._parsing_all_but(labels), reader.wanted(table)))
        tell(pieces.notices)
        roles = replace(roles, group=group, order=order)
        shards = pieces.shards(self._settled(reader, pieces), roles, fitting.width_of(model), once=True)
        return bordered(shards, model).answer(function)

    def _settled(self, reader: Reader, pieces: Pieces) -> Reader:
        """Judge each column as a whole. All pieces are read for that only if the first rows leave doubt."""
        found = ((self.table.find(parser.name), parser) for parser in reader.parsers)
        parsers = {name: parser for name, parser in found if name is not None}
        verdicts = {name: _verdict(parser, self.table.columns[name]) for name, parser in parsers.items()}
        if doubted := {name: parsers[name] for name in parsers if verdicts[name].in_doubt}:
            each = self.workers.gather(partial(_verdicts_on, doubted), pieces.pieces)
            verdicts |= {name: _overall([own[name] for own in each], pieces) for name in doubted}
        settled = [
            replace(parser, order=order)
            if isinstance(parser, DateCoder) and (order := verdicts[name].order) in DATE_ORDERS
            else parser
            for name, parser in parsers.items()
        ]
        return replace(reader, parsers=settled)

    def fitting(self, plan: Afresh | FromModel, describe: Describe) -> Fitting:
        assert isinstance(plan, Afresh)
        with progress_bar("Drawing a sample"):
            counted, sample = self._survey(self._sampling(plan))
        tell(counted.notices)
        table = Table(self.table.source, sample.columns, [])
        with renumbering(sample.rows):
            prepared = plan.prepare(table)
            reader = _reader(prepared, plan)
        counted = replace(counted, pieces=_wanting(counted.pieces, reader.wanted(table)))
        run = partial(
            fitting.fit, counted, sample, reader, reader.roles, plan.options, prepared.work, describe
        )
        return Fitting(
            table, None if table.n_rows == counted.n_rows else sample.rows, counted.n_rows, prepared, run
        )

    def _survey(self, plan: Plan) -> tuple[Pieces, Sample]:
        pieces = self._parsing_all_but({plan.group, *plan.labels, *plan.codes})
        wanted = {*self.table.columns} - {plan.group} | {*plan.target}
        counted, sample = survey(self.workers, _wanting(pieces, wanted), plan)
        # Codes such as 250.10 and V45.1 may look like numbers in some pieces, but their spelling counts.
        unlabelled = (name for name in (*plan.target, *plan.others) if name not in plan.labels)
        if codes := _codes(sample.columns, (name for name in unlabelled if name not in plan.codes)):
            return self._survey(replace(plan, codes=(*plan.codes, *codes)))
        return counted, sample

    def _parsing_all_but(self, labels: set[str | None]) -> list[Piece]:
        names = self.table.columns.keys() - labels
        return [piece.parsing(names) for piece in self.pieces]

    def _sampling(self, plan: Afresh) -> Plan:
        table, request = self.table, plan.request

        def resolved(*given: str | None) -> tuple[str, ...]:
            return table.resolve(filter(None, given))

        target, group, known = names(table, request.target), resolved(request.group), resolved(request.known)
        wanted = (
            *(names(table, request.features) or table.columns),
            *names(table, sum(plan.options.columns.values(), ())),
            *resolved(*request.others),
        )
        others = tuple(sorted(set(wanted) - {*target, *group, *names(table, request.ignore)}))
        labelled = classifies(request.kind, {name: table.columns[name] for name in target})
        size = fitting.sample_size(plan.options, labelled, len(table.columns))
        labels = known + (target if labelled or plan.options.family == "ordinal" else ())
        return Plan(size, target, next(iter(group), None), others, labels, _codes(table.columns, others))


def _wanting(pieces: list[Piece], names: set[str]) -> list[Piece]:
    return [piece.wanting(names) for piece in pieces]


class _Verdict(NamedTuple):
    """What some rows tell of their column."""

    in_doubt: bool
    order: str | None = None  # of day and month, where dates show one
    fault: Notice | None = None  # why they cannot be read at all


def _verdict(parser: Parser, values: np.ndarray) -> _Verdict:
    dated = isinstance(parser, DateCoder)
    try:
        parse(DateCoder(parser.name, DATE_ORDERS[0], []) if dated else parser, values)
    except InputError as error:
        return _Verdict(True, fault=error.notice or Notice.plain(str(error)))
    order = shown_order(values) if dated else None
    return _Verdict(dated and order is None, order)


def _verdicts_on(parsers: dict[str, Parser], piece: Piece) -> dict[str, _Verdict]:
    columns = piece.read().columns
    return {name: _verdict(parser, columns[name]) for name, parser in parsers.items()}


def _overall(verdicts: list[_Verdict], pieces: Pieces) -> _Verdict:
    if np.dot([bool(verdict.fault) for verdict in verdicts], pieces.counts) > pieces.n_rows / 2:
        at, fault = next((at, verdict.fault) for at, verdict in enumerate(verdicts) if verdict.fault)
        raise InputError(fault.renumbered(sum(pieces.counts[:at]) + np.arange(pieces.counts[at])))
    orders = {verdict.order for verdict in verdicts} & set(DATE_ORDERS)
    return _Verdict(False, orders.pop() if len(orders) == 1 else None)


def _codes(columns: Columns, names: Iterable[str]) -> tuple[str, ...]:
    """The categories among these whose labels may pass for numbers."""
    labels = (
        name for name in names if columns[name].dtype.kind == "O" and kind_of(columns[name]) == "category"
    )
    return tuple(name for name in labels if any(map(is_number, Cells.of(columns[name]).texts[:MAX_LEVELS])))


def _reader(prepared: Prepared, plan: Afresh) -> Reader:
    """It parses all rows by the conventions of the sample, as the model's encoder will."""
    selection, columns, _ = prepared
    targets = {name: columns[name] for name in selection.roles.target}
    used = np.ones(len(columns[selection.roles.target[0]]), bool)
    kinds = {name: own for name, own in selection.kinds.items() if own in ("number", "date")}
    coders = (CODERS[own].fit(name, columns[name], used) for name, own in kinds.items())
    worded = plan.options.family == "ordinal" and any(kind_of(v) != "number" for v in targets.values())
    numeric = not (worded or classifies(plan.request.kind, targets))
    reader, order = Reader.of(selection.roles, coders, numeric), selection.roles.order
    dated = is_dated(selection.roles, columns)
    return _timed(reader, dated, read_days(order, columns[order])[1] if order and dated else None)


def _timed(reader: Reader, dated: bool, date_order: str | None) -> Reader:
    """With a parser for the order, where it is no input."""
    if (name := reader.roles.order) is None or any(parser.name == name for parser in reader.parsers):
        return reader
    parser = DateCoder(name, date_order, []) if dated else NumberCoder(name, None)
    return replace(reader, parsers=[*reader.parsers, parser])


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
