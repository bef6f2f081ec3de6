"""A trunk and its branches: for one dominant function with awkward noise, beside a few rare ones.

There, free experts all crowd onto the trunk to shape its noise, and each rare function ends up spliced to
a piece of it. So the trunk is fitted alone, branches are sought among the rows that it leaves, and the
gate is then frozen, which keeps each branch where it was found.
"""

from dataclasses import replace

import numpy as np

from deconfuse.experts.surface import Surface
from deconfuse.mixture import Mixture
from deconfuse.solvers.choose import Rung
from deconfuse.solvers.em import Run
from deconfuse.solvers.explore import explore
from deconfuse.solvers.workbench import Record, Workbench, one_hot

# Fewer stray rows than this show no function.
LEAST_STRAYS = 30
# The evidence per row that free experts can gain by shaping the noise alone.
NOISE_SHAPING = 0.3


def weigh_branches(bench: Workbench, single: Run, chosen: Rung) -> tuple[Workbench, Rung]:
    """A trunk with branches where that does nearly as well as `chosen`, and the bench to go on with."""
    data, settings = bench.data, bench.settings
    if settings.family == settings.gate == "auto" and data.sizes is None and data.known is None:
        fixed, tree = _grow_branches(bench, single)
        allowed = tree.count > 1 and tree.count in (settings.n_domains or [tree.count])
        if allowed and tree.run.score > chosen.run.score - NOISE_SHAPING * data.copies.sum():
            return fixed, tree
    return bench.enriched(), chosen


def _grow_branches(bench: Workbench, single: Run) -> tuple[Workbench, Rung]:
    rich = bench.enriched()
    rung = Rung.of(rich, bench.note(rich.settle(single.mixture, rounds=8), "trunk"))
    fixed = rich.freezing("gate")
    while (strays := np.flatnonzero(rung.run.inlier[0].min(axis=0) < 0.5)).size >= LEAST_STRAYS:
        among = replace(bench, data=bench.data.take(strays), record=Record())
        found = explore(among, among.settle(_cleared(single.mixture, [0])), 4)
        level = found.mixture.experts.level[0, :, :, 0].mean(axis=1) / 2
        tightness = single.mixture.experts.level[0, 0, :, 0].mean() / 2 - level
        best = np.argmax(found.rows[0] * tightness)
        if tightness[best] < 0:  # noisier than the trunk: scatter, and no function
            break
        rows = strays[found.proba[0, best] * found.inlier[0].min(axis=0) > 0.5]
        grown = Rung.of(fixed, bench.note(fixed.settle(_with_branch(rich, rung.run, rows)), "branch"))
        if grown.agreeing:
            break
        rung = grown
    return fixed, rung


def _with_branch(bench: Workbench, run: Run, rows: np.ndarray) -> Mixture:
    count = run.mixture.n_domains
    labels = run.proba[0].argmax(axis=0)
    labels[rows] = count
    pinned = replace(bench, data=replace(bench.data, known=labels))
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
