"""How two experts of numbers lie to each other: what the verdict needs to know of each pair.

Each group is placed on the line from one expert (0) to the other (1). Two functions leave the middle empty,
while one function with awkward noise fills it.
"""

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
from deconfuse.experts.penalised.scale import has_bound
from deconfuse.search.learner import Pair

NEAREST = 3
QUERIES = 200


def pairs(fitter: Fitter, run: Run) -> list[Pair]:
    data, count = fitter.data, run.mixture.n_domains
    if count == 1:
        return []
    scene, count = _Scene(fitter, run), run.mixture.n_domains
    some = list(combinations(range(count), 2))
    if count > NEAREST + 1:
        means = scene.means[..., :: len(data) // QUERIES + 1].reshape(count, -1)
        nearest = cdist(means, means, "cityblock").argsort(axis=1)[:, : NEAREST + 1]
        some = [(a, b) for a, b in some if b in nearest[a] or a in nearest[b]]
    widest = max(np.sqrt(np.mean((scene.means[a] - scene.means[b]) ** 2)) for a, b in some)
    return [_pair(scene, a, b, widest) for a, b in some if b >= data.n_known]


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
        return np.maximum(self.fine.target(self.data.y).rounding, steps**2 / 12)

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

    def line(self, a: int, b: int) -> tuple[Floats, ...]:
        """(outputs, rows) each: the gap from a to b, the residual from a, its precision, and its rounding."""
        experts, gap, trust = self.experts, self.means[b] - self.means[a], self.run.inlier[0] + 1e-3
        if not isinstance(experts, GeneralisedExperts):
            precision = 2 * trust / (self.variance[a] + self.variance[b])
            return gap, self.target.z - self.means[a], precision, self.rounding
        # Through the link's secant, so that the place is linear in y, as the ratio of likelihoods is.
        law, (y, offset, trials) = experts.law, experts.given(self.data)
        gap = np.where(np.abs(gap) < 1e-3, 1e-3, gap)
        low, high = (
            law.mean(raw.astype(float) + offset, trials) for raw in (self.means[a], self.means[a] + gap)
        )
        dispersion = experts.dispersion(self.data)[0]
        there, back = (
            law.slopes(high, low, trials, dispersion[a])[0],
            law.slopes(low, high, trials, dispersion[b])[0],
        )
        slope = gap / np.where(high == low, 1e-9, high - low)
        return gap, (y - low) * slope, ((there - back) / (2 * gap)).clip(1e-9), slope**2 / 12 * law.whole

    def net(self, values: Floats, precision: Floats) -> Floats:
        """Less what each group's own effects could explain."""
        values, groups = values.astype(float), self.experts.groups(self.data)
        if groups is None:
            return values
        return values - groups.to_rows(groups.step(precision.astype(float), values)[0].mean)[0, 0]


def _pair(scene: _Scene, a: int, b: int, widest: float) -> Pair:
    data, run = scene.data, scene.run
    gap, residual, precision, rounding = scene.line(a, b)
    net = scene.net(gap, precision)
    squared = data.total(net * precision * gap).sum(axis=0).clip(1e-12)
    place, apart = data.total(net * precision * residual).sum(axis=0) / squared, np.sqrt(squared)
    steps = (np.abs(net) * precision * np.sqrt(12 * rounding)).max(axis=0)
    blur = np.maximum.reduceat(steps, data.starts) / squared
    share = run.proba[0, [a, b]] * data.weight
    groups, weight = share.sum(axis=1) + 1e-9, share.sum(axis=0) + 1e-12
    expected = scene.prior[b] / (scene.prior[a] + scene.prior[b])
    minor = groups.min() / groups.sum()
    mixed = weight * (np.minimum(expected, 1 - expected) / (0.5 * minor)).clip(
        1e-6 if data.sizes is None else 1, 1
    )
    sizes = share @ data.mass / groups + 1e-9
    fitted = np.maximum(run.freedom[0, [a, b]] / (sizes * len(gap)), 1) + scene.group_columns
    squares = (share[0] * place**2 + share[1] * (1 - place) ** 2) @ squared
    spread = np.sqrt((squares + 1) / (max(groups.sum() - fitted.sum(), 0) + 1))
    distance = apart / np.sqrt(spread**2 + (blur * apart) ** 2 / 12)
    order = np.argsort(distance)
    ends = np.cumsum(mixed[order])
    d20, d50, d80 = distance[order][ends.searchsorted(np.array([0.2, 0.5, 0.8]) * ends[-1])]
    if scene.stretched_bound:
        low, high = scene.experts.scale.mean(scene.means[[a, b]], np.zeros(1))[:, 0]
        place = (data.y[0] - low) / np.where(high == low, 1, high - low)
    dip, ratio = _dip(place, blur, apart / max(spread, 1), mixed, fitted / weight.sum())
    ours = weight > 0.5 * data.weight
    parted = (apart >= min(2, apart.max())) & ours
    wrong = np.where(expected > 0.5, *share)[parted].sum() / (share[:, parted].sum(axis=1).min() + 1)
    inputs = scene.experts.mean.basis.inputs
    rowwise = (gap * gap / (1 / precision + scene.between)).max(axis=0)
    zone = (rowwise >= max(4, np.quantile(rowwise, 0.97) / 6)) & data.to_rows(ours)
    upper = ((residual - gap / 2) * gap).sum(axis=0) > 0
    higher = (residual - gap / 2)[0] > 0
    pts = positions(data, inputs, scene.sources)[zone]
    own = [data.to_rows(run.proba[0, k] > 0.5) for k in (a, b)]
    ties = max(np.unique(data.y[0][o], return_counts=True)[1].max() / o.sum() if o.any() else 0 for o in own)
    perrow = np.sqrt(share @ squared / (share @ data.mass + 1e-9)).min()
    width = np.sqrt(np.mean(gap**2))
    L, c = np.log, np.clip
    rows = groups * sizes
    detail = max(perrow / 3, 2 * width / (min(widest, scene.means[[a, b]].std(axis=-1).min()) + 1e-9))
    stats = {
        "d20": L(c(d20, 1, 30)),
        "d50": L(c(d50, 1, 30)),
        "d80": L(c(d80, 1, 30)),
        "dmean": np.average(L(c(distance, 2, 30)), weights=mixed),
        "dip": np.arcsinh(c(dip, -2, 8) / 2),
        "ratio": c(ratio, -1, 3),
        "wrong": L(wrong + 0.03),
        "zone": L(c(_mixing(pts, upper[zone], minor, data.to_rows(np.arange(len(weight)))[zone]), 0.03, 1)),
        "zone2": L(c(_mixing(pts, higher[zone], minor, data.to_rows(np.arange(len(weight)))[zone]), 0.03, 1)),
        "zshare": L(zone.mean() + 0.02),
        "small": L(c(groups.min(), 1, 30)),
        "spare": L(c((groups - fitted).min(), 0, 20) + 0.5),
        "units": L(c(groups.sum(), 4, 400)),
        "rows": L(c(rows.min(), 1, 30)),
        "size": L(sizes.mean()),
        "ties": ties,
        "minor": L(max(minor, 0.15)),
        "minor5": L(max(minor, 0.05)),
        "more": float(len(scene.means) > 2),
        "noise": min(abs(float(np.diff(scene.experts.level[0, [a, b]].mean(axis=(1, 2)))[0])) / 2, 2),
        "perrow": L(c(perrow, 1, 12)),
        "blur": min(float(np.median(blur)), 1),
        "detail": 3.0 if data.sizes is None else min(L(detail + 1e-9), 3),
        "effects": float(scene.experts.between is not None),
    }
    loss = weight @ (data.mass * np.log1p(expected * (1 - expected) * squared / data.mass))
    return Pair(float(loss), a, b, {k: float(v) for k, v in stats.items()})


def _dip(place: Floats, blur: Floats, apart: Floats, weight: Floats, fitted: Floats) -> tuple[float, float]:
    best = -9.0, -3.0
    for least in (min(2, apart.max()), 3, 6, 12):
        counted = np.flatnonzero(apart >= least)
        if not len(counted):
            break
        half, mass = min(1 / 6, 1.5 / least), weight[counted]
        valleys = (
            [(1 / 6, 1 / 2), (1 / 3, 2 / 3), (1 / 2, 5 / 6)] if half == 1 / 6 else [(2 * half, 1 - 2 * half)]
        )
        windows = np.array([(-half, half), (1 - half, 1 + half), *valleys])
        below = ((windows[..., None] - place[counted]) / (blur[counted] + 1e-9) + 0.5).clip(0, 1)
        counts = (below[:, 1] - below[:, 0]) @ mass
        widths, valley = 2 * half / (valleys[0][1] - valleys[0][0]), counts[2:].min()
        peak = max((counts[:2] - fitted * mass.sum()).min(), 0)
        both = np.array([peak, valley])
        even = (both.sum() + 1e-9) * np.array([widths, 1]) / (1 + widths)
        z = np.sign(peak - valley * widths) * np.sqrt(max(2 * xlogy(both, both / even).sum(), 0))
        best = max(best, (float(z), float(np.log((peak + 1) / (valley * widths + 1)))))
    return best


def _mixing(points: Floats, second: np.ndarray, minor: float, group: np.ndarray) -> float:
    """How often a point of the rarer kind has a nearest neighbour of the other kind, against chance."""
    fewer = np.flatnonzero(second == (2 * second.sum() < len(second)))
    if not points.shape[1] or not len(fewer):
        return 1 / (1 + len(points) * minor * bool(points.shape[1]))
    strengths, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T, ddof=0)))
    points = points @ (axes / np.sqrt(strengths.clip(0) + 1e-3))
    asked = fewer[:: len(fewer) // QUERIES + 1]
    distances = cdist(points[asked], points, "sqeuclidean")
    distances[group[asked, None] == group] = np.inf
    distances[:, fewer] += 1e-9  # a tie goes to the other kind
    mixed = second[distances.argmin(axis=1)] != second[asked]
    return float((mixed.sum() + 1) / (len(asked) * (1 - len(fewer) / len(second)) + 1))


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
