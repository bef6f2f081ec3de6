"""A stream's state, and its step from one batch to the next.

EM runs on a bounded pool of rows plus an archive of sufficient statistics, so the means learn from every row
that ever came. The pool is searched afresh when the latest rows raise an alarm, and again each time that the
number of rows since the alarm has doubled.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.sampling import drawn, weight_unit
from deconfuse.core.settings import Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.irls.fitter import one_hot
from deconfuse.experts.irls.information import uncertainty
from deconfuse.experts.irls.m_step import update
from deconfuse.experts.irls.statistics import Statistics, collect, statistics
from deconfuse.experts.mixture import OUTLYING, Expectation, Mixture, Solution
from deconfuse.experts.penalised.experts import Experts
from deconfuse.solvers.stream.alarm import onset
from deconfuse.solvers.stream.archive import Archive
from deconfuse.solvers.stream.pool import KEPT_ROWS, LONG, RECENT_ROWS, Pool
from deconfuse.solvers.stream.replay import replay
from deconfuse.solvers.stream.review import review

# A step costs as much for one row as for a hundred, so rows wait until they are this share of the pool.
STRIDE = 0.01
# Steps of EM after a batch, which changes little, and after a search, which may change more.
STEPS, STEPS_AFTER_REVIEW = 2, 6
# Searches are at least this many rows apart: fewer show no new function.
LEAST_INTERVAL = 40


@dataclass(frozen=True, eq=False)
class Stream:
    """`update` returns a new stream, and leaves this one as it is."""

    settings: Settings
    mixture: Mixture  # its gate has the shares of the pool, in which rare and absent domains weigh more
    pool: Pool
    archive: Archive
    unit: float  # the weight that counts as one row
    seen: int  # rows so far; the next three are such counts too
    learned: int  # at the last step
    reviewed: int  # at the last search
    origin: int  # at the start of the last alarm
    last: Solution | None = None  # the solution, where it is known

    def update(self, rows: Rows) -> "Stream":
        """Group codes hold within one batch."""
        if rows.known is not None and rows.known.max(initial=-1) >= self.mixture.n_domains:
            raise InputError(
                f"There is no domain {rows.known.max()} yet. Give a number from 0 to "
                f"{self.mixture.n_domains - 1}, or -1 so that the stream can open a new one."
            )
        if not len(rows.x):
            return self
        stream, batch = self, Pool.of(rows, self.seen, self.unit, self._rng())
        # In pieces, so that rows are still among the latest when they raise an alarm.
        cuts = np.searchsorted(batch.stamp, batch.stamp[:: RECENT_ROWS // 2])
        with one_blas_thread():
            for start, end in pairwise(np.unique([*cuts, len(batch)])):
                stream = stream._after(batch[start:end])
        return stream

    @cached_property
    def solution(self) -> Solution:
        if self.last is not None:
            return self.last
        with one_blas_thread():
            data = self._without_misfits(self.pool[self.pool.stamp < self.learned].chunk())
            found = self.mixture.expect(data)
            totals = self._totals(data, found)
            freedom = update(self.mixture, totals, False, self._penalised).freedom[0]
            more = 1 + self.archive.groups / (totals.groups + 1e-9)
            mixture = replace(self.mixture, gate=self.mixture.gate.shifted(np.log(more)))
            noise = totals.log_variance
            noise = noise and replace(noise, gram=noise.gram * more[..., None, None, None])
            rows, groups = totals.rows + self.archive.rows, totals.groups + self.archive.groups
            totals = replace(totals, rows=rows, groups=groups, log_variance=noise)
            sample = replace(data, weight=data.weight * (more[0] @ found.proba[0]))
            covariance = uncertainty(sample, mixture, totals, freedom, self._penalised)
        return Solution(replace(mixture, uncertainty=covariance), True, STEPS)

    @property
    def _penalised(self) -> bool:
        return self.settings.expert == "smooth"

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, self.seen, len(self.pool)])

    def _after(self, piece: Pool) -> "Stream":
        stream = replace(self, pool=self.pool + piece, seen=self.seen + len(piece), last=None)
        if stream.seen - self.learned < STRIDE * len(self.pool):
            return replace(stream, last=self.__dict__.get("solution", self.last))
        data = stream.pool.chunk()
        if stream.seen >= self.reviewed + LEAST_INTERVAL:
            alarm = stream._alarm(data)
            if alarm is not None or stream.seen - self.origin >= 2 * (self.reviewed - self.origin):
                stream = stream._reviewed(self.origin if alarm is None else alarm)
                return stream._learn(data, STEPS_AFTER_REVIEW)
        return stream._learn(data, STEPS)

    def _alarm(self, data: Chunk) -> int | None:
        """When the rows since the last search began to fit badly, if they did."""
        scores, stamps = self.mixture.expect(data).log_likelihood[0] / data.mass, self.pool.stamp[data.starts]
        later = (stamps >= self.reviewed) & self.pool.recent(data)
        place = onset(scores[~later], scores[later])
        return None if place is None else int(stamps[later][place])

    def _reviewed(self, origin: int) -> "Stream":
        mixture, archive = review(self.pool, self.mixture, self.archive, self.settings, self._rng())
        if mixture.n_domains > self.mixture.n_domains:
            origin = min(origin, max(self.seen - RECENT_ROWS // 2, 0))  # the alarm is answered
        return replace(self, mixture=mixture, archive=archive, reviewed=self.seen, origin=origin)

    def _without_misfits(self, data: Chunk) -> Chunk:
        """Drop the groups that fit no domain. They may be a new function, and would bias the experts."""
        fits = _fits_some_domain(self.mixture, data)
        return data.take(np.flatnonzero(fits)) if fits.any() and not fits.all() else data

    def _totals(self, data: Chunk, found: Expectation) -> Statistics:
        return self.archive.added_to(statistics(data, self.mixture, found), self.mixture.experts.mean)

    def _learn(self, data: Chunk, steps: int) -> "Stream":
        stream, fitted = replace(self, learned=self.seen), self._without_misfits(data)
        for _ in range(steps):
            totals = stream._totals(fitted, stream.mixture.expect(fitted))
            stream = replace(stream, mixture=update(stream.mixture, totals, True, self._penalised).mixture)
        return stream._thinned(data)

    def _thinned(self, data: Chunk) -> "Stream":
        """Move the rows for which the pool has no room to the archive."""
        mixture, pool = self.mixture, self.pool
        parts = data.split()
        proba = np.concatenate([mixture.expect(part).proba[0] for part in parts], axis=1)
        domain = drawn(proba, pool.uniforms[data.starts, 0])
        stays = pool.staying(data, domain)
        if stays.all():
            return self
        archive, leaving = self.archive, replace(pool, known=data.to_rows(domain))[~stays]
        for part in leaving.chunk().split():
            if (fits := _fits_some_domain(mixture, part)).any():
                totals = collect(mixture, part.take(np.flatnonzero(fits)))
                archive = archive.plus(totals, mixture.experts.mean)
        # A long group that only loses rows is still in the pool, and must not be counted twice.
        members = one_hot(domain, mixture.n_domains) * data.weight
        before, after = members.sum(axis=1), members @ stays[data.starts]
        archive = replace(archive, groups=self.archive.groups + before - after)
        mixture = replace(mixture, gate=mixture.gate.shifted(np.log((after + 1e-9) / (before + 1e-9))))
        return replace(self, mixture=mixture, pool=pool[stays], archive=archive)


def _fits_some_domain(mixture: Mixture, data: Chunk) -> np.ndarray:
    """(groups,) whether under some expert the group's RMS residual is within `OUTLYING` deviations.

    Its worst row must also be within twice that.
    """
    if mixture.experts.stray is not None:
        return np.ones(len(data.weight), bool)  # the component for stray rows absorbs the misfits
    squares = 2 * mixture.experts.evaluate(data).fall / OUTLYING**2
    worst = np.maximum.reduceat(squares, data.starts, axis=1)
    return np.maximum(data.total(squares) / data.mass, worst / 4).min(axis=0) <= 1


def begin(rows: Rows, solution: Solution, settings: Settings) -> Stream:
    """A stream whose first batch was `rows`, to which `solution` was fitted."""
    mixture, n = _checked(solution.mixture), len(rows.x)
    unit = 1.0 if rows.weight is None else weight_unit(rows.weight)
    pool = Pool.of(rows, 0, unit, np.random.default_rng(settings.seed))
    stream = Stream(settings, mixture, pool, Archive.empty(mixture), unit, n, n, n, 0, solution)
    with one_blas_thread():
        return stream._thinned(pool.chunk())


def resume(mixture: Mixture, shares: Floats, n_rows: int, settings: Settings) -> Stream:
    """A stream that goes on from a mixture whose `n_rows` rows are gone."""
    bare, covariance, rng = _checked(mixture), mixture.uncertainty, np.random.default_rng(settings.seed)
    assert covariance is not None
    totals = np.maximum(np.asarray(shares) * n_rows, 1)
    counts = totals.clip(LONG, KEPT_ROWS).round().astype(int)
    pool = Pool.of(replay(mixture, counts, totals, rng), 0, 1.0, rng)
    bare = replace(bare, gate=bare.gate.shifted(np.log(counts / totals)))
    with one_blas_thread():
        archive = Archive.reconstructed(
            collect(bare, pool.chunk()), mixture, totals, settings.expert == "smooth"
        )
    seen = max(n_rows, len(pool))
    return Stream(settings, bare, pool, archive, 1.0, seen, seen, seen, 0, Solution(mixture, True, 0))


def _checked(mixture: Mixture) -> Mixture:
    if not isinstance(mixture.experts, Experts) or mixture.uncertainty is None:
        raise InputError(
            f"Only finished fits of linear and smooth regressors can learn from a stream, and this model has "
            f"{type(mixture.experts).__name__}. Fit it again on all rows, or use expert='smooth'."
        )
    return replace(mixture, uncertainty=None)
