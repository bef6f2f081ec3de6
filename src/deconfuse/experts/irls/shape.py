"""The M-step of experts that share a shape: each mean is a level plus a factor times one common function.

Most real domains differ by an offset or a unit. Sharing the curve, they need far fewer rows, and cannot swap
places between the levels of a category.
"""

import numpy as np

from deconfuse.experts.irls.statistics import Derivatives
from deconfuse.experts.penalised.surface import INTERCEPT_PRECISION, Step, Surface, times

TINY = 1e-12


def step(mean: Surface, found: Derivatives, tune: bool) -> Step:
    """One round of alternating least squares: the factors, then the shape, then the levels."""
    gram, pull = found.gram, found.gradient + times(found.gram, mean.coef)
    mass = gram[..., :1, 0] + TINY
    center, level = gram[..., 0] / mass, pull[..., :1] / mass
    # With each domain's level profiled out, which leaves nothing on the intercept.
    gram, pull = gram - gram[..., :1] * center[..., None, :], pull - pull[..., :1] * center

    starts, outputs = np.arange(len(gram))[:, None, None], np.arange(gram.shape[2])
    leader = starts, np.vecdot(mean.coef, times(gram, mean.coef)).argmax(axis=1, keepdims=True), outputs
    shape, precision = mean.coef[leader], mean.precision[leader]
    information = np.vecdot(shape, times(gram, shape))[..., None] + TINY
    factor = (np.vecdot(shape, pull)[..., None] + TINY) / information
    leader = starts, (factor**2 * information)[..., 0].argmax(axis=1, keepdims=True), outputs
    unit, sure = factor[leader], information[leader]
    # ARD on each factor's distance from the leader's: one that is within its error is no parameter.
    excess = np.maximum((factor - unit) ** 2 / (1 / information + 1 / sure), 1)
    determined = 1 - 1 / excess
    factor, shape = 1 + determined * (factor / unit - 1), shape * unit
    shape[..., 0] = 0

    pooled = (factor[..., None] ** 2 * gram).sum(axis=1, keepdims=True)
    gradient = (factor * pull).sum(axis=1, keepdims=True) - times(pooled, shape)
    common = Surface(mean.basis, shape, precision).step(pooled, gradient, tune)
    coef = factor * common.surface.coef
    coef[..., :1] = level - np.vecdot(center[..., 1:], coef[..., 1:])[..., None]

    share = mass / mass.sum(axis=1, keepdims=True)
    own = np.log1p(mass / INTERCEPT_PRECISION) + np.log(excess) + determined
    freedom = common.freedom * share
    freedom[..., :1] = 1 + determined
    precision = common.surface.precision.repeat(coef.shape[1], axis=1)
    return Step(
        Surface(mean.basis, coef, precision, True), common.cost * share[..., 0] + own[..., 0] / 2, freedom
    )
