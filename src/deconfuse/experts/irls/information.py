"""Standard errors by Louis's formula: the information if the domains were known, less what is lost."""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.scores import curvature, scores
from deconfuse.experts.irls.statistics import Statistics
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import VANISHING
from deconfuse.experts.penalised.uncertainty import Uncertainty

# With more coefficients than this, what doubt about the domains costs the means is left out: its price
# grows with their square, and wide bases are penalised anyway.
JOINT_COLUMNS = 320
# While every parameter keeps this share of its information, the plain inverse is safe.
KEPT = 1e-3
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
    information = _block_diagonal(
        [m for k in range(domains) for m in (*blocks[k][: outputs * joint], gate_prior[k])]
    )
    information[np.ix_(gate, gate)] += _variance(of_shares, prior, weight)
    tied = np.r_[experts.mean.basis.tied, columns + np.flatnonzero(parameters.common(experts))]
    free = _free(
        domains, size, gate[: inputs.shape[1]], (tied + width * np.arange(outputs * joint)[:, None]).ravel()
    )
    lost = _variance(own, found.proba[0], weight)
    covariance = free @ _inverse(free.T @ information @ free, free.T @ lost @ free) @ free.T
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
    rates = prior[:, None] * (np.eye(domains)[..., None] - prior) * weight @ inputs / weight.sum()
    shares = np.sqrt(np.diag(rates.reshape(domains, -1) @ of_gate @ rates.reshape(domains, -1).T).clip(0))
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


def _variance(scores: Floats, proba: Floats, weight: Floats) -> Floats:
    """The total variance of the groups' scores, each of which lies in the block of the group's domain."""
    doubtful = np.flatnonzero(proba.max(axis=0) < 1 - 1e-5)
    scores = scores.take(doubtful, axis=-1)
    scores *= np.sqrt(weight[doubtful])
    weighted = proba.take(doubtful, axis=-1)[:, None] * scores
    mean = weighted.reshape(len(scores) * scores.shape[1], len(doubtful))
    return _block_diagonal(list(weighted @ scores.mT)) - mean @ mean.T


def _block_diagonal(blocks: list[Floats]) -> Floats:
    """SciPy's takes longer than the rest of this module on a small fit."""
    edges = list(accumulate(map(len, blocks), initial=0))
    whole = np.zeros((edges[-1], edges[-1]))
    for block, (start, stop) in zip(blocks, pairwise(edges), strict=True):
        whole[start:stop, start:stop] = block
    return whole


def _free(domains: int, size: int, fixed: np.ndarray, tied: np.ndarray) -> Floats:
    """The map from the free parameters to all: domain 0's gate is fixed, and tied coefficients are one."""
    source = np.arange(domains * size).reshape(domains, size)
    source[:, tied] = source[0, tied]
    own = source.ravel() == np.arange(source.size)
    own[fixed] = False
    return (source.reshape(-1, 1) == np.flatnonzero(own)).astype(float)


def _inverse(complete: Floats, lost: Floats) -> Floats:
    """With duplicate domains all may seem lost, and such directions get huge variances."""
    if not len(complete):
        return complete
    root, failed = dpotrf(complete - lost)
    if not failed and (root.diagonal() ** 2 > KEPT * complete.diagonal()).all():
        root = dtrtri(root)[0]
        return root @ root.T
    # Scaled first: a parameter at its limit has next to no information, or less than none.
    unit = 1 / np.sqrt(np.abs(complete.diagonal()) + 1e-14 * complete.max(initial=1))
    strengths, axes = np.linalg.eigh(unit[:, None] * complete * unit)
    whiten = unit[:, None] * axes / np.sqrt(np.abs(strengths) + 1e-14)
    share, axes = np.linalg.eigh(whiten.T @ lost @ whiten)
    root = whiten @ axes / np.sqrt(np.abs(1 - share).clip(1e-6))
    return root @ root.T
