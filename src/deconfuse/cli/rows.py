"""The files of a fit that list rows and groups, written down the table a part at a time."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deconfuse.cli.data import Results
from deconfuse.cli.output import Format, write_table, writing
from deconfuse.cli.results import assignment_columns
from deconfuse.core.rows import Ints
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading.table import Table, stacked, taken

ROWS_FILE, GROUPS_FILE, MISFITS_FILE = "assignments", "groups", "misfits"
# They are sorted in memory, and nobody reads further down.
MOST_MISFITS = 100_000

_GROUP_COLUMNS = ("n_rows", "domain", "domain_probability", "n_rows_fitting_no_domain")
_EACH = "domain_probability_"  # and a domain's number
_NOT_FOR_ROWS = (_EACH, "outlier_score", "n_rows", "n_rows_fitting_no_domain")


class Misfits(NamedTuple):
    own: Columns
    added: Columns

    def worst(self) -> "Misfits":
        rows = np.argsort(-self.added["outlier_score"], kind="stable")[:MOST_MISFITS]
        return Misfits(taken(self.own, rows), taken(self.added, rows))


def describe(found: Assignment, model: Model) -> Columns:
    """All that the files say of each row. Only the first row of a group has its `n_rows`."""
    columns = assignment_columns(found, model) | {"outlier_score": found.outlier_score}
    if found.group is None:
        return columns
    _, first, sizes = np.unique(found.group, return_index=True, return_counts=True)
    n_rows = np.zeros(len(found.group), int)
    n_rows[first] = sizes
    unfitted = np.bincount(found.group, found.fits_no_domain).astype(int)[found.group]
    each = {f"{_EACH}{k}": values for k, values in enumerate(found.probabilities.T)}
    return columns | each | {"n_rows": n_rows, "n_rows_fitting_no_domain": unfitted}


def write_rows(folder: Path, suffix: str, form: Format, results: Results, group: str | None) -> Misfits:
    """Groups come in order of first appearance, and misfits worst first."""
    misfits: list[Misfits] = []
    with ExitStack() as stack:
        names = (ROWS_FILE,) if group is None else (ROWS_FILE, GROUPS_FILE)
        writers = [stack.enter_context(writing(folder / (name + suffix), form)) for name in names]
        for parts, unfitted in results.beside_rows(partial(_part, form, group)):
            for write, part in zip(writers, parts, strict=True):
                write(part)
            misfits = [_joined([*misfits, unfitted])]
    if len(misfits[0].added["domain"]):
        write_table(folder / (MISFITS_FILE + suffix), *misfits[0], form)
    return misfits[0]


def _joined(parts: list[Misfits]) -> Misfits:
    return Misfits(*(stacked(side) for side in zip(*parts, strict=True))).worst()


def _part(
    form: Format, group: str | None, table: Table, found: Columns, places: Ints
) -> tuple[list[Any], Misfits]:
    own = form.cells(table)
    added = {name: values for name, values in found.items() if not name.startswith(_NOT_FOR_ROWS)}
    tables = [form.part(own, added)]
    if group is not None:
        sides = (
            {group: own[group]},
            {name: found[name] for name in (*_GROUP_COLUMNS, *(n for n in found if n.startswith(_EACH)))},
        )
        tables.append(form.part(*(taken(side, found["n_rows"] > 0) for side in sides)))
    rows = added.pop("fits_no_domain")
    added |= {"outlier_score": found["outlier_score"], "row_number": places + 1}
    return tables, Misfits(taken(own, rows), taken(added, rows))
