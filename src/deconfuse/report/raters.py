"""The plot of raters."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from deconfuse.report.plot import COLOURS, INK, finish
from deconfuse.report.study import Study
from deconfuse.tables.columns import Columns


def raters(ax: Axes, table: Columns, study: Study) -> None:
    assert study.model.classes is not None
    places, labels = np.array([table["leaning"], table["error_rate"]]), study.model.classes.labels
    size = float(np.clip(300 / np.sqrt(places.shape[1]), 5, 45))
    for k in np.unique(table["domain"]):
        own = places[:, (table["domain"] == k) & ~table["spammer"]]
        ax.scatter(
            own[0],
            own[1],
            s=size,
            color=COLOURS[k],
            alpha=0.7,
            linewidths=0,
            label=f"domain {k}",
            rasterized=True,
        )
    if table["spammer"].any():
        ax.scatter(
            places[0, table["spammer"]],
            places[1, table["spammer"]],
            s=size,
            color=INK,
            marker="x",
            label="spammer",
            rasterized=True,
        )
    ax.set_ylim(0, 1.1 * places[1].max() + 0.01)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    finish(
        ax,
        f"leaning towards {labels[1]}" if len(labels) == 2 else "leaning towards the favourite label",
        "error rate",
    )
