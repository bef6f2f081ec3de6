"""What a ranker says of the options in a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.core.chunks import Chunk, map_chunks
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notices
from deconfuse.core.rows import Floats, Ints, Rows, first_rows
from deconfuse.experts.mixture import Mixture
from deconfuse.model.assignment import Prediction
from deconfuse.model.context import joint_groups, read_context, uninformed_groups
from deconfuse.model.fitted import Model
from deconfuse.model.options import Options
from deconfuse.tables.choices import choice_sets
from deconfuse.tables.columns import Columns, require


@dataclass(frozen=True)
class Ranking(Prediction):
    """`expected` (rows, 1) is the score. It and `choice` are those of one domain, or averaged."""

    choice: Floats  # (rows,) the probability of being chosen within the item
    scores: Floats  # (rows, K) under each domain
    choices: Floats  # (rows, K)


def check_ranker(options: Options) -> None:
    if options.estimator is not None or options.solver != "search":
        raise InputError(
            "A ranker has linear, smooth or network experts, and the default solver. "
            "Give expert='linear', 'smooth' or 'network', and leave out solver."
        )
    if options.random_effects == "intercept":
        raise InputError(
            "An intercept adds the same to every option, so it cannot change a choice. "
            "Give random_effects 'auto', None, or the columns whose coefficients vary between groups."
        )
    allowed = ("gate", "gate_only", "shared", "random_effects", "criterion")
    options.refuse_regression_options("A ranker", "use regression", ("auto",), allowed)


def rank(
    model: Model,
    columns: Columns,
    domain: ArrayLike | None = None,
    context: Columns | None = None,
    own_targets: bool = False,
) -> Ranking:
    """The choices in `context`, or with `own_targets` those in `columns`, tell each group's tastes."""
    require(columns, [model.roles.item or ""], "the data")
    if own_targets:
        x, seen = model.read(columns)
        y, weight, notices = np.where(seen.used[:, None], seen.y, 0), seen.weight, seen.notices
    else:
        (x, notices), weight = model.encode(columns), None
        y = np.zeros((len(x), 1))
    n, (group, item) = len(x), choice_sets(columns, model.roles)
    rows = Rows(x, y, group, None if weight is None else np.where(weight > 0, weight, 1), item=item)
    if context is not None:
        rows, more = _with_context(model, columns, rows, context)
        notices = tuple(dict.fromkeys(notices + more))
    proba, scores, choices = (values[:n] for values in _under_each_domain(model.mixture, rows))
    chosen: Ints = proba.argmax(axis=1) if domain is None else model.checked_domains(domain, n)
    share = proba if domain is None else np.eye(model.n_domains)[chosen]
    score, choice = ((share * values).sum(axis=1) for values in (scores, choices))
    return Ranking(chosen, proba, score[:, None], notices, choice, scores, choices)


def _with_context(model: Model, columns: Columns, rows: Rows, context: Columns) -> tuple[Rows, Notices]:
    """Append the context's rows. Its items count as other items, even where their ids are the same."""
    x, seen = read_context(model, context)
    n, earlier = len(rows.x), seen.rows(x)
    assert earlier.item is not None
    group = joint_groups(model.roles.group, columns, context, n + len(x))
    item = np.r_[rows.item, n + earlier.item]
    group = np.r_[group[:n], group[n:][seen.used]]
    group = group[first_rows(item)][np.unique(item, return_inverse=True)[1]]
    weight = None if earlier.weight is None else np.r_[np.ones(n), earlier.weight]
    both = Rows(np.vstack([rows.x, earlier.x]), np.vstack([rows.y, earlier.y]), group, weight, item=item)
    return both, seen.notices + uninformed_groups("choice", group[:n], group[n:])


def _under_each_domain(mixture: Mixture[Any], rows: Rows) -> list[Floats]:
    """Three arrays (rows, K): the domain's probability, the option's score, and its probability."""

    def answer(chunk: Chunk) -> Floats:
        experts = mixture.experts
        members, offset = chunk.to_rows(mixture.responsibilities(chunk)), experts.evaluate(chunk).offset
        return np.array([members.T, experts.predict(chunk, offset)[0, :, 0].T, experts.choice_proba(chunk)])

    order, found = rows.order_by_group(), np.empty((3, len(rows.x), mixture.n_domains))
    if len(rows.x):
        found[:, order] = np.concatenate(
            map_chunks(answer, Chunk.of(rows, order).split(), remember=False), axis=1
        )
    return list(found)
