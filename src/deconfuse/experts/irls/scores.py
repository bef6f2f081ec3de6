"""The gradient of each group's log-likelihood in all the parameters of an expert, and its slopes."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.penalised import parameters
from deconfuse.experts.penalised.effects import Effects
from deconfuse.experts.penalised.experts import Experts, Residuals, design

# The step of a forward difference of gradients, in standardised parameters.
STEP = 1e-6


def scores(chunk: Chunk, experts: Experts, rows: Residuals, share: Floats | None = None) -> Floats:
    """(domains, outputs, numbers, groups), for one copy of each group, were it in each domain.

    The numbers are the mean's coefficients and then the `parameters`. With `share` (domains, groups), the
    last axis holds the one weighted sum.
    """

    def along(slope: Floats, columns: Floats) -> Floats:
        slope = np.broadcast_to(slope, rows.weight.shape)[0]
        if share is None:
            return chunk.products(slope, columns).mT
        return (slope * chunk.weighted(chunk.to_rows(share))[:, None] @ columns)[..., None]

    found = [along(rows.weight * rows.residual, design(experts.mean, chunk))]
    for i, slope in enumerate(experts.noise_slopes(chunk, rows)):
        varies = i == 0 and not experts.log_variance.constant
        found.append(
            along(slope, design(experts.log_variance, chunk) if varies else np.ones((len(chunk), 1)))
        )
    if experts.between is not None and rows.effects is not None:
        own = _of_factor(experts.between[0], rows.effects)
        found.append(own if share is None else own @ share[:, None, :, None])
    return np.concatenate(found, axis=2)


def curvature(chunk: Chunk, experts: Experts, rows: Residuals, share: Floats, which: list[int]) -> Floats:
    """(domains, outputs, which, numbers): some rows of the information if the domains were known.

    Domains and outputs are then independent, so one pass moves a parameter in all of them.
    """
    size, before = experts.mean.basis.size, scores(chunk, experts, rows, share)
    values = np.concatenate([experts.mean.coef, parameters.packed(experts)], axis=-1)
    found = []
    for way in STEP * np.eye(values.shape[-1])[which]:
        coef, further = np.split(values + way, [size], axis=-1)
        moved = replace(experts, mean=replace(experts.mean, coef=coef))
        moved = parameters.unpacked(moved, further) if way[size:].any() else moved
        found.append((before - scores(chunk, moved, moved.residuals(chunk), share)) / STEP)
    return np.concatenate(found, axis=-1).mT


def _of_factor(between: Floats, effects: Effects) -> Floats:
    """In the Cholesky factor of the covariance of the effects."""
    whiten, (mean, covariance) = np.linalg.inv(np.linalg.cholesky(between)), effects
    squares = np.moveaxis(mean[0, ..., None, :] * mean[0, ..., None, :, :] + covariance[0], -1, 0)
    slope = whiten.mT @ (whiten @ squares @ whiten.mT - np.eye(between.shape[-1]))
    return np.moveaxis(slope[..., *np.tril_indices(between.shape[-1])], 0, -1)
