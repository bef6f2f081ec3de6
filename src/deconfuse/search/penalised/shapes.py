"""Domains that share a shape, sought from starts that the groups' own residuals suggest.

With few parameters, and without random effects that could absorb whole classes, these fits find what free
experts miss on few rows or groups.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, one_hot
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design, factors
from deconfuse.search.penalised.moves import loosened

MOST = 4
CUTS = (0.25, 0.5, 0.75)
AXES = 3
STEPS = 12


def shared_shapes(fitter: Fitter, single: Run) -> Iterator[Run]:
    """The best fits that are found with one more domain, then two more, and so on, while they gain."""
    blank = loosened(single.mixture.with_experts(between=None, slopes=()))
    blank = blank.with_experts(mean=replace(blank.experts.mean, proportional=not fitter.settings.shared))
    blank = blank.with_experts(log_variance=replace(blank.experts.log_variance, proportional=True))
    first = last = fitter.run(blank, 2)
    pulls = _pulls(fitter, first)
    for count in range(first.mixture.n_domains + 1, MOST + 1):
        labels = _splits(fitter, last) + ([] if last is first else _fresh(fitter, pulls, count))
        start = _opened(fitter, last.mixture.domains([int(last.rows.argmax())] * count))
        for _ in range(2):  # the first pass only sets the noise and a shape, to which the second fits factors
            start = fitter.restart(start, one_hot(np.array(labels), count), _trust(fitter, first))
        run = fitter.settle(fitter.race(start, STEPS).mixture, rounds=3)
        if count == 2:
            run = noise.choose_scale(fitter, run)
        yield fitter.note(run, "shape")
        if count > 2 and run.score < last.score + fitter.margin:
            break
        last = run


def _opened(fitter: Fitter, mixture: Mixture) -> Mixture:
    """With every input free to matter again: opposite functions cancel in a fit of both."""
    mean = mixture.experts.mean
    bands = (0, 1) if "mean" in fitter.revised and len(mean.basis.inputs.columns) <= 8 else (0,)
    terms = filter(mean.basis.inputs.width, [((s, band),) for s in mean.basis.inputs.columns for band in bands])
    mean = mean.on(tuple(dict.fromkeys([*mean.basis.terms, *terms])), 10)
    return loosened(mixture.with_experts(mean=replace(mean, precision=mean.precision.clip(max=10))))


def _trust(fitter: Fitter, run: Run) -> Floats:
    experts = run.mixture.experts
    return np.maximum(run.inlier[0], np.abs(experts.target(fitter.data).z) < 6)


def _pulls(fitter: Fitter, run: Run) -> Floats:
    """(1 + axes, groups): each group's mean residual, and its pull along the axes on which pulls vary most."""
    data, experts = fitter.data, run.mixture.experts
    means = experts.mean.at(design(experts.mean, data))[0]
    own = means[data.to_rows(run.proba[0].argmax(axis=0)), :, np.arange(len(data))].T
    residual = (experts.target(data).z - own).clip(-6, 6)
    lines = factors(experts.mean.basis.inputs, data).standard[experts.mean.basis.inputs.sources >= 0].clip(-3, 3)
    spread = (own[0] - own[0].mean()) / (own[0].std() + 1e-9)
    level = data.total(residual) / data.mass
    slopes = (data.total(residual[:, None] * lines) / data.mass).reshape(-1, len(data.weight))
    axes = np.linalg.eigh(slopes * data.weight @ slopes.T)[1][:, ::-1][:, :AXES]
    along = axes.T @ slopes
    along *= np.sign((along**3).sum(axis=1, keepdims=True) + 1e-30)
    return np.vstack([level[:1], data.total(residual[:1] * spread.clip(-3, 3)) / data.mass, along, level[1:]])


def _splits(fitter: Fitter, run: Run) -> list[Ints]:
    """Ways to cut one of the domains in two."""
    label, count, pulls = run.proba[0].argmax(axis=0), run.mixture.n_domains, _pulls(fitter, run)
    found = []
    for own in label == np.unique(label)[:, None]:
        cuts = np.quantile(pulls[0, own], CUTS if count == 1 else 0.5).reshape(-1, 1)
        sides = np.vstack([pulls[0] > cuts, pulls[1 : None if count == 1 else 3] > 0])
        found += list(np.where(own & sides, count, label))
    return found


def _fresh(fitter: Fitter, pulls: Floats, count: int) -> list[Ints]:
    layers = np.digitize(pulls[0], np.quantile(pulls[0], np.arange(1, count) / count))
    return [layers]
