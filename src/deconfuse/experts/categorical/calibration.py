"""How many of a domain's labels are plain errors, and how sure its expert may be of the rest."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.experts import with_strays
from deconfuse.experts.categorical.heads import LEAST_STRAY, MOST_STRAY, labels_of
from deconfuse.experts.categorical.validation import CrossValidation, Trial

MOST_FACTOR = 8.0  # a few held-out rows that are all right would ask for certainty
LEAST_GAIN = 3.0  # in held-out log-likelihood: two more parameters gain less by chance 19 times in 20


def calibrate(cv: CrossValidation, trial: Trial) -> Floats:
    """(2, domains): a factor for each expert's logits (temperature scaling), and its share of strays.

    An expert that has met wrong labels is a little unsure of every row. Held-out rows show it to be sure, and
    some labels to be wrong. On its own rows it would sooner learn the errors.
    """
    found = []
    for used, proba, weight in zip(trial.uses, trial.proba, cv.weights(trial), strict=True):
        rows = used[cv.labels]
        labels = (np.cumsum(used) - 1)[cv.labels[rows]]
        found.append(_calibrated(np.log(proba[used][:, rows], dtype=float), labels, weight[rows]))
    return np.transpose(found)


def credible(cv: CrossValidation, trial: Trial, factors: Floats, strays: Floats) -> np.ndarray:
    """(rows,) all but those whose label is likelier an error than not, to experts that have not seen it."""
    logits = np.where(
        trial.uses[..., None], factors[:, None, None] * np.log(trial.proba, dtype=float), -np.inf
    )
    given = softmax(logits, axis=1)[:, cv.labels, np.arange(len(cv.held))]
    by_error = (strays / trial.uses.sum(axis=1))[:, None] * trial.uses[:, cv.labels]
    weight, kept = cv.weights(trial), np.ones(len(cv.data), bool)
    kept[cv.held] = (weight * given * (1 - strays[:, None])).sum(axis=0) >= (weight * by_error).sum(axis=0)
    # A label that is doubted more often than not is only rare.
    labels = labels_of(cv.data)
    return kept | (np.bincount(labels, kept) <= np.bincount(labels) / 2)[labels]


def _calibrated(logits: Floats, labels: Ints, weight: Floats) -> Floats:
    def loss(point: Floats) -> float:
        given = softmax(point[0] * logits, axis=0)[labels, np.arange(len(labels))]
        return float(-weight @ np.log(with_strays(given, point[1], len(logits))))

    plain = np.array([1, LEAST_STRAY])
    best = minimize(loss, [2, MOST_STRAY / 4], bounds=[(1, MOST_FACTOR), (LEAST_STRAY, MOST_STRAY)], tol=1e-5)
    return best.x if best.fun < loss(plain) - LEAST_GAIN else plain
