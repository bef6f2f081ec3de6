"""Domains in which the target sticks at one value: a stop, a cap, a frozen sensor.

They are rare and narrow, so a split passes them over for the larger gain of shaping another domain's noise.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.fitter import positions, strong_inputs
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search.penalised.shapes import released

# About what the two switches around a block take off the log-likelihood.
SWITCHES = 8.0
# A block conflicts with the others if, of its this many nearest neighbours in the inputs, fewer than half
# have its value to within the widest noise.
NEIGHBOURS = 10
# The prior precision of a plateau's terms, which marks it as one and keeps it level.
STIFF = 1e20
# Up to so many blocks are tried as seeds, of those whose spread is under this share of the widest noise.
SEEDS, TIGHT = 400, 0.1


def with_plateau(mixture: Mixture, line: Chunk, blocks: Chunk) -> Mixture | None:
    """With one more expert, at the value that gains most where rows of like inputs have other values."""
    experts, size = mixture.experts, len(blocks.weight)
    target, current = experts.target(blocks), blocks.total(mixture.expect(line).log_likelihood[0])
    z = target.z.astype(float)
    mean = blocks.total(z) / blocks.mass
    variance = blocks.total((z - blocks.to_rows(mean)) ** 2 + target.rounding) / blocks.mass + 1e-12
    widest = np.exp(experts.level[0].max(axis=0))
    tight = (variance < TIGHT**2 * widest).all(axis=0)
    seeds = np.flatnonzero(tight & (blocks.mass >= np.median(blocks.mass)))
    seeds = seeds[np.argsort(mean[0, seeds])][:: len(seeds) // SEEDS + 1]
    level, noise = mean[:, seeds, None], variance[:, seeds, None]
    deviances = ((mean[:, None] - level) ** 2 + variance[:, None]) / noise + np.log(2 * np.pi * noise)
    gains = (-0.5 * blocks.mass * deviances.sum(axis=0) - current - SWITCHES).clip(0)
    points = positions(blocks, experts.mean.basis.inputs, strong_inputs(experts.mean), by_group=True)
    if not gains.any() or size <= NEIGHBOURS:
        return None
    if points.shape[1]:
        alike = ((mean[:, None] - level) ** 2 < widest[..., None]).all(axis=0)
        nearest = np.argpartition(cdist(points, points), NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
        gains = gains * (alike[:, nearest].mean(axis=-1) < 0.5)
    best = int(gains.sum(axis=1).argmax())
    if gains[best].sum() < SWITCHES:
        return None
    grown = released(mixture).domains([*range(mixture.n_domains), 0])
    spread, usual = np.log(noise[:, best, 0]), grown.experts.usual
    if usual is not None:
        usual[0, -1, :, 0] = spread
    grown.gate.coef[0, -1, 0] += np.log((gains[best] > 0).mean())
    return grown.with_experts(
        mean=_levelled(grown.experts.mean, level[:, best, 0]),
        log_variance=_levelled(grown.experts.log_variance, spread),
    )


def plateaus(mixture: Mixture) -> np.ndarray:
    """(domains,) whether each is one."""
    return (mixture.experts.mean.precision[0] >= STIFF).any(axis=(1, 2))


def kept_level(mixture: Mixture, like: Mixture) -> Mixture:
    """Keep the plateaus of `like` flat and narrow. EM would widen them to take other rows."""
    if not (flat := plateaus(like)).any():
        return mixture
    mean, spread = (surface.map(np.copy) for surface in (mixture.experts.mean, mixture.experts.log_variance))
    for surface in (mean, spread):
        surface.precision[0, flat, :, 1:], surface.coef[0, flat, :, 1:] = STIFF, 0
    before = like.experts.level[0, ..., 0]
    widest = np.maximum(before[flat], before.max(axis=0) + 2 * np.log(TIGHT))
    spread.coef[0, flat, :, 0] = np.minimum(spread.coef[0, flat, :, 0], widest)
    usual = mixture.experts.usual
    usual = None if usual is None else np.where(flat[:, None, None], spread.coef[..., :1], usual)
    return mixture.with_experts(mean=mean, log_variance=spread, usual=usual)


def _levelled(surface: Surface, value: Floats) -> Surface:
    """With its last domain constant."""
    coef, precision = surface.coef.copy(), surface.precision.copy()
    coef[0, -1], precision[0, -1, :, 1:] = 0, STIFF
    coef[0, -1, :, 0] = value
    return replace(surface, coef=coef, precision=precision)
