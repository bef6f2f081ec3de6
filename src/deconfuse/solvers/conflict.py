"""The conflict test: are two experts two functions, or one function with awkward noise?

Likelihood alone spends experts on skew, heavy tails, steps and groups that fan out. Two experts conflict
when the inputs do not tell which one applies, and the data thin out between them.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import betainc

from deconfuse.chunks import Chunk
from deconfuse.experts.basis import Basis
from deconfuse.experts.penalised import design
from deconfuse.experts.scale import has_bound
from deconfuse.rows import Floats
from deconfuse.solvers.em import Run
from deconfuse.solvers.workbench import positions, strong_inputs

# The density between two domains must fall below this share of the lower peak, with this p-value.
DIP, SIGNIFICANT = 0.6, 0.003
# Groups are counted where the experts lie at least this many standard errors apart. The test is tried at
# each, since a far pair has narrow peaks, which a few groups are enough to show.
SEPARATIONS = 3.0 * 2.0 ** np.arange(11)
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
# The points whose neighbours are looked up: enough to know a share to a few percent.
QUERIES = 200
# With more inputs than this no neighbour is near, so a few hundred points tell as much as all.
NEAR_DIMENSIONS = 5


class Pair(NamedTuple):
    loss: float  # roughly, the log-likelihood that merging them would cost
    conflict: bool
    a: int
    b: int


def pairs(data: Chunk, run: Run) -> list[Pair]:
    """Every pair of domains, the nearest first."""
    gaps = _gaps(data, run)
    details = _details(gaps)
    return sorted(Pair(gap.loss, gap not in details and gap.conflicts(), gap.a, gap.b) for gap in gaps)


def count_beyond_detail(data: Chunk, run: Run) -> int:
    """The number of domains once those that differ in detail only are taken as one."""
    return _families(run, _details(_gaps(data, run)) if data.sizes is not None else [])


def count_spare(data: Chunk, run: Run) -> int:
    """About how many experts only shape the noise of others."""
    return run.mixture.n_domains - _families(run, [pair for pair in pairs(data, run) if not pair.conflict])


def _families(run: Run, links: Sequence["Pair | _Gap"]) -> int:
    family = np.arange(run.mixture.n_domains)
    for link in links:
        family[family == family[link.b]] = family[link.a]
    return len(set(family))


class _Gap:
    """How the groups lie between experts `a` and `b`."""

    def __init__(self, data: Chunk, run: Run, means: Floats, noise: Floats, prior: Floats, a: int, b: int):
        self.data, self.run, self.a, self.b = data, run, a, b
        self.experts, self.means = run.mixture.experts, means[[a, b]]
        self.gap, self.residual = means[b] - means[a], self.experts.target(data).z - means[a]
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
        data, target = self.data, self.experts.target(self.data)
        steps = data.remember(
            (self.experts.scale, "steps"),
            lambda: np.array([_local_steps(y, z) for y, z in zip(data.y, target.z, strict=True)]),
        )
        rounding = np.maximum(target.rounding, steps**2 / 12)
        blur = np.sqrt(12 * data.total(((self.gap * self.precision) ** 2 * rounding).sum(axis=0)))
        minor = self.share.sum(axis=1).min() / (self.share.sum() + 1e-9)
        mixed = np.minimum(self.expected, 1 - self.expected) >= 0.2 * minor
        place, weight = self.inner(self.residual) / self.squared, self.share.sum(axis=0) * mixed
        if data.sizes is None and self.experts.scale.kind != "identity" and has_bound(data.y[0], data.copies):
            # A root or log opens a gap above a floor that y itself does not have.
            low, high = self.experts.scale.mean(self.means, np.zeros(1))[:, 0]
            place = (data.y[0] - low) / np.where(high == low, 1, high - low)
        # An expert sits on some of its groups by being fitted to them, so those are no evidence.
        sizes = self.share @ data.mass / (self.share.sum(axis=1) + 1e-9)
        fitted = np.maximum(self.run.freedom[0, [self.a, self.b]] / (sizes * len(self.gap) + 1e-9), 1)
        fitted += _group_columns(data, self.experts.mean.basis)
        return _dips(
            place, blur / self.squared, np.sqrt(self.squared), weight, fitted, data.sizes is not None
        )

    def _points(self, by_group: bool) -> Floats:
        sources = strong_inputs(self.experts.mean, self.run.mixture.gate)
        return positions(self.data, self.experts.mean.basis.inputs, sources, by_group)

    def _overlaps(self) -> bool:
        """Whether both the gate and a group's nearest neighbour often fail to tell its domain."""
        apart = self.squared >= SEPARATIONS[0] ** 2
        share = self.share[:, apart]
        if np.where(self.expected[apart] > 0.5, share[0], share[1]).sum() < OVERLAP * share.sum(axis=1).min():
            return False
        ours = share.sum(axis=0) > 0.5 * share.sum(axis=0).mean()
        points, second = self._points(True)[apart][ours], share[1, ours] > share[0, ours]
        return _interleaved(points, second, 2 * OVERLAP, self._jumps(np.flatnonzero(apart)[ours]))

    def _jumps(self, rows: np.ndarray) -> Floats | None:
        if self.data.sizes is not None or len(self.gap) > 1:
            return None
        return np.vstack([self.experts.target(self.data).z, self.gap])[:, rows]

    def _is_step(self) -> bool:
        """Whether the experts part on few rows, whose inputs tell their side better than the gate."""
        gap = self._net_gap
        apart = (gap * gap * self.precision).max(axis=0)
        if not 0 < (apart > 4).mean() < NARROW:
            return False
        # Where they part most: beside a step, curves ripple.
        zone = apart > max(4, np.quantile(apart[apart > 4], 0.9) / 6)
        zone &= self.data.to_rows(self.run.proba[0, [self.a, self.b]].sum(axis=0)) > 0.5
        zone &= self.run.inlier[0].min(axis=0) > 0.5
        second = ((self._net(self.residual) - gap / 2) * gap).sum(axis=0)[zone] > 0
        if second.all() or not second.any():
            return True
        expected = self.data.to_rows(self.expected)[zone]
        by_chance = (1 - expected[second]).mean() if second.mean() < 0.5 else expected[~second].mean()
        return not _interleaved(self._points(False)[zone], second, BY_CHANCE * by_chance, self._jumps(zone))


def _gaps(data: Chunk, run: Run) -> list[_Gap]:
    mixture, experts = run.mixture, run.mixture.experts
    means, noise = experts.mean.at(design(experts.mean, data))[0], np.sqrt(experts.variance(data)[0])
    prior = np.exp(mixture.log_prior(data)[0].clip(-40)) * np.ones(len(data.weight))
    return [_Gap(data, run, means, noise, prior, a, b) for a, b in combinations(range(mixture.n_domains), 2)]


def _local_steps(y: Floats, z: Floats) -> Floats:
    """On an uneven grid of y, such as the log of a count: each row's distance in z to the next value."""
    _, first, place, counts = np.unique(y, return_index=True, return_inverse=True, return_counts=True)
    on_grid = (counts[1:] > 1) & (counts[:-1] > 1)
    gaps = np.r_[np.inf, np.where(on_grid, np.abs(np.diff(z[first])), 0), np.inf]
    nearer, further = np.sort([gaps[1:], gaps[:-1]], axis=0)
    return np.nan_to_num(np.where(further < np.inf, np.minimum(further, 2.5 * nearer), nearer), posinf=0)[
        place
    ]


def _group_columns(data: Chunk, basis: Basis) -> int:
    """How many functions the experts use of inputs that are constant in groups. Each can fit a group."""
    if data.sizes is None:
        return 0
    same = data.remember("constant", lambda: (data.x == data.to_rows(data.x[data.starts].T).T).all(axis=0))
    constant = {source for source, columns in basis.inputs.columns.items() if same[columns].all()}
    parts = {tuple(factor for factor in term if factor[0] in constant) for term in basis.terms}
    return sum(basis.inputs.width(part) for part in parts if part)


def _details(gaps: list[_Gap]) -> list[_Gap]:
    widest = max((gap.width for gap in gaps), default=0)
    faint = [gap for gap in gaps if gap.data.sizes is not None and gap.per_row < SEPARATIONS[0]]
    return [gap for gap in faint if gap.width < DETAIL * min(widest, gap.means.std(axis=-1).min())]


def _dips(
    place: Floats, blur: Floats, separation: Floats, weight: Floats, fitted: Floats, grouped: bool
) -> bool:
    """Groups lie at `place`: 0 on the first expert and 1 on the second, give or take the rounding of y."""
    for least in SEPARATIONS:
        counted = (separation >= least) & (weight > 0)
        if counted.sum() < 2:
            break
        half = min(1 / 6, 1.5 / least)
        thirds = [(1 / 6, 1 / 2), (1 / 3, 2 / 3), (1 / 2, 5 / 6)]
        valleys = thirds if half == 1 / 6 else [(2 * half, 1 - 2 * half)]
        windows = np.array([(-half, half), (1 - half, 1 + half), *valleys])
        below = ((windows[..., None] - place[counted]) / (blur[counted] + 1e-9) + 0.5).clip(0, 1)
        counts = (below[:, 1] - below[:, 0]) @ weight[counted]
        widths, valley = 2 * half / np.ptp(windows[2]), counts[2:].min()
        peak = (counts[:2] - np.maximum(fitted * weight[counted].sum() / weight.sum(), 1)).min()
        chance = widths / (1 + widths)
        if valley * widths < DIP * peak and betainc(peak, valley + 1, chance) < SIGNIFICANT:
            return True
        if (
            grouped
            and half < 0.07
            and peak > -0.5
            and (total := counts[:2].sum()) > 0.9 * weight[counted].sum()
        ):
            # A few long groups in two tight clusters are classes, if none of the ways to divide them would be
            # that tight by chance.
            spare = total - (2 if len(place) > 3 or half > 0.02 else 0)
            if (
                spare > 0
                and betainc(spare, valley + 1, chance) * 2 ** min(max(total - 4, 0), 50) < SIGNIFICANT
            ):
                return True
    return False


def _interleaved(points: Floats, second: np.ndarray, least: float, jumps: Floats | None = None) -> bool:
    """Whether this share of the rarer kind of points have a nearest neighbour of the other kind.

    `jumps` (2, points) holds y and the gap. Then a neighbour counts only if y really jumps to it: steep
    experts can cross between two rows that lie on one surface.
    """
    if points.shape[1] == 0 or second.all() or not second.any():
        return points.shape[1] == 0
    fewer = second == (second.mean() < 0.5)
    every = 1 + min(len(points) // QUERIES, fewer.sum() // 30) * (points.shape[1] > NEAR_DIMENSIONS)
    ours, theirs = np.flatnonzero(fewer)[::every], np.flatnonzero(~fewer)[::every]
    asked = ours[:: 1 + len(ours) // QUERIES]
    own = cKDTree(points[ours], balanced_tree=False).query(points[asked], [2])[0][:, 0]
    other, nearest = cKDTree(points[theirs], balanced_tree=False).query(points[asked])
    mixed = other <= own
    if jumps is not None:
        mixed &= np.abs(jumps[0, asked] - jumps[0, theirs[nearest]]) > np.abs(jumps[1, asked]) / 2
    return bool(mixed.mean() >= least)
