"""Standard errors by Louis's formula: the information if the domains were known, less what is lost."""

from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.statistics import Statistics, slopes
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import VANISHING, inverse_root
from deconfuse.experts.penalised.uncertainty import Uncertainty

# With more coefficients than this, what doubt about the domains costs the means is left out: its price
# grows with their square, and wide bases are penalised anyway.
JOINT_COLUMNS = 320
# While every parameter keeps this share of its information, the plain inverse is safe.
KEPT = 1e-3


def uncertainty(
    sample: Chunk, mixture: Mixture, totals: Statistics, freedom: Floats, penalised: bool
) -> Uncertainty:
    """`totals` are of all rows. The loss is measured on a sample, which is enough for a small part."""
    experts, domains = mixture.experts, mixture.n_domains
    found, rows = mixture.expect(sample), totals.rows[0]
    weight = sample.weight * totals.groups.sum() / sample.weight.sum()
    means = _complete(mixture, totals, "mean", penalised)
    joint = means.size <= JOINT_COLUMNS * means.shape[-1]
    names = ["mean", "log_variance"][: (1 + experts.dispersed) * joint]

    # Parameters are laid out domain by domain: the mean's, the spread's, the gate's.
    inputs = design(mixture.gate, sample, by_group=True)
    of_shares = np.broadcast_to(inputs.T, (domains, *inputs.T.shape))
    scores = np.concatenate([*(_scores(sample, mixture, found, name) for name in names), of_shares], axis=1)
    prior, size = np.broadcast_to(found.prior[0], found.proba[0].shape), scores.shape[1]
    gate = (np.arange(domains)[:, None] * size + np.arange(size - inputs.shape[1], size)).ravel()
    blocks = [means, _complete(mixture, totals, "log_variance", True)] if len(names) > 1 else [means] * joint
    gate_prior = _prior(mixture, "gate", mixture.gate.basis.bounded)
    information = _block_diagonal(
        [m for k in range(domains) for m in (*(b for bs in blocks for b in bs[k]), gate_prior[k])]
    )
    information[np.ix_(gate, gate)] += _variance(of_shares, prior, weight)
    tied = experts.mean.basis.tied if joint else np.arange(0)
    free = _free(domains, size, gate[: inputs.shape[1]], tied)
    lost = _variance(scores, found.proba[0], weight)
    covariance = free @ _inverse(free.T @ information @ free, free.T @ lost @ free) @ free.T

    spare = np.maximum(rows - freedom, 1)
    inflation = np.ones(domains) if penalised or not experts.dispersed else np.maximum(rows / spare, 1)
    if joint:
        index = np.arange(domains)[:, None, None] * size + np.arange(means[0, :, 0].size).reshape(
            means.shape[1:3]
        )
        means = covariance[index[..., None], index[..., None, :]]
    else:
        means = np.linalg.inv(means)
    of_gate = covariance[np.ix_(gate, gate)]
    rates = prior[:, None] * (np.eye(domains)[..., None] - prior) * weight @ inputs / weight.sum()
    shares = np.sqrt(np.diag(rates.reshape(domains, -1) @ of_gate @ rates.reshape(domains, -1).T).clip(0))
    return Uncertainty(
        means, of_gate.reshape(domains, -1, domains, inputs.shape[1]), shares, spare, inflation
    )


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
    settling = VANISHING * (gram.max(axis=(-2, -1), keepdims=True) + 1) * np.eye(gram.shape[-1])
    return gram + settling + _prior(mixture, name, penalised)


def _scores(chunk: Chunk, mixture: Mixture, found: Expectation, name: str) -> Floats:
    """(domains, outputs x size, groups): the gradient of one copy of each group, were it in each domain."""
    alone = found._replace(proba=np.ones_like(found.proba) / chunk.weight.astype(chunk.dtype))
    gradient = slopes(name, chunk, mixture, alone)[0][0]
    gradient = (
        gradient if chunk.row_weight is None else gradient / chunk.row_weight
    )  # `products` weighs again
    scores = chunk.products(gradient, design(mixture.surfaces()[name], chunk))
    return scores.mT.reshape(mixture.n_domains, -1, len(chunk.weight))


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
    whiten = inverse_root(complete + 1e-14 * complete.max(initial=1) * np.eye(len(complete))).T
    share, axes = np.linalg.eigh(whiten.T @ lost @ whiten)
    root = whiten @ axes / np.sqrt(np.abs(1 - share).clip(1e-6))
    return root @ root.T
