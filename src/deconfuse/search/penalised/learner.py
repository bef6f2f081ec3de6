"""The default solver: explore with more domains than needed, then merge those that do not conflict."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Source
from deconfuse.core.numbering import pairs_in
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.mixture import INTERRUPTED, Solution
from deconfuse.experts.penalised import noise
from deconfuse.experts.penalised.em import Run
from deconfuse.experts.penalised.finish import Data, finish, numbering, solution
from deconfuse.experts.penalised.fitter import Fitter, better
from deconfuse.experts.penalised.scale import has_bound
from deconfuse.experts.penalised.start import fit_one, with_gate
from deconfuse.search.criteria import criteria
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.branches import weigh_branches
from deconfuse.search.penalised.choose import Rung, above, below, descend, polish
from deconfuse.search.penalised.explore import explore
from deconfuse.search.penalised.random_starts import QUORUM, best_start
from deconfuse.search.penalised.rethread import rethread

# The search first allows this many domains, and twice as many whenever nearly all of them conflict.
FIRST_LIMIT = 8
# Before one function is the finding, this many layers are tried: enough to part a dozen parallel ones.
LAYERS = 20


def fit(
    rows: Rows,
    sources: Ints,
    settings: Settings,
    progress: Progress | None = None,
    everything: Source | None = None,
) -> Solution:
    """With `everything`, the search works on `rows`, which are a fair part of it, and the fit ends on all."""
    report = progress or (lambda stage, done: None)
    with one_blas_thread():
        report("Fitting one function", 0.0)
        data = Data.of(rows, settings, everything)
        fitter, single = fit_one(data.discounted, sources, settings)
        try:
            return _solve(data, sources, fitter, single, report)
        except KeyboardInterrupt:
            run = fitter.record.best or single
            return Solution(
                run.mixture.domains(numbering(run, fitter.n_known)), False, 0, notices=(INTERRUPTED,)
            )


def _solve(data: Data, sources: Ints, fitter: Fitter, single: Run, report: Progress) -> Solution:
    settings = fitter.settings
    report("Searching for more", 0.1)
    fitter, chosen = _search(fitter, single)
    if chosen.count == 1 and settings.family == "auto" and has_bound(fitter.data.y[0], fitter.data.copies):
        # A free noise model would close in on the pile, and pull the one curve away from the other rows.
        settings = replace(settings, family="gaussian")
        plain, single = fit_one(data.discounted, sources, settings)
        fitter, chosen = replace(plain.enriched(), record=fitter.record), Rung(single, [])
    report("Choosing the noise and the number of functions", 0.6)
    fitter = replace(fitter, searching=False)
    run = polish(fitter, chosen.run)
    chosen, fitter.record.best = replace(chosen, run=run), run
    rungs = _ladder(fitter, chosen)
    while (more := rungs.get(chosen.count + 1)) and _deserves(fitter, more, chosen):
        more = Rung.of(fitter, polish(fitter, fitter.settle(more.run.mixture)))
        rungs[more.count] = more
        if not _deserves(fitter, more, chosen):
            break
        chosen, rungs = more, _ladder(fitter, more)

    report("Fitting all rows", 0.8)
    compared = settings.n_domains is not None or settings.criterion != "conflict"
    finals = {k: _finish(data, fitter, rung.run) for k, rung in rungs.items() if compared or rung is chosen}
    selection = [_row(data, fitter, rung, chosen, finals) for rung in rungs.values()]
    if settings.criterion != "conflict":
        chosen = rungs[min(selection, key=lambda row: row[settings.criterion])["n_domains"]]
    final = finals[chosen.count]
    order = numbering(final, fitter.n_known)
    duplicates = pairs_in(order, [(pair.a, pair.b) for pair in chosen.agreeing])
    final = replace(final, converged=final.converged and not fitter.record.cut_short)
    starts = fitter.agreement(chosen.count)
    return solution(data, final, order, settings, selection=selection, duplicates=duplicates, starts=starts)


def _deserves(fitter: Fitter, more: Rung, chosen: Rung) -> bool:
    return not (more.agreeing or fitter.frozen) and more.run.score > chosen.run.score + fitter.margin


def _search(fitter: Fitter, single: Run) -> tuple[Fitter, Rung]:
    """The fit whose domains all conflict, or the nearest that is allowed, and the bench to go on with."""
    settings, rivals = fitter.settings, []
    allowed = settings.allowed(fitter.n_known)
    if settings.expert == "linear" and len(allowed) == 1:
        rival, sure = _from_random_starts(fitter, single, allowed[0])
        if sure:
            return fitter.enriched(), rival
        rivals.append(rival)
    run, chosen = _from_exploring(fitter, single, allowed)
    rich = fitter.enriched()
    if run.mixture.n_domains > chosen.count + 1:
        rich, chosen = weigh_branches(fitter, single, chosen)
    if chosen.count >= min(allowed):
        return rich, max([chosen, *rivals], key=lambda rung: rung.run.score)
    while chosen.count < min(allowed):
        chosen = above(rich, chosen)
    return rich, chosen


def _from_random_starts(fitter: Fitter, single: Run, count: int) -> tuple[Rung, bool]:
    """Straight lines have few local optima, so starts that agree on conflicting domains are sure."""
    own = replace(fitter, rng=np.random.default_rng(fitter.settings.seed + 1))
    run, straight = best_start(own, single, count), fitter.straight(single)
    rung = _enriched(fitter, run if straight else rethread(own, run))
    agreed = fitter.agreement(count)[0] >= min(QUORUM, fitter.settings.n_init)
    return rung, straight and agreed and not rung.agreeing


def _from_exploring(fitter: Fitter, single: Run, allowed: Collection[int]) -> tuple[Run, Rung]:
    """The fit with the highest evidence, and what merging leaves of it."""
    most, run, rich = max(FIRST_LIMIT, min(allowed) + 2), single, fitter.enriched()
    while True:
        run = explore(fitter, run, most)
        chosen = descend(rich, _enriched(fitter, run), allowed)
        if run.mixture.n_domains < most or chosen.count < most - 2 or most >= max(allowed):
            break
        most *= 2
    if chosen.count == 1 and single.mixture.n_domains == 1:
        if run.mixture.n_domains > 1:
            # What is left after merging can be worse than the function that was never split.
            chosen = max(chosen, _enriched(fitter, single), key=lambda rung: rung.run.score)
        layered = fitter.note(moves.layer(fitter, single, LAYERS), "layer")
        if layered.score > run.score + fitter.margin:
            chosen = descend(rich, _enriched(fitter, explore(fitter, layered, MAX_DOMAINS)), allowed)
    return run, chosen


def _enriched(fitter: Fitter, run: Run) -> Rung:
    rich, gate = fitter.enriched(), fitter.settings.gate
    if rich.revised or not isinstance(gate, str):
        run = rich.settle(with_gate(run.mixture, gate))
    return Rung.of(rich, fitter.note(noise.choose_slopes(rich, noise.choose_tails(rich, run)), "enrich"))


def _ladder(fitter: Fitter, chosen: Rung) -> dict[int, Rung]:
    """A fit for each number of domains that is asked for, or else for each up to one past the chosen."""
    settings, rungs = fitter.settings, {chosen.count: chosen}
    # Beside a frozen gate, a further expert would only go back to shaping the noise.
    beyond = 3 if settings.criterion != "conflict" else 0 if fitter.frozen else 1
    wanted = settings.n_domains or range(max(fitter.n_known, 1), min(chosen.count + beyond, MAX_DOMAINS) + 1)
    if settings.n_domains is None and settings.criterion == "conflict":
        # These fits only explain the choice, so they get no new terms and few starts.
        fitter = replace(fitter, revised=(), frozen=(), settings=replace(settings, n_init=3), brief=True)
    for count in range(chosen.count - 1, min(wanted) - 1, -1):
        rungs[count] = below(fitter, rungs[count + 1])
        if settings.expert == "linear" and not fitter.brief:
            rival = best_start(fitter, rungs[count].run, count)
            rungs[count] = Rung.of(fitter, better(rungs[count].run, rival))
    for count in range(chosen.count + 1, max(wanted) + 1):
        rungs[count] = above(fitter, rungs[count - 1])
    return {count: rungs[count] for count in wanted}


def _finish(data: Data, fitter: Fitter, run: Run) -> Run:
    if len(data.pool) > len(fitter.data) and (fitter.revised or data.everything is not None):
        fitter = replace(fitter, data=replace(data.discounted, dtype=np.float32))
        run = fitter.settle(run.mixture, rounds=2, steps=3) if fitter.revised else fitter.run(run.mixture, 3)
    run = noise.sharpen(fitter, run)
    return fitter.note(finish(data, run.mixture, fitter.settings, fitter.frozen), "finish")


def _row(data: Data, fitter: Fitter, rung: Rung, chosen: Rung, finals: dict[int, Run]) -> dict[str, Any]:
    """A fit that was not finished is placed by how far it lies from the chosen one on the search's sample."""
    anchor = rung if rung.count in finals else chosen
    final = finals[anchor.count]
    # Curves are finished on discounted weights, and the figures are of the rows as given.
    rows = final.rows.sum() if data.everything is not None else data.pool.copies.sum()
    height = final.log_likelihood[0] * rows / final.rows.sum()
    lead = (rung.run.log_likelihood[0] - anchor.run.log_likelihood[0]) * rows / fitter.data.copies.sum()
    more = rung.run.n_parameters[0] - anchor.run.n_parameters[0]
    return criteria(fitter.data, rung, height + lead, final.n_parameters[0] + more, rows)
