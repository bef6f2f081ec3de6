"""All rows of a timeline, and the last fit to them."""

from dataclasses import replace
from functools import partial

from deconfuse.core.chunks import Chunk, InMemory, Source
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.core.timelines import joined, runs, timeline, unit_of
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.finish import KEPT_CELLS, MANY_ROWS, TOLERANCE, Data, with_errors
from deconfuse.experts.mixture import Mixture, Solution
from deconfuse.search.penalised.shapes import released
from deconfuse.search.sequences import em
from deconfuse.search.sequences.standard_errors import along_time


def refit(rows: Rows, mixture: Mixture, settings: Settings) -> Solution:
    """The same terms, noise model and chain, fitted to other rows."""
    assert mixture.chain is not None
    with one_blas_thread():
        mixture = replace(mixture, chain=replace(mixture.chain, end=None, unit=unit_of(rows)))
        mixture, run = finished(*timelines(rows, settings, None), mixture, settings)
    return Solution(mixture, run.converged, run.n_iter)


def timelines(rows: Rows, settings: Settings, everything: Source | None) -> tuple[Chunk, Chunk | Source]:
    """A pool of runs of rows, and all rows."""
    if everything is None:
        whole = timeline(rows, unit=unit_of(rows))
        if len(whole) <= MANY_ROWS:
            return whole, whole
        everything = InMemory(whole.split(), remember=len(whole) * (rows.x.shape[1] + 5) ** 2 < KEPT_CELLS)
    share = MANY_ROWS / everything.map_sum(len)
    return joined(everything.map_sum(partial(_runs, share, settings.seed))), everything


def _runs(share: float, seed: int, chunk: Chunk) -> list[Chunk]:
    return [runs(chunk, share, seed)]


def finished(pool: Chunk, whole: Chunk | Source, mixture: Mixture, settings: Settings) -> tuple[Mixture, Run]:
    """The last fit, on all rows, and its mixture with errors."""
    smooth = settings.expert == "smooth" or len(pool) <= mixture.experts.mean.basis.size + 1
    tuned = not mixture.experts.log_variance.constant
    default = TOLERANCE["smooth" if smooth else "tuned" if tuned else "linear"]
    tol = default if settings.tol is None else settings.tol
    if settings.family != "auto":
        mixture = mixture.with_experts(scale=mixture.experts.scale.unrounded(pool.y))
    run = em.run(whole, mixture if smooth else released(mixture), settings.max_iter, tol, smooth)
    if smooth and em.off_centre(run, pool):
        run = em.run(whole, run.mixture, settings.max_iter, tol, whiten=False)
    run = replace(run, mixture=released(run.mixture))
    return along_time(with_errors(Data(pool, None), run, settings), pool, run.rows.sum()), run
