"""Schools: raters whose leanings bunch, as strict and mild ones may. Where they do not, they are a continuum.

Each group's likelihood is taken on a grid along the direction in which leanings differ most. On it, one
Gaussian is compared with a mixture of several that have one variance.
"""

from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.populations import LEAST_GAIN, fit_population
from deconfuse.experts.categorical.raters import RATES, softmax
from deconfuse.search.verdict import STEEPNESS

MOST_SCHOOLS = 4
# The grid spans this many deviations of the leanings to each side, in so many points.
REACH, POINTS = 3.5, 57
STEPS = 60  # of EM on the grid
# Schools lie this many of their own deviations apart. The halves of an even spread lie 3.46 apart.
LEAST_SEPARATION = 4.5
# A school has this many raters, and this share of them. Fewer are the tail of a continuum.
LEAST_RATERS, LEAST_SHARE = 1.5, 0.05
# Their labels differ on this share of the inputs. Long groups would show the slightest gap.
LEAST_DIFFERENCE = 0.05


class Schools(NamedTuple):
    members: Floats  # (schools, groups)
    log_odds: float  # that they are distinct


def schools(logits: Floats, given: np.ndarray, data: Chunk, members: Floats) -> Schools | None:
    """The likeliest way in which a domain's groups bunch. `logits` and `given` are (labels, rows)."""
    fitted = fit_population(logits, given, data, members, RATES[0])
    if fitted.gain < LEAST_GAIN or len(logits) < 2:
        return None
    raters, weight = fitted.raters, members * data.weight
    variances, directions = np.linalg.eigh(raters.leaning * weight @ raters.leaning.T)
    spread = np.sqrt(variances[-1] / weight.sum() + raters.variance @ weight / weight.sum())
    step, grid = (directions[:, -1:] * spread).astype(np.float32), np.linspace(-REACH, REACH, POINTS)
    logits = (fitted.factor * logits + fitted.shift).astype(np.float32)
    # Each rater keeps its leanings in the other directions, and its error rate.
    others = raters.leaning - step * (step.T @ raters.leaning) / spread**2
    own, rate = logits + data.to_rows(others), data.to_rows(RATES @ raters.rates)
    curves = [(1 - rate) * (softmax(own + float(t) * step) * given).sum(axis=0) for t in grid]
    likelihood = softmax(data.total(np.log(curves + rate / len(logits)) * given.any(axis=0)).astype(float))

    found = [_mixture(likelihood, weight, grid, count) for count in range(1, MOST_SCHOOLS + 1)]
    cost = np.log1p(weight.sum())  # of a mean and a share, as in BIC
    scores = np.array([one.log_likelihood for one in found]) - cost * np.arange(len(found))
    choices = []
    for count, one in enumerate(found[1:], 2):
        answers = [softmax(logits + float(mean) * step) for mean in one.means]
        difference = (
            (np.abs(np.diff(answers, axis=0)).sum(axis=1) @ data.copies).min() / data.copies.sum() / 2
        )
        ratios = (
            np.diff(one.means).min() / one.spread / LEAST_SEPARATION,
            (one.members @ weight).min() / max(LEAST_RATERS, LEAST_SHARE * weight.sum()),
            difference / LEAST_DIFFERENCE,
        )
        log_odds = min(
            scores[count - 1] - scores[: count - 1].max() - 1, STEEPNESS * np.log(max(min(ratios), 1e-9))
        )
        choices.append(Schools(one.members, float(log_odds)))
    distinct = [choice for choice in choices if choice.log_odds > 0]
    return distinct[-1] if distinct else choices[0]


class _Mixture(NamedTuple):
    log_likelihood: float
    means: Floats
    spread: float
    members: Floats


def _mixture(likelihood: Floats, weight: Floats, grid: Floats, count: int) -> _Mixture:
    """EM for Gaussians of one variance, from each group's likelihood (points, groups) on the grid."""
    places = grid @ (likelihood * np.exp(-(grid[:, None] ** 2) / 2)) / (np.exp(-(grid**2) / 2) @ likelihood)
    ends = np.quantile(places, [0.05, 0.95], weights=weight, method="inverted_cdf")
    means, shares = np.linspace(ends[0], ends[1], count) * (count > 1), np.full(count, 1 / count)
    variance, least = 1 / count**4, (grid[1] - grid[0]) ** 2 / 2
    for _ in range(STEPS):
        prior = shares[:, None] * softmax(-((grid[:, None] - means) ** 2) / (2 * variance)).T
        joint = prior @ likelihood + 1e-300
        counts = prior * (likelihood @ (weight / joint.sum(axis=0))) + 1e-12
        means, shares = counts @ grid / counts.sum(axis=1), counts.sum(axis=1) / counts.sum()
        variance = max((counts * (grid - means[:, None]) ** 2).sum() / counts.sum(), least)
    # The tail of a skewed continuum is wider than its body, which one variance for both would hide.
    total, spreads = (
        joint.sum(axis=0),
        (counts * (grid - means[:, None]) ** 2).sum(axis=1) / counts.sum(axis=1),
    )
    return _Mixture(float(weight @ np.log(total)), means, max(variance, *spreads) ** 0.5, joint / total)
