"""Standard errors of softmax experts and their gate by Louis's formula, and their number of parameters."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.experts import CategoricalExperts, with_strays
from deconfuse.experts.categorical.heads import labels_of
from deconfuse.experts.categorical.raters import softmax
from deconfuse.experts.louis import observed_inverse, score_variance, share_errors, share_slopes
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.uncertainty import Uncertainty

# Beyond this many coefficients in all, as with embeddings, they get no errors: the cost is their cube.
MOST_COEFFICIENTS = 600
LEAST_INFORMATION = 1e-6  # on each parameter, which settles collinear columns


def uncertainty(mixture: Mixture[Any], data: Chunk, factor: float, penalty: Floats | None) -> Uncertainty:
    """`data` are one part in `factor` of all rows. Without the `penalty` of lines, only the gate's errors.

    `mean` is (domains, classes, size, size), of each label's logit less that of the domain's first label.
    """
    experts, proba, weight = mixture.experts, mixture.responsibilities(data), data.weight * factor
    (domains, classes), inputs = experts.uses.shape[1:], design(mixture.gate, data, by_group=True)
    width = 1 + experts.slopes.shape[-1]
    width *= penalty is not None and domains * classes * width <= MOST_COEFFICIENTS
    of_gate = np.broadcast_to(inputs.T, (domains, *inputs.T.shape))
    own, blocks = (
        np.zeros((domains, classes * width, len(weight))),
        np.zeros((domains, *[classes * width] * 2)),
    )
    if width and penalty is not None:
        columns, effects = experts.features.design(data.x).astype(float), experts.evaluate(data).offset
        logits = experts.logits(data) + (0 if effects is None else effects[:, 2:])
        for k in range(domains):
            own[k], blocks[k] = _of_lines(experts, k, softmax(logits[k]), columns, data, proba[k] * weight)
            blocks[k] += np.diag(np.tile(np.r_[0, np.full(width - 1, penalty[k])], classes))

    scores, prior = np.hstack([own, of_gate]), np.exp(mixture.log_prior(data)[0]) + 0 * proba
    information = block_diag(*(block_diag(block, np.zeros([inputs.shape[1]] * 2)) for block in blocks))
    index = np.arange(len(information)).reshape(domains, -1)
    lines, gate = index[:, : classes * width].reshape(domains, classes, width), index[:, classes * width :]
    information[np.ix_(gate.ravel(), gate.ravel())] += score_variance(of_gate, prior, weight)
    free = np.r_[lines[experts.uses[0] & (experts.uses[0].cumsum(axis=1) > 1)].ravel(), gate[1:].ravel()]
    both, covariance = np.ix_(free, free), np.zeros_like(information)
    settled = information[both] + LEAST_INFORMATION * np.eye(len(free))
    covariance[both] = observed_inverse(settled, score_variance(scores, proba, weight)[both])

    gates = covariance[np.ix_(gate.ravel(), gate.ravel())]
    shares = share_errors(share_slopes(prior, weight, inputs), gates, weight.sum())
    means = covariance[lines[..., None], lines[..., None, :]]
    return Uncertainty(
        means, gates.reshape(*gate.shape, *gate.shape), shares, np.full(domains, np.inf), np.ones(domains)
    )


def _of_lines(
    experts: CategoricalExperts, k: int, proba: Floats, columns: Floats, data: Chunk, share: Floats
) -> tuple[Floats, Floats]:
    """Each group's scores (coefficients, groups), and Fisher's information, if all were in domain `k`."""
    used, stray, classes = experts.uses[0, k], float(experts.stray[0, k]), len(proba)
    labels, rows = labels_of(data), np.arange(len(data))
    # [c, j, row]: how the probability of label c moves with logit j.
    slopes = (1 - stray) * proba[:, None] * (np.eye(classes)[..., None] - proba) * used[:, None, None]
    relative = slopes / with_strays(proba, stray, used.sum())[:, None]
    fisher, by_row = np.einsum("cji,cli->jli", slopes, relative), data.weighted(data.to_rows(share))
    information = np.block([[(columns.T * (w * by_row)) @ columns for w in row] for row in fisher])
    if experts.leaning is not None:  # what the groups' own leanings take up
        sums = data.products(fisher, columns).transpose(2, 0, 1, 3)
        of_leanings = np.linalg.inv(sums[..., 0] + np.eye(classes) / experts.leaning[0, k])
        sums = sums.reshape(len(share), classes, -1)
        information -= np.tensordot(sums * share[:, None, None], of_leanings @ sums, ([0, 1], [0, 1]))
    scores = data.products(relative[labels, :, rows].T, columns)
    return scores.mT.reshape(-1, len(share)), information


def n_parameters(mixture: Mixture[Any], data: Chunk, factor: float, penalty: Floats) -> float:
    """The effective number, with the trace of each ridge regression's hat matrix."""
    experts, weights = mixture.experts, data.to_rows(mixture.responsibilities(data)) * data.copies * factor
    columns, count = (
        experts.features.design(data.x)[:, 1:],
        (mixture.n_domains - 1.0) * mixture.gate.basis.size,
    )
    for logits, weight, used, ridge in zip(
        experts.logits(data), weights, experts.uses[0], penalty, strict=True
    ):
        free = max(used.sum() - 1, 1)
        roots = columns * np.sqrt(weight * (1 - (softmax(logits) ** 2).sum(axis=0)).clip(0) / free)[:, None]
        told = np.linalg.eigvalsh(roots.T @ roots).clip(0)
        count += (used.sum() - 1) * (1 + (told / (told + ridge)).sum()) + 2 * (experts.leaning is not None)
    return float(count)
