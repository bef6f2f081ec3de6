"""What a ranker says of the options in a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.core.chunks import Chunk, map_chunks
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.experts.mixture import Mixture
from deconfuse.model.assignment import Prediction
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
    able = ("gate", "gate_only", "shared", "random_effects", "criterion")
    options.refuse_statistics("A ranker", "use regression", ("auto",), able)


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
        (x, notices), weight = model._encode(columns), None
        y = np.zeros((len(x), 1))
    n, (group, item) = len(x), choice_sets(columns, model.roles)
    rows = Rows(x, y, group, None if weight is None else np.where(weight > 0, weight, 1), item=item)
    if context is not None:
        rows, more = _with_context(model, columns, rows, context)
        notices = tuple(dict.fromkeys(notices + more))
    members, scores, choices = (values[:n] for values in _under_each_domain(model.mixture, rows))
    chosen: Ints = members.argmax(axis=1) if domain is None else model._domains(domain, n)
    share = members if domain is None else np.eye(model.n_domains)[chosen]
    score, choice = ((share * values).sum(axis=1) for values in (scores, choices))
    return Ranking(chosen, members, score[:, None], notices, choice, scores, choices)


def _with_context(
    model: Model, columns: Columns, rows: Rows, context: Columns
) -> tuple[Rows, tuple[Notice, ...]]:
    """The context's rows follow the table's. Its items are other ones, whatever their ids."""
    require(context, model.roles.features, "the context")
    x, seen = model.grouped_by(model.roles.group if model.roles.group in context else None).read(context)
    n, told = len(rows.x), seen.rows(x)
    assert told.item is not None
    group = model.joint_groups(columns, context, n + len(x))
    item = np.r_[rows.item, n + told.item]
    group = np.r_[group[:n], group[n:][seen.used]]
    group = group[np.unique(item, return_index=True)[1]][np.unique(item, return_inverse=True)[1]]
    weight = None if told.weight is None else np.r_[np.ones(n), told.weight]
    both = Rows(np.vstack([rows.x, told.x]), np.vstack([rows.y, told.y]), group, weight, item=item)
    uninformed = int((~np.isin(group[:n], group[n:])).sum())
    lacking = Notice("The context has no choice for the group of {count} row{s}.", count=uninformed)
    return both, seen.notices + (lacking,) * bool(uninformed)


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
