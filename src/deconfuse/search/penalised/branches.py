"""A trunk and its branches: for one dominant function with awkward noise, beside a few rare ones.

There, free experts all crowd onto the trunk to shape its noise, and each rare function ends up spliced to
a piece of it. So the trunk is fitted alone, branches are sought among the rows that it leaves, and the
gate is then frozen, which keeps each branch where it was found.
"""

from dataclasses import replace

import numpy as np

from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, Record, one_hot
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search import conflict
from deconfuse.search.penalised.explore import explore

# Fewer stray rows than this show no function.
LEAST_STRAYS = 30
# The evidence per row that free experts can gain by shaping the noise alone.
NOISE_SHAPING = 0.3


def grow_branches(fitter: Fitter, single: Run) -> tuple[Fitter, Run]:
    rich = fitter.enriched()
    trunk = fitter.note(rich.settle(single.mixture, rounds=8), "trunk")
    fixed = rich.freezing("gate")
    while (strays := np.flatnonzero(trunk.inlier[0].min(axis=0) < 0.5)).size >= LEAST_STRAYS:
        among = replace(fitter, data=fitter.data.take(strays), record=Record())
        found = explore(among, among.settle(_cleared(single.mixture, [0])), 4)
        level = found.mixture.experts.level[0, :, :, 0].mean(axis=1) / 2
        tightness = single.mixture.experts.level[0, 0, :, 0].mean() / 2 - level
        best = np.argmax(found.rows[0] * tightness)
        if tightness[best] < 0:  # noisier than the trunk: scatter, and no function
            break
        rows = strays[found.proba[0, best] * found.inlier[0].min(axis=0) > 0.5]
        grown = fitter.note(fixed.settle(_with_branch(rich, trunk, rows)), "branch")
        if conflict.agreeing(fitter.data, grown):
            break
        trunk = grown
    return fixed, trunk


def _with_branch(fitter: Fitter, run: Run, rows: np.ndarray) -> Mixture:
    count = run.mixture.n_domains
    labels = run.proba[0].argmax(axis=0)
    labels[rows] = count
    pinned = replace(fitter, data=replace(fitter.data, known=labels))
    mixture = _cleared(run.mixture.domains([*range(count), 0]), [count])
    for _ in range(3):
        mixture = pinned.restart(
            mixture, one_hot(labels[None], count + 1), np.where(labels == count, 1, run.inlier[0])
        )
    return pinned.settle(mixture).mixture


def _cleared(mixture: Mixture, domains: list[int]) -> Mixture:
    """With some experts level, and stiff until their own rows ask for more."""

    def clear(surface: Surface, precision: float) -> Surface:
        surface = surface.map(np.copy)
        surface.coef[:, domains], surface.precision[:, domains, :, 1:] = 0, precision
        return surface

    experts = mixture.experts
    return mixture.with_experts(mean=clear(experts.mean, 1e2), log_variance=clear(experts.log_variance, 1e6))
