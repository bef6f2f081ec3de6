"""How well a mixture of penalised experts is known, and the intervals that follow.

SciPy is imported where it is used, so that predicting does not load it.
"""

from dataclasses import dataclass

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.families import FARTHEST
from deconfuse.experts.penalised.experts import Experts, design, factors
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.splines import BANDS

# A family's raw output is integrated over this many Gauss-Hermite nodes.
NODES = 15
# Enough halvings to get from the largest mean of a family to the smallest.
HALVINGS = 150
# The range of an input is about this many of its deviations.
RANGE = 4.0


@dataclass(frozen=True)
class Uncertainty:
    mean: Floats  # (domains, outputs, size, size) the covariance of each mean's coefficients
    gate: Floats  # (domains, size, domains, size) of the gate's coefficients, less those of domain 0
    shares: Floats  # (domains,) standard errors
    spare: Floats  # (domains,) rows less coefficients: the degrees of freedom of a t interval
    inflation: Floats  # (domains,) what removes the bias of a maximum-likelihood variance
    # (domains, outputs, numbers, size + numbers) the `parameters`' rows of the covariance
    further: Floats | None = None

    def domains(self, order: Ints) -> "Uncertainty":
        gate = self.gate[order][:, :, order]
        gate = gate - gate[:1] - gate[:, :, :1] + gate[:1, :, :1]
        own = self.shares[order], self.spare[order], self.inflation[order]
        return Uncertainty(
            self.mean[order], gate, *own, None if self.further is None else self.further[order]
        )


def interval(
    experts: Experts,
    known: Uncertainty,
    chunk: Chunk,
    level: float,
    ends: Floats | None = None,
    support: tuple[Floats, Floats] | None = None,
) -> Floats:
    """(2, domains, outputs, rows): the bounds of y for a row of a new group, under each domain."""
    from scipy.special import stdtrit

    columns, tails = design(experts.mean, chunk), np.array([1 - level, 1 + level]).reshape(2, 1, 1, 1) / 2
    raw, between = experts.raw(chunk, None)
    middle = raw[0]
    doubt = (between + (columns @ known.mean * columns).sum(axis=-1)).reshape(middle.shape)
    if ends is not None:
        doubt = doubt + _drift(experts, chunk, ends)
    if isinstance(experts, GeneralisedExperts):
        return experts.within_bounds(_quantiles(experts, chunk, middle, doubt, tails))
    spare, noise = known.spare[:, None, None], experts.variance(chunk)[0] * known.inflation[:, None, None]
    freedom = spare if experts.tails is None else np.minimum(spare, experts.tails[0])
    reach = np.sqrt(stdtrit(freedom, tails) ** 2 * noise + stdtrit(spare, tails) ** 2 * doubt)
    if support is None or experts.bounds is not None:
        found = experts.within_bounds(experts.scale.mean(middle + np.sign(tails - 0.5) * reach, np.zeros(1)))
        return found if support is None else found.clip(*(bound[:, None] for bound in support))
    # An answer that is held at a bound keeps its reach, or the interval would close up there.
    low, high = (bound[:, None] for bound in support)
    lowest, highest = (experts.scale.target(np.nan_to_num(b, posinf=0, neginf=0)).z for b in (low, high))
    middle = middle.clip(np.where(np.isinf(low), low, lowest), np.where(np.isinf(high), high, highest))
    return experts.scale.mean(middle + np.sign(tails - 0.5) * reach, np.zeros(1)).clip(low, high)


def _drift(experts: Experts, chunk: Chunk, ends: Floats) -> Floats:
    """(domains, outputs, rows): the variance of what a function may do beyond its rows.

    A curve may go on at any slope that it has shown. A straight part holds at first, and is in as much doubt
    once it is several ranges away.
    """
    mean, inputs = experts.mean, experts.mean.basis.inputs
    squares, drift = mean.by_term(mean.coef[0] ** 2), np.zeros((*mean.coef.shape[1:3], len(chunk)))
    standard = factors(inputs, chunk).standard
    for source, (column, *_) in inputs.columns.items():
        x, edges = standard[column], (ends[..., column] - inputs.center[column]) / inputs.unit[column]
        beyond = np.maximum(edges[:, :1] - x, x - edges[:, 1:])[:, None]
        if (beyond := beyond.clip(0)).any():
            bands = np.array([dict(term).get(source, -1) for term in mean.basis.terms])
            # The nth curve has n + 1 half waves, and so is about that many times as steep as it is high.
            steepness = np.where(bands > 0, np.take(BANDS, bands) + 1, 0)
            curved, straight = squares @ steepness**2, squares @ (bands == 0)
            drift += beyond**2 * (curved[..., None] + straight[..., None] * (beyond / (beyond + RANGE)) ** 2)
    return drift


def _quantiles(
    experts: GeneralisedExperts, chunk: Chunk, raw: Floats, doubt: Floats, tails: Floats
) -> Floats:
    """By bisection on the distribution of y, averaged over the doubt about the raw output."""
    law, (_, offset, trials) = experts.law, experts.given(chunk)
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
    linked = raw + offset + nodes.reshape(-1, 1, 1, 1, 1) * np.sqrt(doubt)
    laws = law.distribution(law.mean(linked, trials), trials, experts.dispersion(chunk)[0])
    # By Cantelli's inequality, since SciPy's own quantiles fail at huge means.
    means, reach = laws.mean(), laws.std() / np.sqrt(tails[0])
    low, high = (means - reach).min(axis=0).clip(0) + 0 * tails, (means + reach).max(axis=0) + 0 * tails
    if law.whole:
        low, high = np.floor(low) - 1, np.ceil(high)
    for _ in range(HALVINGS):
        if (high - low <= (np.maximum(1, 1e-9 * high) if law.whole else 1e-4 * high)).all():
            break
        middle = np.ceil((low + high) / 2) if law.whole else (low + high) / 2
        enough = np.average(laws.cdf(middle), axis=0, weights=weights) >= tails
        low, high = np.where(enough | (middle == high), low, middle), np.where(enough, middle, high)
    if law.link == "log":  # where the mean is cut, nothing is known of how high y may be
        high[1, np.average(linked[:, 0] >= FARTHEST, axis=0, weights=weights) > tails[0]] = np.inf
    return law.decoded(np.abs(high))
