"""What one pass over some rows tells about a mixture, as sums that add up over chunks."""

from functools import partial
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised.effects import Effects, Groups
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import gram, pair_products, pairs_pay

Statistics = dict[Any, Any]


def collect(mixture: Mixture, chunk: Chunk, curved: bool = True) -> Statistics:
    return statistics(chunk, mixture, mixture.expect(chunk), curved)


def statistics(chunk: Chunk, mixture: Mixture, found: Expectation, curved: bool = True) -> Statistics:
    """Without `curved`, the gram of the means is its first entry alone."""
    experts, rows = mixture.experts, found.residuals
    target, share = experts.target(chunk), chunk.counted(found.proba)
    jacobian = chunk.remember(
        (experts.scale, "jacobian"), lambda: np.sum(target.log_slope * chunk.copies, dtype=float)
    )
    totals: Statistics = {
        "log_likelihood": found.log_likelihood @ chunk.weight + jacobian,
        "groups": share.sum(axis=-1).astype(float),
        "rows": (share @ chunk.mass).astype(float),
    }
    for name, surface in mixture.surfaces().items():
        if (name == "gate" and surface.constant) or (name == "log_variance" and not experts.dispersed):
            continue
        gradient, curvature = slopes(name, chunk, mixture, found)
        if surface.constant:
            totals[name, "gradient"] = gradient.sum(axis=-1, keepdims=True).astype(float)
            totals[name, "gram"] = _first_entry(curvature)
        else:
            columns = design(surface, chunk, name == "gate")
            flat = gradient.reshape(-1, len(columns)) @ columns
            totals[name, "gradient"] = flat.reshape(*gradient.shape[:-1], -1).astype(float)
            if name == "mean" and not curved:
                totals[name, "gram"] = _first_entry(curvature)
                continue
            products = None
            if pairs_pay(columns, len(flat)):
                products = chunk.remember((surface.basis, name, "pairs"), partial(pair_products, columns))
            totals[name, "gram"] = gram(columns, curvature, products)
    share = share[:, :, None]
    if experts.tails is not None:
        squares = (rows.residual * rows.residual + target.rounding) * rows.precision
        tails = experts.tails.astype(chunk.dtype)
        pull = (tails + 1) * squares / (tails + squares) / tails - np.log1p(squares / tails)
        totals["tails"] = (share * chunk.total(rows.inlier * pull)).sum(axis=-1, keepdims=True)
    if (groups := experts.groups(chunk)) is not None and rows.effects is not None:
        mean, covariance = rows.effects
        moments = (
            np.stack([mean[..., None, :] * mean[..., None, :, :], covariance]) * share[..., None, None, :]
        )
        totals["between"] = moments.sum(axis=(2, -1), dtype=float)[:, :, None]
        # The difference below can lose nearly all digits, so it is damped more than a plain sum.
        totals["mean", "gram"] *= 1 + 1e3 * np.finfo(chunk.dtype).eps * np.eye(experts.mean.basis.size)
        totals["mean", "gram"] -= _absorbed(
            groups, rows.effects, design(experts.mean, chunk), rows.weight, share
        )
    return totals


def slopes(name: str, chunk: Chunk, mixture: Mixture, found: Expectation) -> tuple[Floats, Floats]:
    """The gradient and curvature of the expected log-likelihood in the values of one surface."""
    rows = found.residuals
    if name == "gate":
        miss = found.proba - found.prior
        # Twice the binomial variance on average, since all logits move at once, and never near zero
        # where the gate is far off, which bounds the step.
        return chunk.counted(miss), chunk.counted(found.prior * (1 - found.prior) + miss * miss)
    share = chunk.weighted(chunk.to_rows(chunk.counted(found.proba)))[:, :, None]
    if name == "mean":
        weight = share * rows.weight
        return weight * rows.residual, weight
    gradient, curvature = mixture.experts.spread_slopes(chunk, rows)
    return share * gradient, np.broadcast_to(share * curvature, rows.weight.shape)


def _first_entry(curvature: Floats) -> Floats:
    return curvature.sum(axis=-1)[..., None, None].astype(float)


def _absorbed(groups: Groups, effects: Effects, columns: Floats, weight: Floats, share: Floats) -> Floats:
    """The part of the mean's curvature that the groups' effects take up."""
    sums = np.stack(
        [groups.chunk.products(weight * carrier, columns) for carrier in groups.carriers], axis=-3
    )
    covariance = effects.covariance * share[..., None, None, :]
    spread = sum(covariance[..., i, :, None] * sums[..., i : i + 1, :, :] for i in range(sums.shape[-3]))
    flat = (*weight.shape[:-1], -1, columns.shape[1])
    return sums.reshape(flat).swapaxes(-1, -2) @ np.reshape(spread, flat)
