"""Choosing the number of domains: merge experts until all that are left conflict."""

from dataclasses import dataclass

from deconfuse.solvers import conflict, moves, noise
from deconfuse.solvers.em import Run
from deconfuse.solvers.workbench import Workbench, better


@dataclass(frozen=True)
class Rung:
    """The best fit that was found with one number of domains."""

    run: Run
    agreeing: list[conflict.Pair]  # the pairs of domains that do not conflict, the nearest first

    @classmethod
    def of(cls, bench: Workbench, run: Run) -> "Rung":
        pairs = conflict.pairs(bench.data, run)
        return cls(run, [pair for pair in pairs if not pair.conflict and pair.b >= bench.n_known])

    @property
    def count(self) -> int:
        return self.run.mixture.n_domains


def descend(bench: Workbench, top: Rung, least: int, allowed: range | tuple[int, ...]) -> list[Rung]:
    """The rungs from `top` down to the first allowed one whose domains all conflict, or to `least`."""
    rungs = [top]
    while (rung := rungs[-1]).count > least and (rung.agreeing or rung.count not in allowed):
        if rung.agreeing:
            run = moves.merge(bench, rung.run, rung.agreeing[0].a, rung.agreeing[0].b)
        else:
            run = bench.settle(moves.drop(bench, rung.run).mixture)
        rungs.append(Rung.of(bench, run.logged("merge")))
    return rungs


def ascend(bench: Workbench, bottom: Rung, most: int) -> list[Rung]:
    """The rungs above `bottom`, up to `most` domains, whether or not the data ask for them."""
    rungs = [bottom]
    while (rung := rungs[-1]).count < most:
        rungs.append(Rung.of(bench, moves.split(bench, rung.run, rung.count + 1, force=True).logged("force")))
    return rungs[1:]


def polish(bench: Workbench, run: Run) -> Run:
    """Decide again on each part of the noise model, now that no spare expert stands in for it."""
    run = noise.choose_scale(bench, bench.settle(run.mixture))
    return noise.choose_intercepts(bench, noise.choose_tails(bench, run)).logged("polish")
