"""A fresh fit, with what its summary needs to know of the rows."""

from dataclasses import replace
from typing import Any

from deconfuse.analysis.relations import relations
from deconfuse.analysis.switches import switching_column
from deconfuse.model import fitting
from deconfuse.model.updating import with_history
from deconfuse.tables.columns import Columns


def fit(columns: Columns, *arguments: Any) -> fitting.Fit:
    """The arguments are those of `model.fitting.fit`."""
    model, found = with_history(fitting.fit(columns, *arguments), columns)
    switch, related = switching_column(model, columns), relations(model, columns, found)
    diagnostics = replace(model.diagnostics, switching_column=switch, relations=related)
    return fitting.Fit(replace(model, diagnostics=diagnostics), found)
