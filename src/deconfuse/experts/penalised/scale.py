"""The scale on which a target is modelled: itself, its root or its log, standardised."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.moments import moments
from deconfuse.core.rows import Floats

# Each scale's function, slope and inverse.
KINDS: dict[str, tuple[Callable[[Floats], Floats], ...]] = {
    "identity": (lambda y: y, np.ones_like, lambda z: z),
    "root": (np.sqrt, lambda y: 0.5 / np.sqrt(y), np.square),
    "log": (np.log, np.reciprocal, lambda z: np.exp(z.clip(max=700))),
}
# No target counts as known more finely than this share of its spread, so a perfect fit stays finite.
FINEST = 1e-4
# A target is taken as rounded when this share of its rows repeat the value of another.
TIED = 0.25
# Standardised values are cut here, so that their squares fit single precision.
FARTHEST = 1e9
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
# For the mean of a function that bends sharply, such as a logistic curve or one with a floor.
FINE_NODES, FINE_WEIGHTS = np.polynomial.hermite_e.hermegauss(31) / np.array([[1], [np.sqrt(2 * np.pi)]])


class Target(NamedTuple):
    """Each broadcasts to (outputs, rows)."""

    z: Floats
    rounding: Floats  # the variance of z from the rounding of y
    log_slope: Floats  # of z against y, which turns a density of z into one of y
    side: Floats | None = None  # 1 where the true y is above the given one, -1 where below, and else 0
    present: Floats | None = None  # 0 where a row lacks this target, and else 1

    def log_background(self) -> Floats:
        """The density of stray rows: Cauchy, so that nothing is too far for it."""
        density = -np.log(2 * np.pi * (1 + self.z * self.z / 4))
        if self.side is None:
            return density
        return np.where(self.side == 0, density, np.log(np.arctan2(2, self.side * self.z) / np.pi))

    def residual(self, means: Floats) -> Floats:
        """How far z lies from the means, where that is known."""
        residual = self.z - means
        if self.side is not None:
            residual *= self.side * residual >= 0
        return residual if self.present is None else residual * self.present


@dataclass(frozen=True, eq=False)
class Scale:
    kind: str
    knee: Floats  # (outputs, 1): below this a root or log goes on straight, so that every y has a z
    step: Floats  # the step to which y is rounded
    center: Floats
    unit: Floats

    @classmethod
    def fit(cls, kind: str, y: Floats) -> "Scale":
        """y is (outputs, rows), with NaN where a row lacks a target."""
        if np.isnan(y).any():
            each = [vars(cls.fit(kind, own)) for own in _each_present(y)]
            return cls(kind, *(np.vstack([own[name] for own in each]) for name in list(each[0])[1:]))
        y = np.sort(y)
        knee = np.array([[v[(len(v) - 1) // 100] if len(v) else 1] for v in (v[v > 0] for v in y)])
        step = np.maximum([[_rounding_step(v)] for v in y], FINEST * _spread(y))
        raw = cls(kind, knee.astype(float), step, np.zeros_like(step), np.ones_like(step))
        z = raw._curve(y)[0]
        return replace(raw, center=np.median(z, axis=1, keepdims=True), unit=_spread(z))

    def unrounded(self, y: Floats) -> "Scale":
        return replace(self, step=FINEST * np.vstack([_spread(own) for own in _each_present(y)]))

    def _curve(self, y: Floats) -> tuple[Floats, Floats]:
        if self.kind == "identity":
            return y, np.ones_like(self.knee)
        (function, slope, _), above = KINDS[self.kind], np.maximum(y, self.knee)
        return function(above) + (y - above) * slope(above), slope(above)

    def target(self, y: Floats, dtype: type = np.float64) -> Target:
        curved, slope = self._curve(y)
        z, slope = ((curved - self.center) / self.unit).clip(-FARTHEST, FARTHEST), slope / self.unit
        parts = z, (self.step * slope) ** 2 / 12, np.log(slope)
        return Target(*(part.astype(dtype, order="C") for part in parts))

    def mean(self, z: Floats, variance: Floats) -> Floats:
        """The mean of y where z, (..., outputs, rows), is Gaussian with this variance."""
        if self.kind == "identity":
            return self.center + self.unit * z
        function, slope, inverse = KINDS[self.kind]
        total = np.zeros_like(z)
        for node, weight in zip(NODES, NODE_WEIGHTS / NODE_WEIGHTS.sum(), strict=True):
            curved = self.center + self.unit * (z + node * np.sqrt(variance))
            above = np.maximum(curved, function(self.knee))
            total += weight * (inverse(above) + (curved - above) / slope(self.knee))
        return total


def _each_present(y: Floats) -> list[Floats]:
    return [(own[~np.isnan(own)] if not np.isnan(own).all() else np.zeros(1))[None] for own in y]


def _spread(y: Floats) -> Floats:
    """A standard deviation that a few wild values do not move."""
    places = [round(share * (y.shape[1] - 1)) for share in (0, 0.05, 0.95, 1)]
    least, low, high, most = np.sort(y).T[places, :, None]
    spread = np.where(high > low, (high - low) / 3.3, moments(y.T)[1][:, None])
    return np.where(most > least, spread, 1.0)


def _rounding_step(y: Floats) -> float:
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or counts[counts > 1].sum() < TIED * len(y):
        return 0.0
    # Weighted by how common its two ends are, so that a few values off the grid do not hide the grid.
    weights = np.minimum(counts[1:], counts[:-1])
    return float(np.quantile(np.diff(values), 0.25, weights=weights, method="inverted_cdf"))
