"""The conflict test: are two experts two functions, or one function with awkward noise?

Likelihood alone spends experts on skew, heavy tails, steps and groups that fan out. Two experts conflict
when the inputs do not tell which one applies, and the data thin out between them.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import betainc

from deconfuse.chunks import Chunk
from deconfuse.experts.penalised import design
from deconfuse.rows import Floats
from deconfuse.solvers.em import Run
from deconfuse.solvers.workbench import positions, strong_inputs

# The density between two domains must fall below this share of the lower peak, with this p-value.
DIP, SIGNIFICANT = 0.6, 0.003
# Groups are counted where the experts lie at least this many standard errors apart. The test is tried at
# each, since a far pair has narrow peaks, which a few groups are enough to show.
SEPARATIONS = 3.0 * 2.0 ** np.arange(11)
# The inputs must fail to place this share of the smaller domain's groups.
OVERLAP = 0.06


class Pair(NamedTuple):
    loss: float  # roughly, the log-likelihood that merging them would cost
    conflict: bool
    first: int
    second: int


def pairs(data: Chunk, run: Run) -> list[Pair]:
    """Every pair of domains, the nearest first."""
    mixture, experts = run.mixture, run.mixture.experts
    target, means = experts.target(data), experts.mean.at(design(experts.mean, data))[0]
    deviations = np.sqrt(experts.variance(data)[0])
    prior = np.exp(mixture.log_prior(data)[0].clip(-40)) * np.ones(len(data.weight))
    points = positions(data, experts.mean.basis.inputs, strong_inputs(experts.mean, mixture.gate), True)
    found = []
    for a, b in combinations(range(mixture.n_domains), 2):
        precision = (run.inlier[0] + 1e-3) * 4 / (deviations[a] + deviations[b]) ** 2
        gap, residual = means[b] - means[a], target.z - means[a]
        between = None if experts.between is None else experts.between[0, 0]
        squared = _inner(data, gap, gap, precision, between).clip(1e-12)
        place = _inner(data, gap, residual, precision, between) / squared
        blur = np.sqrt(12 * data.total((gap * gap * precision**2 * target.rounding).sum(axis=0))) / squared
        share = run.proba[0, [a, b]] * data.weight
        expected = prior[b] / (prior[a] + prior[b])
        loss = share.sum(axis=0) @ (data.mass * np.log1p(expected * (1 - expected) * squared / data.mass))
        minor = share.sum(axis=1).min() / (share.sum() + 1e-9)
        mixed = np.minimum(expected, 1 - expected) >= 0.2 * minor
        apart = squared >= SEPARATIONS[0] ** 2
        conflict = _thins_out(place, blur, np.sqrt(squared), share.sum(axis=0) * mixed, data) and _overlap(
            points[apart], share[:, apart], expected[apart]
        )
        found.append(Pair(float(loss), conflict, a, b))
    return sorted(found)


def _inner(data: Chunk, u: Floats, v: Floats, precision: Floats, between: Floats | None) -> Floats:
    """Each group's inner product of two vectors under the inverse covariance of its noise."""
    u, v = u.astype(float), v.astype(float)
    product = data.total(u * v * precision)
    if between is not None:
        product -= data.total(u * precision) * data.total(v * precision) / (data.total(precision) + 1 / between)
    return product.sum(axis=0)


def _thins_out(place: Floats, blur: Floats, separation: Floats, weight: Floats, data: Chunk) -> bool:
    """Groups lie at `place`: 0 on the first expert and 1 on the second, give or take the rounding of y."""
    for least in SEPARATIONS:
        counted = (separation >= least) & (weight > 0)
        if counted.sum() < 2:
            break
        half = min(1 / 6, 1.5 / least)
        valleys = [(1 / 6, 1 / 2), (1 / 3, 2 / 3), (1 / 2, 5 / 6)] if half == 1 / 6 else [(2 * half, 1 - 2 * half)]
        windows = np.array([(-half, half), (1 - half, 1 + half), *valleys])
        below = ((windows[..., None] - place[counted]) / (blur[counted] + 1e-9) + 0.5).clip(0, 1)
        counts = (below[:, 1] - below[:, 0]) @ weight[counted]
        widths, valley = 2 * half / np.ptp(windows[2]), counts[2:].min()
        # An expert sits on one of its groups by being fitted to them, so that one is no evidence.
        peak = counts[:2].min() - 1
        if data.sizes is not None and half < 0.02 and counts[:2].sum() > 0.9 * weight[counted].sum():
            # A few large groups that agree to within 2% of the gap are classes, even if one stands alone.
            peak = counts[:2].sum() - (2 if len(place) > 3 else 0) if peak > -0.5 else 0
        if peak > 0 and valley * widths < DIP * peak and betainc(peak, valley + 1, widths / (1 + widths)) < SIGNIFICANT:
            return True
    return False


def _overlap(points: Floats, share: Floats, expected: Floats) -> bool:
    """Whether both the gate and a group's nearest neighbour often fail to tell its domain."""
    least = OVERLAP * share.sum(axis=1).min()
    if np.where(expected > 0.5, *share).sum() < least:
        return False
    ours = share.sum(axis=0) > 0.5 * share.sum(axis=0).mean()
    points, second = points[ours], share[1, ours] > share[0, ours]
    if points.shape[1] == 0 or second.all() or not second.any():
        return points.shape[1] == 0
    fewer = second == (second.mean() < 0.5)
    own, other = (cKDTree(points[side]).query(points[fewer], [k])[0] for side, k in ((fewer, 2), (~fewer, 1)))
    return bool((other <= own).mean() >= 2 * OVERLAP)
