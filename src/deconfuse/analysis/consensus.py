"""Each item's true label in each domain, and who guesses: MACE, with the expert as its prior.

A rater either gives the item's true label, or guesses by a habit of their own.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.raters import softmax

# EM stops after this many steps, or when no rater's rate of guessing changes by this much.
MAX_STEPS, TOLERANCE = 50, 2e-3
FIRST_GUESSING = 0.2
# Each rater's rates are shrunk towards the domain's, by a prior that is worth this many labels.
SHRINKAGE = 4.0
# A rater is a spammer if guessing every label is likelier than guessing the share MOSTLY of them, and beats
# the domain's usual rate of guessing by CLEAR in log-likelihood.
MOSTLY, CLEAR = 0.65, 3.0
TINY = 1e-9


@dataclass(frozen=True)
class Votes:
    """The labels that one domain's raters gave. Items and raters are codes."""

    item: Ints
    rater: Ints
    label: Ints
    weight: Floats
    n_raters: int

    def by_rater(self, values: Floats | float = 1.0) -> Floats:
        return np.bincount(self.rater, self.weight * values, self.n_raters).astype(float)

    def shrunk(self, values: Floats) -> Floats:
        """Each rater's mean, drawn towards that of all."""
        totals, counts = self.by_rater(values), self.by_rater()
        return (totals + SHRINKAGE * totals.sum() / (counts.sum() + TINY)) / (counts + SHRINKAGE)


class MaceFit(NamedTuple):
    evidence: Floats  # (classes, items) the log-likelihood of the votes, up to a constant for each item
    proba: Floats  # (classes, items) of the true label
    error_rate: Floats  # (raters,)
    spammer: np.ndarray  # (raters,)


def fit_mace(votes: Votes, prior: Floats) -> MaceFit:
    """EM for one domain's votes. `prior` (classes, items) is what the expert says from the inputs alone."""
    (classes, items), weight = prior.shape, votes.weight
    log_prior = np.log(prior + TINY)
    cell = votes.label * items + votes.item
    rater_label = votes.rater * classes + votes.label
    guessing, guessed = np.full(votes.n_raters, FIRST_GUESSING), np.full(len(weight), FIRST_GUESSING)
    for _ in range(MAX_STEPS):
        habits: Any = np.bincount(rater_label, weight * guessed, votes.n_raters * classes).reshape(
            -1, classes
        )
        habits += SHRINKAGE * (habits.sum(axis=0) + 1) / (habits.sum() + classes)
        habits /= habits.sum(axis=1, keepdims=True)
        # The odds that a label which is the true one was known, and not guessed.
        odds = (((1 - guessing) / guessing)[:, None] / habits).ravel()
        evidence: Any = np.bincount(cell, weight * np.log1p(odds)[rater_label], prior.size).reshape(
            prior.shape
        )
        proba = softmax(log_prior + evidence)
        right = proba.ravel()[cell]
        guessed = 1 - right * (odds / (1 + odds))[rater_label]
        before, guessing = guessing, votes.shrunk(guessed).clip(1e-3, 1 - 1e-3)
        if np.abs(guessing - before).max() < TOLERANCE:
            break
    # The probability that each label is the true one, leaving its own vote out.
    others = right / (right + (1 - right) * (1 + odds[rater_label]) ** np.minimum(weight, 1) + TINY)
    own = np.bincount(rater_label, weight, habits.size).reshape(habits.shape) + 0.5
    chance = (own / own.sum(axis=1, keepdims=True)).ravel()[rater_label]
    usual = min(float(weight @ guessed / (weight.sum() + TINY)), MOSTLY)
    always, mostly, usually = (
        votes.by_rater(np.log((1 - g) * others + g * chance)) for g in (1, MOSTLY, usual)
    )
    return MaceFit(evidence, proba, votes.shrunk(1 - right), (always > mostly) & (always > usually + CLEAR))


def across_domains(found: list[MaceFit], voted: np.ndarray) -> Floats:
    """(domains, classes, items) probabilities that also use the other domains' votes.

    The items on which two domains both voted give the table that links their labels.
    """
    proba = np.array([one.proba for one in found])
    log_proba = np.log(proba + TINY)
    for k, j in np.argwhere(~np.eye(len(found), dtype=bool)):
        both = voted[k] & voted[j]
        link = proba[k][:, both] @ proba[j][:, both].T + SHRINKAGE / proba.shape[1]
        log_proba[k] += np.log((link / link.sum(axis=1, keepdims=True)) @ softmax(found[j].evidence))
    return np.array([softmax(own) for own in log_proba])
