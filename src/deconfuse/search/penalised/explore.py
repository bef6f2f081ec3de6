"""Exploring: reach the fit with the highest evidence, with as many domains as that takes."""

from dataclasses import replace

import numpy as np

from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, better
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.growth import likeliest_classes
from deconfuse.search.penalised.moves import CONTENDER
from deconfuse.search.penalised.peel import peel
from deconfuse.search.penalised.random_starts import best_start
from deconfuse.search.penalised.rethread import rethread
from deconfuse.search.separation import pairs
from deconfuse.search.verdict import agreeing

# The rows of a group link places across the crossings of their function. With this many links, and one
# for every other row, splitting alone untangles the functions.
LINKS = 150
# A domain with this many times the noise of another is suspect.
NOISY = 2.0
# Peeling is tried again, on some or all domains, until it has failed this often in a row.
PATIENCE, MOST_PEELS = 3, 12
# On this few rows, no effort is worth sparing.
CHEAP_ROWS = 2000
# Rounds of improvement go on while they gain this many times the least clear gain.
PROGRESS = 3


def explore(fitter: Fitter, run: Run, most: int) -> Run:
    """The best fit that grows from `run`, with up to `most` domains."""
    run = _grow(fitter, run, most)
    if run.mixture.n_domains == 1:
        # Two experts may explain no more of many functions than one does.
        scattered = fitter.alive(fitter.settle(best_start(fitter, run, 3).mixture))
        # And they may gain only once they have terms of their own.
        forced = fitter.alive(moves.split(fitter, run, 2, force=True))
        rival = better(scattered, forced)
        run = better(run, _grow(fitter, rival, most))
    run = _prune(fitter, run)
    if fitter.settings.expert == "linear":
        return fitter.ended(run if fitter.straight(run) else _untangle(fitter, run, most))
    if _are_clear_lines(fitter, run):
        return fitter.ended(run)
    if len(fitter.data) - len(fitter.data.weight) >= max(LINKS, len(fitter.data) / 2):
        run = (
            better(run, moves.anneal_noise(fitter, run))
            if fitter.long_groups
            else _improve(fitter, run, most)
        )
        return fitter.ended(_mend_noisy(fitter, run, most))
    return _peel_repeatedly(fitter, run, most)


def _untangle(fitter: Fitter, run: Run, most: int) -> Run:
    """Lines that can bend take the wrong branch at a crossing, as curves do."""
    run = _improve(fitter, run, most)
    if run.mixture.n_domains == 1:
        return run
    return better(
        run, _improve(fitter, _prune(fitter, best_start(fitter, run, run.mixture.n_domains + 1)), most)
    )


def _are_clear_lines(fitter: Fitter, run: Run) -> bool:
    """Straight lines with like noise that all conflict: none is pieced together from others."""
    experts = run.mixture.experts
    level = experts.level[0, :, 0, 0] / 2
    straight = set(experts.describe().shape) <= {"line", "constant"}
    even = len(level) > 1 and np.ptp(level) < np.log(NOISY)
    return straight and even and not agreeing(pairs(fitter, run))


def _mend_noisy(fitter: Fitter, run: Run, most: int) -> Run:
    """Try again on domains that are much noisier than the rest, which may be two functions."""
    for attempt in range(2):
        level = run.mixture.experts.level[0, :, 0, 0] / 2
        clean = np.flatnonzero(level < level.min() + np.log(NOISY))
        if len(clean) < len(level):
            tried = _prune(
                fitter, peel(fitter, run, list(clean), most) if attempt else _grow(fitter, run, most)
            )
            run = _improve(fitter, tried, most) if tried.score > run.score + fitter.margin else run
    return run


def _peel_repeatedly(fitter: Fitter, run: Run, most: int) -> Run:
    rivals = run, _prune(fitter, peel(fitter, run, [], most))
    least = better(*rivals).score - CONTENDER * len(fitter.data)
    if len(fitter.data) > CHEAP_ROWS and run.score > least and len(agreeing(pairs(fitter, run))) >= 2:
        return fitter.ended(run)  # more effort would only go into the shape of the noise
    if _shapes_noise(fitter, better(*rivals)):
        return fitter.ended(better(*rivals))
    run = better(*(fitter.ended(_improve(fitter, rival, most)) for rival in rivals if rival.score > least))
    # Where both ways end level, a third is unlikely to do better.
    confirmed = len(fitter.data) > CHEAP_ROWS and fitter.agreement(run.mixture.n_domains)[0] > 1
    failures = PATIENCE * confirmed
    for _ in range(MOST_PEELS):
        count = run.mixture.n_domains
        if fitter.spent or failures >= min(2 * (count - 1), PATIENCE) or _shapes_noise(fitter, run):
            break
        # A domain that is pieced together from several functions is noisy, or costs many coefficients.
        flaws = run.mixture.experts.level[0, :, 0, 0] / 2 + run.cost[0] / (run.rows[0] + 1)
        kept = list(np.argsort(flaws)[: fitter.rng.integers(count - 1)])
        tried = _prune(fitter, peel(fitter, run, kept, most))
        if abs(tried.score - run.score) > fitter.margin and tried.score > run.score - CONTENDER * len(
            fitter.data
        ):
            tried = _improve(fitter, tried, most)
        fitter.ended(tried)
        failures = 0 if tried.score > run.score + PROGRESS * fitter.margin else failures + 1
        if abs(tried.score - run.score) < fitter.margin and not agreeing(pairs(fitter, tried)):
            failures = PATIENCE  # a fresh try has found the same distinct domains
        run = better(run, tried)
    return run


def _shapes_noise(fitter: Fitter, run: Run) -> bool:
    return run.score < fitter.record.rival and bool(agreeing(pairs(fitter, run)))


def _grow(fitter: Fitter, run: Run, most: int) -> Run:
    while run.mixture.n_domains < most:
        grown = moves.split(fitter, run, most)
        if grown is run:
            break
        grown = fitter.alive(grown)
        found = pairs(fitter, grown) if fitter.long_groups else []
        if any(pair.statistics["prominence"] < 0 for pair in found):
            # Long groups are showing details, and further splits would only find more of them.
            new = grown.mixture.n_domains - len(agreeing(found)) > run.mixture.n_domains
            return fitter.note(better(run, grown), "split") if new else run
        if grown.mixture.n_domains <= run.mixture.n_domains:
            break
        grown = noise.choose_intercepts(fitter, grown)
        if grown.mixture.experts.slopes:
            grown = noise.choose_slopes(fitter, grown)
        if run.mixture.n_domains <= 2:
            grown = noise.choose_scale(fitter, grown)
        if grown.score < run.score + fitter.margin:
            break
        run = fitter.note(grown, "split")
    return run


def _prune(fitter: Fitter, run: Run) -> Run:
    while run.mixture.n_domains > max(fitter.n_known, 1):
        fewer = moves.drop(fitter, run, run.score - fitter.margin)
        if fewer.score < run.score - fitter.margin:
            break
        run = fitter.note(fewer, "drop")
    return run


def _improve(fitter: Fitter, run: Run, most: int) -> Run:
    for _ in range(4):
        if fitter.spent:
            break
        before, threaded = run, run if fitter.long_groups else rethread(fitter, run)
        if threaded is not run:
            run = fitter.note(fitter.settle(threaded.mixture, rounds=2), "re-thread")
        run = better(run, fitter.note(moves.anneal_noise(fitter, run), "anneal"))
        smallest = sorted(np.argsort(run.rows[0])[:2])
        if run.mixture.n_domains > 2 and smallest[1] >= fitter.n_known:
            run = better(run, fitter.note(moves.merge(fitter, run, *smallest), "join"))
        if run.score < before.score + PROGRESS * fitter.margin:
            break
        run = _prune(fitter, _grow(fitter, run, most))
    return run


def add_one(fitter: Fitter, lower: Run) -> Run:
    """One more domain, whether or not the data ask for it."""
    count = lower.mixture.n_domains
    run = moves.split(fitter, lower, count + 1, force=True)
    if fitter.settings.expert == "linear" and fitter.sampled:
        # The highest maximum of a sample is often a sliver of rows that lie close by chance.
        run = max(run, best_start(fitter, lower, count + 1), key=lambda run: run.log_likelihood[0])
    elif fitter.settings.expert == "linear":
        # Lines end at a maximum of the likelihood, which a further domain must never lower.
        top, run = (fitter.maximise(start.mixture) for start in (lower, run))
        if fitter.has_classes(lower):
            run = max(run, likeliest_classes(fitter, lower, count + 1), key=lambda run: run.log_likelihood[0])
        elif fitter.settings.family != "auto":
            rival = fitter.maximise(moves.likeliest(fitter, lower, count + 1))
            run = max(run, rival, key=lambda run: run.log_likelihood[0])
        if run.log_likelihood[0] < top.log_likelihood[0]:
            largest = int(top.rows[0].argmax())
            twins = top.mixture.domains([*range(count), largest])
            halved = np.isin(np.arange(count + 1), [largest, count]) * np.log(0.5)
            run = fitter.maximise(replace(twins, gate=twins.gate.shifted(halved)))
    return fitter.note(run, "force")
