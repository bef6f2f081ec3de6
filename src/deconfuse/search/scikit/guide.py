"""The fit by smooth experts, from which the user's estimator starts."""

from dataclasses import replace
from typing import Any

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import INTERRUPTED, Mixture, Solution, bayes

UNTRAINED = "The estimator had not been trained yet, so the experts are smooth ones."


def members(mixture: Mixture[Any], data: Chunk) -> Floats:
    """(domains, groups) the probability of each domain."""
    return bayes(mixture.experts.evaluate(data).log_likelihood + mixture.log_prior(data), data)[0][0]


def instead(smooth: Solution) -> Solution:
    """What there is to return after an early interruption."""
    return replace(smooth, converged=False, notices=(INTERRUPTED, UNTRAINED))
