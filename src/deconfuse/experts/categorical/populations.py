"""How much the raters of each domain differ, by empirical Bayes on logits that are already fitted."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.experts import CategoricalExperts
from deconfuse.experts.categorical.heads import labels_of
from deconfuse.experts.categorical.raters import RATES, Population, Raters, softmax

# Shorter groups, such as pairs, are batches and not raters, unless the user says otherwise.
LEAST_ROWS = 3
ROUNDS, AT_REST = 25, 0.1  # of EM, and the gain in log-likelihood at which it stops
VARIANCES = (1e-3, 25.0)
# A population is taken to hold this many more raters, most of them careful, so that no rate is ruled out.
PRIOR = 0.1 * softmax(-4 * RATES)
LEAST_GAIN = 3.0  # in log-likelihood, for each domain: what chance gives one time in twenty


class Calibrated(NamedTuple):
    """A rater's logits are `factor` times the given ones, plus `shift`, plus the rater's leaning."""

    factor: float
    shift: Floats  # (labels, 1)
    population: Population
    raters: Raters
    gain: float  # in log-likelihood, over raters who are all alike


def may_vary(data: Chunk, random_effects: object) -> bool:
    if data.sizes is None or random_effects is None:
        return False
    return random_effects != "auto" or len(data) >= LEAST_ROWS * len(data.sizes)


def fit_population(
    logits: Floats, given: np.ndarray, data: Chunk, members: Floats, stray: float
) -> Calibrated:
    """`logits` (labels, rows) are right for all raters together, of whose labels `stray` are random."""
    logits = (logits - logits.mean(axis=0)).astype(np.float32)
    weight, count = members * data.weight, len(logits)
    by_row = data.weighted(data.to_rows(weight)).astype(np.float32)
    alike = (1 - stray) * (softmax(logits) * given).sum(axis=0) + stray / count
    factor, shift, leaning, best = 1.0, np.zeros((count, 1), np.float32), None, None
    rates = PRIOR + weight.sum() * (np.arange(len(RATES)) == np.abs(RATES - stray).argmin())
    population = Population(0.3, rates / rates.sum())
    for _ in range(ROUNDS):
        found = population.infer(own := factor * logits + shift, given, data, leaning)
        gain = float(weight @ found.log_likelihood - by_row @ (np.log(alike) * given.any(axis=0)))
        before = -np.inf if best is None else best.gain
        best = Calibrated(factor, shift, population, found, gain) if gain > before else best
        if gain < before + AT_REST:
            break
        # A Newton step on the factor, along the part of the logits that no leaning can stand in for.
        proba = softmax(own + data.to_rows(found.leaning))
        middle = (logits @ by_row / (by_row.sum() + 1e-9))[:, None]
        centred = logits - middle
        spread = ((proba * centred**2).sum(axis=0) - (proba * centred).sum(axis=0) ** 2) @ by_row
        step = float(
            np.clip((found.pull * centred).sum(axis=0) @ by_row / (spread + 1), -factor / 2, factor / 2)
        )
        usual = (found.leaning @ weight / (weight.sum() + 1e-9)).astype(np.float32)[:, None]
        factor, shift, leaning = factor + step, shift + usual - step * middle, found.leaning - usual
        # MacKay's update, which unlike EM's does not crawl where the groups are short.
        told = weight @ (1 - found.variance / population.variance) * max(count - 1, 1)
        variance = float(np.clip((leaning**2).sum(axis=0) @ weight / (told + 1e-9), *VARIANCES))
        rates = found.rates @ weight + PRIOR
        population = Population(variance, rates / rates.sum())
    assert best is not None
    return best


def with_raters(
    experts: CategoricalExperts, logits: Floats, data: Chunk, members: Floats, asked: bool
) -> CategoricalExperts:
    """With raters' own effects, if they gain. `logits` (domains, classes, rows) are those of `data`."""
    labels, found = labels_of(data), []
    for used, own, share, stray in zip(experts.uses[0], logits, members, experts.stray[0], strict=True):
        given = np.flatnonzero(used)[:, None] == labels
        found.append(fit_population(own[used], given, data, share, float(stray)))
    if not asked and sum(one.gain for one in found) < LEAST_GAIN * len(found):
        return experts
    factors = np.array([one.factor for one in found], np.float32)[:, None]
    intercepts = experts.intercepts * factors
    intercepts[experts.uses] += np.concatenate([one.shift[:, 0] for one in found])
    rates = np.array([[one.population.rates for one in found]])
    return replace(
        experts,
        slopes=experts.slopes * factors[..., None],
        intercepts=intercepts,
        stray=rates @ RATES,
        leaning=np.array([[one.population.variance for one in found]]),
        rates=rates,
    )
