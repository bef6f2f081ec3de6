"""Domains that share a shape and a noise, from starts that the groups' own residuals suggest.

With so few parameters, and without random effects that could absorb whole classes, these fits find what free
experts miss on few rows or groups.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, better, one_hot, positions
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search.penalised.moves import loosened

# Up to this many domains are reached by cutting one in two. More must show as layers.
MOST_CUT = 4
# Starts cut the groups at these quantiles of their level, and across this many axes of their slopes.
CUTS, AXES = (0.25, 0.5, 0.75), 3
# With up to this many inputs, each starts with a bend as well as a line.
BENDING_INPUTS = 8
# The prior precision that terms start with: wide enough for any effect on a standardised target.
OPEN = 10.0
# Standardised values are cut here, so that no wild row leads a start.
WILD = 6.0
# Layers are sought in a histogram of this many bins: several for each of the most domains.
BINS = 8 * MAX_DOMAINS


def shared_shapes(fitter: Fitter, single: Run) -> Iterator[Run]:
    """Any layers; then the best fits with one more domain, with two more, and so on while they gain."""
    blank = released(single.mixture.with_experts(between=None, slopes=()), not fitter.settings.shared, True)
    first = last = fitter.run(loosened(blank), 2)
    level = _pulls(fitter, single)[0]
    layers = _layers(level, fitter.data.weight) * (not fitter.n_known)
    if layers.max() >= MOST_CUT and (run := fitter.alive(_best(fitter, first, [layers]))).score > first.score:
        yield run
    for count in range(first.mixture.n_domains + 1, MOST_CUT + 1):
        even = np.digitize(level, np.quantile(level, np.arange(1, count) / count))
        run = _best(fitter, last, [even, *_cuts(fitter, last)])
        yield (run := noise.choose_scale(fitter, run) if count == 2 else run)
        if count > 2 and run.score < last.score + fitter.margin:
            break
        last = run


def released(mixture: Mixture, shape: bool = False, noise: bool = False) -> Mixture:
    """With domains that share nothing, or only what is named."""
    mean, spread = mixture.experts.mean, mixture.experts.log_variance
    return mixture.with_experts(
        mean=replace(mean, proportional=shape), log_variance=replace(spread, proportional=noise)
    )


def freed(fitter: Fitter, run: Run) -> Run:
    """The best of sharing both shape and noise, only the shape, and neither."""
    own_noise = fitter.run(released(run.mixture, run.mixture.experts.mean.proportional), 4, run.score)
    return better(run, own_noise, fitter.settle(loosened(released(run.mixture)), rounds=2))


def with_every_input(fitter: Fitter, mean: Surface) -> Surface:
    """Every input may matter again, since opposite functions cancel in a fit of both."""
    inputs = mean.basis.inputs
    bands = (0, 1) if "mean" in fitter.revised and len(inputs.columns) <= BENDING_INPUTS else (0,)
    terms = filter(inputs.width, [((source, band),) for source in inputs.columns for band in bands])
    return mean.on(tuple(dict.fromkeys([*mean.basis.terms, *terms])), OPEN)


def _best(fitter: Fitter, run: Run, starts: list[Ints]) -> Run:
    """From several ways to label the groups."""
    count, experts = max(int(np.max(starts)), run.mixture.n_domains) + 1, run.mixture.experts
    mean = with_every_input(fitter, experts.mean)
    mixture = run.mixture.with_experts(mean=replace(mean, precision=mean.precision.clip(max=OPEN)))
    mixture = loosened(mixture.domains([int(run.rows.argmax())] * count))
    trust = np.abs(experts.target(fitter.data).z) < WILD
    for _ in range(2):  # the first pass only sets the noise and a shape, to which the second fits factors
        mixture = fitter.restart(mixture, one_hot(np.array(starts), count), np.maximum(trust, run.inlier[0]))
    return fitter.note(fitter.settle(fitter.race(mixture, 12), rounds=3), "shape")


def _pulls(fitter: Fitter, run: Run) -> Floats:
    """(ways, groups) how a group's residuals lean: up, with the fitted values, and along each axis."""
    data, experts = fitter.data, run.mixture.experts
    means, inputs = experts.mean.at(design(experts.mean, data))[0], experts.mean.basis.inputs
    own = means[data.to_rows(run.proba[0].argmax(axis=0)), :, np.arange(len(data))].T
    residual = experts.target(data).residual(own).clip(-WILD, WILD)
    first = np.abs(residual).mean(axis=1).argmax()
    residual, own = residual[first], (own[first] - own[first].mean()) / (own[first].std() + 1e-9)
    lines = positions(data, inputs, list(inputs.columns)).T
    pulls = data.total(residual * np.vstack([np.ones_like(own), own, lines]).clip(-3, 3)) / data.mass
    along = np.linalg.eigh(pulls[2:] * data.weight @ pulls[2:].T)[1][:, ::-1][:, :AXES].T @ pulls[2:]
    return np.vstack([pulls[:2], along * np.sign((along**3).sum(axis=1, keepdims=True) + 1e-30)])


def _cuts(fitter: Fitter, run: Run) -> list[Ints]:
    """Ways to cut one of the domains in two."""
    label, count, pulls = run.proba[0].argmax(axis=0), run.mixture.n_domains, _pulls(fitter, run)
    found = []
    for own in label == np.unique(label)[:, None]:
        levels = np.quantile(pulls[0, own], CUTS[::2] if count == 1 else CUTS[1:2])[:, None]
        sides = np.vstack([pulls[0] > levels, pulls[1 : None if count == 1 else 3] > 0])
        found += list(np.where(own & sides, count, label))
    return found


def _layers(level: Floats, weight: Floats) -> Ints:
    """The clusters of the levels that have the highest classification likelihood, by Ward's merging."""
    edges = np.histogram_bin_edges(np.quantile(level, [0.002, 0.998]), BINS)
    bins = np.unique(np.digitize(level, edges[1:-1]), return_inverse=True)[1]
    mass, sums = np.bincount(bins, weight), np.bincount(bins, weight * level)
    total, squares = (
        mass.sum(),
        weight @ level.astype(float) ** 2 + weight.sum() * (np.ptp(level) / BINS) ** 2,
    )
    starts, best = np.arange(len(mass)), (-np.inf, np.zeros(1, int))
    while len(starts):
        n, s = np.add.reduceat(mass, starts), np.add.reduceat(sums, starts)
        score = xlogy(n, n).sum() - total / 2 * np.log(squares - s @ (s / n) + 1e-30) - len(n) * np.log(total)
        best = max(best, (score, starts), key=lambda pair: pair[0]) if len(n) <= MAX_DOMAINS else best
        rises = np.diff(s / n) ** 2 * n[1:] * n[:-1] / (n[1:] + n[:-1])
        starts = np.delete(starts, rises.argmin() + 1 if len(rises) else 0)
    return best[1].searchsorted(bins, side="right") - 1
