"""The default solver: explore with more domains than needed, then merge those that do not conflict."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.chunks import Source
from deconfuse.experts.scale import has_bound
from deconfuse.mixture import INTERRUPTED, Solution
from deconfuse.rows import Ints, Rows
from deconfuse.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.solvers import moves, noise
from deconfuse.solvers.branches import weigh_branches
from deconfuse.solvers.choose import Rung, above, below, descend, polish
from deconfuse.solvers.criteria import criteria
from deconfuse.solvers.em import Run
from deconfuse.solvers.explore import explore
from deconfuse.solvers.finish import Data, finish, numbering, solution
from deconfuse.solvers.order import pairs_in
from deconfuse.solvers.rethread import rethread
from deconfuse.solvers.scatter import QUORUM, scatter
from deconfuse.solvers.start import fit_one, with_gate
from deconfuse.solvers.workbench import Workbench, better
from deconfuse.threads import one_blas_thread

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
        bench, single = fit_one(data.discounted, sources, settings)
        try:
            return _solve(data, sources, bench, single, report)
        except KeyboardInterrupt:
            run = bench.record.best or single
            return Solution(
                run.mixture.domains(numbering(run, bench.n_known)), False, 0, notices=(INTERRUPTED,)
            )


def _solve(data: Data, sources: Ints, bench: Workbench, single: Run, report: Progress) -> Solution:
    settings = bench.settings
    report("Searching for more", 0.1)
    bench, chosen = _search(bench, single)
    if chosen.count == 1 and settings.family == "auto" and has_bound(bench.data.y[0], bench.data.copies):
        # A free noise model would close in on the pile, and pull the one curve away from the other rows.
        settings = replace(settings, family="gaussian")
        plain, single = fit_one(data.discounted, sources, settings)
        bench, chosen = replace(plain.enriched(), record=bench.record), Rung(single, [])
    report("Choosing the noise and the number of functions", 0.6)
    bench = replace(bench, searching=False)
    run = polish(bench, chosen.run)
    chosen, bench.record.best = replace(chosen, run=run), run
    rungs = _ladder(bench, chosen)
    while (more := rungs.get(chosen.count + 1)) and _deserves(bench, more, chosen):
        more = Rung.of(bench, polish(bench, bench.settle(more.run.mixture)))
        rungs[more.count] = more
        if not _deserves(bench, more, chosen):
            break
        chosen, rungs = more, _ladder(bench, more)

    report("Fitting all rows", 0.8)
    compared = settings.n_domains is not None or settings.criterion != "conflict"
    finals = {k: _finish(data, bench, rung.run) for k, rung in rungs.items() if compared or rung is chosen}
    selection = [_row(data, bench, rung, chosen, finals) for rung in rungs.values()]
    if settings.criterion != "conflict":
        chosen = rungs[min(selection, key=lambda row: row[settings.criterion])["n_domains"]]
    final = finals[chosen.count]
    order = numbering(final, bench.n_known)
    duplicates = pairs_in(order, [(pair.a, pair.b) for pair in chosen.agreeing])
    final = replace(final, converged=final.converged and not bench.record.cut_short)
    starts = bench.agreement(chosen.count)
    return solution(data, final, order, settings, selection=selection, duplicates=duplicates, starts=starts)


def _deserves(bench: Workbench, more: Rung, chosen: Rung) -> bool:
    return not (more.agreeing or bench.frozen) and more.run.score > chosen.run.score + bench.margin


def _search(bench: Workbench, single: Run) -> tuple[Workbench, Rung]:
    """The fit whose domains all conflict, or the nearest that is allowed, and the bench to go on with."""
    settings, rivals = bench.settings, []
    allowed = settings.allowed(bench.n_known)
    if settings.expert == "linear" and len(allowed) == 1:
        rival, sure = _from_random_starts(bench, single, allowed[0])
        if sure:
            return bench.enriched(), rival
        rivals.append(rival)
    run, chosen = _from_exploring(bench, single, allowed)
    rich = bench.enriched()
    if run.mixture.n_domains > chosen.count + 1:
        rich, chosen = weigh_branches(bench, single, chosen)
    if chosen.count >= min(allowed):
        return rich, max([chosen, *rivals], key=lambda rung: rung.run.score)
    while chosen.count < min(allowed):
        chosen = above(rich, chosen)
    return rich, chosen


def _from_random_starts(bench: Workbench, single: Run, count: int) -> tuple[Rung, bool]:
    """Straight lines have few local optima, so starts that agree on conflicting domains are sure."""
    own = replace(bench, rng=np.random.default_rng(bench.settings.seed + 1))
    run, straight = scatter(own, single, count), bench.straight(single)
    rung = _enriched(bench, run if straight else rethread(own, run))
    agreed = bench.agreement(count)[0] >= min(QUORUM, bench.settings.n_init)
    return rung, straight and agreed and not rung.agreeing


def _from_exploring(bench: Workbench, single: Run, allowed: Collection[int]) -> tuple[Run, Rung]:
    """The fit with the highest evidence, and what merging leaves of it."""
    most, run, rich = max(FIRST_LIMIT, min(allowed) + 2), single, bench.enriched()
    while True:
        run = explore(bench, run, most)
        chosen = descend(rich, _enriched(bench, run), allowed)
        if run.mixture.n_domains < most or chosen.count < most - 2 or most >= max(allowed):
            break
        most *= 2
    if chosen.count == 1 and single.mixture.n_domains == 1:
        if run.mixture.n_domains > 1:
            # What is left after merging can be worse than the function that was never split.
            chosen = max(chosen, _enriched(bench, single), key=lambda rung: rung.run.score)
        layered = bench.note(moves.layer(bench, single, LAYERS), "layer")
        if layered.score > run.score + bench.margin:
            chosen = descend(rich, _enriched(bench, explore(bench, layered, MAX_DOMAINS)), allowed)
    return run, chosen


def _enriched(bench: Workbench, run: Run) -> Rung:
    rich, gate = bench.enriched(), bench.settings.gate
    if rich.revised or not isinstance(gate, str):
        run = rich.settle(with_gate(run.mixture, gate))
    return Rung.of(rich, bench.note(noise.choose_slopes(rich, noise.choose_tails(rich, run)), "enrich"))


def _ladder(bench: Workbench, chosen: Rung) -> dict[int, Rung]:
    """A fit for each number of domains that is asked for, or else for each up to one past the chosen."""
    settings, rungs = bench.settings, {chosen.count: chosen}
    # Beside a frozen gate, a further expert would only go back to shaping the noise.
    beyond = 3 if settings.criterion != "conflict" else 0 if bench.frozen else 1
    wanted = settings.n_domains or range(max(bench.n_known, 1), min(chosen.count + beyond, MAX_DOMAINS) + 1)
    if settings.n_domains is None and settings.criterion == "conflict":
        # These fits only explain the choice, so they get no new terms and few starts.
        bench = replace(bench, revised=(), frozen=(), settings=replace(settings, n_init=3), brief=True)
    for count in range(chosen.count - 1, min(wanted) - 1, -1):
        rungs[count] = below(bench, rungs[count + 1])
        if settings.expert == "linear" and not bench.brief:
            rival = scatter(bench, rungs[count].run, count)
            rungs[count] = Rung.of(bench, better(rungs[count].run, rival))
    for count in range(chosen.count + 1, max(wanted) + 1):
        rungs[count] = above(bench, rungs[count - 1])
    return {count: rungs[count] for count in wanted}


def _finish(data: Data, bench: Workbench, run: Run) -> Run:
    if len(data.pool) > len(bench.data) and (bench.revised or data.everything is not None):
        bench = replace(bench, data=replace(data.discounted, dtype=np.float32))
        run = bench.settle(run.mixture, rounds=2, steps=3) if bench.revised else bench.run(run.mixture, 3)
    run = noise.sharpen(bench, run)
    return bench.note(finish(data, run.mixture, bench.settings, bench.frozen), "finish")


def _row(data: Data, bench: Workbench, rung: Rung, chosen: Rung, finals: dict[int, Run]) -> dict[str, Any]:
    """A fit that was not finished is placed by how far it lies from the chosen one on the search's sample."""
    anchor = rung if rung.count in finals else chosen
    final = finals[anchor.count]
    # Curves are finished on discounted weights, and the figures are of the rows as given.
    rows = final.rows.sum() if data.everything is not None else data.pool.copies.sum()
    height = final.log_likelihood[0] * rows / final.rows.sum()
    lead = (rung.run.log_likelihood[0] - anchor.run.log_likelihood[0]) * rows / bench.data.copies.sum()
    more = rung.run.n_parameters[0] - anchor.run.n_parameters[0]
    return criteria(bench.data, rung, height + lead, final.n_parameters[0] + more, rows)
