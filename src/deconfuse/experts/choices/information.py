"""Standard errors of tastes and of their gate, by Louis's formula."""

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.choices.fitting import GATE_VARIANCE, VANISHING, Expectation, Fitted, Fitter
from deconfuse.experts.irls.information import JOINT_COLUMNS
from deconfuse.experts.louis import (
    block_diagonal,
    free_parameters,
    observed_inverse,
    score_variance,
    share_errors,
    share_slopes,
)
from deconfuse.experts.penalised.uncertainty import Uncertainty


def uncertainty(fitter: Fitter, fitted: Fitted) -> Uncertainty:
    """The loadings of random factors are taken as known."""
    tastes, count, width = fitted.tastes, fitted.tastes.n_domains, fitter.gate.size
    axes = np.flatnonzero(tastes.variance[:count].any(axis=0))
    joint = axes[: len(axes) * (count * len(axes) <= JOINT_COLUMNS)]
    size = len(joint) + width
    # Parameters are laid out domain by domain: the score's, then the gate's.
    places = np.arange(count * size).reshape(count, size)
    own, gate = places[:, : len(joint)], places[:, len(joint) :].ravel()
    complete, missing = np.zeros((2, count * size, count * size))
    rates = np.zeros((count, count, width))
    for found in fitted.found:
        weight, inputs, prior = found.piece.chunk.weight, found.piece.gate, found.prior.T
        of_shares = np.broadcast_to(inputs.T, (count, *inputs.T.shape))
        scores, grams = zip(*(_of_domain(found, k, joint) for k in range(count)), strict=True)
        complete += block_diagonal([m for gram in grams for m in (gram, np.zeros((width, width)))])
        complete[np.ix_(gate, gate)] += score_variance(of_shares, prior, weight)
        missing += score_variance(np.concatenate([scores, of_shares], axis=1), found.resp.T, weight)
        rates += share_slopes(prior, weight, inputs)
    complete[gate, gate] += 1 / GATE_VARIANCE if fitter.penalised else VANISHING
    unmix, variance = np.linalg.inv(tastes.mixing), tastes.variance[:count]
    precision = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)
    precision = precision if fitter.penalised else np.full_like(precision, VANISHING)
    complete[own.T[:, :, None], own.T[:, None]] += np.einsum(
        "lk,la,lm->akm", unmix, precision[:, joint], unmix
    )
    free = free_parameters(count, size, gate[:width], np.flatnonzero(~variance[1:, joint].any(axis=0)))
    covariance = free @ observed_inverse(free.T @ complete @ free, free.T @ missing @ free) @ free.T

    rotation = fitter.axes.rotation[:, joint]
    # A wide score's coefficients are shrunk far towards 0, and an error would say little of them.
    means = (
        rotation @ covariance[own[..., None], own[:, None]] @ rotation.T
        if len(joint)
        else np.empty((count, 0, 0))
    )
    of_gate = covariance[np.ix_(gate, gate)]
    shares = share_errors(rates, of_gate, sum(piece.chunk.weight.sum() for piece in fitter.pieces))
    of_gate = of_gate.reshape(count, width, count, width)
    return Uncertainty(means[:, None], of_gate, shares, np.full(count, np.inf), np.ones(count))


def _of_domain(found: Expectation, k: int, axes: np.ndarray) -> tuple[Floats, Floats]:
    """Each group's gradient (axes, groups) were it in this domain, and the information of its members."""
    pairs, diffs, copies = found.piece.pairs, found.piece.diffs[:, axes], found.copies[:, k]
    terms = found.mean_proba[:, k] * pairs.weight * copies[pairs.group]
    scores, gram = np.zeros((len(copies), len(axes))), (diffs.T * terms) @ diffs
    for proba, share in zip(found.proba[:, k].T, found.share[:, k].T, strict=True):
        of_items = -pairs.by_item(proba[:, None] * diffs)
        of_groups = pairs.by_group(of_items)
        scores += share[:, None] * of_groups
        gram -= (of_items.T * (share * copies @ pairs.to_groups)) @ of_items
        gram -= (of_groups.T * share * copies) @ of_groups  # what the unknown factors take away
    return scores.T, gram + (scores.T * copies) @ scores
