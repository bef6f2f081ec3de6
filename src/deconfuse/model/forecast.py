"""The domains of new rows, from the targets before them: those of a context, or of the rows last fitted."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.reading import read
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.columns import Columns, hint, n_rows, require
from deconfuse.tables.observations import Observations, times_of

if TYPE_CHECKING:
    from deconfuse.model.fitted import Model


def forecast(
    model: "Model", columns: Columns, context: Columns | None, gate: Floats
) -> tuple[Floats, tuple[Notice, ...]]:
    """(rows, domains), which are the gate's where nothing earlier is known."""
    name, chain, size = model.roles.order, model.mixture.chain, len(gate)
    if name is None or chain is None or not model.mixture.persistent or not size:
        return gate, ()
    if context is not None and (name not in columns or name not in context):
        raise InputError(
            f"The context tells only of later rows. Give the data and the context their {name!r}."
        )
    if name not in columns:
        return gate, ()
    before = (hint(columns[name], "borders") or Borders()).before
    borders = Borders(None if model.roles.group in columns else before or chain.end)
    x: Floats
    group: Ints
    if context is None:
        x, seen = np.empty((0, 0)), Observations(np.empty((0, 1)), order=np.empty(0))
        group = np.zeros(size, np.intp)
    else:
        require(context, model.roles.features, "the context")
        _, x, seen = read(model.encoder, model.roles, context, model.observe(context, "the context"))
        group = model.joint_groups(columns, context, size + n_rows(context))
    track = Track(model.mixture, x, replace(seen, group=group[size:], borders=borders))
    return track.foreseen(group[:size], times_of(model.roles, columns)).T, seen.notices
