"""The last fit, on all rows, and the solution that it gives."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from deconfuse.core.chunks import CHUNK_ROWS, Chunk, InMemory, Source
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Rows
from deconfuse.core.sampling import canonical, discounted, pooled_rows, whole
from deconfuse.core.settings import Settings
from deconfuse.experts.irls import em
from deconfuse.experts.irls.anderson import accelerated_em, converges_fast
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.information import uncertainty
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import NARROW, Inputs
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.quadrature import points

# Above this many rows, all but the last passes work on a pool, whose size depends on the expert.
MANY_ROWS = 30_000
POOL_ROWS = {"smooth": MANY_ROWS, "linear": 10_000}
# The last fit stops at this change of log-likelihood per row. Lines are reported to several digits, while
# curves have stopped moving visibly long before their penalties settle. Lines beside a spread or a gate
# that tunes its own penalties lie between.
TOLERANCE = {"smooth": 1e-4, "tuned": 1e-6, "linear": 3e-8}
# Single precision shows no change of log-likelihood per row below this, and it serves lines whose inputs
# keep this share of their variance in every direction.
SINGLE_TOLERANCE, SINGLE_VARIANCE = 3e-7, 1e-3
# Designs with more cells than this are rebuilt in each pass and not kept.
KEPT_CELLS = 100_000_000
# Narrow designs get longer chunks: threads gain only on operations that outlast handing over Python's lock.
CHUNK_CELLS = 800_000
# Quadrature is good enough where half as many points again move the log-likelihood by less than the larger
# of these. Its cost stops it at so many nodes, or so many points along one effect.
QUADRATURE_ERROR, QUADRATURE_ERROR_PER_ROW = 0.01, 2e-6
MOST_NODES, MOST_POINTS = 400, 40


@dataclass(frozen=True)
class Data:
    """The rows of a fit."""

    pool: Chunk  # all of them, or a fair part
    everything: Rows | Source | None  # None where the pool is all
    surveyed: Chunk | None = None  # the pool with no rows merged, where groups have sampling weights

    @classmethod
    def of(cls, rows: Rows, settings: Settings, everything: Source | None = None) -> "Data":
        """With `everything`, `rows` are a fair part of it."""
        many = len(rows.x) > MANY_ROWS
        if rows.group_weight is not None and everything is None:
            mean = np.average(
                rows.group_weight,
                weights=None if rows.group is None else 1 / np.bincount(rows.group)[rows.group],
            )
            rows = replace(rows, group_weight=rows.group_weight / mean)
        some = pooled_rows(rows, POOL_ROWS[settings.expert]) if many else rows
        surveyed = None if rows.group_weight is None else whole(some)
        return cls(canonical(some), everything or (rows if many else None), surveyed)

    @cached_property
    def discounted(self) -> Chunk:
        return discounted(self.pool)

    @cached_property
    def single(self) -> Chunk:
        """Discounted, and in single precision."""
        return replace(self.discounted, dtype=np.float32)


def finish(data: Data, mixture: Mixture, settings: Settings, frozen: tuple[str, ...] = ()) -> Run:
    if frozen or not mixture.experts.integrates:
        return _finish(data, mixture, settings, frozen)
    # The nodes that are needed depend on the fit, so it is first made on the pool.
    while True:
        mixture = mixture.with_experts(nodes=_enough_nodes(data.pool, mixture))
        run = _finish(replace(data, everything=None), mixture, settings, frozen)
        if _enough_nodes(data.pool, run.mixture) == mixture.experts.nodes:
            return run if data.everything is None else _finish(data, run.mixture, settings, frozen)
        mixture = run.mixture


def _enough_nodes(pool: Chunk, mixture: Mixture) -> int:
    """As many as the mixture has, or more until further ones no longer move the log-likelihood."""
    size, nodes = len(mixture.experts.slopes) + 1, mixture.experts.nodes

    def height(nodes: int) -> float:
        return float(mixture.with_experts(nodes=nodes).expect(pool).log_likelihood[0] @ pool.weight)

    before, error = height(nodes), max(QUADRATURE_ERROR, QUADRATURE_ERROR_PER_ROW * pool.copies.sum())
    while (more := ((count := points(nodes, size)) + 2 * max(count // 4, 1)) ** size) <= MOST_NODES:
        if count >= MOST_POINTS or abs((after := height(more)) - before) < error:
            break
        before, nodes = after, more
    return nodes


def _finish(data: Data, mixture: Mixture, settings: Settings, frozen: tuple[str, ...]) -> Run:
    smooth = _penalised(data, mixture, settings)
    gate, spread = mixture.gate, mixture.experts.log_variance
    tuned = not spread.constant or (gate.basis.bounded and not gate.constant)
    tol = settings.tol
    if tol is None:
        tol = TOLERANCE["smooth" if smooth else "tuned" if tuned else "linear"]
    if settings.covariance == "separate" and "experts" not in frozen:
        mixture = mixture.with_experts(own_between=True)
    if settings.family != "auto" and "experts" not in frozen:
        mixture = mixture.with_experts(scale=mixture.experts.scale.unrounded(data.pool.y))
    if mixture.experts.own_between and (between := mixture.experts.between) is not None:
        mixture = mixture.with_experts(between=between + np.zeros((mixture.n_domains, 1, 1, 1)))
    # Penalties that tune themselves can lower the likelihood, which then cannot judge a jump.
    fast = not smooth and converges_fast(data.pool, mixture)
    loop = partial(em.run, penalised=smooth) if smooth or tuned else partial(accelerated_em, fast=fast)
    source: Chunk | Source
    if data.everything is None:
        pool = data.single if smooth else data.pool
        chunks = pool.split()
        source = InMemory(chunks, remember=True) if len(chunks) > 1 else pool
    elif isinstance(data.everything, Rows):
        single = smooth or (fast and settings.tol is None and _well_spread(data.pool, mixture))
        tol = max(tol, SINGLE_TOLERANCE) if single else tol
        rows = replace(whole(data.everything), dtype=np.float32 if single else np.float64)
        size = mixture.experts.mean.basis.size
        chunks = rows.split(max(CHUNK_CELLS // (size + mixture.n_domains), CHUNK_ROWS))
        source = InMemory(chunks, len(rows) * _cells(size) < KEPT_CELLS)
    else:
        light = _without_unused_splines(mixture)
        run = loop(data.everything, _with_inputs(mixture, light), settings.max_iter, tol, frozen=frozen)
        return replace(run, mixture=_with_inputs(run.mixture, {new: old for old, new in light.items()}))
    return loop(source, mixture, settings.max_iter, tol, frozen=frozen)


def _without_unused_splines(mixture: Mixture) -> dict[Inputs, Inputs]:
    """The mixture may travel to every shard in every pass, and they would be nearly all of it."""
    bases = [surface.basis for surface in mixture.surfaces().values()]
    used = {source for basis in bases for term in basis.terms for source, band in term if band}
    return {
        inputs: replace(inputs, splines={s: spline for s, spline in inputs.splines.items() if s in used})
        for inputs in {basis.inputs for basis in bases}
    }


def _with_inputs(mixture: Mixture, swaps: dict[Inputs, Inputs]) -> Mixture:
    for name, surface in mixture.surfaces().items():
        basis = replace(surface.basis, inputs=swaps[surface.basis.inputs])
        mixture = mixture.with_surface(name, replace(surface, basis=basis))
    return mixture


def _penalised(data: Data, mixture: Mixture, settings: Settings) -> bool:
    """Curves keep their penalties. Lines get maximum likelihood, unless they could pass through every row."""
    return settings.expert == "smooth" or len(data.pool) <= mixture.experts.mean.basis.size + 1


def _cells(size: int) -> int:
    return size * (size + 5) // 2 if size <= NARROW else size


def _well_spread(pool: Chunk, mixture: Mixture) -> bool:
    columns = design(mixture.experts.mean, pool)
    return bool(np.linalg.eigvalsh(columns.T @ columns)[0] > SINGLE_VARIANCE * len(pool))


def with_errors(data: Data, run: Run, settings: Settings) -> Mixture:
    if not np.isfinite(run.score):
        raise InputError(
            "The fit broke down numerically. Try expert='linear', a named family, or fewer inputs."
        )
    mixture, smooth = run.mixture, _penalised(data, run.mixture, settings)
    pool = data.discounted if smooth else data.pool
    if data.surveyed is not None:
        pool = discounted(data.surveyed) if smooth and data.everything is None else data.surveyed
    known = uncertainty(pool, mixture, run.totals, run.freedom[0], smooth, data.surveyed is not None)
    return replace(mixture, uncertainty=known)
