"""Raters: each group's own leaning and error rate around its domain, integrated out.

A leaning is added to the logits, and has a Gaussian prior. The error rate is the share of a rater's labels
that are drawn at random, and has a prior on a grid, so that careful raters and spammers can both be common.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats

RATES = np.array([1e-4, 0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0], np.float32)
# Newton steps on a leaning, and the longest one. A far leaning first looks like errors, and takes several.
STEPS, LONGEST_STEP, AT_REST = 8, 1.5, 0.02
# Averaging over a leaning of variance v flattens the logits by the root of 1 + this times v.
FLATTENING = 0.7


class Raters(NamedTuple):
    """What their labels tell of the groups, under one domain."""

    leaning: Floats  # (labels, groups)
    variance: Floats  # (groups,) the doubt that is left about each of them
    rates: Floats  # (rates, groups) the probability of each error rate
    log_likelihood: Floats  # (groups,) of the rows whose label the domain uses
    pull: Floats  # (labels, rows) its gradient in the logits

    @property
    def effects(self) -> Floats:
        """(2 + labels, groups): all that a prediction needs."""
        return np.vstack([RATES @ self.rates, self.variance, self.leaning])


@dataclass(frozen=True)
class Population:
    """The raters of one domain."""

    variance: float  # of their leanings
    rates: Floats  # (rates,) the share with each error rate

    def infer(self, logits: Floats, given: np.ndarray, chunk: Chunk, start: Floats | None = None) -> Raters:
        """`logits` and the mask `given` are (labels, rows). A row with no label among them plays no part."""
        count, own = len(logits), given.any(axis=0)
        leaning = np.zeros((count, len(chunk.weight)), np.float32) if start is None else start
        for step in range(STEPS + 1):
            proba = softmax(logits + chunk.to_rows(leaning))
            meant = (1 - RATES[:, None]) * (proba * given).sum(axis=0)
            each = meant + RATES[:, None] / count
            joint = chunk.total(np.log(each) * own) + np.log(self.rates)[:, None]
            rates = softmax(joint).astype(np.float32)
            meant = (chunk.to_rows(rates) * meant / each).sum(axis=0)
            pull, curvature = meant * (given - proba), chunk.total(meant * proba * (1 - proba))
            # Twice the diagonal bounds the curvature of a softmax, and for two labels is exact.
            move = (chunk.total(pull) - leaning / self.variance) / (2 * curvature + 1 / self.variance)
            if step == STEPS or np.abs(move).max(initial=0) < AT_REST:
                break
            leaning = leaning + move.clip(-LONGEST_STEP, LONGEST_STEP).astype(np.float32)
        # Laplace's approximation, with the diagonal spread over the directions that change a softmax.
        free = max(count - 1, 1) / count
        told = curvature * (self.variance / free)
        cost = (leaning**2 / self.variance + free * np.log1p(told)).sum(axis=0) / 2
        variance = self.variance * (1 / (1 + told)).mean(axis=0)
        return Raters(leaning, variance, rates, np.logaddexp.reduce(joint) - cost, pull)


def softmax(logits: Floats) -> Floats:
    """Down the first axis."""
    odds = np.exp((logits - logits.max(axis=0)).clip(-40))
    return odds / odds.sum(axis=0)


def flattening(variance: Floats | float) -> Floats:
    return np.sqrt(1 + FLATTENING * np.asarray(variance))
