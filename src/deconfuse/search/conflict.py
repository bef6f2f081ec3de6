"""The conflict test: are two experts two functions, or one function with awkward noise?

Likelihood alone spends experts on skew, heavy tails, steps and groups that fan out. Two experts conflict
when the inputs do not tell which one applies, and the data thin out between them.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import positions, strong_inputs
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.scale import has_bound
from deconfuse.search.patterns import SEPARATIONS, dips, interleaved

# The noise of a pair is at least this share of the wider one's.
WIDER = 0.85
# The inputs must fail to place this share of the smaller domain's groups.
OVERLAP = 0.06
# Experts that differ on less than this share of the rows may just put one steep step in two places. There,
# rows of the two must be neighbours at least this share as often as the gate expects.
NARROW, BY_CHANCE = 0.5, 0.6
# Long groups tell even Fridays from Thursdays. A gap that single rows do not show is detail within a
# domain if it is under this share of both the widest gap and the experts' own rise and fall.
DETAIL = 0.5
# A group shows a gap only where the gate gives each of the pair this part of the smaller one's share.
BOTH_LIKELY = 0.2
# Experts part on a row where the gap is this many deviations of the noise.
PARTED = 2.0


class Pair(NamedTuple):
    loss: float  # roughly, the log-likelihood that merging them would cost; infinite if they conflict
    conflict: bool
    a: int
    b: int


def pairs(data: Chunk, run: Run) -> list[Pair]:
    """Every pair of domains. Those that do not conflict come first, by nearness."""
    gaps = _Scene(data, run).gaps()
    details = _details(gaps)
    verdicts = ((gap, gap not in details and gap.conflicts()) for gap in gaps)
    return sorted(
        Pair(np.inf if conflict else gap.loss, conflict, gap.a, gap.b) for gap, conflict in verdicts
    )


def agreeing(data: Chunk, run: Run) -> list[tuple[int, int]]:
    """The pairs that do not conflict, the nearest first. Known domains are never merged with each other."""
    return [(pair.a, pair.b) for pair in pairs(data, run) if not pair.conflict and pair.b >= data.n_known]


def count_beyond_detail(data: Chunk, run: Run) -> int:
    """The number of domains once those that differ in detail only are taken as one."""
    return _families(run, _details(_Scene(data, run).gaps()) if data.sizes is not None else [])


def count_spare(data: Chunk, run: Run) -> int:
    """About how many experts only shape the noise of others."""
    return run.mixture.n_domains - _families(run, [pair for pair in pairs(data, run) if not pair.conflict])


def _families(run: Run, links: Sequence["Pair | _Gap"]) -> int:
    family = np.arange(run.mixture.n_domains)
    for link in links:
        family[family == family[link.b]] = family[link.a]
    return len(set(family))


class _Scene:
    """What all the pairs of a fit share."""

    def __init__(self, data: Chunk, run: Run):
        self.data, self.run, self.experts = data, run, run.mixture.experts
        self.means = self.experts.mean.at(design(self.experts.mean, data))[0]
        self.noise, self.target = np.sqrt(self.experts.variance(data)[0]), self.experts.target(data)
        self.prior = np.exp(run.mixture.log_prior(data)[0].clip(-40)) * np.ones(len(data.weight))

    def gaps(self) -> list["_Gap"]:
        return [_Gap(self, a, b) for a, b in combinations(range(len(self.means)), 2)]

    @cached_property
    def rounding(self) -> Floats:
        steps = self.data.remember(
            (self.experts.scale, "steps"),
            lambda: np.array([_local_steps(y, z) for y, z in zip(self.data.y, self.target.z, strict=True)]),
        )
        return np.maximum(self.target.rounding, steps**2 / 12)

    @cached_property
    def stretched_bound(self) -> bool:
        """Whether a root or log opens a gap above a floor that y itself does not have."""
        data = self.data
        return (
            data.sizes is None and self.experts.scale.kind != "identity" and has_bound(data.y[0], data.copies)
        )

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

    @cached_property
    def group_points(self) -> Floats:
        return np.ascontiguousarray(self.points(by_group=True))

    def points(self, by_group: bool = False) -> Floats:
        sources = strong_inputs(self.experts.mean, self.run.mixture.gate)
        return positions(self.data, self.experts.mean.basis.inputs, sources, by_group)


class _Gap:
    """How the groups lie between experts `a` and `b`."""

    def __init__(self, scene: _Scene, a: int, b: int):
        data, run, means, noise, prior = scene.data, scene.run, scene.means, scene.noise, scene.prior
        self.scene, self.data, self.run, self.a, self.b = scene, data, run, a, b
        self.experts, self.means = scene.experts, means[[a, b]]
        self.gap, self.residual = means[b] - means[a], scene.target.z - means[a]
        # Beside an exact expert, as at a floor or a cap, the other's own tail must not pass for a gap.
        deviation = np.maximum((noise[a] + noise[b]) / 2, WIDER * np.maximum(noise[a], noise[b]))
        self.precision = (run.inlier[0] + 1e-3) / deviation**2
        self.squared = self.inner(self.gap).clip(1e-12)  # (groups,) the gap in standard errors, squared
        self.share = run.proba[0, [a, b]] * data.weight
        self.expected = prior[b] / (prior[a] + prior[b])

    def inner(self, other: Floats) -> Floats:
        """Each group's inner product with the gap, under the inverse covariance of its noise."""
        return self.data.total(self._net_gap * self.precision * other).sum(axis=0)

    @cached_property
    def _net_gap(self) -> Floats:
        return self._net(self.gap)

    def _net(self, values: Floats) -> Floats:
        """Less what each group's own effects could explain."""
        values, groups = values.astype(float), self.experts.groups(self.data)
        if groups is None:
            return values
        return values - groups.to_rows(groups.step(self.precision.astype(float), values)[0].mean)[0, 0]

    @property
    def loss(self) -> float:
        spread = self.expected * (1 - self.expected) * self.squared / self.data.mass
        return float(self.share.sum(axis=0) @ (self.data.mass * np.log1p(spread)))

    @cached_property
    def per_row(self) -> float:
        """The typical gap in deviations of the noise, on the groups of the domain where it is less."""
        return float(np.sqrt(self.share @ self.squared / (self.share @ self.data.mass + 1e-9)).min())

    @cached_property
    def width(self) -> float:
        """The typical gap on the model's scale."""
        return self.per_row / float(np.sqrt(self.precision.mean()))

    def conflicts(self) -> bool:
        return self._thins_out() and self._overlaps() and not self._is_step()

    def _thins_out(self) -> bool:
        data, scene, groups = self.data, self.scene, self.share.sum(axis=1)
        blur = np.sqrt(12 * data.total(((self.gap * self.precision) ** 2 * scene.rounding).sum(axis=0)))
        minor = groups.min() / (groups.sum() + 1e-9)
        mixed = np.minimum(self.expected, 1 - self.expected) >= BOTH_LIKELY * minor
        place, weight = self.inner(self.residual) / self.squared, self.share.sum(axis=0) * mixed
        if scene.stretched_bound:
            low, high = self.experts.scale.mean(self.means, np.zeros(1))[:, 0]
            place = (data.y[0] - low) / np.where(high == low, 1, high - low)
        # An expert sits on some of its groups by being fitted to them, so those are no evidence.
        sizes = self.share @ data.mass / (groups + 1e-9)
        fitted = np.maximum(self.run.freedom[0, [self.a, self.b]] / (sizes * len(self.gap) + 1e-9), 1)
        fitted += scene.group_columns
        return dips(place, blur / self.squared, np.sqrt(self.squared), weight, fitted, data.sizes is not None)

    def _overlaps(self) -> bool:
        """Whether both the gate and a group's nearest neighbour often fail to tell its domain."""
        apart = np.flatnonzero(self.squared >= SEPARATIONS[0] ** 2)
        first, second = share = self.share.take(apart, axis=1)
        if np.where(self.expected[apart] > 0.5, first, second).sum() < OVERLAP * share.sum(axis=1).min():
            return False
        ours = first + second > 0.5 * share.sum() / max(len(apart), 1)
        points = self.scene.group_points.take(apart[ours], axis=0)
        return interleaved(points, (second > first)[ours], 2 * OVERLAP, self._jumps(apart[ours]))

    def _jumps(self, rows: np.ndarray) -> Floats | None:
        if self.data.sizes is not None or len(self.gap) > 1:
            return None
        return np.array([self.scene.target.z[0][rows], self.gap[0][rows]])

    def _is_step(self) -> bool:
        """Whether the experts part on few rows, whose inputs tell their side better than the gate."""
        gap = self._net_gap
        apart = (gap * gap * self.precision).max(axis=0)
        if not 0 < (apart > PARTED**2).mean() < NARROW:
            return False
        # Where they part most: beside a step, curves ripple.
        zone = apart > max(PARTED**2, np.quantile(apart[apart > PARTED**2], 0.9) / 6)
        zone &= self.data.to_rows(self.run.proba[0, [self.a, self.b]].sum(axis=0)) > 0.5
        zone &= self.run.inlier[0].min(axis=0) > 0.5
        second = ((self._net(self.residual) - gap / 2) * gap).sum(axis=0)[zone] > 0
        if second.all() or not second.any():
            return True
        expected = self.data.to_rows(self.expected)[zone]
        by_chance = (1 - expected[second]).mean() if second.mean() < 0.5 else expected[~second].mean()
        return not interleaved(self.scene.points()[zone], second, BY_CHANCE * by_chance, self._jumps(zone))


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


def _details(gaps: list[_Gap]) -> list[_Gap]:
    faint = [gap for gap in gaps if gap.data.sizes is not None and gap.per_row < SEPARATIONS[0]]
    widest = max(gap.width for gap in gaps) if faint else 0
    return [gap for gap in faint if gap.width < DETAIL * min(widest, gap.means.std(axis=-1).min())]
