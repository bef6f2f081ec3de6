"""How well a mixture of penalised experts is known, and the intervals that follow.

SciPy is imported where it is used, so that predicting does not load it.
"""

from dataclasses import dataclass

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.penalised.experts import Experts, design
from deconfuse.experts.penalised.generalised import GeneralisedExperts

# A family's raw output is integrated over this many Gauss-Hermite nodes.
NODES = 15


@dataclass(frozen=True)
class Uncertainty:
    mean: Floats  # (domains, outputs, size, size) the covariance of each mean's coefficients
    gate: Floats  # (domains, size, domains, size) of the gate's coefficients, less those of domain 0
    shares: Floats  # (domains,) standard errors
    spare: Floats  # (domains,) rows less coefficients: the degrees of freedom of a t interval
    inflation: Floats  # (domains,) what removes the bias of a maximum-likelihood variance

    def domains(self, order: Ints) -> "Uncertainty":
        gate = self.gate[order][:, :, order]
        gate = gate - gate[:1] - gate[:, :, :1] + gate[:1, :, :1]
        return Uncertainty(
            self.mean[order], gate, self.shares[order], self.spare[order], self.inflation[order]
        )


def interval(experts: Experts, known: Uncertainty, chunk: Chunk, level: float) -> Floats:
    """(2, domains, outputs, rows): the bounds of y for a row of a new group, under each domain."""
    from scipy.special import stdtrit

    columns, tails = design(experts.mean, chunk), np.array([1 - level, 1 + level]).reshape(2, 1, 1, 1) / 2
    raw, between = experts.raw(chunk, None)
    doubt = between + (columns @ known.mean * columns).sum(axis=-1)
    if isinstance(experts, GeneralisedExperts):
        return _quantiles(experts, chunk, raw[0], doubt.reshape(raw[0].shape), tails)
    spare, noise = known.spare[:, None, None], experts.variance(chunk)[0] * known.inflation[:, None, None]
    freedom = spare if experts.tails is None else np.minimum(spare, experts.tails[0])
    reach = np.sqrt(
        stdtrit(freedom, tails) ** 2 * noise + stdtrit(spare, tails) ** 2 * doubt.reshape(raw[0].shape)
    )
    return experts.scale.mean(raw[0] + np.sign(tails - 0.5) * reach, np.zeros(1))


def _quantiles(
    experts: GeneralisedExperts, chunk: Chunk, raw: Floats, doubt: Floats, tails: Floats
) -> Floats:
    """By bisection on the distribution of y, averaged over the doubt about the raw output."""
    law, (_, offset, trials) = experts.law, experts.given(chunk)
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
    means = law.mean(raw + offset + nodes.reshape(-1, 1, 1, 1, 1) * np.sqrt(doubt), trials)
    laws = law.distribution(means, trials, experts.dispersion(chunk)[0])
    low, high = laws.ppf(tails)[[0, -1]]
    low = low - law.whole
    while (high - low > (1 if law.whole else 1e-4 * high)).any():
        middle = np.ceil((low + high) / 2) if law.whole else (low + high) / 2
        enough = np.average(laws.cdf(middle), axis=0, weights=weights) >= tails
        low, high = np.where(enough | (middle == high), low, middle), np.where(enough, middle, high)
    return high
