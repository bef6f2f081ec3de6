"""The plots. Each draws on the axes that it is given, and none touches pyplot."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from deconfuse.analysis.explain import Explanation
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats
from deconfuse.model.exposure import rate_in_words
from deconfuse.model.fitted import Model
from deconfuse.report.curves import blend, curves
from deconfuse.report.study import Axis, Study

# Okabe and Ito's come first, since they are safe for colour-blindness.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *(to_hex(colormaps[name](i)) for name in ("tab20b", "tab20") for i in (*range(0, 20, 2), 1, 5, 9)),
)
GREY, INK = "#9aa0a6", "#202124"
PANEL = (5.0, 3.6)  # inches: its text stays readable at the width of a phone
# What a panel has room for.
MAX_TARGETS = 3  # each plot takes about a tenth of a second
MAX_BARS = 16
MAX_TICKS = 8
MAX_LEGEND = 8  # domains
MAX_LETTERS = 48
MAX_TICK_LETTERS = 24  # a range of dates fits
# Points are jittered where on average TIED_ROWS share a value, by the share JITTER of the gap to the next.
TIED_ROWS, JITTER = 20, 0.3
# The scores by which K may have been chosen, the likeliest first.
SCORES = ("evidence", "held_out_log_likelihood", "bic", "log_likelihood")


def new_axes(size: tuple[float, float] = PANEL) -> Axes:
    return Figure(figsize=size, layout="constrained").subplots()


def one_model(ax: Axes, study: Study, axis: Axis, target: int = 0) -> None:
    _points(ax, axis, study.sample.y[:, target], np.ones(len(axis.x), bool), [GREY])
    _line(ax, axis, *blend(study, axis, target), INK, "one model: the average")
    frame(ax, study, axis, target, data=True)


def domains(ax: Axes, study: Study, axis: Axis, target: int = 0, data: bool = True) -> None:
    sample, found = study.sample, curves(study, axis, target, detailed=data)
    if data:
        _points(ax, axis, sample.y[:, target], ~sample.stray, np.array(COLOURS)[sample.domain[~sample.stray]])
    for k in np.flatnonzero(study.counts):
        x = found.x + (0.4 * ((k + 0.5) / len(study.counts) - 0.5) if axis.levels else 0)
        if data and axis.levels:
            ax.vlines(x, *found.band[k], color=COLOURS[k], alpha=0.5, linewidth=3)
        elif data:
            ax.fill_between(x, *found.band[k], color=COLOURS[k], alpha=0.15, linewidth=0)
        share = study.model.diagnostics.shares[k]
        _line(ax, axis, x, found.middle[k], COLOURS[k], f"domain {k}: {share:.{0 if share >= 0.01 else 1}%}")
    if data and sample.stray.any():
        x, y = axis.x[sample.stray], sample.y[sample.stray, target]
        ax.plot(x, y, "x", color=INK, markersize=3.5, markeredgewidth=0.7, label="fits none", rasterized=True)
    if not data:
        # One scale for all inputs, or the noise along an idle one would look like a finding.
        ax.update_datalim([(found.x[0], y) for y in np.quantile(sample.expected[:, target], [0.05, 0.95])])
        ax.autoscale_view()
    frame(ax, study, axis, target, data)


def groups(ax: Axes, study: Study, name: str | None = None, target: int = 0) -> None:
    traces = study.traces
    if traces is None or study.found.group is None or not study.inputs(target):
        raise InputError(
            "There is no trajectory to draw. Give groups of 3 rows or more, and a varying input."
        )
    group = study.found.group[traces.rows]
    axis = traces.axes[name or within_group_input(study, target)]
    order = np.lexsort((axis.x, group))
    starts = np.flatnonzero(np.diff(group[order])) + 1
    lines = np.split(np.column_stack([axis.x, traces.y[:, target]])[order], starts)
    domain = traces.domain[order][np.r_[0, starts]]
    for k in np.unique(domain):
        own = [lines[i] for i in np.flatnonzero(domain == k)]
        ax.add_collection(
            LineCollection(own, colors=COLOURS[k], linewidths=0.8, alpha=0.6, label=f"domain {k}")
        )
    ax.autoscale_view()
    frame(ax, study, axis, target, data=False)


def within_group_input(study: Study, target: int) -> str:
    """The first input that varies within groups. A subject's sex may matter more, but gives no trajectory."""
    traces, inputs = study.traces, [axis.name for axis in study.inputs(target)]
    if traces is None or study.found.group is None:
        return inputs[0]
    same_group = np.diff(study.found.group[traces.rows]) == 0
    return next(
        (n for n in inputs if np.nansum(np.abs(np.diff(traces.axes[n].x))[same_group]) > 0), inputs[0]
    )


def labels(ax: Axes, study: Study) -> None:
    classes, sample, k = study.model.classes, study.sample, study.model.n_domains
    assert classes is not None
    counts = np.zeros((len(classes), k))
    np.add.at(counts, (sample.y[:, 0].astype(int), sample.domain), 1)
    counts *= study.counts / counts.sum(axis=0).clip(1)
    shown = _largest(counts)
    shown = shown[np.lexsort((-counts[shown].sum(axis=1), counts[shown].argmax(axis=1)))]
    _bars(ax, [classes.labels[i] for i in shown], counts[shown])
    finish(ax, "rows" + _of_all(shown, counts, "labels"), study.model.roles.target[0])


def explanation(ax: Axes, found: Explanation) -> None:
    counts = np.array(found.counts)
    shown = _largest(counts)
    _bars(ax, [found.levels[i] for i in shown], counts[shown] / counts[shown].sum(axis=1, keepdims=True))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    finish(ax, "share of rows" + _of_all(shown, counts, "values"), found.column)


def selection(ax: Axes, model: Model) -> None:
    tried, criterion = model.diagnostics.selection, model.options.criterion
    keys = [key for key in (criterion, *SCORES) if tried and key in tried[0]]
    if not keys:
        raise InputError("This fit compared no numbers of domains. Fit with n_domains='auto' or a range.")
    k, score = (np.array([row.get(key) for row in tried], float) for key in ("n_domains", keys[0]))
    distinct = np.array([row.get("conflicting") is not False for row in tried])
    ax.plot(k, score, color=GREY, linewidth=1)
    for rows, face, label in ((distinct, INK, "all conflict"), (~distinct, "white", "some do not conflict")):
        if rows.any():
            ax.plot(k[rows], score[rows], "o", color=INK, markerfacecolor=face, label=label)
    ax.axvline(model.n_domains, color=COLOURS[0], linestyle=":", label="chosen")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    finish(ax, "number of domains", keys[0].replace("_", " "))


def certainty(ax: Axes, study: Study) -> None:
    counts, edges = np.histogram(study.certainty[study.found.has_target].clip(0, 1), 10, (0, 1))
    filled = np.flatnonzero(counts)
    bars = ax.bar(edges[filled] + 0.05, counts[filled], 0.095, color=GREY)
    ax.bar_label(bars, fmt="{:,.0f}", fontsize=9)
    ax.set_xlim(min(0.5, edges[filled[0]]), 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    finish(ax, "probability of the assigned domain", "rows")


def main_axis(study: Study, name: str | None = None, target: int = 0) -> Axis:
    """The input to draw along. Images and text have no order, so the answers stand in for them."""
    if name is not None:
        return study.sample.axes[name]
    return next(iter(study.inputs(target)), Axis("the domain's answer", study.sample.expected[:, target]))


def _points(ax: Axes, axis: Axis, y: Floats, rows: np.ndarray, colours: Any) -> None:
    x, distinct = axis.x[rows], np.unique(axis.x[~np.isnan(axis.x)])
    if 1 < len(distinct) < len(x) / TIED_ROWS:
        x = x + np.diff(distinct).min() * np.random.default_rng(0).uniform(-JITTER, JITTER, len(x))
    size = float(np.clip(500 / np.sqrt(len(x) + 1), 5, 22))
    ax.scatter(x, y[rows], s=size, color=colours, alpha=0.4, linewidths=0, rasterized=True)


def _line(ax: Axes, axis: Axis, x: Floats, y: Floats, colour: str, label: str) -> None:
    ax.plot(
        x, y, "D" if axis.levels else "-", color=colour, linewidth=1.6, markersize=5, label=label, zorder=3
    )


def _bars(ax: Axes, names: list[Any], counts: Floats) -> None:
    left = counts.cumsum(axis=1) - counts
    for k in np.flatnonzero(counts.any(axis=0)):
        rows = np.flatnonzero(counts[:, k])
        ax.barh(rows, counts[rows, k], left=left[rows, k], color=COLOURS[k], label=f"domain {k}")
    ax.set_yticks(range(len(names)), [shortened(name, MAX_TICK_LETTERS) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def _largest(counts: Floats) -> np.ndarray:
    return np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_BARS])


def _of_all(shown: np.ndarray, counts: Floats, noun: str) -> str:
    return f" ({len(shown)} commonest of {len(counts):,} {noun})" if len(shown) < len(counts) else ""


def frame(ax: Axes, study: Study, axis: Axis, target: int, data: bool) -> None:
    y = study.sample.y[:, target]
    stray = study.sample.stray | np.isnan(y)  # a row may lack one of several targets
    if data and (~stray).any() and (span := np.ptp(y[~stray])):
        # One wild value must not flatten the rest. The table of misfits lists it.
        seen = y[(y >= y[~stray].min() - span / 2) & (y <= y[~stray].max() + span / 2)]
        ax.set_ylim(seen.min() - 0.05 * span, seen.max() + 0.05 * span)
    if axis.levels:
        ticks = range(0, len(axis.levels), -(-len(axis.levels) // MAX_TICKS))
        names = [shortened(axis.levels[i], MAX_TICK_LETTERS) for i in ticks]
        crowded = sum(map(len, names)) > MAX_LETTERS / 2
        ax.set_xticks(ticks, names, rotation=30 * crowded, ha="right" if crowded else "center")
    elif axis.dated:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=MAX_TICKS))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    roles = study.model.roles
    finish(ax, axis.name, roles.target[target] + rate_in_words(study.model.options.family, roles))


def finish(ax: Axes, x_name: str, y_name: str) -> None:
    ax.set_xlabel(shortened(x_name, MAX_LETTERS))
    ax.set_ylabel(shortened(y_name, MAX_LETTERS))
    ax.spines[["top", "right"]].set_visible(False)
    if 0 < len(ax.get_legend_handles_labels()[0]) <= MAX_LEGEND:
        spacing = {"handlelength": 1.2, "handletextpad": 0.4, "columnspacing": 1.0, "borderaxespad": 0.1}
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9, **spacing)


def shortened(text: Any, most: int) -> str:
    """Cut a label to `most` letters, and escape it for matplotlib.

    A dollar sign would start a formula, and a control character breaks an SVG.
    """
    text = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return (text if len(text) <= most else f"{text[: most - 1]}\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")
