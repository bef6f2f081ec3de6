"""Moves that change the number of domains, or start afresh."""

from dataclasses import replace

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.irls import em
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import ROUGH, Fitter, better, grafted, one_hot, pooled
from deconfuse.experts.irls.m_step import STRAY
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design

# The share of a domain's groups, those that it fits worst, from which one kind of split starts.
WORST = 0.15
# A small domain with this many times the noise of a large one is scatter, which would only spoil that one.
DIFFUSE = 4.0
# The factors by which annealing widens the noise, one for each step.
ANNEALING = (6, 4, 3, 2, 1.5)
# A fit that trails the best by less than this much evidence per row may lead once it is improved.
CONTENDER = 0.05
# Below this many rows the likelihood has many maxima, and starts cost little.
FEW_ROWS = 300


def likeliest(fitter: Fitter, run: Run, count: int) -> Mixture:
    """The soundest of the high maxima of the likelihood, from lines through a few random groups each."""
    data, size = fitter.data, run.mixture.experts.mean.basis.size
    starts, groups = fitter.settings.n_init * (4 if len(data) < FEW_ROWS else 1), len(data.weight)
    lots = fitter.rng.random((starts, count, groups)).argsort(axis=-1)
    mixture = loosened(run.mixture.domains([int(run.rows.argmax())] * count))
    mixture = fitter.restart(mixture, (lots <= size * groups / len(data)) + 1e-3 / groups, np.ones(1))
    found = em.run(data, mixture, min(30, fitter.settings.max_iter), ROUGH, penalised=False)
    # The likelihood has no bound: an expert can close in on a few rows that happen to lie in a line.
    level = found.mixture.experts.level[..., 0] / 2
    sound = (found.rows.min(axis=1) > size + 3) & (np.ptp(level, axis=1).max(axis=1) < np.log(2 * DIFFUSE))
    return found.mixture.starts([int(np.lexsort((found.log_likelihood, sound))[-1])])


def loosened(mixture: Mixture) -> Mixture:
    mean = mixture.experts.mean
    loose = np.minimum(mean.precision, 30 / np.exp(mixture.experts.level))
    mixture = mixture.with_experts(mean=replace(mean, precision=loose))
    if mixture.experts.between is not None:
        # Left as it is, the groups' variance would go on explaining what the split should.
        mixture = mixture.with_experts(between=0.1 * mixture.experts.between)
    return mixture


def split(fitter: Fitter, run: Run, most: int, force: bool = False) -> Run:
    """Split each domain that gains by it, up to `most` in all. With `force`, split at least one."""
    splits = {
        k: _split_one(*fitter.focus(run, [k]))
        for k in np.flatnonzero(run.proba[0].max(axis=1) > 1e-6).tolist()
    }
    ranked = sorted(splits, key=lambda k: -splits[k][0])[: most - run.mixture.n_domains]
    chosen = [k for k in ranked if splits[k][0] > fitter.margin] or ranked[: int(force)]
    mixture = run.mixture
    for k in chosen:
        mixture = grafted(mixture, [k], splits[k][1])
    return fitter.settle(mixture) if chosen else run


def _split_one(fitter: Fitter, run: Run) -> tuple[float, Mixture]:
    whole = fitter.run(run.mixture, 3)
    halves, trust = _halves(fitter, whole)
    mixture = loosened(whole.mixture.domains([0, 0]))
    best = fitter.race(fitter.restart(mixture, one_hot(halves, 2), trust), 12)
    return best.score - whole.score, best.mixture


def _halves(fitter: Fitter, run: Run) -> tuple[np.ndarray, Floats]:
    """Ways to cut one domain in two (starts, groups), and how far to trust each row in each half."""
    data, experts, rng = fitter.data, run.mixture.experts, fitter.rng
    columns = design(experts.mean, data)
    residual = experts.target(data).residual(experts.mean.at(columns)[0, 0])
    # A group's pull on the coefficients, along a smooth direction. The first direction is up.
    smooth = np.repeat(experts.mean.precision[0, 0, 0] ** -0.25, experts.mean.basis.widths)
    starts = fitter.settings.n_init // (2 if fitter.long_groups else 1)
    directions = rng.normal(size=(max(starts - 2, 1), len(residual), len(smooth))) * smooth
    directions[..., 0] *= 0.3
    directions[0] = np.arange(len(smooth)) == 0
    pull = data.total((directions.astype(data.dtype) @ columns.T * residual).sum(axis=1))
    misfit = data.total((residual * residual).sum(axis=0)) / data.mass
    strays = data.total(run.inlier[0].min(axis=0)) < 0.7 * data.mass
    worst = misfit > np.quantile(misfit, 1 - WORST)
    halves = np.vstack([pull > 0, worst, strays if strays.any() else misfit >= misfit.max()])
    reach = [np.median(np.abs(residual[:, data.to_rows(half)])) if half.any() else 1 for half in halves[-2:]]
    trust = np.ones((len(halves), 2, 1, 1), data.dtype) * (run.inlier[0] + 0 * residual)
    trust[-2:, 1] = np.abs(residual) <= 5 * np.array(reach)[:, None, None]
    return halves, trust


def anneal_noise(fitter: Fitter, run: Run) -> Run:
    """Anneal from a wider noise, so that an expert can reach rows that it had given up as strays."""
    mixture = pooled(run.mixture)
    precision = mixture.experts.mean.precision
    for widening in ANNEALING:
        wide = run.mixture.experts.log_variance.shifted(2 * np.log(widening))
        mixture = fitter.run(mixture.with_experts(log_variance=wide), 1).mixture
        mixture = mixture.with_experts(mean=replace(mixture.experts.mean, precision=precision))
    cooled = fitter.run(mixture, 4, goal := run.score - CONTENDER * fitter.n_rows)
    return fitter.settle(cooled, rounds=2) if cooled.score > goal else cooled


def drop(fitter: Fitter, run: Run, goal: float = -np.inf) -> Run:
    """The best fit without one of the domains."""
    count = run.mixture.n_domains
    others = [[k for k in range(count) if k != gone] for gone in range(fitter.n_known, count)]
    return fitter.race(pooled(run.mixture).starts([0] * len(others)).domains(np.array(others)), 6, goal)


def merge(fitter: Fitter, run: Run, first: int, second: int) -> Run:
    """Make one domain of two, under the lower number."""
    small, large = sorted((first, second), key=lambda k: run.rows[0, k])
    proba, order = run.proba.copy(), np.arange(run.mixture.n_domains)
    proba[:, first] += proba[:, second]
    kept, order[first] = order != second, large
    proba, mixture = proba[:, kept], pooled(run.mixture).domains(order[kept])
    # The larger one either stays as it is and lets the other's rows find their place, or takes them on.
    staying = fitter.restart(mixture, proba, run.inlier[0] * (1 - fitter.data.to_rows(run.proba[0, small])))
    if staying.experts.stray is not None:
        staying = staying.with_experts(stray=staying.experts.stray + run.rows[0, small] / run.rows.sum() / 2)
    level = run.mixture.experts.level[0].mean(axis=(1, 2)) / 2
    if level[small] > level[large] + np.log(DIFFUSE) and run.rows[0, small] < STRAY[1] * run.rows.sum():
        return fitter.settle(staying, rounds=2)
    taking = fitter.restart(mixture, proba, run.inlier[0])
    return fitter.settle(better(fitter.run(staying, 4), fitter.run(taking, 4)), rounds=2)
