"""The curves of one input, from the smoothest to the roughest."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from deconfuse.core.rows import Floats

# Enough pieces for an hour-of-day profile or a sharp kink, and few enough to factor in a millisecond.
MAX_PIECES = 48
# The coefficients of a function with a kink fall off with this power.
TAPER = 2
# Curves continue this share of the range past the data, so that new rows at the edge meet no corner.
MARGIN = 0.15
# Band 0 of an input is its straight line (or its dummies). Band b holds its curves BANDS[b - 1] to
# BANDS[b]. Each band has its own penalty, which is how an expert tunes its smoothness.
BANDS = (0, 1, 3, 6, 10, 16, 24, 35, MAX_PIECES + 1)


@dataclass(frozen=True, eq=False)
class Spline:
    """Cubic curves that are orthogonal to each other and to straight lines, and level outside the knots."""

    knots: Floats  # (pieces + 1,)
    pieces: Floats  # (curves, 4, pieces): coefficients of the powers of the position within a piece

    @classmethod
    def fit(cls, distinct: Floats) -> "Spline":
        """Build the curves for an input with these sorted values, of which there are at least three."""
        count = min(len(distinct) - 1, MAX_PIECES)
        knots = np.interp(np.linspace(0, 1, count + 1), _levels(distinct), distinct)
        knots[[0, -1]] += MARGIN * (knots[-1] - knots[0]) * np.array([-1, 1])
        nodes = np.linspace(1 / 8, 7 / 8, 4)
        points = (knots[:-1, None] + np.diff(knots)[:, None] * nodes).ravel()
        values = np.linalg.qr(_b_splines(knots, points))[0]
        to_powers = np.linalg.inv(np.vander(nodes, increasing=True))
        powers = to_powers @ values.reshape(count, 4, -1)
        rotation = np.linalg.qr(values.T @ np.vander(points, 3, increasing=True), mode="complete")[0]
        rough = (powers[:, 3] * _roughness_weights(np.diff(knots))[:, None]) @ rotation[:, 3:]
        by_roughness = rotation[:, 3:] @ np.linalg.svd(np.diff(rough, axis=0))[2][::-1].T
        curves = np.column_stack([rotation[:, 2], by_roughness])[:, : len(distinct) - 2]
        return cls(knots, (powers @ curves * _tapers()[: curves.shape[1]]).T * np.sqrt(len(points)))

    def locate(self, x: Floats) -> tuple[np.ndarray, Floats]:
        """The piece of each value, and its position there from 0 to 1."""
        piece = self.knots[1:-1].searchsorted(x)
        left = self.knots[piece]
        return piece, ((x - left) / (self.knots[1:][piece] - left)).clip(0, 1).astype(x.dtype, copy=False)

    def at(self, piece: np.ndarray, position: Floats, curves: slice) -> Floats:
        a, b, c, d = self.pieces[curves].astype(position.dtype, copy=False).take(piece, axis=2).swapaxes(0, 1)
        return a + position * (b + position * (c + position * d))


def _tapers() -> Floats:
    """Within a band, rougher curves are made smaller, so that one penalty weighs on them more."""
    bands = [np.arange(first + 1.0, last + 1) ** -TAPER for first, last in pairwise(BANDS)]
    return np.concatenate([band / np.sqrt(np.mean(band**2)) for band in bands])


def _levels(distinct: Floats) -> Floats:
    """Knots follow the quantiles, unless these differ from even spacing only as a small sample's do."""
    ranks = np.linspace(0, 1, len(distinct))
    even = (distinct - distinct[0]) / (distinct[-1] - distinct[0])
    # The Kolmogorov-Smirnov statistic: 1.5 is about as far as a uniform sample strays.
    uneven = np.abs(ranks - even).max() * np.sqrt(len(distinct)) / 1.5
    return even + np.clip(uneven - 1, 0, 1) * (ranks - even)


def _b_splines(knots: Floats, points: Floats) -> Floats:
    edges = np.concatenate([knots[0] - np.arange(3, 0, -1), knots, knots[-1] + np.arange(1, 4)])
    x = points[:, None]
    values = ((edges[:-1] <= x) & (x < edges[1:])).astype(float)
    for degree in (1, 2, 3):
        rise = (x - edges[:-degree]) / (edges[degree:] - edges[:-degree]) * values
        values = rise[:, :-1] + (values - rise)[:, 1:]
    return values


def _roughness_weights(widths: Floats) -> Floats:
    # Roughness is the jump in the third derivative, in units of the local spacing of the data, so that a
    # skewed input gets its detail where its rows are. The spacing is smoothed because quantiles are noisy.
    index = np.arange(len(widths))
    window = np.exp(-0.5 * ((index[:, None] - index) / 4) ** 2)
    spacing = np.exp(window @ np.log(widths) / window.sum(axis=1))
    return (spacing / widths) ** 2.5
