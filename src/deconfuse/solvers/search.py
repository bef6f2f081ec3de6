"""The default solver: explore with more domains than needed, then merge those that do not conflict."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from deconfuse.chunks import Chunk
from deconfuse.experts.basis import Basis, Inputs
from deconfuse.experts.penalised import Experts
from deconfuse.experts.surface import Surface
from deconfuse.mixture import Mixture, Solution
from deconfuse.rows import Ints, Rows
from deconfuse.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.solvers import em, noise
from deconfuse.solvers.branches import grow_branches
from deconfuse.solvers.choose import Rung, ascend, descend, polish
from deconfuse.solvers.em import Run
from deconfuse.solvers.explore import explore
from deconfuse.solvers.sample import canonical, discounted, sample
from deconfuse.solvers.workbench import Workbench, one_hot

# The rows on which domains are sought: a thousand for each of six curved functions.
SAMPLE_ROWS = {"smooth": 6000, "linear": 2000}
# The rows on which the terms of the chosen domains are settled.
POLISH_ROWS = 30_000
# The search first allows this many domains, and twice as many whenever nearly all of them conflict.
FIRST_LIMIT = 8
# The evidence per row that free experts can gain by shaping the noise alone.
NOISE_SHAPING = 0.3
# The last fit stops at this change of log-likelihood per row. Lines are reported to several digits, while
# curves have stopped moving visibly long before their penalties settle.
TOLERANCE = {"smooth": 1e-4, "linear": 1e-8}

_blas = ThreadpoolController()


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None) -> Solution:
    # The matrices are small, and threads are better spent on chunks.
    with _blas.limit(limits=1, user_api="blas"):
        return _fit(rows, sources, settings, progress or (lambda stage, done: None))


def _fit(rows: Rows, sources: Ints, settings: Settings, report: Progress) -> Solution:
    report("Fitting one function", 0.0)
    exact = canonical(rows)
    data = discounted(exact)
    bench, single = _fit_one(data, sources, settings)

    report("Searching for more", 0.1)
    rungs = _search(bench, single)
    bench, chosen = _weigh_branches(bench, single, rungs)

    report("Fitting all rows", 0.8)
    run = polish(bench, chosen.run)
    if len(data) > len(bench.data) and bench.revised:
        bench = replace(bench, data=sample(data, POLISH_ROWS, bench.rng))
        run = bench.settle(run.mixture, rounds=2, steps=2).logged("enlarge")
    run = noise.sharpen(bench, run)
    final = _finish(data if settings.expert == "smooth" else exact, run.mixture, bench)

    order = _numbering(final, bench.n_known)
    rank = np.argsort(order).tolist()
    duplicates = sorted((min(p), max(p)) for p in ((rank[a], rank[b]) for *_, a, b in chosen.agreeing))
    converged = final.converged and not bench.cut_short
    return Solution(final.mixture.domains(order), converged, final.n_iter, _selection(rungs), duplicates)


def _fit_one(data: Chunk, sources: Ints, settings: Settings) -> tuple[Workbench, Run]:
    """One function, or one for each known domain."""
    rng, scales = np.random.default_rng(settings.seed), noise.possible_scales(data.y, settings.family)
    revised = ("mean",) if settings.expert == "smooth" else ()
    bench = Workbench(sample(data, SAMPLE_ROWS[settings.expert], rng), settings, rng, revised, scales, scales)
    run = bench.settle(_blank(bench, data, sources), rounds=8)
    run = noise.choose_scale(bench, noise.choose_intercepts(bench, run))
    bench = replace(bench, scales=noise.blurred(scales, run))
    return bench, bench.run(run.mixture.with_experts(scale=bench.scale_like(run.mixture)), 1).logged("one")


def _blank(bench: Workbench, data: Chunk, sources: Ints) -> Mixture:
    settings, shape = bench.settings, (1, 1, len(data.y))
    curved = bool(bench.enriched().revised)
    inputs = Inputs.fit(data.x, data.copies, sources, curved)
    of_groups = inputs if data.sizes is None else Inputs.fit(data.group_x, data.weight, sources, curved)
    lines = Basis(inputs, ((), *(((source, 0),) for source in inputs.columns)))
    intercepts = settings.random_effects is not None and data.sizes is not None
    experts = Experts(
        bench.scales[0],
        mean=Surface.zeros(lines, shape),
        log_variance=Surface.zeros(Basis(inputs, bounded=True), shape),
        tails=np.full((*shape, 1), noise.FIRST_TAILS) if settings.family == "student" else None,
        stray=np.full((1, 1, 1, 1), 0.01) if settings.family == "auto" else None,
        between=np.full((*shape, 1), 0.1) if intercepts else None,
    )
    mixture = Mixture(experts, Surface.zeros(Basis(of_groups, bounded=True), (1, 1)))
    if bench.data.known is not None:
        mixture = mixture.domains([0] * bench.n_known)
        mixture = bench.restart(mixture, one_hot(bench.data.known[None], bench.n_known), np.ones(1))
    return mixture


def _search(bench: Workbench, run: Run) -> list[Rung]:
    """The fits that were weighed, the chosen one last."""
    allowed = bench.settings.n_domains or range(max(bench.n_known, 1), MAX_DOMAINS + 1)
    most, rich = max(FIRST_LIMIT, min(allowed) + 2), bench.enriched()
    while True:
        run = explore(bench, run, most)
        top = Rung.of(rich, noise.choose_tails(rich, rich.settle(run.mixture)).logged("enrich"))
        rungs = descend(rich, top, min(allowed), allowed)
        if run.mixture.n_domains < most or rungs[-1].count < most - 2 or most >= max(allowed):
            return rungs + ascend(rich, rungs[-1], min(allowed))
        most *= 2


def _weigh_branches(bench: Workbench, single: Run, rungs: list[Rung]) -> tuple[Workbench, Rung]:
    """The last rung, unless experts went spare and a trunk with branches does nearly as well."""
    data, settings, chosen = bench.data, bench.settings, rungs[-1]
    free = settings.family == settings.gate == "auto" and data.sizes is None and data.known is None
    if free and rungs[0].count > chosen.count + 1:
        fixed, tree = grow_branches(bench, single)
        allowed = tree.count > 1 and tree.count in (settings.n_domains or [tree.count])
        if allowed and tree.run.score > chosen.run.score - NOISE_SHAPING * data.copies.sum():
            return fixed, tree
    return bench.enriched(), chosen


def _finish(data: Chunk, mixture: Mixture, bench: Workbench) -> Run:
    settings = bench.settings
    if settings.family != "auto":
        mixture = mixture.with_experts(scale=mixture.experts.scale.unrounded(data.y))
    tol = TOLERANCE[settings.expert] if settings.tol is None else settings.tol
    return em.run(
        data.split(), mixture, settings.max_iter, tol, settings.expert == "smooth", bench.frozen
    ).logged("finish")


def _numbering(run: Run, n_known: int) -> Ints:
    """Known domains keep their numbers. The others follow by falling share, then by mean."""
    order = np.lexsort((run.mixture.experts.mean.coef[0, :, 0, 0], -run.rows[0].round(3)))
    return np.concatenate([np.arange(n_known), order[order >= n_known]])


def _selection(rungs: list[Rung]) -> list[dict[str, Any]]:
    return [
        {
            "n_domains": rung.count,
            "log_likelihood": float(rung.run.log_likelihood[0]),
            "evidence": rung.run.score,
            "conflicting": not rung.agreeing,
        }
        for rung in sorted(rungs, key=lambda rung: rung.count)
    ]
