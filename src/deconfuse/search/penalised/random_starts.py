"""Random starts with a given number of domains, all in one batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.irls import em
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, one_hot, strong_inputs
from deconfuse.experts.membership import bayes
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import (
    INTERCEPT_PRECISION,
    OFF,
    Surface,
    gram,
    pair_products,
    pairs_pay,
)
from deconfuse.search.penalised.moves import loosened

# This many starts that end level have found the fit.
QUORUM = 3
# Starts begin on a plateau, where a small change is no sign of the end. Nearly all have settled by the last.
PLATEAU, MOST_STEPS = 4, 45
# A start of lines follows `_leaning` this far, which shortens the plateau. Chance leaves no domain empty.
LEANING = 0.9
# The means go on by this share of their last move, which saves a fifth of the steps.
MOMENTUM = 0.7
# The highest prior precision of a slope. Tuned priors flatten the slight ones by which lines first part.
LOOSE = 1.0
# Added to the squares of each column, so that an empty domain still has a line.
RIDGE = 1e-3
# Gated starts cut the target at these quantiles, and their gate reads this many inputs.
CUTS, GATED_INPUTS = (0.3, 0.5, 0.7), 2

# After each step: the log-likelihood of every start, and a way to end one of them.
Steps = Iterator[tuple[Floats, Callable[[int], Run]]]


def best_start(fitter: Fitter, run: Run, count: int) -> Run:
    """The best of `n_init` starts."""
    settings = fitter.settings
    proba = one_hot(fitter.rng.integers(count, size=(settings.n_init, len(fitter.data.weight))), count)
    mixture = loosened(run.mixture.domains([int(run.rows.argmax())] * count))
    if settings.expert == "smooth":
        return fitter.race(fitter.restart(mixture, proba, run.inlier[0]), 40)
    if not fitter.n_known:  # or else the known groups say where each domain leans
        proba += LEANING * (_leaning(fitter, mixture) - proba)
    if fitter.least_squares(mixture):
        return _until_quorum(fitter, _least_squares(fitter, mixture, proba))
    return _until_quorum(fitter, _any_lines(fitter, fitter.restart(mixture, proba, run.inlier[0])))


def gated_start(fitter: Fitter, single: Run) -> Run:
    """High rows against low ones, with a gate from the start: domains may keep to their own ranges of x."""
    mixture, data = loosened(single.mixture.domains([0] * max(fitter.n_known, 2))), fitter.data
    lines = [((source, 0),) for source in strong_inputs(mixture.experts.mean)[:GATED_INPUTS]]
    mixture = replace(mixture, gate=mixture.gate.on(((), *filter(mixture.gate.basis.inputs.width, lines))))
    sides = data.y[0] > np.nanquantile(data.y[0], CUTS)[:, None]
    starts = fitter.restart(mixture, one_hot(sides, mixture.n_domains), single.inlier[0])
    return fitter.note(fitter.race(starts, 12), "gate")


def _leaning(fitter: Fitter, mixture: Mixture) -> np.ndarray:
    """(starts, domains, groups): give each domain the groups that pull most along a random direction."""
    data, mean = fitter.data, mixture.experts.mean
    columns = design(mean, data)
    residual = mixture.experts.target(data).residual(mean.at(columns)[0, 0])[0]
    directions = fitter.rng.normal(size=(fitter.settings.n_init, mixture.n_domains, mean.basis.size))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    pulls = data.total(directions.astype(data.dtype) @ (columns.T * residual))
    return pulls == pulls.max(axis=1, keepdims=True)


def _until_quorum(fitter: Fitter, steps: Steps) -> Run:
    before: Floats = np.zeros(fitter.settings.n_init)
    level = fitter.margin
    for done, step in enumerate(islice(steps, min(MOST_STEPS, fitter.settings.max_iter))):
        heights, end = step
        best = (-heights).argsort()[:QUORUM]
        lag = heights[best[0]] - heights
        if done >= PLATEAU and lag[best[-1]] < level and np.abs(heights - before)[best].max() < level:
            break
        before = heights
    return fitter.ended(end(best[0]), lag)


def _any_lines(fitter: Fitter, mixture: Mixture) -> Steps:
    def end(start: int) -> Run:
        return fitter.run(mixture.starts([start]), 6)

    behind, loose = mixture.experts.mean.coef, mixture.experts.mean.precision.clip(max=LOOSE)
    while True:
        mean = mixture.experts.mean
        pushed = replace(mean, coef=mean.coef + MOMENTUM * (mean.coef - behind), precision=loose)
        step = em.step(fitter.data, mixture.with_experts(mean=pushed))
        mixture, behind = step.update.mixture, mean.coef
        yield step.log_likelihood, end


def _least_squares(fitter: Fitter, mixture: Mixture, proba: Floats) -> Steps:
    """Plain Gaussian lines follow from one sum of products, in under half the time of a general step."""
    data, target = fitter.data, mixture.experts.target(fitter.data)
    columns = np.column_stack([design(mixture.experts.mean, data), target.z[0]])
    size, rounding, behind = columns.shape[1] - 1, target.rounding.mean(), None
    products = pair_products(columns) if pairs_pay(columns, proba[..., 0].size) else None
    by_row, ridge, last = columns.T.copy(), RIDGE * np.eye(size + 1), np.eye(size + 1)[-1]
    n_rows, n_groups = data.copies.sum(), data.weight.sum()
    while True:
        share = data.counted(proba)
        sums = gram(columns, data.weighted(data.to_rows(share)), products)
        # The inverse's last column is (-coefficients, 1), divided by the sum of the squared residuals.
        inverse = np.linalg.solve(sums + ridge, last)
        squares, rows = 1 / inverse[..., -1:], sums[..., 0, :1]
        line, groups = inverse * squares, rows if data.sizes is None else share.sum(axis=-1, keepdims=True)
        # Each domain borrows one row's worth of noise from the others, or a small one would collapse.
        pooled = squares.sum(axis=1, keepdims=True) / n_rows
        variance = (squares + pooled) / (np.maximum(rows - size, 0) + 1) + rounding
        level, logits = np.log(variance), np.log(groups / n_groups + 1e-10)
        pushed, behind = line if behind is None else line + MOMENTUM * (line - behind), line
        fall = (pushed / np.sqrt(2 * variance)).astype(data.dtype).reshape(-1, size + 1) @ by_row
        fall = data.total(np.square(fall, out=fall)).reshape(proba.shape)
        peak = logits - 0.5 * (level + rounding / variance) * (1 if data.sizes is None else data.mass)
        proba, heights = bayes(np.subtract(peak.astype(data.dtype), fall, out=fall), data)
        yield heights @ data.weight, partial(_end, fitter, mixture, (-line[..., :-1], level, logits), rows)


def _end(fitter: Fitter, mixture: Mixture, coefs: tuple[Floats, ...], rows: Floats, start: int) -> Run:
    mixture = mixture.with_coefs(*(coef[start] for coef in coefs))
    # The evidence needs tuned priors, and this is where MacKay's update ends for unrelated inputs.
    mean, doubt = mixture.experts.mean, np.exp(mixture.experts.level) / (rows[start, :, None] + 1)
    precision = 1 / np.maximum(mean.by_term(mean.coef**2) / mean.basis.widths - doubt, doubt / OFF)
    precision[..., 0] = INTERCEPT_PRECISION
    shrunk = mean.coef / (1 + (precision * doubt).repeat(mean.basis.widths, axis=-1))
    return fitter.run(mixture.with_experts(mean=Surface(mean.basis, shrunk, precision)), 1)
