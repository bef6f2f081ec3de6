"""The papers' figures, as their captions describe them. They show the first seed, good or bad."""

import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import SpectralEmbedding

from deconfuse.core.rows import Floats
from deconfuse.experiments.description import Results, Run
from deconfuse.experiments.measures import model_error
from deconfuse.experiments.methods import STAGES
from deconfuse.experiments.splits import GRID
from deconfuse.report.plot import COLOURS, GREY, INK

PANEL = (3.3, 2.7)  # inches
Y_RANGE = (-2.6, 2.6)  # of the three curves, with a margin


def curves(results: Results, labels: Sequence[str]) -> Figure:
    figure, panels = _panels(len(labels), "Grey: the true curves. Dashed: an idle network.")
    for ax, label in zip(panels, labels, strict=True):
        _answers(ax, results[label][0], label)
    return figure


def sampling(results: Results, few_groups: str, single_rows: str) -> Figure:
    figure, (few, single, slips) = _panels(3, "Grey: the true curves. Dashed: not the curve's usual network.")
    _answers(few, results[few_groups][0], few_groups)
    _answers(single, run := results[single_rows][0], single_rows)
    _frame(slips, "the network that each point goes to")
    for curve, assigned in zip(_truths(run).T, run.arrays["assigned"].reshape(-1, len(GRID)), strict=True):
        for k in np.unique(assigned):
            style = "-" if k == np.bincount(assigned).argmax() else "--"
            slips.plot(GRID, np.where(assigned == k, curve, np.nan), style, color=COLOURS[k])
    return figure


def stages(results: Results, label: str) -> Figure:
    """Of the best seed, since the paper's is an example of success."""
    run = min(results[label], key=lambda run: model_error(run).max())
    x, y, groups = run.split.train.x[:, 0], run.split.train.y, np.asarray(run.split.train.groups)
    figure, (*panels, last) = _panels(
        len(STAGES) + 1, "The best seed. A pair has its nearest network's colour."
    )
    for ax, done, answers in zip(panels, STAGES, run.arrays["stages"], strict=True):
        losses = [np.bincount(groups, (np.interp(x, GRID[:, 0], curve) - y) ** 2) for curve in answers.T]
        ax.scatter(x, y, 6, np.array(COLOURS)[np.argmin(losses, axis=0)[groups]], alpha=0.7, linewidths=0)
        _frame(ax, f"after {done:.0%} of the steps")
        ax.plot(GRID, answers)
    _frame(last, "the subjective function of one point")
    heights = np.linspace(*Y_RANGE, len(GRID))
    nearest = np.abs(heights[:, None, None] - answers).argmin(axis=2)
    last.pcolormesh(
        GRID[:, 0], heights, nearest, cmap=ListedColormap(COLOURS[: answers.shape[1]]), alpha=0.25
    )
    last.plot(GRID, answers)
    return figure


def features_by_task(results: Results, label: str) -> Figure:
    run = results[label][0]
    hidden, truths, tasks = run.arrays["hidden"], np.asarray(run.split.test.truths), run.split.tasks
    title = "Each network's hidden layer on its two principal axes, coloured by each task's labels"
    figure, panels = _panels(len(hidden) * len(tasks), title, len(tasks))
    for k, features in enumerate(hidden):
        points = PCA(2, random_state=0).fit_transform(features)
        for j, task in enumerate(tasks):
            names = np.array(run.split.classes)[truths[: len(points), j]]
            _scatter(panels[k * len(tasks) + j], points, names, f"network {k}, by {task}")
    return figure


def features_by_network(results: Results, label: str) -> Figure:
    hidden = results[label][0].arrays["hidden"]
    figure, [ax] = _panels(1, "The same images in every network", scale=1.5)
    names = np.repeat([f"network {k}" for k in range(len(hidden))], hidden.shape[1])
    points = PCA(2, random_state=0).fit_transform(np.concatenate(hidden))
    _scatter(ax, points, names, "hidden layers, principal axes")
    return figure


def deconfusing(results: Results, label: str) -> Figure:
    """A spectral embedding of the deconfusing net's log odds for test rows."""
    run = results[label][0]
    log_odds = run.arrays["log_odds"] - run.arrays["log_odds"].mean(axis=1, keepdims=True)
    # A kernel as wide as the data keeps the graph whole. With neighbours, each task would shrink to a dot.
    embedding = SpectralEmbedding(affinity="rbf", gamma=1 / log_odds.var(axis=0).sum(), random_state=0)
    with warnings.catch_warnings(action="ignore"):
        points = embedding.fit_transform(log_odds)
    figure, (true, found) = _panels(2, "Spectral embedding of the deconfusing net's outputs")
    _scatter(true, points, np.array(run.split.tasks)[run.split.test.domains[: len(points)]], "by true task")
    _scatter(found, points, np.char.add("network ", log_odds.argmax(axis=1).astype(str)), "as assigned")
    return figure


def _panels(count: int, title: str, across: int = 3, scale: float = 1) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(scale * PANEL[0] * across, scale * PANEL[1] * down), layout="constrained")
    figure.suptitle(title, fontsize="medium", color=INK)
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(count)]


def _truths(run: Run) -> Floats:
    return np.asarray(run.split.test.truths)[: len(GRID)]


def _frame(ax: Axes, title: str) -> None:
    ax.set(xlim=GRID[[0, -1], 0], ylim=Y_RANGE, xticks=range(-2, 3), yticks=range(-2, 3))
    ax.set_title(title, fontsize="medium")
    ax.set_prop_cycle(color=COLOURS)


def _answers(ax: Axes, run: Run, title: str) -> None:
    _frame(ax, title if run.arrays else f"{title}: diverged")
    ax.plot(GRID, _truths(run), color=GREY, linewidth=4, alpha=0.4)
    for k, curve in enumerate(run.arrays["answers"][: len(GRID)].T if run.arrays else ()):
        ax.plot(GRID, curve, "--" if "live" in run.arrays and not run.arrays["live"][k] else "-")


def _scatter(ax: Axes, points: Floats, names: np.ndarray, title: str) -> None:
    # All in one call, since kinds that are drawn in turn hide the earlier ones.
    kinds, codes = np.unique(names, return_inverse=True)
    ax.scatter(points[:, 0], points[:, 1], 6, np.array(COLOURS)[codes], alpha=0.6, linewidths=0)
    for kind, colour in zip(kinds, COLOURS, strict=False):
        ax.scatter([], [], 6, colour, label=kind)
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, fontsize="medium")
    ax.legend(fontsize="small", markerscale=2, handletextpad=0)
