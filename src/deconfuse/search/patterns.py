"""The two tests of points behind a conflict: a dip between two peaks, and two kinds that are interleaved."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import betainc

from deconfuse.core.rows import Floats, Ints

# The density between two domains must fall below this share of the lower peak, with this p-value.
DIP, SIGNIFICANT = 0.6, 0.003
# Groups are counted where the experts lie at least this many standard errors apart. The test is tried at
# each, since a far pair has narrow peaks, which a few groups are enough to show.
SEPARATIONS = 3.0 * 2.0 ** np.arange(11)
# Peaks are tight where their half-width is under the first share of the gap. Under the second they are so
# tight that even three groups tell something.
TIGHT, TIGHTEST = 0.07, 0.02
# The points whose neighbours are looked up: enough to know a share to a few percent. A part of them is
# enough where it already beats the share that is asked for by `SURE` standard errors.
QUERIES, FIRST_QUERIES, SURE = 200, 32, 3.0
# With more inputs than this no neighbour is near, so a few hundred points tell as much as all.
NEAR_DIMENSIONS = 5


def dips(
    place: Floats, blur: Floats, separation: Floats, weight: Floats, fitted: Floats, grouped: bool
) -> bool:
    """Groups lie at `place`: 0 on the first expert and 1 on the second, give or take the rounding of y."""
    for least in SEPARATIONS:
        counted = np.flatnonzero((separation >= least) & (weight > 0))
        if len(counted) < 2:
            break
        half, mass = min(1 / 6, 1.5 / least), weight[counted]
        thirds = [(1 / 6, 1 / 2), (1 / 3, 2 / 3), (1 / 2, 5 / 6)]
        valleys = thirds if half == 1 / 6 else [(2 * half, 1 - 2 * half)]
        windows = np.array([(-half, half), (1 - half, 1 + half), *valleys])
        below = ((windows[..., None] - place[counted]) / (blur[counted] + 1e-9) + 0.5).clip(0, 1)
        counts = (below[:, 1] - below[:, 0]) @ mass
        widths, valley = 2 * half / (valleys[0][1] - valleys[0][0]), counts[2:].min()
        peak = (counts[:2] - np.maximum(fitted * mass.sum() / weight.sum(), 1)).min()
        chance, total = widths / (1 + widths), counts[:2].sum()
        if valley * widths < DIP * peak and betainc(peak, valley + 1, chance) < SIGNIFICANT:
            return True
        if grouped and half < TIGHT and peak > -0.5 and total > 0.9 * mass.sum():
            # A few long groups in two tight clusters are classes, if none of the ways to divide them would be
            # that tight by chance.
            spare = total - (2 if len(place) > 3 or half > TIGHTEST else 0)
            ways = 2 ** min(max(total - 4, 0), 50)
            if spare > 0 and betainc(spare, valley + 1, chance) * ways < SIGNIFICANT:
                return True
    return False


def interleaved(points: Floats, second: np.ndarray, least: float, jumps: Floats | None = None) -> bool:
    """Whether this share of the rarer kind of points have a nearest neighbour of the other kind.

    `jumps` (2, points) holds y and the gap. Then a neighbour counts only if y really jumps to it: steep
    experts can cross between two rows that lie on one surface.
    """
    count = np.count_nonzero(second)
    if points.shape[1] == 0 or count in (0, len(second)):
        return points.shape[1] == 0
    fewer = second == (2 * count < len(second))
    every = 1 + min(len(points) // QUERIES, fewer.sum() // 30) * (points.shape[1] > NEAR_DIMENSIONS)
    ours, theirs = np.flatnonzero(fewer)[::every], np.flatnonzero(~fewer)[::every]
    candidates = np.concatenate([theirs, ours])  # so that a tie goes to the other kind

    def mixed(queries: int) -> np.ndarray:
        asked: Ints = np.arange(len(theirs), len(candidates), 1 + len(ours) // queries)
        rows = candidates[asked]
        distances = cdist(points[rows], points.take(candidates, axis=0), "sqeuclidean")
        distances[np.arange(len(asked)), asked] = np.inf
        nearest = distances.argmin(axis=1)
        if jumps is None:
            return nearest < len(theirs)
        jump = np.abs(jumps[0, rows] - jumps[0, candidates[nearest]])
        return (nearest < len(theirs)) & (jump > np.abs(jumps[1, rows]) / 2)

    first = mixed(FIRST_QUERIES)
    sure = first.mean() > least + SURE * np.sqrt(least * (1 - least) / len(first))
    return bool(sure or mixed(QUERIES).mean() >= least)
