"""The plot of the domains along the order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from deconfuse.analysis.subsample import sample_of
from deconfuse.core.errors import InputError
from deconfuse.model.spells import is_dated
from deconfuse.report import plot
from deconfuse.report.study import Study
from deconfuse.tables.observations import group_codes, times_of

WIDE = (10.0, 3.4)  # inches
# The strip has about as many cells as a screen has room for, and a lane for each of this many sequences.
CELLS, LANES = 800, 12
# Its share of the height, under the points.
STRIP = 0.14


def timeline(ax: Axes, study: Study, target: int = 0) -> None:
    """The target's values above a strip of the domains. Labels and several sequences have only the strip."""
    roles, columns, found = study.model.roles, study.columns, study.found
    if roles.order not in columns or roles.order is None:
        raise InputError("There is no order to draw along. Fit with order_column, and give that column.")
    time = times_of(roles, columns)
    sequence = group_codes(columns[roles.group]) if roles.group in columns else np.zeros(len(time), np.intp)
    lanes, low, high = sample_of(np.unique(sequence), LANES), time.min(), time.max() + (np.ptp(time) == 0)
    cells = np.linspace(low, high, CELLS)
    strip = [_lane(time[own], found.domain[own], cells) for own in (sequence == lane for lane in lanes)]
    alone = len(lanes) == 1 and study.model.classes is None
    if alone:
        sample = study.sample
        y, size = sample.y[:, target], float(np.clip(300 / np.sqrt(len(sample.rows)), 3, 20))
        for k in np.unique(sample.domain):
            own, style = sample.domain == k, {"color": plot.COLOURS[k], "label": f"domain {k}"}
            ax.scatter(
                time[sample.rows[own]], y[own], size, linewidths=0, alpha=0.6, rasterized=True, **style
            )
        bottom, top = ax.get_ylim()
        ends = bottom - STRIP * (top - bottom), bottom
    else:
        for k in np.unique(found.domain):
            ax.plot([], [], "s", color=plot.COLOURS[k], label=f"domain {k}")
        ends, top = (len(lanes) - 0.5, -0.5), -0.5
        names = (
            []
            if roles.group not in columns
            else [columns[roles.group][(sequence == g).argmax()] for g in lanes]
        )
        ax.set_yticks(range(len(names)), [plot.shortened(str(name), plot.MAX_TICK_LETTERS) for name in names])
    ax.imshow(strip, aspect="auto", interpolation="nearest", extent=(low, high, *ends))
    ax.set(xlim=(low, high), ylim=(ends[0], top))
    if is_dated(roles, columns):
        ax.xaxis.set_major_locator(locator := AutoDateLocator())
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    plot.finish(ax, roles.order, roles.target[target] if alone else roles.group or "")


def _lane(time: np.ndarray, domain: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """(cells, 3) the mean colour of each cell's rows, or of the row before it. White beyond the sequence."""
    order = np.argsort(time, kind="stable")
    time, colours = time[order], np.array([to_rgb(colour) for colour in plot.COLOURS])[domain[order]]
    last = time.searchsorted(cells, "right").clip(1)
    first = np.minimum(np.append(0, last[:-1]), last - 1)
    sums = np.vstack([np.zeros(3), colours.cumsum(axis=0)])
    mean = ((sums[last] - sums[first]) / (last - first)[:, None]).clip(0, 1)
    return np.where(((cells < time[0]) | (cells - np.ptp(cells) / CELLS > time[-1]))[:, None], 1, mean)
