"""Predictions given a context: other rows of the same groups or sequences, whose targets are known."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice, Notices
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.assignment import Prediction, assign
from deconfuse.model.reading import read
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.columns import Columns, hint, require
from deconfuse.tables.observations import Observations, group_codes, times_of

if TYPE_CHECKING:
    from deconfuse.model.fitted import Model


def read_context(model: "Model", context: Columns) -> tuple[Floats, Observations]:
    require(context, model.roles.features, "the context")
    return read(model.encoder, model.roles, context, model.observe(context, "the context"))[1:]


def joint_groups(name: str | None, columns: Columns, context: Columns, n: int) -> Ints:
    """(n,) codes for the rows of `columns` and then of `context`. Without groups, all rows are one."""
    if name is None or (name not in columns and name not in context):
        return np.zeros(n, dtype=np.intp)
    if name not in columns or name not in context:
        raise InputError(
            f"The groups ({name!r}) are in only one of the data and the context. Give both or neither."
        )
    ids = columns[name], context[name]
    return group_codes(np.concatenate(ids, dtype=None if ids[0].dtype.kind == ids[1].dtype.kind else object))


def predict_in_context(
    model: "Model", columns: Columns, x: Floats, domain: Ints | None, context: Columns
) -> Prediction:
    """Assign the rows, as rows without a target, together with those of the context."""
    context_x, seen = read_context(model, context)
    n = len(x)
    group = joint_groups(model.roles.group, columns, context, n + len(context_x))
    both = Observations(
        y=np.concatenate([np.full((n, seen.y.shape[1]), np.nan), seen.y]),
        group=group,
        weight=None if seen.weight is None else np.concatenate([np.ones(n), seen.weight]),
        n_classes=seen.n_classes,
        stray=None if seen.stray is None else np.pad(seen.stray, (n, 0)),
    )
    if domain is not None:
        domain = np.pad(domain, (0, len(context_x)))
    found = assign(model.mixture, np.concatenate([x, context_x]), both, domain)
    notices = seen.notices + uninformed_groups("target", group[:n], group[both.has_target])
    answers = None if found.answers is None else found.answers[:n]
    return Prediction(found.domain[:n], found.probabilities[:n], found.expected[:n], notices, answers=answers)


def uninformed_groups(evidence: str, asked: Ints, informed: Ints) -> Notices:
    """The notice that counts the rows of whose group the context says nothing, if there are any."""
    count = int((~np.isin(asked, informed)).sum())
    kind = "The context has no {} for the group of {count} row{s}."
    return (Notice(kind, (evidence,), count),) if count else ()


def forecast(
    model: "Model", columns: Columns, context: Columns | None, gate: Floats
) -> tuple[Floats, Notices]:
    """(rows, domains) probabilities along an order, given earlier targets: the context's, or the fit's.

    They are the `gate`'s where nothing earlier is known.
    """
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
        x, seen = read_context(model, context)
        group = joint_groups(model.roles.group, columns, context, size + len(x))
    track = Track(model.mixture, x, replace(seen, group=group[size:], borders=borders))
    return track.forecast(group[:size], times_of(model.roles, columns)).T, seen.notices
