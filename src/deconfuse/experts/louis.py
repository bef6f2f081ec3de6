"""The parts of Louis's formula that are the same for every kind of expert."""

from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from deconfuse.core.rows import Floats

# While every parameter keeps this share of its information, the plain inverse is safe.
KEPT = 1e-3


def score_variance(scores: Floats, proba: Floats, weight: Floats) -> Floats:
    """The total variance of the groups' scores, each of which lies in the block of the group's domain."""
    doubtful = np.flatnonzero(proba.max(axis=0) < 1 - 1e-5)
    scores = scores.take(doubtful, axis=-1)
    scores *= np.sqrt(weight[doubtful])
    weighted = proba.take(doubtful, axis=-1)[:, None] * scores
    mean = weighted.reshape(len(scores) * scores.shape[1], len(doubtful))
    return block_diagonal(list(weighted @ scores.mT)) - mean @ mean.T


def block_diagonal(blocks: list[Floats]) -> Floats:
    """SciPy's takes longer than the rest of this module on a small fit."""
    edges = list(accumulate(map(len, blocks), initial=0))
    whole = np.zeros((edges[-1], edges[-1]))
    for block, (start, stop) in zip(blocks, pairwise(edges), strict=True):
        whole[start:stop, start:stop] = block
    return whole


def free_parameters(domains: int, size: int, fixed: np.ndarray, tied: np.ndarray) -> Floats:
    """The map from the free parameters to all: domain 0's gate is fixed, and tied coefficients are one."""
    source = np.arange(domains * size).reshape(domains, size)
    source[:, tied] = source[0, tied]
    own = source.ravel() == np.arange(source.size)
    own[fixed] = False
    return (source.reshape(-1, 1) == np.flatnonzero(own)).astype(float)


def observed_inverse(complete: Floats, lost: Floats) -> Floats:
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


def share_slopes(prior: Floats, weight: Floats, inputs: Floats) -> Floats:
    """(domains, domains, inputs): how each domain's count of groups moves with the gate's coefficients."""
    return prior[:, None] * (np.eye(len(prior))[..., None] - prior) * weight @ inputs


def share_errors(slopes: Floats, of_gate: Floats, n_groups: float) -> Floats:
    """By the delta method, from the covariance of the gate's coefficients."""
    slopes = slopes.reshape(len(slopes), -1) / n_groups
    return np.sqrt(np.diag(slopes @ of_gate @ slopes.T).clip(0))
