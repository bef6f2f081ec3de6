"""Standard errors by Louis's formula: the information if the domains were known, less what is lost."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.scores import curvature, scores
from deconfuse.experts.irls.statistics import Statistics
from deconfuse.experts.louis import (
    block_diagonal,
    free_parameters,
    observed_inverse,
    score_variance,
    share_errors,
    share_slopes,
)
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import VANISHING
from deconfuse.experts.penalised.uncertainty import Uncertainty

# With more coefficients than this, what doubt about the domains costs the means is left out: its price
# grows with their square, and wide bases are penalised anyway.
JOINT_COLUMNS = 320
# Up to this many coefficients of a mean each get a pass of their own, where EM's curvature is not exact.
EXACT_COLUMNS = 40
# What is known even of a parameter that has run off to its limit, such as the dispersion of a Poisson.
LEAST_INFORMATION = 1e-4


def uncertainty(
    sample: Chunk,
    mixture: Mixture,
    totals: Statistics,
    freedom: Floats,
    penalised: bool,
    robust: bool = False,
) -> Uncertainty:
    """`totals` are of all rows. The loss is measured on a sample, which is enough for a small part.

    With `robust`, the weights of the groups are no copies, and the errors are the sandwich estimator's.
    """
    experts, domains, columns = mixture.experts, mixture.n_domains, mixture.experts.mean.basis.size
    sample = sample if sample.dtype is np.float64 else replace(sample, dtype=np.float64)
    found, rows = mixture.expect(sample), totals.rows[0]
    weight = sample.weight * totals.groups.sum() / sample.weight.sum()
    blocks = _blocks(sample, mixture, totals, found, found.proba[0] * weight, penalised)
    joint, (outputs, width) = robust or experts.mean.coef.size <= JOINT_COLUMNS, blocks.shape[1:3]

    # Parameters are laid out domain by domain: the expert's for each output, and then the gate's.
    inputs = design(mixture.gate, sample, by_group=True)
    own = of_shares = np.broadcast_to(inputs.T, (domains, *inputs.T.shape))
    if joint:
        own = np.hstack(
            [scores(sample, experts, found.residuals).reshape(domains, -1, len(weight)), of_shares]
        )
    prior, size = np.broadcast_to(found.prior[0], found.proba[0].shape), own.shape[1]
    gate = (np.arange(domains)[:, None] * size + np.arange(size - inputs.shape[1], size)).ravel()
    gate_prior = _prior(mixture, "gate", mixture.gate.basis.bounded)
    information = block_diagonal(
        [m for k in range(domains) for m in (*blocks[k][: outputs * joint], gate_prior[k])]
    )
    information[np.ix_(gate, gate)] += score_variance(of_shares, prior, weight)
    tied = np.r_[experts.mean.basis.tied, columns + np.flatnonzero(parameters.common(experts))]
    free = free_parameters(
        domains, size, gate[: inputs.shape[1]], (tied + width * np.arange(outputs * joint)[:, None]).ravel()
    )
    lost = score_variance(own, found.proba[0], weight)
    covariance = free @ observed_inverse(free.T @ information @ free, free.T @ lost @ free) @ free.T
    if robust:
        pulls = (found.proba[0, :, None] * own).reshape(-1, len(weight))
        pulls[gate] -= (prior[:, None] * of_shares).reshape(-1, len(weight))
        moves = covariance @ pulls * np.sqrt(weight * sample.weight)
        covariance = moves @ moves.T * len(weight) / max(len(weight) - 1, 1)

    spare = np.maximum(rows - freedom, 1)
    inflation = (
        np.ones(domains) if penalised or robust or not experts.dispersed else np.maximum(rows / spare, 1)
    )
    if joint:
        index = np.arange(domains)[:, None, None] * size + np.arange(outputs * width).reshape(outputs, width)
        blocks = covariance[index[..., None], index[..., None, :]]
    else:
        blocks = np.linalg.inv(blocks)
    of_gate = covariance[np.ix_(gate, gate)]
    shares = share_errors(share_slopes(prior, weight, inputs), of_gate, weight.sum())
    of_gate, means = of_gate.reshape(domains, -1, domains, inputs.shape[1]), blocks[..., :columns, :columns]
    return Uncertainty(means.copy(), of_gate, shares, spare, inflation, blocks[..., columns:, :].copy())


def _blocks(
    sample: Chunk, mixture: Mixture, totals: Statistics, found: Expectation, share: Floats, penalised: bool
) -> Floats:
    """(domains, outputs, numbers, numbers): the information on each expert if the domains were known."""
    experts, means = mixture.experts, _complete(mixture, totals, "mean", penalised)
    size, width = means.shape[-1], means.shape[-1] + len(parameters.common(experts))
    blocks, known = np.zeros((*means.shape[:2], width, width)), size
    blocks[..., :size, :size] = means
    if totals.log_variance is not None:
        known += experts.log_variance.basis.size
        blocks[..., size:known, size:known] = _complete(mixture, totals, "log_variance", True)
    inexact = experts.integrates or experts.censors or experts.shape is not None
    if known == width and not inexact:
        return blocks
    which = [*range(size * (inexact and size <= EXACT_COLUMNS))]
    which += range(size if experts.log_variance.constant else known, width)
    if not which:
        return blocks
    exact = curvature(sample, experts, found.residuals, share, which)
    blocks[..., which, :], blocks[..., which] = exact, exact.mT
    blocks = (blocks + blocks.mT) / 2
    if which[0] == 0:
        blocks[..., :size, :size] = _settled(blocks[..., :size, :size]) + _prior(mixture, "mean", penalised)
    blocks[..., size:, size:] += LEAST_INFORMATION * np.eye(width - size)
    return blocks


def _prior(mixture: Mixture, name: str, penalised: bool) -> Floats:
    surface = mixture.surfaces()[name]
    precision = np.repeat(surface.precision[0], surface.basis.widths, axis=-1) * penalised
    precision[..., 0] = 0
    return precision[..., None] * np.eye(surface.basis.size)


def _complete(mixture: Mixture, totals: Statistics, name: str, penalised: bool) -> Floats:
    """(domains, outputs, size, size): the information on one surface if the domains were known."""
    gram, tails = getattr(totals, name).gram[0], mixture.experts.tails
    if tails is not None:
        gram = gram * ((tails[0] + (name == "mean")) / (tails[0] + 3))[..., None]
    return _settled(gram) + _prior(mixture, name, penalised)


def _settled(gram: Floats) -> Floats:
    return gram + VANISHING * (gram.max(axis=(-2, -1), keepdims=True) + 1) * np.eye(gram.shape[-1])
