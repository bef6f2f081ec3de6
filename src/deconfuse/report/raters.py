"""The plot of raters."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from deconfuse.report.plot import COLOURS, INK, finish
from deconfuse.report.study import Study
from deconfuse.tables.columns import Columns


def raters(ax: Axes, table: Columns, study: Study) -> None:
    assert study.model.classes is not None
    x, y, spammer = table["leaning"], table["error_rate"], table["spammer"]
    scatter = partial(ax.scatter, s=float(np.clip(300 / np.sqrt(len(x)), 5, 45)), rasterized=True)
    for k in np.unique(table["domain"]):
        own = (table["domain"] == k) & ~spammer
        scatter(x[own], y[own], color=COLOURS[k], alpha=0.7, linewidths=0, label=f"domain {k}")
    if spammer.any():
        scatter(x[spammer], y[spammer], color=INK, marker="x", label="spammer")
    ax.set_ylim(0, 1.1 * y.max() + 0.01)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    labels = study.model.classes.labels
    finish(ax, f"leaning towards {labels[1] if len(labels) == 2 else 'the favourite label'}", "error rate")
