"""How far a domain's expert may be trusted, and how many of its labels are plain errors.

Held-out rows weigh the expert's logits against those of the classifier of all domains (stacking). With one
domain that is temperature scaling. With several it is partial pooling: schools of raters that differ only in
strictness learn their slopes from each other's labels.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.heads import LEAST_STRAY, MOST_STRAY, Heads, labels_of
from deconfuse.experts.categorical.validation import CrossValidation, Trial

MOST_FACTOR = 8.0  # a few held-out rows that are all right would ask for certainty
LEAST_GAIN = 3.0  # in held-out log-likelihood: two more parameters gain less by chance 19 times in 20
SHIFT_PENALTY = 4.0  # on each label's, so that those of rare labels stay put


class Calibration(NamedTuple):
    factors: Floats  # (domains, sources) of the logits of each trial
    shifts: Floats  # (domains, classes)
    strays: Floats  # (domains,)
    logits: Floats  # (domains, classes, held-out rows) with the factors and shifts

    def applied(self, sources: Sequence[Heads]) -> Heads:
        coef = sum(f[:, None, None] * heads.coef for f, heads in zip(self.factors.T, sources, strict=True))
        coef = (coef * sources[0].uses[..., None]).astype(np.float32)
        coef[..., 0] += self.shifts
        return replace(sources[0], coef=coef, wrong=self.strays)


def calibrate(cv: CrossValidation, trial: Trial, *others: Trial) -> Calibration:
    """An expert that has met wrong labels is a little unsure of every row.

    Held-out rows show it to be sure, and some labels to be wrong. On its own rows it would sooner learn the
    errors. The `others` have the same domains, or one for all.
    """
    shifts, logits, found = np.zeros(trial.uses.shape), np.full(trial.proba.shape, -np.inf), []
    for k, (used, weight) in enumerate(zip(trial.uses, cv.weights(trial), strict=True)):
        sources = np.log([one.proba[k % one.n_domains, used] for one in (trial, *others)], dtype=float)
        rows = np.flatnonzero(used[cv.labels] & (weight > 1e-3 * weight.max()))
        middle = sources[..., rows] @ weight[rows] / (weight[rows].sum() + 1e-9)
        labels = (np.cumsum(used) - 1)[cv.labels[rows]]
        point = _calibrated(sources[..., rows] - middle[..., None], middle[0], labels, weight[rows])
        factors = point[1 : 1 + len(sources)]
        shifts[k, used] = middle[0] + point[1 + len(sources) :] - factors @ middle
        logits[k, used] = np.tensordot(factors, sources, 1) + shifts[k, used, None]
        found.append(point[: 1 + len(sources)])
    points = np.array(found)
    return Calibration(points[:, 1:], shifts, points[:, 0], logits)


def credible(cv: CrossValidation, trial: Trial, calibration: Calibration) -> np.ndarray:
    """(rows,) all but those whose label is likelier an error than not, to experts that have not seen it."""
    meant, by_error = _chances(cv, trial, calibration)
    weight, kept = cv.weights(trial), np.ones(len(cv.data), bool)
    kept[cv.held] = (weight * meant).sum(axis=0) >= (weight * by_error).sum(axis=0)
    # A label that is doubted more often than not is only rare.
    labels = labels_of(cv.data)
    if (item := cv.data.item) is not None:  # and an item's other labels outvote a wrong one
        kept |= np.bincount(item)[item] > 2
    return kept | (np.bincount(labels, kept) <= np.bincount(labels) / 2)[labels]


def log_likelihood(cv: CrossValidation, trial: Trial, calibration: Calibration) -> float:
    """Of the held-out rows, in their domains."""
    given = np.add(*_chances(cv, trial, calibration))
    return float((cv.weights(trial) * np.log(np.where(trial.uses[:, cv.labels], given, 1))).sum())


def _chances(cv: CrossValidation, trial: Trial, calibration: Calibration) -> tuple[Floats, Floats]:
    """(domains, held-out rows) twice: the probability of giving a row's label on purpose, and by error."""
    strays, uses = calibration.strays[:, None], trial.uses
    meant = softmax(calibration.logits, axis=1)[:, cv.labels, np.arange(len(cv.held))]
    return meant * (1 - strays), strays / uses.sum(axis=1, keepdims=True) * uses[:, cv.labels]


def _calibrated(centred: Floats, middle: Floats, labels: Ints, weight: Floats) -> Floats:
    """The share of strays, each source's factor, and each label's shift. Each must earn its place."""
    (n_sources, count, n_rows), at = centred.shape, (labels, np.arange(len(labels)))
    # Every number of the point in units that give it a curvature near 1.
    unit = 1 / np.sqrt(np.r_[np.full(1 + n_sources, weight.sum()), np.bincount(labels, weight, count)] + 4)

    def loss(step: Floats) -> tuple[float, Floats]:
        [stray], factors, shift = np.split(step * unit, [1, 1 + n_sources])
        error = softmax(np.tensordot(factors, centred, 1) + (middle + shift)[:, None], axis=0)
        given = (1 - stray) * (meant := error[at]) + stray / count
        error[at] -= 1
        error *= weight * (1 - stray) * meant / given
        of_stray = weight @ ((meant - 1 / count) / given)
        pull = np.r_[np.zeros(1 + n_sources), SHIFT_PENALTY * shift]
        gradient = np.r_[of_stray, np.tensordot(centred, error, 2), error.sum(axis=1)] + pull
        return float(pull @ (step * unit) / 2 - weight @ np.log(given)), gradient * unit

    def best(start: Floats, most_stray: float) -> tuple[float, Floats]:
        bounds = [(LEAST_STRAY, most_stray), *[(0, MOST_FACTOR)] * n_sources, *[(-np.inf, np.inf)] * count]
        found = minimize(loss, start / unit, jac=True, bounds=bounds / unit[:, None], options={"maxiter": 40})
        return found.fun, found.x * unit

    plain = np.r_[LEAST_STRAY, 1, np.zeros(n_sources - 1 + count)]
    if not n_rows or count == 1:
        return plain
    scaled = best(plain, LEAST_STRAY)
    noisy = best(np.r_[MOST_STRAY / 4, 2 * scaled[1][1:]].clip(max=MOST_FACTOR), MOST_STRAY)
    choices = (loss(plain / unit)[0], plain), scaled, noisy
    return min(enumerate(choices), key=lambda choice: choice[1][0] + choice[0] * LEAST_GAIN / 2)[1][1]
