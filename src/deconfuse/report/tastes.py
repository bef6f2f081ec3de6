"""A ranker's part of the page: what each domain prefers, and the items on which they part."""

import numpy as np
from matplotlib.axes import Axes

from deconfuse.analysis.tastes import PartWorths, part_worths
from deconfuse.core.errors import InputError
from deconfuse.core.rows import first_rows
from deconfuse.model.choices import rank
from deconfuse.model.fitted import Model
from deconfuse.report import plot
from deconfuse.report.study import SAMPLE_ROWS, Study
from deconfuse.report.tables import MAX_INPUTS, Cell, Table, data_cell
from deconfuse.tables.choices import choice_sets
from deconfuse.tables.columns import require

MAX_PANELS = 6
MAX_OPTIONS = 12  # in the table of items


def along(model: Model, name: str | None) -> PartWorths:
    """By default, the input that moves the scores most."""
    if not (found := {own.name: own for own in part_worths(model)}):
        raise InputError("No input can be drawn: it takes a number or a category in which options differ.")
    require(found, [name := name or next(iter(found))], "the inputs that can be drawn")
    return found[name]


def worths(ax: Axes, own: PartWorths) -> None:
    levels, scores = own.values.dtype == object, own.scores
    shown = np.sort(np.argsort(-np.abs(scores).max(axis=1), kind="stable")[: plot.MAX_BARS])
    for k, colour in zip(range(scores.shape[1]), plot.COLOURS, strict=False):
        if levels:
            ax.plot(scores[shown, k], range(len(shown)), "D", color=colour, markersize=5, label=f"domain {k}")
        else:
            ax.plot(own.values, scores[:, k], color=colour, label=f"domain {k}")
    if levels:
        ax.set_yticks(
            range(len(shown)), [plot.shortened(name, plot.MAX_TICK_LETTERS) for name in own.values[shown]]
        )
        ax.grid(axis="y", color="#eeeeee")
    plot.finish(ax, *(("score", own.name) if levels else (own.name, "score")))


def disputed(study: Study) -> Table:
    """The options of the items whose likeliest choice depends most on the domain."""
    model, roles = study.model, study.model.roles
    item = choice_sets(study.columns, roles)[1]
    rows = np.flatnonzero(item % (len(item) // SAMPLE_ROWS + 1) == 0)
    choices = rank(model, {name: values[rows] for name, values in study.columns.items()}).choices
    doubt = np.bincount(item[rows], np.ptp(choices, axis=1)).round(9)
    # Items of equal doubt are mostly one question put to several people.
    worst = first_rows(-doubt)[:MAX_OPTIONS]
    worst = worst[: max(np.searchsorted(np.bincount(item)[worst].cumsum(), MAX_OPTIONS, "right"), 1)]
    listed = np.concatenate([np.flatnonzero(item[rows] == one) for one in worst])[:MAX_OPTIONS]
    names = [roles.item or "", *model.expert_inputs[:MAX_INPUTS]]
    return Table(
        [*names, *(f"domain {k}" for k in range(model.n_domains))],
        [
            [*(data_cell(study, name, rows[i]) for name in names), *(Cell(f"{p:.0%}") for p in choices[i])]
            for i in listed
        ],
    )
