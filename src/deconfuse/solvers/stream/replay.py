"""Rows drawn from a fitted mixture, which stand in for those that a saved model does not hold."""

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.experts.draws import under_each
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Inputs
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.generalised import GeneralisedExperts

# Inputs are picked from this many times as many candidates.
CANDIDATES = 10
# A domain is taken to have had rows where the variance of its fitted mean is under this many times the
# average over its training rows.
FAMILIAR = 3.0
# The rows of a drawn group, where groups have effects: enough to tell these from the noise.
GROUP_ROWS = 6


def inputs_like(inputs: Inputs, count: int, rng: np.random.Generator) -> Floats:
    """(count, columns): each column alone has the range, mean and variance that it had in training."""
    span = inputs.high - inputs.low
    middle = (-inputs.low / np.where(span > 0, span, 1)).clip(1e-6, 1 - 1e-6)
    # A beta distribution, which for a dummy has all of its mass at the two ends.
    size = np.where(inputs.sources < 0, 2, (-inputs.low * inputs.high - 1).clip(1e-3))
    place = rng.beta(middle * size, (1 - middle) * size, (count, len(span)))
    return inputs.center + inputs.unit * (inputs.low + span * place)


def replay(mixture: Mixture, counts: Ints, totals: Floats, rng: np.random.Generator) -> Rows:
    """`counts` rows of each domain, which was fitted to `totals` rows. Their domains are known."""
    experts, length = mixture.experts, 1 if mixture.experts.between is None else GROUP_ROWS
    x = inputs_like(mixture.gate.basis.inputs, CANDIDATES * int(counts.max()), rng)
    own = inputs_like(experts.mean.basis.inputs, len(x), rng)  # the gate knows only the groups' means
    x = np.hstack([own, x[:, own.shape[1] :]])
    if isinstance(experts, GeneralisedExperts) and experts.trials_column is not None:
        x[:, experts.trials_column] = x[:, experts.trials_column].round()
    if experts.censored_column is not None:
        x[:, experts.censored_column] = 0
    chance = _familiarity(mixture, Chunk.of(Rows(x, x[:, :0]), slice(None)), totals)
    picks = [rng.choice(len(x), n, False, p / p.sum()) for n, p in zip(counts, chance, strict=True)]
    known = np.repeat(np.arange(len(counts)), counts)
    group = np.unique(np.arange(len(known)) // length + known * len(known), return_inverse=True)[1]
    x = x[np.concatenate(picks)]
    y = under_each(experts, Chunk.of(Rows(x, x[:, :0], group), slice(None)), rng)
    return Rows(x, y[known, :, np.arange(len(x))], group, known=known)


def _familiarity(mixture: Mixture, candidates: Chunk, totals: Floats) -> Floats:
    """(domains, candidates): how likely each domain is to have had such a row."""
    assert mixture.uncertainty is not None
    experts = mixture.experts
    columns = design(experts.mean, candidates)
    mean_variance = (columns @ mixture.uncertainty.mean[:, 0] * columns).sum(axis=-1)
    variance = experts.variance(candidates) + GROUP_ROWS * experts.raw(candidates, None)[1]
    usual = variance[0, :, 0] * columns.shape[1] / totals[:, None]
    return (
        np.minimum(FAMILIAR * usual / mean_variance, 1) ** 2 * np.exp(mixture.log_prior(candidates)[0])
        + 1e-12
    )
