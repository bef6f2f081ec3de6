"""Each domain's mean curve with its confidence band, over the observed means."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture
from deconfuse.report import plot
from deconfuse.report.study import Study
from deconfuse.tables.reading.table import taken

POINTS = 12  # along the input: its own values if there are no more, and else bins of equally many rows
DRAWS = 100  # of the coefficients, which give the band's width to within 7%
LEAST_ROWS = 2.0  # of a domain at a point


def means(ax: Axes, study: Study, name: str | None = None, target: int = 0) -> None:
    """The model's mean is taken over the same rows as the observed one, without their groups' effects."""
    model, sample = study.model, study.sample
    axis = sample.axes[name or plot.within_group_input(study, target)]
    kept = np.flatnonzero(~np.isnan(axis.x + sample.y[:, target]) & ~sample.stray)
    along, rows = axis.x[kept], sample.rows[kept]
    edges = np.unique(along)
    edges = edges if len(edges) <= POINTS else np.unique(np.quantile(along, np.arange(POINTS) / POINTS))
    # (domains, points, rows)
    weight = (edges.searchsorted(along, "right") - 1 == np.arange(len(edges))[:, None]) * (
        study.found.probabilities[rows].T[:, None]
    )
    enough = weight.sum(axis=2) >= LEAST_ROWS
    weight /= weight.sum(axis=2, keepdims=True) + 1e-300
    x = model.encode(taken(study.columns, rows))[0]
    exposure = 1 if study.exposure is None else study.exposure[rows]

    def curves(mixture: Mixture) -> Floats:
        return np.einsum("kpi,ik->kp", weight, mixture.predict_all(x)[..., target] / exposure)

    rng, middle = np.random.default_rng(0), curves(model.mixture)
    half_width = 1.96 * np.std(
        [curves(_with_drawn_coefficients(model.mixture, rng)) for _ in range(DRAWS)], axis=0
    )
    for k in np.flatnonzero(enough.any(axis=1)):
        own, colour = weight[k, enough[k]], plot.COLOURS[k]
        line, half = middle[k, enough[k]], half_width[k, enough[k]]
        ax.fill_between(own @ along, line - half, line + half, color=colour, alpha=0.2, linewidth=0)
        ax.plot(own @ along, line, color=colour, linewidth=1.6, label=f"domain {k}")
        ax.plot(own @ along, own @ sample.y[kept, target], "o", color=colour, markersize=4)
    plot.frame(ax, study, axis, target, data=False)


def _with_drawn_coefficients(mixture: Mixture, rng: np.random.Generator) -> Mixture:
    assert mixture.uncertainty is not None
    mean, (variances, axes) = mixture.experts.mean, np.linalg.eigh(mixture.uncertainty.mean)
    move = np.einsum("...ij,...j->...i", axes, np.sqrt(variances.clip(0)) * rng.normal(size=variances.shape))
    return mixture.with_experts(mean=replace(mean, coef=mean.coef + move))
