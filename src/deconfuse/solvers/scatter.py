"""Random starts with a given number of domains, all in one batch."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.penalised import design
from deconfuse.experts.surface import gram, pair_products, pairs_pay
from deconfuse.mixture import Mixture, bayes
from deconfuse.rows import Floats
from deconfuse.solvers import em
from deconfuse.solvers.em import Run
from deconfuse.solvers.moves import loosened
from deconfuse.solvers.workbench import Workbench, one_hot

# This many starts that end level have found the fit.
QUORUM = 3
# Starts begin on a plateau, where a small change is no sign of the end. Nearly all have settled by the last.
PLATEAU, MOST_STEPS = 4, 45
# The means go on by this share of their last move, which saves a quarter of the steps.
MOMENTUM = 0.6
# The highest prior precision of a slope. Tuned priors flatten the slight ones by which lines first part.
LOOSE = 1.0
# Added to the squares of each column, so that an empty domain still has a line.
RIDGE = 1e-3

# After each step: the log-likelihood of every start, and a way to get one of them.
Steps = Iterator[tuple[Floats, Callable[[list[int]], Mixture]]]


def scatter(bench: Workbench, run: Run, count: int) -> Run:
    """The best of `n_init` starts."""
    settings, experts = bench.settings, run.mixture.experts
    proba = one_hot(bench.rng.integers(count, size=(settings.n_init, len(bench.data.weight))), count)
    mixture = loosened(run.mixture.domains([int(run.rows.argmax())] * count))
    if settings.expert == "smooth":
        return bench.race(bench.restart(mixture, proba, run.inlier[0]), 40)
    plain = settings.family == "gaussian" and experts.between is None and not settings.shared
    if plain and mixture.gate.constant and len(bench.data.y) == 1:
        steps = _least_squares(bench.data, mixture, proba)
    else:
        steps = _any_lines(bench.data, bench.restart(mixture, proba, run.inlier[0]))
    before: Floats = np.zeros(len(proba))
    for done, step in enumerate(islice(steps, min(MOST_STEPS, settings.max_iter))):
        heights, pick = step
        best = np.argsort(-heights)[:QUORUM]
        unsettled = max(np.abs(heights - before)[best].max(), heights[best[0]] - heights[best[-1]])
        if done >= PLATEAU and unsettled < bench.margin / 2:
            break
        before = heights
    return bench.ended(bench.run(pick([best[0]]), 2), behind=heights[best[0]] - heights)


def _any_lines(data: Chunk, mixture: Mixture) -> Steps:
    behind, loose = mixture.experts.mean.coef, mixture.experts.mean.precision.clip(max=LOOSE)
    while True:
        mean = mixture.experts.mean
        pushed = replace(mean, coef=mean.coef + MOMENTUM * (mean.coef - behind), precision=loose)
        step = em.step(data, mixture.with_experts(mean=pushed))
        mixture, behind = step.update.mixture, mean.coef
        yield step.log_likelihood, mixture.starts


def _least_squares(data: Chunk, mixture: Mixture, proba: Floats) -> Steps:
    """Plain Gaussian lines follow from one sum of products, at a third of the cost of a general step."""
    target = mixture.experts.target(data)
    columns = np.column_stack([design(mixture.experts.mean, data), target.z[0]])
    size, rounding, behind = columns.shape[1] - 1, target.rounding.mean(), None
    products = pair_products(columns) if pairs_pay(columns, proba[..., 0].size) else None
    by_row = columns.T.copy()
    ridge, last = RIDGE * np.eye(size + 1), np.eye(size + 1)[-1]
    while True:
        share = data.counted(proba)
        sums = gram(columns, data.weighted(data.to_rows(share)), products)
        # The inverse's last column is (-coefficients, 1), divided by the sum of the squared residuals.
        inverse = np.linalg.solve(sums + ridge, last)
        squares, rows = 1 / inverse[..., -1:], sums[..., 0, :1]
        line = inverse * squares
        # Each domain borrows one row's worth of noise from the others, or a small one would collapse.
        pooled = squares.sum(axis=1, keepdims=True) / rows[0].sum()
        variance = (squares + pooled) / (np.maximum(rows - size, 0) + 1) + rounding
        level, logits = (
            np.log(variance),
            np.log(share.sum(axis=-1, keepdims=True) / data.weight.sum() + 1e-10),
        )
        pushed, behind = line if behind is None else line + MOMENTUM * (line - behind), line
        fall = (pushed / np.sqrt(2 * variance)).astype(data.dtype).reshape(-1, size + 1) @ by_row
        fall = data.total(np.square(fall, out=fall)).reshape(proba.shape)
        peak = (-0.5 * (level + rounding / variance)).astype(data.dtype)
        peak = peak if data.sizes is None else peak * data.mass
        proba, heights = bayes(np.subtract(peak + logits.astype(data.dtype), fall, out=fall), data)
        yield heights @ data.weight, partial(_with_lines, mixture, -line[..., :-1], level, logits)


def _with_lines(mixture: Mixture, mean: Floats, level: Floats, logits: Floats, which: list[int]) -> Mixture:
    for (name, surface), coef in zip(mixture.surfaces().items(), (mean, level, logits), strict=True):
        mixture = mixture.with_surface(name, replace(surface, coef=coef[which].reshape(surface.coef.shape)))
    return mixture
