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
from deconfuse.solvers.workbench import Workbench, one_hot

# Fewer stray rows than this show no function.
LEAST_STRAYS = 30
# A branch is a function, and not scatter, while its noise is under this many times the trunk's.
TIGHT = 1.0


def grow_branches(bench: Workbench, single: Run) -> tuple[Workbench, Rung]:
    """The trunk with every branch that conflicts, and the bench on which to go on with them."""
    rich = bench.enriched()
    rung = Rung.of(rich, rich.settle(single.mixture, rounds=8).logged("trunk"))
    fixed = rich.freezing("gate")
    while (strays := np.flatnonzero(rung.run.inlier[0].min(axis=0) < 0.5)).size >= LEAST_STRAYS:
        among = replace(bench, data=bench.data.take(strays))
        found = explore(among, among.settle(_cleared(single.mixture, [0])), 4)
        level = found.mixture.experts.log_variance.coef[0, :, :, 0].mean(axis=1) / 2
        tightness = single.mixture.experts.log_variance.coef[0, 0, :, 0].mean() / 2 + np.log(TIGHT) - level
        best = np.argmax(found.rows[0] * tightness)
        if tightness[best] < 0:
            break
        rows = strays[found.proba[0, best] * found.inlier[0].min(axis=0) > 0.5]
        grown = Rung.of(fixed, fixed.settle(_with_branch(rich, rung.run, rows)).logged("branch"))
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
