"""A target's bounds, where no family gives them: 0 for counts and amounts, and 1 or 100 for shares."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.generalised import GeneralisedExperts

CAPS = (1.0, 100.0)
# If this many rows' answers lie within the noise of a bound and no target crosses it, the bound is real.
ROWS_NEAR_BOUND = 10
# Whole numbers with less noise than this come from an exact formula, and are not counts.
LEAST_COUNT_NOISE = 0.25


def support_of(mixture: Mixture[Any], y: Floats, expected: Floats, weights: Floats) -> Floats:
    """(2, outputs), from the targets (rows, outputs) of a fit and its answers for them."""
    support = unbounded(y.shape[1])
    positive = np.flatnonzero(np.fmin.reduce(y) >= 0)
    form = mixture.experts.describe().noise if len(positive) else None
    for i in positive if not isinstance(mixture.experts, GeneralisedExperts) else ():
        present = ~np.isnan(y[:, i])
        own, answers, weight = y[present, i], expected[present, i], weights[present]
        # The mean size of the residuals, which for Gaussian noise is 0.8 deviations.
        noise = np.average(np.abs(own - answers), weights=weight) / 0.8
        counts = noise > LEAST_COUNT_NOISE and bool((np.floor(own) == own).all())
        if counts or (form and form.scale != "identity") or weight @ (answers < noise) >= ROWS_NEAR_BOUND:
            support[0, i] = 0
        cap = next((cap for cap in CAPS if own.max() <= cap), np.inf)
        if weight @ (answers > cap - noise) >= ROWS_NEAR_BOUND:
            support[1, i] = cap
    return support


def unbounded(outputs: int) -> Floats:
    return np.tile([[-np.inf], [np.inf]], outputs)


def keeping_support(mixture: Mixture[Any], before: Floats | None, y: Floats) -> Mixture[Any]:
    """The mixture with the support from `before`, less the bounds that these targets cross."""
    wide = unbounded(y.shape[1])
    if before is None:
        return replace(mixture, support=wide)
    kept = ~np.array([y < before[0], y > before[1]]).any(axis=1)
    return replace(mixture, support=np.where(kept, before, wide))
