"""Where the search starts: one function, or one for each known domain."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.sampling import ranked, sample
from deconfuse.core.settings import Settings
from deconfuse.experts.families import FAMILIES
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter, one_hot
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Basis, Inputs, Term
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.quadrature import FIRST_NODES
from deconfuse.experts.penalised.surface import Surface

# The rows on which domains are sought: a thousand for each of six curved functions.
SAMPLE_ROWS = {"smooth": 6000, "linear": 2000}
# Lines are sought on at least this many rows for each coefficient, since one sample serves several domains.
ROWS_PER_COLUMN = 60
# Groups get slopes of their own from the start if they have this many rows, and gain this much per row.
SLOPE_ROWS, EARLY_SLOPE_GAIN = 6, 0.25


def fit_one(data: Chunk, sources: Ints, settings: Settings) -> tuple[Fitter, Run]:
    rng, scales = np.random.default_rng(settings.seed), noise.possible_scales(data.y, settings.family)
    revised = ("mean",) if settings.expert == "smooth" else ()
    # Random effects leave classes little to stand out by, so lines then get as many rows as curves.
    varied = data.sizes is not None and settings.random_effects not in (None, "auto")
    rows = max(
        SAMPLE_ROWS["smooth" if varied else settings.expert],
        ROWS_PER_COLUMN * data.x.shape[1] * (not revised),
    )
    some = sample(data, rows, rng)
    fitter = Fitter(some, settings, rng, revised, scales, scales, sampled=len(some) < len(data))
    mixture = _blank(fitter, data, ranked(data, sources))
    if fitter.data.known is not None:
        labels = one_hot(fitter.data.known[None], fitter.n_known)
        mixture = fitter.restart(mixture.domains([0] * fitter.n_known), labels, np.ones(1))
    # Where more domains are asked for, one line is only a start, and least squares finds it in one step.
    brief = fitter.least_squares(mixture) and min(settings.n_domains or [1]) > 1
    run = fitter.run(mixture, 1) if brief else _settled(fitter, mixture)
    fitter = replace(fitter, scales=noise.blurred(scales, run))
    mixture = run.mixture.with_experts(scale=fitter.scale_like(run.mixture))
    return fitter, fitter.note(replace(run, mixture=mixture) if brief else fitter.run(mixture, 1), "one")


def _settled(fitter: Fitter, mixture: Mixture) -> Run:
    run = fitter.settle(mixture, rounds=1)
    if len(fitter.data) >= SLOPE_ROWS * len(fitter.data.weight):
        # Before curves in the inputs that are constant within a group can learn each group's slope by heart.
        run = noise.choose_slopes(fitter, run, least=EARLY_SLOPE_GAIN)
    if fitter.revised or not run.converged:
        run = fitter.settle(run, rounds=7, steps=3)
    return noise.choose_scale(fitter, noise.choose_intercepts(fitter, run))


def with_gate(mixture: Mixture, columns: str | tuple[int, ...]) -> Mixture:
    """Give the gate a straight line in each column that the user chose."""
    if isinstance(columns, str):
        return mixture
    gate, inputs = mixture.gate, mixture.gate.basis.inputs
    gate = replace(gate, basis=replace(gate.basis, bounded=False))
    return replace(mixture, gate=gate.on(_lines(set(inputs.sources[list(columns)].tolist()) - {-1})))


def gate_basis(data: Chunk, sources: Ints, curved: bool) -> Basis:
    return Basis(Inputs.fit(data.group_x, data.weight, sources, curved), bounded=True)


def _blank(fitter: Fitter, data: Chunk, sources: Ints) -> Mixture:
    settings, shape = fitter.settings, (1, 1, len(data.y))
    given = settings.offset, settings.trials, settings.censored
    curved, columns = bool(fitter.enriched().revised), np.arange(len(sources))
    sources = np.where(np.isin(columns, [c for c in given if c is not None]), -1, sources)
    inputs = Inputs.fit(
        data.x, data.copies, np.where(np.isin(columns, settings.gate_only), -1, sources), curved
    )
    shared = tuple(set(sources[list(settings.shared)].tolist()))
    experts = Experts(
        fitter.scales[0],
        mean=Surface.zeros(Basis(inputs, _lines(set(inputs.columns)), shared=shared), shape),
        log_variance=Surface.zeros(Basis(inputs, bounded=True), shape),
        tails=np.full((*shape, 1), noise.FIRST_TAILS) if settings.family == "student" else None,
        stray=np.full((1, 1, 1, 1), 0.01) if settings.family == "auto" else None,
        bounds=_bounds(settings, len(data.y)),
        censored_column=settings.censored,
        one_noise=settings.noise == "shared",
    )
    if settings.family not in ("auto", "gaussian") or experts.censors:
        experts = replace(experts, nodes=FIRST_NODES)
    if noise.is_linked(settings.family):
        experts = _generalised(experts, data, settings)
        target = experts.target(fitter.data)
        present = np.ones_like(target.z) if target.present is None else target.present + 1e-9
        experts = replace(experts, mean=experts.mean.shifted(np.average(target.z, 1, present)))
    # Effects are there from the start, or rough curves would take their place.
    if settings.random_effects is not None and data.sizes is not None:
        slopes = settings.random_effects if isinstance(settings.random_effects, tuple) else ()
        experts = replace(
            experts, slopes=slopes, between=0.1 * np.tile(np.eye(len(slopes) + 1), (*shape, 1, 1))
        )
    own = data.sizes is not None or settings.gate_only
    gate = gate_basis(data, sources, settings.gate == "auto") if own else Basis(inputs, bounded=True)
    return Mixture(experts, Surface.zeros(gate, (1, 1)))


def _generalised(experts: Experts, data: Chunk, settings: Settings) -> GeneralisedExperts:
    family = noise.COUNTS[-1] if settings.family == "counts" else settings.family
    levels = FAMILIES[family].levels_of(data.y, data.copies)
    given: dict[str, Any] = {"offset_column": settings.offset, "trials_column": settings.trials}
    return GeneralisedExperts(**vars(experts), levels=levels, **given).of_family(family)


def _bounds(settings: Settings, outputs: int) -> Floats | None:
    if not isinstance(settings.bounds, tuple) or all(end is None for end in settings.bounds):
        return None
    ends = zip(settings.bounds, (-np.inf, np.inf), strict=True)
    return np.array([np.full(outputs, far if end is None else end, float) for end, far in ends])


def _lines(sources: set[int]) -> tuple[Term, ...]:
    return ((), *(((source, 0),) for source in sorted(sources)))
