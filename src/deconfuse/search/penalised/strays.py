"""A rare function, sought among the rows that fit no domain.

Beside a dominant function with awkward noise, free experts all crowd onto that one to shape its noise.
"""

from dataclasses import replace

import numpy as np

from deconfuse.core.rows import Ints
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, Record, one_hot
from deconfuse.experts.mixture import OUTLYING, Mixture
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search.penalised.explore import NOISY, explore
from deconfuse.search.penalised.shapes import released

# Fewer stray groups than this show no function.
LEAST_STRAYS = 8


def strays_of(fitter: Fitter, run: Run) -> Ints:
    data = fitter.data
    fall = data.total(run.mixture.experts.evaluate(data).fall) / data.mass
    return np.flatnonzero(2 * fall.min(axis=0) > OUTLYING**2)


def from_strays(fitter: Fitter, run: Run, strays: Ints) -> Run | None:
    """With one more domain, if some of the strays lie about as close to one function as other rows do."""
    mixture = released(run.mixture).with_experts(between=None, slopes=())
    plain = replace(fitter.settings, random_effects=None)
    among = replace(
        fitter, data=replace(fitter.data.take(strays), known=None), settings=plain, record=Record()
    )
    start = among.restart(_cleared(mixture.domains([0]), [0]), np.ones((1, 1, len(strays))), np.ones(1))
    found = explore(among, among.settle(start), 4)
    level = found.mixture.experts.level[0, :, :, 0].mean(axis=1)
    tightness = (mixture.experts.level[0, :, :, 0].mean(axis=1).max() - level) / 2 + np.log(NOISY)
    best = np.argmax(found.rows[0] * tightness)
    rows = strays[found.proba[0, best] > 0.5]
    if tightness[best] < 0 or len(rows) < LEAST_STRAYS:
        return None
    grown = _with_branch(fitter, replace(run, mixture=mixture), rows)
    return fitter.note(
        fitter.run(
            grown.with_experts(between=run.mixture.experts.between, slopes=run.mixture.experts.slopes), 4
        ),
        "strays",
    )


def _with_branch(fitter: Fitter, run: Run, rows: np.ndarray) -> Mixture:
    count = run.mixture.n_domains
    labels = run.proba[0].argmax(axis=0)
    labels[rows] = count
    pinned = replace(fitter, data=replace(fitter.data, known=labels))
    mixture = _cleared(run.mixture.domains([*range(count), 0]), [count])
    for _ in range(3):
        mixture = pinned.restart(
            mixture,
            one_hot(labels[None], count + 1),
            np.where(fitter.data.to_rows(labels) == count, 1, run.inlier[0]),
        )
    return pinned.settle(mixture).mixture


def _cleared(mixture: Mixture, domains: list[int]) -> Mixture:
    """With some experts level, and stiff until their own rows ask for more."""

    def clear(surface: Surface, precision: float) -> Surface:
        surface = surface.map(np.copy)
        surface.coef[:, domains], surface.precision[:, domains, :, 1:] = 0, precision
        return surface

    experts = mixture.experts
    return mixture.with_experts(mean=clear(experts.mean, 1e2), log_variance=clear(experts.log_variance, 1e6))
