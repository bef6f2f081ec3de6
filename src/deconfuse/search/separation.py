"""How two experts of numbers lie to each other: what the verdict needs to know of each pair.

Each group is placed on the line from one expert (0) to the other (1). Two functions leave the middle empty,
while one function with awkward noise fills it.
"""

import math
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from deconfuse.core.rows import Floats
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, positions, strong_inputs
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.search.learner import Pair

# Of many domains, each is compared with this many: far pairs are distinct if near ones are.
NEAREST = 3
# This many rows are enough to know a distance or a share of neighbours to a few percent.
QUERIES = 200
# Experts part where their gap is this many standard errors.
PARTED = 2.0
# The dip is sought among the groups on which the experts lie at least so far apart, each in turn, since a far
# pair has narrow peaks that a few groups are enough to show.
APART = (PARTED, 3.0, 6.0, 12.0)
# A gap that single rows do not show is detail, if it is under this share of both the widest gap and the
# experts' own rise and fall. Long groups tell even Fridays from Thursdays.
DETAIL = 0.5
# A stray group counts as this many standard errors from its expert.
WILD = 8.0


def pairs(fitter: Fitter, run: Run) -> list[Pair]:
    data, count = fitter.data, run.mixture.n_domains
    if count == 1:
        return []
    scene = _Scene(fitter, run)
    means = scene.means[..., :: len(data) // QUERIES + 1].reshape(count, -1)
    widths = cdist(means, means) / np.sqrt(means.shape[1])
    nearest = widths.argsort(axis=1)[:, : NEAREST + 1]
    near = [(a, b) for a, b in combinations(range(count), 2) if b in nearest[a] or a in nearest[b]]
    return [_Line(scene, a, b).pair(widths.max()) for a, b in near if b >= data.n_known]


class _Scene:
    """What all the pairs of a fit share."""

    def __init__(self, fitter: Fitter, run: Run):
        data, self.fine = fitter.data, fitter.fine_scale(run.mixture)
        self.data, self.run, self.experts = data, run, run.mixture.experts
        self.means = self.experts.mean.at(design(self.experts.mean, data))[0]
        self.variance, self.target = self.experts.variance(data)[0], self.experts.target(data)
        self.prior = np.exp(run.mixture.log_prior(data)[0].clip(-40)) * np.ones(len(data.weight))
        self.between = np.reshape(between := self.experts.raw(data, None)[1], between.shape[-2:])
        self.sources = strong_inputs(self.experts.mean, run.mixture.gate)

    @cached_property
    def rounding(self) -> Floats:
        steps = self.data.remember(
            (self.experts.scale, "steps"),
            lambda: np.array([_local_steps(y, z) for y, z in zip(self.data.y, self.target.z, strict=True)]),
        )
        return np.fmax(self.fine.target(self.data.y).rounding, steps**2 / 12)

    @cached_property
    def group_columns(self) -> int:
        """How many functions the experts use of inputs that are constant in groups. Each can fit a group."""
        data, basis = self.data, self.experts.mean.basis
        if data.sizes is None:
            return 0
        same = data.remember(
            "constant", lambda: (data.x == data.to_rows(data.x[data.starts].T).T).all(axis=0)
        )
        constant = {source for source, columns in basis.inputs.columns.items() if same[columns].all()}
        parts = {tuple(factor for factor in term if factor[0] in constant) for term in basis.terms}
        return sum(basis.inputs.width(part) for part in parts if part)

    def line(self, a: int, b: int) -> tuple[Floats, ...]:
        """(outputs, rows) each: the gap from a to b, the residual from a, its precision, and its rounding."""
        experts, gap, trust = self.experts, self.means[b] - self.means[a], self.run.inlier[0] + 1e-3
        if isinstance(experts, GeneralisedExperts):
            (y, offset, trials), gap = experts.given(self.data), np.where(np.abs(gap) < 1e-3, 1e-3, gap)
            raw, dispersion = self.means[a].astype(float) + offset, experts.dispersion(self.data)[0, [a, b]]
            residual, precision, rounding = experts.law.line(y, raw, gap, trials, dispersion)
        else:
            residual, rounding = self.target.z - self.means[a], self.rounding
            precision = 2 / (self.variance[a] + self.variance[b])
        # Experts that both lie beyond a bound give the same answer there.
        low, high = self._limits(a, residual)
        start = np.clip(0, low, high)
        return gap.clip(low, high) - start, residual - start, trust * precision, rounding

    def _limits(self, a: int, residual: Floats) -> tuple[Floats, Floats]:
        """How far from expert `a` a target can be seen, below and above."""
        experts, side, far = self.experts, self.target.side, np.array(np.inf, residual.dtype)
        if side is None:
            return -far, far
        low, high = -far, far
        if experts.bounds is not None and not isinstance(experts, GeneralisedExperts):
            ends = (experts.scale.target(end[:, None].clip(-1e30, 1e30)).z for end in experts.bounds)
            low, high = (end - self.means[a] for end in ends)
        return np.where(side < 0, residual, low), np.where(side > 0, residual, high)

    def net(self, values: Floats, precision: Floats) -> Floats:
        """Less what each group's own effects could explain."""
        values, groups = values.astype(float), self.experts.groups(self.data)
        if groups is None:
            return values
        return values - groups.to_rows(groups.step(precision.astype(float), values)[0].mean)[0, 0]


class _Line:
    """The groups on the line from expert `a` to expert `b`."""

    def __init__(self, scene: _Scene, a: int, b: int):
        self.scene, self.data, self.both = scene, (data := scene.data), [a, b]
        self.gap, self.residual, self.precision, rounding = scene.line(a, b)
        direction = scene.net(self.gap, self.precision) * self.precision
        self.squared = data.total(direction * self.gap).sum(axis=0).clip(1e-12)  # the gap in standard errors
        self.place = data.total(direction * self.residual).sum(axis=0) / self.squared
        steps = (np.abs(direction) * np.sqrt(12 * rounding)).max(axis=0)
        self.blur = (
            np.maximum.reduceat(steps, data.starts) / self.squared
        )  # the step to which a place is rounded
        self.share = scene.run.proba[0, self.both] * data.weight + 1e-12
        self.groups, self.rows = self.share.sum(axis=1), self.share @ data.mass
        self.minor, self.ours = (
            self.groups.min() / self.groups.sum(),
            self.share.sum(axis=0) > data.weight / 2,
        )
        # The gate of groups reads their mean inputs, and their rows may conflict whatever those are.
        prior = scene.prior[self.both] if data.sizes is None else self.groups[:, None] + 0 * self.share
        self.expected = prior[1] / prior.sum(axis=0)

    def pair(self, widest: float) -> Pair:
        scene, mass, expected, (first, second) = self.scene, self.data.mass, self.expected, self.share
        # A group shows a gap only where the gate gives both domains a chance.
        weight = (first + second) * (2 * np.minimum(expected, 1 - expected) / self.minor).clip(1e-6, 1)
        # An expert sits on some of its groups by being fitted to them, so those are no evidence.
        fitted = scene.run.freedom[0, self.both] * self.groups / (self.rows * len(self.gap))
        fitted = np.maximum(fitted, 1) + scene.group_columns
        squares = (self.share * np.minimum((self.place - [[0], [1]]) ** 2 * self.squared, WILD**2)).sum()
        spread = np.sqrt((squares + 1) / (max(self.groups.sum() - fitted.sum(), 0) + 1))
        separation = 1 / np.sqrt(spread**2 / self.squared + self.blur**2 / 12)  # Ashman's D
        lower = np.quantile(separation, 0.2, weights=weight, method="inverted_cdf")
        dip = self._dip(np.sqrt(self.squared) / max(spread, 1), weight, fitted / self.groups.sum())
        of_rows = np.sqrt(self.share @ self.squared / self.rows).min()
        # On the rows of one of them, since an expert's guess far from its own rows is no gap.
        width = np.sqrt(self.share @ (self.data.total(self.gap**2).mean(axis=0)) / self.rows).min()
        rise = scene.means[self.both].std(axis=-1).max()
        detail = max(of_rows / APART[1], width / (DETAIL * min(widest, rise) + 1e-9))
        statistics = {
            "rows": _log(self.rows.min(), 1, 30),
            "group_size": _log(self.rows.sum() / self.groups.sum(), 1, 6),
            "third": float(len(scene.means) > 2),
            "separation": _log(lower, 1, 30),
            "dip": float(np.clip(dip, -2, 10)),
            "balance": _log(self.minor, 0.15, 1),
            "mixing": _log(self._mixing(), 0.03, 1),
            "prominence": _log(np.inf if self.data.sizes is None else detail, 0.1, 10),
        }
        # Roughly, the log-likelihood that merging them would cost.
        loss = (first + second) @ (mass * np.log1p(expected * (1 - expected) * self.squared / mass))
        return Pair(float(loss), self.both[0], self.both[1], statistics)

    def _dip(self, apart: Floats, weight: Floats, fitted: Floats) -> float:
        """The lower peak against the valley: the signed root of the likelihood ratio."""
        place, best = self.place, -np.inf
        for least in (min(APART[0], apart.max()), *(a for a in APART[1:] if a <= apart.max())):
            counted, half = np.flatnonzero(apart >= least), 1.5 / max(least, 9)
            # The valley is the emptiest third of the way, or between narrow peaks the whole middle.
            valleys = [(s / 6, s / 6 + 1 / 3) for s in (1, 2, 3)] if least < 9 else [(2 * half, 1 - 2 * half)]
            windows = np.array([(-half, half), (1 - half, 1 + half), *valleys])
            below = ((windows[..., None] - place[counted]) / (self.blur[counted] + 1e-9) + 0.5).clip(0, 1)
            counts = (below[:, 1] - below[:, 0]) @ weight[counted]
            peak, valley = max((counts[:2] - fitted * weight[counted].sum()).min(), 0), counts[2:].min()
            widths = 2 * half / (valleys[0][1] - valleys[0][0])
            even = (peak + valley + 1e-9) * np.array([widths, 1]) / (1 + widths)
            root = np.sqrt(max(2 * xlogy([peak, valley], [peak, valley] / even).sum(), 0))
            best = max(best, np.sign(peak - valley * widths) * root)
        return best

    def _mixing(self) -> float:
        """How often a row's nearest neighbour is on the other side, against chance, where the experts part.

        Two experts can put one steep step in two places, and then the inputs tell the side.
        """
        data, scene = self.data, self.scene
        squared = (self.gap**2 / (1 / self.precision + scene.between)).max(axis=0)
        zone = (squared >= max(PARTED**2, np.quantile(squared, 0.97) / 6)) & data.to_rows(self.ours)
        # The nearer expert and not the upper one, or the rows of one domain change sides where the two cross.
        side = ((self.residual > self.gap / 2) == (self.gap > 0))[0, zone]
        group = data.to_rows(np.arange(len(data.weight)))[zone]
        points = positions(data, scene.experts.mean.basis.inputs, scene.sources)[zone]
        fewer = np.flatnonzero(side == (2 * side.sum() < len(side)))
        if not points.shape[1] or not len(fewer):
            return 1 / (1 + len(points) * self.minor * bool(points.shape[1]))
        # Whitened, since the zone along a slanted step is thin.
        strengths, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, ddof=0)))
        points, asked = (
            points @ (axes / np.sqrt(strengths.clip(0) + 1e-3)),
            fewer[:: len(fewer) // QUERIES + 1],
        )
        distances = cdist(points[asked], points, "sqeuclidean")
        distances[group[asked, None] == group] = np.inf
        distances[:, fewer] += 1e-9  # a tie goes to the other side
        mixed = (side[distances.argmin(axis=1)] != side[asked]).sum()
        return float((mixed + 1) / (len(asked) * (1 - len(fewer) / len(side)) + 1))


def _log(value: float, least: float, most: float) -> float:
    """Beyond these bounds, more makes no difference."""
    return math.log(min(max(value, least), most))


def _local_steps(y: Floats, z: Floats) -> Floats:
    """On an uneven grid of y, such as the log of a count: each row's distance in z to the next value."""
    _, first, place, counts = np.unique(y, return_index=True, return_inverse=True, return_counts=True)
    if len(counts) == len(y):
        return np.zeros(len(y))
    on_grid = (counts[1:] > 1) & (counts[:-1] > 1)
    gaps = np.r_[np.inf, np.where(on_grid, np.abs(np.diff(z[first])), 0), np.inf]
    nearer, further = np.sort([gaps[1:], gaps[:-1]], axis=0)
    return np.nan_to_num(np.where(further < np.inf, np.minimum(further, 2.5 * nearer), nearer), posinf=0)[
        place
    ]
