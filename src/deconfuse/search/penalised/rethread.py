"""Re-threading: where two curves cross, EM often leaves on the wrong branch."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.spatial import cKDTree

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, grafted, pooled, positions, strong_inputs
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.experts import design

# Regions are traced on this many rows, each linked to this many neighbours.
LANDMARKS, NEIGHBOURS = 400, 10
# Two regions are apart where the gap between the curves narrows to this share of its lesser peak.
NARROWS = 0.7
MOST_SWAPS = 8
# Curves can be confused only if they come within this many deviations of each other, and part again.
MEETING = 4.0


def rethread(fitter: Fitter, run: Run) -> Run:
    """For each pair of domains, swap their rows in one region, for as long as the evidence rises."""
    everything = list(combinations(range(run.mixture.n_domains), 2))
    waiting, tries = everything.copy(), 3 * len(everything)
    while waiting and tries and not fitter.spent:
        pair, tries = list(waiting.pop(0)), tries - 1
        swapped = _best_swap(*fitter.focus(run, pair))
        if swapped is not None:
            tried = fitter.run(grafted(run.mixture, pair, swapped), 4)
            if tried.score > run.score + 1:
                run = tried
                waiting += [other for other in everything if set(other) & set(pair) and other not in waiting]
    return run


def _best_swap(fitter: Fitter, run: Run) -> Mixture | None:
    data, experts = fitter.data, run.mixture.experts
    sources = strong_inputs(experts.mean)
    if len(data) < 2 * NEIGHBOURS or not sources:
        return None
    first, second = experts.mean.at(design(experts.mean, data))[0, :, 0]
    apart = np.abs(first - second) / np.sqrt(experts.variance(data)[0, :, 0].mean(axis=0))
    nearest, far = np.quantile(apart, [0.01, 0.9])
    if far < MEETING or nearest > max(MEETING, far / 8):
        return None
    regions = _regions(positions(data, experts.mean.basis.inputs, sources), first - second)
    if not regions:
        return None
    regions += [] if data.known is None else [~region for region in regions]
    # A group can straddle regions, so its rows are swapped one by one.
    proba = data.to_rows(run.proba[0])
    swaps = np.array([proba, *(np.where(region, proba[::-1], proba) for region in regions)])
    plain = pooled(run.mixture).with_experts(between=None)
    starts = replace(fitter, data=ungrouped(data)).restart(plain, swaps, run.inlier[0])
    if experts.between is not None:
        starts = starts.with_experts(between=experts.between[[0] * len(swaps)])
    tried = fitter.run(starts, 2)
    tried = fitter.run(tried.mixture.starts([0, *1 + np.argsort(-tried.evidence[1:])[:2]]), 6)
    return tried.best().mixture if tried.score > tried.evidence[0] + 1 else None


def ungrouped(data: Chunk) -> Chunk:
    return data if data.sizes is None else Chunk(data.x, data.y, None, None, data.copies, None, data.dtype)


def _regions(points: Floats, gap: Floats) -> list[np.ndarray]:
    """Sets of rows that are cut off from the others by a place where the gap is narrow or changes sign."""
    every = max(len(points) // LANDMARKS, 1)
    tree = cKDTree(points[::every])
    near, gap = tree.query(tree.data, NEIGHBOURS)[1], gap[::every]
    near[:, 0] = np.arange(len(gap))
    heights = np.where(gap[near] * gap[:, None] > 0, np.abs(gap[near]), 0)
    uphill = near[np.arange(len(gap)), heights.argmax(axis=1)]
    for _ in range(10):
        uphill = uphill[uphill]
    peaks, basin = np.unique(uphill, return_inverse=True)
    passes = np.zeros((len(peaks), len(peaks)))
    np.maximum.at(passes, (basin[:, None], basin[near]), np.minimum(heights, np.abs(gap)[:, None]) + 1e-9)
    passes = np.maximum(passes, passes.T)
    # Grow the tree of highest passes. Cutting one of its links gives a region: the basins beyond it.
    beyond, joined, links = np.eye(len(peaks), dtype=bool), [0], []
    for _ in peaks[1:]:
        open_passes = passes[joined]
        open_passes[:, joined] = -1
        source, new = np.unravel_index(open_passes.argmax(), open_passes.shape)
        beyond[:, new] |= beyond[:, joined[source]]
        links.append((open_passes.max(), new))
        joined.append(int(new))
    tops = np.abs(gap[peaks]) + 1e-30
    cuts = sorted((h / min(tops[beyond[b]].max(), tops[~beyond[b]].max()), b) for h, b in links)
    sides = [beyond[b] for narrowing, b in cuts[:MOST_SWAPS] if narrowing < NARROWS]
    # Two swaps together mend a stretch between two crossings, where neither alone would gain.
    sides += [a ^ b for a, b in combinations(sides, 2)][: MOST_SWAPS - len(sides)]
    basins = basin[tree.query(points)[1]] if every > 1 and sides else basin
    return [side[basins] for side in sides]
