"""Where the search starts: one function, or one for each known domain."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.basis import Basis, Inputs, Term
from deconfuse.experts.families import FAMILIES
from deconfuse.experts.generalised import GeneralisedExperts
from deconfuse.experts.penalised import Experts
from deconfuse.experts.surface import Surface
from deconfuse.mixture import Mixture
from deconfuse.rows import Ints
from deconfuse.settings import Settings
from deconfuse.solvers import noise
from deconfuse.solvers.em import Run
from deconfuse.solvers.sample import ranked, sample
from deconfuse.solvers.workbench import Workbench, one_hot

# The rows on which domains are sought: a thousand for each of six curved functions.
SAMPLE_ROWS = {"smooth": 6000, "linear": 2000}
# Lines are sought on at least this many rows for each coefficient, since one sample serves several domains.
ROWS_PER_COLUMN = 60
# Groups get slopes of their own from the start if they have this many rows, and gain this much per row.
SLOPE_ROWS, EARLY_SLOPE_GAIN = 6, 0.25


def fit_one(data: Chunk, sources: Ints, settings: Settings) -> tuple[Workbench, Run]:
    rng, scales = np.random.default_rng(settings.seed), noise.possible_scales(data.y, settings.family)
    revised = ("mean",) if settings.expert == "smooth" else ()
    rows = max(SAMPLE_ROWS[settings.expert], ROWS_PER_COLUMN * data.x.shape[1] * (not revised))
    some = sample(data, rows, rng)
    bench = Workbench(some, settings, rng, revised, scales, scales, sampled=len(some) < len(data))
    mixture = _blank(bench, data, ranked(data, sources))
    if bench.data.known is not None:
        labels = one_hot(bench.data.known[None], bench.n_known)
        mixture = bench.restart(mixture.domains([0] * bench.n_known), labels, np.ones(1))
    # Where more domains are asked for, one line is only a start, and least squares finds it in one step.
    brief = bench.least_squares(mixture) and min(settings.n_domains or [1]) > 1
    run = bench.run(mixture, 1) if brief else _settled(bench, mixture)
    bench = replace(bench, scales=noise.blurred(scales, run))
    mixture = run.mixture.with_experts(scale=bench.scale_like(run.mixture))
    return bench, bench.note(replace(run, mixture=mixture) if brief else bench.run(mixture, 1), "one")


def _settled(bench: Workbench, mixture: Mixture) -> Run:
    run = bench.settle(mixture, rounds=1)
    if len(bench.data) >= SLOPE_ROWS * len(bench.data.weight):
        # Before curves in the inputs that are constant within a group can learn each group's slope by heart.
        run = noise.choose_slopes(bench, run, least=EARLY_SLOPE_GAIN)
    if bench.revised or not run.converged:
        run = bench.settle(run.mixture, rounds=7, steps=3)
    return noise.choose_scale(bench, noise.choose_intercepts(bench, run))


def with_gate(mixture: Mixture, columns: str | tuple[int, ...]) -> Mixture:
    """Give the gate a straight line in each column that the user chose."""
    if isinstance(columns, str):
        return mixture
    gate, inputs = mixture.gate, mixture.gate.basis.inputs
    gate = replace(gate, basis=replace(gate.basis, bounded=False))
    return replace(mixture, gate=gate.on(_lines(set(inputs.sources[list(columns)].tolist()) - {-1})))


def gate_basis(data: Chunk, sources: Ints, curved: bool) -> Basis:
    return Basis(Inputs.fit(data.group_x, data.weight, sources, curved), bounded=True)


def _blank(bench: Workbench, data: Chunk, sources: Ints) -> Mixture:
    settings, shape = bench.settings, (1, 1, len(data.y))
    curved, columns = bool(bench.enriched().revised), np.arange(len(sources))
    sources = np.where((columns == settings.offset) | (columns == settings.trials), -1, sources)
    inputs = Inputs.fit(
        data.x, data.copies, np.where(np.isin(columns, settings.gate_only), -1, sources), curved
    )
    shared = tuple(set(sources[list(settings.shared)].tolist()))
    experts = Experts(
        bench.scales[0],
        mean=Surface.zeros(Basis(inputs, _lines(set(inputs.columns)), shared=shared), shape),
        log_variance=Surface.zeros(Basis(inputs, bounded=True), shape),
        tails=np.full((*shape, 1), noise.FIRST_TAILS) if settings.family == "student" else None,
        stray=np.full((1, 1, 1, 1), 0.01) if settings.family == "auto" else None,
    )
    if settings.family in FAMILIES:
        given: dict[str, Any] = {"offset_column": settings.offset, "trials_column": settings.trials}
        experts = GeneralisedExperts(**vars(experts), family=settings.family, **given)
        experts = replace(experts, mean=experts.mean.shifted(experts.target(bench.data).z.mean(axis=1)))
    # Effects are there from the start, or rough curves would take their place.
    if settings.random_effects is not None and data.sizes is not None:
        slopes = settings.random_effects if isinstance(settings.random_effects, tuple) else ()
        experts = replace(
            experts, slopes=slopes, between=0.1 * np.tile(np.eye(len(slopes) + 1), (*shape, 1, 1))
        )
    own = data.sizes is not None or settings.gate_only
    gate = gate_basis(data, sources, settings.gate == "auto") if own else Basis(inputs, bounded=True)
    return Mixture(experts, Surface.zeros(gate, (1, 1)))


def _lines(sources: set[int]) -> tuple[Term, ...]:
    return ((), *(((source, 0),) for source in sorted(sources)))
