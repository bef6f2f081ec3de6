"""Each item's true label in each domain, and who guesses: MACE, with the expert as its prior.

A rater either gives the item's true label, or guesses by a habit of their own.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.raters import softmax

STEPS, AT_REST = 50, 2e-3  # of EM, and the change in any rate of guessing at which it stops
FIRST_GUESSING = 0.2
# Each rater is taken to have given this many more labels, as their domain's raters do.
SHRINKAGE = 4.0
# A spammer's labels are likelier as guesses alone than if this share of them were, and are this many nats
# likelier so than at their domain's usual rate.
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


class Agreement(NamedTuple):
    evidence: Floats  # (classes, items) the log-likelihood of the votes, up to a constant for each item
    proba: Floats  # (classes, items) of the true label
    error_rate: Floats  # (raters,)
    spammer: np.ndarray  # (raters,)


def agree(votes: Votes, prior: Floats) -> Agreement:
    """`prior` (classes, items) is what the inputs alone say."""
    (classes, items), weight = prior.shape, votes.weight
    log_prior, cell, of_habit = (
        np.log(prior + TINY),
        votes.label * items + votes.item,
        votes.rater * classes + votes.label,
    )
    guessing, guessed = np.full(votes.n_raters, FIRST_GUESSING), np.full(len(weight), FIRST_GUESSING)
    for _ in range(STEPS):
        habits: Any = np.bincount(of_habit, weight * guessed, votes.n_raters * classes).reshape(-1, classes)
        habits += SHRINKAGE * (habits.sum(axis=0) + 1) / (habits.sum() + classes)
        habits /= habits.sum(axis=1, keepdims=True)
        # The odds that a label which is the true one was known, and not guessed.
        odds = (((1 - guessing) / guessing)[:, None] / habits).ravel()
        evidence: Any = np.bincount(cell, weight * np.log1p(odds)[of_habit], prior.size).reshape(prior.shape)
        proba = softmax(log_prior + evidence)
        right = proba.ravel()[cell]
        guessed = 1 - right * (odds / (1 + odds))[of_habit]
        before, guessing = guessing, votes.shrunk(guessed).clip(1e-3, 1 - 1e-3)
        if np.abs(guessing - before).max() < AT_REST:
            break
    # How likely each label is to be the true one, by all but itself.
    others = right / (right + (1 - right) * (1 + odds[of_habit]) ** np.minimum(weight, 1) + TINY)
    own = np.bincount(of_habit, weight, habits.size).reshape(habits.shape) + 0.5
    chance = (own / own.sum(axis=1, keepdims=True)).ravel()[of_habit]
    usual = min(float(weight @ guessed / (weight.sum() + TINY)), MOSTLY)
    alone, mostly, typical = (
        votes.by_rater(np.log((1 - g) * others + g * chance)) for g in (1, MOSTLY, usual)
    )
    return Agreement(evidence, proba, votes.shrunk(1 - right), (alone > mostly) & (alone > typical + CLEAR))


def across_domains(found: list[Agreement], voted: np.ndarray) -> Floats:
    """(domains, classes, items): with what other domains' votes tell, as far as shared items show a link."""
    proba = np.array([one.proba for one in found])
    told = np.log(proba + TINY)
    for k, j in np.argwhere(~np.eye(len(found), dtype=bool)):
        both = voted[k] & voted[j]
        link = proba[k][:, both] @ proba[j][:, both].T + SHRINKAGE / proba.shape[1]
        told[k] += np.log((link / link.sum(axis=1, keepdims=True)) @ softmax(found[j].evidence))
    return np.array([softmax(own) for own in told])
