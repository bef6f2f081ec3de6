"""The default solver: explore with more domains than needed, then merge those that do not conflict."""

from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from deconfuse.chunks import Chunk
from deconfuse.experts.basis import Basis, Inputs
from deconfuse.experts.penalised import Experts
from deconfuse.experts.scale import Scale
from deconfuse.experts.surface import Surface
from deconfuse.mixture import Mixture, Solution
from deconfuse.rows import Ints, Rows
from deconfuse.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.solvers import conflict, em, moves, noise
from deconfuse.solvers.em import Run
from deconfuse.solvers.peel import peel
from deconfuse.solvers.rethread import rethread
from deconfuse.solvers.sample import canonical, sample
from deconfuse.solvers.workbench import Workbench, one_hot

SAMPLE_ROWS = {"smooth": 6000, "linear": 2000}
FIRST_LIMIT = 8
TRACE = False
_blas = ThreadpoolController()
import time
def tr(name, run):
    if TRACE: print(f"  {time.time()%100:.2f} {name} K={run.mixture.n_domains} ev={run.score:.0f} p={run.mixture.experts.mean.basis.size}", run.rows[0].round(), np.exp(.5*run.mixture.experts.log_variance.coef[0,:,0,0]).round(2), run.mixture.experts.scale.kind, run.mixture.experts.between is not None, run.mixture.gate.basis.size)
    return run


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None) -> Solution:
    report = progress or (lambda stage, done: None)
    with _blas.limit(limits=1, user_api="blas"):
        data, factor = canonical(rows)
        rng = np.random.default_rng(settings.seed)
        revised = ("mean",) if settings.expert == "smooth" else ()
        bench = Workbench(sample(data, SAMPLE_ROWS[settings.expert], rng), settings, rng, revised)
        scales = noise.possible_scales(data.y, settings.family)
        report("Fitting one function", 0.0)
        single = tr("single", bench.settle(_blank(bench, data, sources, scales[0]), rounds=8))
        single = tr("scale", noise.choose_scale(bench, noise.choose_intercepts(bench, single), scales))
        report("Searching", 0.1)
        experts = single.mixture.experts
        level = experts.mean.coef[0, 0, :, :1]
        noise_ = np.exp(experts.log_variance.coef[0, 0, :, :1] / 2)
        width = (experts.scale.mean(level + noise_, 0 * level) - experts.scale.mean(level - noise_, 0 * level)) / 2
        coarse = {scale.kind: replace(scale, step=np.maximum(scale.step, 0.02 * width)) for scale in scales}
        single = bench.run(single.mixture.with_experts(scale=coarse[experts.scale.kind]), 1)
        bench = replace(bench, scales=list(coarse.values()))
        scales = bench.scales
        run = _explore(bench, single)
        report("Choosing the number of domains", 0.6)
        run, selection = _choose(bench, run, scales)
        report("Fitting all rows", 0.8)
        final = tr("final", _finish(data, bench, run))
        duplicates = [(p.first, p.second) for p in conflict.pairs(bench.data, run) if not p.conflict]
        order = np.lexsort((final.mixture.experts.mean.coef[0, :, 0, 0], -final.rows[0].round(3)))
        order = np.concatenate([np.arange(bench.n_known), order[order >= bench.n_known]])
        rank = np.argsort(order)
        duplicates = sorted(tuple(sorted((int(rank[a]), int(rank[b])))) for a, b in duplicates)
        return Solution(final.mixture.domains(order), final.converged, final.n_iter, selection, duplicates)


def _blank(bench: Workbench, data: Chunk, sources: Ints, scale: Scale) -> Mixture:
    settings, shape = bench.settings, (1, 1, len(data.y))
    curved = settings.expert == "smooth" or settings.family == "auto" or settings.gate == "auto"
    inputs = Inputs.fit(data.x, data.copies, sources, curved)
    of_groups = inputs if data.sizes is None else Inputs.fit(data.group_x, data.weight, sources, curved)
    lines = Basis(inputs, ((), *(((source, 0),) for source in inputs.columns)))
    experts = Experts(
        scale,
        mean=Surface.zeros(lines, shape),
        log_variance=Surface.zeros(Basis(inputs, bounded=True), shape),
        tails=np.full((*shape, 1), noise.FIRST_TAILS) if settings.family == "student" else None,
        stray=np.full((1, 1, 1, 1), 0.01) if settings.family == "auto" else None,
        between=np.full((*shape, 1), 0.1) if settings.random_effects == "intercept" and data.sizes is not None else None,
    )
    mixture = Mixture(experts, Surface.zeros(Basis(of_groups, bounded=True), (1, 1)))
    if bench.data.known is not None:
        mixture = mixture.domains([0] * bench.n_known)
        mixture = bench.restart(mixture, one_hot(bench.data.known[None], bench.n_known), np.ones(1))
    return mixture


def _explore(bench: Workbench, single: Run) -> Run:
    settings = bench.settings
    most = min(max(settings.n_domains) + 2, MAX_DOMAINS) if settings.n_domains else FIRST_LIMIT
    run = _improve(bench, single, most)
    if settings.expert == "smooth" and run.mixture.n_domains > 1 and len(bench.data) < 3 * len(bench.data.weight):
        failures = 0
        for attempt in range(12):
            count = run.mixture.n_domains
            quality = run.mixture.experts.log_variance.coef[0, :, 0, 0] / 2 + run.cost[0] / (run.rows[0] + 1)
            kept = list(np.argsort(quality)[: bench.rng.integers(max(count - 1, 1)) if attempt else 0])
            tried = tr(f"peel {len(kept)}", bench.alive(peel(bench, run, single.mixture, kept, most)))
            tried = _improve(bench, tried, most)
            failures = 0 if tried.score > run.score + bench.margin else failures + 1
            run = max(run, tried, key=lambda run: run.score)
            if failures == 2:
                break
    return run


def _improve(bench: Workbench, run: Run, most: int) -> Run:
    for _ in range(8):
        before = run
        if run.mixture.n_domains < most:
            grown = moves.split(bench, run, most)
            if grown is not run:
                grown = tr("split", noise.choose_intercepts(bench, bench.alive(grown)))
                if before.mixture.n_domains <= 2:
                    grown = tr("scale", noise.choose_scale(bench, grown, bench.scales))
                run = max(run, grown, key=lambda run: run.score)
                if run.score > before.score + bench.margin and run.mixture.n_domains < most:
                    continue
        if bench.settings.expert == "smooth" and len(bench.data) < 3 * len(bench.data.weight):
            threaded = rethread(bench, run)
            run = run if threaded is run else tr("thread", bench.settle(threaded.mixture, rounds=2))
        while run.mixture.n_domains > max(bench.n_known, 1):
            fewer = moves.drop(bench, run)
            if fewer.score < run.score - bench.margin:
                break
            run = tr("drop", fewer)
        if run.score < before.score + bench.margin:
            break
    return run


def _choose(bench: Workbench, run: Run, scales: list[Scale]) -> tuple[Run, list[dict[str, Any]]]:
    settings = bench.settings
    extras = ("log_variance",) * (settings.family == "auto") + ("gate",) * (settings.gate == "auto")
    bench = replace(bench, revised=bench.revised + extras)
    allowed = settings.n_domains or range(max(bench.n_known, 1), MAX_DOMAINS + 1)
    run = tr("rich", noise.choose_tails(bench, bench.settle(run.mixture)))
    selection = {}
    while True:
        count = run.mixture.n_domains
        pairs = [pair for pair in conflict.pairs(bench.data, run) if pair.second >= bench.n_known]
        agreeing = [pair for pair in pairs if not pair.conflict]
        if TRACE: print("   agree", [(p.first, p.second, round(p.loss)) for p in agreeing])
        selection[count] = {"n_domains": count, "log_likelihood": float(run.log_likelihood[0]), "evidence": run.score, "conflicting": not agreeing}
        if count <= min(allowed) or (count in allowed and not agreeing):
            break
        if agreeing:
            run = tr("merge", moves.merge(bench, run, agreeing[0].first, agreeing[0].second))
        else:
            run = bench.settle(moves.drop(bench, run).mixture)
    while run.mixture.n_domains < min(allowed):
        run = moves.split(bench, run, run.mixture.n_domains + 1, force=True)
    run = noise.choose_scale(bench, bench.settle(run.mixture), scales)
    run = noise.choose_intercepts(bench, noise.choose_tails(bench, run))
    return tr("chosen", run), [selection[count] for count in sorted(selection)]


def _finish(data: Chunk, bench: Workbench, run: Run) -> Run:
    settings, mixture = bench.settings, run.mixture
    if settings.family != "auto":
        mixture = mixture.with_experts(scale=mixture.experts.scale.unrounded(data.y))
    smooth = settings.expert == "smooth"
    return em.run(data.split(), mixture, settings.max_iter, settings.tol * (10000 if smooth else 1), penalised=smooth)
