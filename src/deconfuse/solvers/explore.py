"""Exploring: reach the fit with the highest evidence, with as many domains as that takes."""

from dataclasses import replace

import numpy as np

from deconfuse.solvers import conflict, moves, noise
from deconfuse.solvers.em import Run
from deconfuse.solvers.peel import peel
from deconfuse.solvers.rethread import rethread
from deconfuse.solvers.scatter import scatter
from deconfuse.solvers.workbench import Workbench, better

# The rows of a group link places across the crossings of their function. With this many links, and one
# for every other row, splitting alone untangles the functions.
LINKS = 150
# With more groups than this, classes of them stand out against their random effects.
FEW_GROUPS = 80
# A domain with this many times the noise of another is suspect.
NOISY = 2.0
# Peeling is tried again, on some or all domains, until it has failed this often in a row.
PATIENCE, MOST_PEELS = 3, 12
# A fit that trails the best by less than this much evidence per row may lead once it is re-threaded.
CONTENDER = 0.05
# On this few rows, no effort is worth sparing.
CHEAP_ROWS = 2000
# Rounds of improvement go on while they gain this many times the least clear gain.
PROGRESS = 3


def explore(bench: Workbench, run: Run, most: int) -> Run:
    """The best fit that grows from `run`, with up to `most` domains."""
    rivals = [_grow(bench, run, most)]
    if run.mixture.experts.between is not None and len(bench.data.weight) <= FEW_GROUPS:
        rivals.append(_grow_without_effects(bench, run, most))
    run = better(*rivals)
    if run.mixture.n_domains == 1:
        # Two experts may explain no more of many functions than one does.
        scattered = bench.alive(bench.settle(scatter(bench, run, 3).mixture))
        # And they may gain only once they have terms of their own.
        forced = bench.alive(moves.split(bench, run, 2, force=True))
        rival = better(scattered, forced)
        run = better(run, _grow(bench, rival, most))
    run = _prune(bench, run)
    if bench.settings.expert == "linear":
        return bench.ended(run if bench.straight(run) else _untangle(bench, run, most))
    if _are_clear_lines(bench, run):
        return bench.ended(run)
    if len(bench.data) - len(bench.data.weight) >= max(LINKS, len(bench.data) / 2):
        run = better(run, moves.melt(bench, run)) if bench.long_groups else _improve(bench, run, most)
        return bench.ended(_mend_noisy(bench, run, most))
    return _peel_repeatedly(bench, run, most)


def _grow_without_effects(bench: Workbench, run: Run, most: int) -> Run:
    """The effects of a few groups can absorb whole functions, and then no single split gains."""
    plain, experts = (
        replace(bench, settings=replace(bench.settings, random_effects=None)),
        run.mixture.experts,
    )
    grown = _grow(plain, plain.settle(run.mixture.with_experts(between=None, slopes=())), most)
    if bench.settings.random_effects == "auto":
        return noise.choose_intercepts(bench, grown)
    slight = np.exp(grown.mixture.experts.level.min()) / 100 * np.eye(len(experts.slopes) + 1)
    between = np.tile(slight, (1, 1, len(bench.data.y), 1, 1))
    return bench.run(grown.mixture.with_experts(between=between, slopes=experts.slopes), 6)


def _untangle(bench: Workbench, run: Run, most: int) -> Run:
    """Lines that can bend take the wrong branch at a crossing, as curves do."""
    run = _improve(bench, run, most)
    if run.mixture.n_domains == 1:
        return run
    return better(run, _improve(bench, _prune(bench, scatter(bench, run, run.mixture.n_domains + 1)), most))


def _are_clear_lines(bench: Workbench, run: Run) -> bool:
    """Straight lines with like noise that all conflict: none is pieced together from others."""
    experts = run.mixture.experts
    level = experts.level[0, :, 0, 0] / 2
    straight = set(experts.describe()["shape"]) <= {"line", "constant"}
    even = len(level) > 1 and np.ptp(level) < np.log(NOISY)
    return straight and even and all(pair.conflict for pair in conflict.pairs(bench.data, run))


def _mend_noisy(bench: Workbench, run: Run, most: int) -> Run:
    """Try again on domains that are much noisier than the rest, which may be two functions."""
    for attempt in range(2):
        level = run.mixture.experts.level[0, :, 0, 0] / 2
        clean = np.flatnonzero(level < level.min() + np.log(NOISY))
        if len(clean) < len(level):
            tried = _prune(bench, peel(bench, run, list(clean), most) if attempt else _grow(bench, run, most))
            run = _improve(bench, tried, most) if tried.score > run.score + bench.margin else run
    return run


def _peel_repeatedly(bench: Workbench, run: Run, most: int) -> Run:
    rivals = run, _prune(bench, peel(bench, run, [], most))
    least = better(*rivals).score - CONTENDER * len(bench.data)
    if len(bench.data) > CHEAP_ROWS and run.score > least and conflict.count_spare(bench.data, run) >= 2:
        return bench.ended(run)  # more effort would only go into the shape of the noise
    run = better(*(bench.ended(_improve(bench, rival, most)) for rival in rivals if rival.score > least))
    # Where both ways end level, a third is unlikely to do better.
    confirmed = len(bench.data) > CHEAP_ROWS and bench.agreement(run.mixture.n_domains)[0] > 1
    failures = PATIENCE * confirmed
    for _ in range(MOST_PEELS):
        count = run.mixture.n_domains
        if bench.spent or failures >= min(2 * (count - 1), PATIENCE):
            break
        # A domain that is pieced together from several functions is noisy, or costs many coefficients.
        flaws = run.mixture.experts.level[0, :, 0, 0] / 2 + run.cost[0] / (run.rows[0] + 1)
        kept = list(np.argsort(flaws)[: bench.rng.integers(count - 1)])
        tried = _prune(bench, peel(bench, run, kept, most))
        if abs(tried.score - run.score) > bench.margin and tried.score > run.score - CONTENDER * len(
            bench.data
        ):
            tried = _improve(bench, tried, most)
        bench.ended(tried)
        failures = 0 if tried.score > run.score + PROGRESS * bench.margin else failures + 1
        run = better(run, tried)
    return run


def _grow(bench: Workbench, run: Run, most: int) -> Run:
    while run.mixture.n_domains < most:
        grown = moves.split(bench, run, most)
        if grown is run:
            break
        grown = bench.alive(grown)
        if conflict.count_beyond_detail(bench.data, grown) <= run.mixture.n_domains:
            break
        grown = noise.choose_intercepts(bench, grown)
        if grown.mixture.experts.slopes:
            grown = noise.choose_slopes(bench, grown)
        if run.mixture.n_domains <= 2:
            grown = noise.choose_scale(bench, grown)
        if grown.score < run.score + bench.margin:
            break
        run = bench.note(grown, "split")
    return run


def _prune(bench: Workbench, run: Run) -> Run:
    while run.mixture.n_domains > max(bench.n_known, 1):
        fewer = moves.drop(bench, run)
        if fewer.score < run.score - bench.margin:
            break
        run = bench.note(fewer, "drop")
    return run


def _improve(bench: Workbench, run: Run, most: int) -> Run:
    for _ in range(4):
        if bench.spent:
            break
        before, threaded = run, rethread(bench, run)
        if threaded is not run:
            run = bench.note(bench.settle(threaded.mixture, rounds=2), "re-thread")
        run = better(run, bench.note(moves.melt(bench, run), "melt"))
        smallest = sorted(np.argsort(run.rows[0])[:2])
        if run.mixture.n_domains > 2 and smallest[1] >= bench.n_known:
            run = better(run, bench.note(moves.merge(bench, run, *smallest), "join"))
        if run.score < before.score + PROGRESS * bench.margin:
            break
        run = _prune(bench, _grow(bench, run, most))
    return run
