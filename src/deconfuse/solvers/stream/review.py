"""Searching a stream's pool afresh, and taking over what is found under the old numbers."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from deconfuse.chunks import Chunk
from deconfuse.mixture import Mixture
from deconfuse.rows import Floats, Ints, Rows
from deconfuse.settings import Settings
from deconfuse.solvers import search
from deconfuse.solvers.em import Run
from deconfuse.solvers.stream.archive import Archive
from deconfuse.solvers.stream.pool import Pool
from deconfuse.solvers.stream.replay import inputs_like
from deconfuse.solvers.workbench import Workbench

# A domain that keeps less than this share of its earlier rows was a blend, and its archive with it.
INTACT = 0.7
# Points all over the old range keep a change of basis sound where the pool has no rows. They weigh little.
ANCHORS, FAINT = 1000, 1e-3


def review(
    pool: Pool, mixture: Mixture, archive: Archive, settings: Settings, rng: np.random.Generator
) -> tuple[Mixture, Archive]:
    """A better fit to the pool, with the same domains and perhaps more, or else the given one."""
    count, data, scale = mixture.n_domains, pool.chunk(), mixture.experts.scale
    allowed = settings.n_domains and tuple(k for k in settings.n_domains if k >= count)
    settings = replace(settings, n_domains=allowed or None, seed=int(rng.integers(2**31)))
    found = search.fit(pool.rows, _sources(mixture, pool.x.shape[1]), settings).mixture
    bench = Workbench(data, settings, rng, (), [scale], [scale], searching=False)
    old, new = bench.run(mixture, 1), bench.run(found, 1)
    # Only rows that the old fit explained say which new domain is which.
    members = old.proba[0] * (data.total(_explained(mixture, data)) / data.mass)
    overlap = (members * data.mass) @ new.proba[0].T
    index, proba = _matched(overlap, members, new.proba[0])

    rival = replace(found, uncertainty=None).domains(index)
    if archive.rows.any():
        rival = rival.with_experts(scale=scale)  # the archive's sums are on this one
    if len(index) > found.n_domains or rival.experts.scale is not found.experts.scale:
        rival = _restarted(bench, rival, proba, new)
    challenger, holder = bench.run(rival, 4), bench.run(mixture, 4)
    if challenger.score < holder.score + bench.margin or not (challenger.rows > 1).all():
        return mixture, archive

    rival, earlier = challenger.mixture, members * ~pool.recent(data) * data.mass
    intact = (earlier * challenger.proba[0, :count]).sum(axis=1) >= INTACT * (earlier * old.proba[0]).sum(
        axis=1
    )
    anchors, weight = _anchors(data, mixture, earlier / data.mass, rng)
    archive = archive.moved(mixture.experts.mean, rival.experts.mean, anchors, weight)
    return rival, archive.of_domains(np.pad(intact, (0, len(index) - count)))


def _explained(mixture: Mixture, data: Chunk) -> Floats:
    return np.exp(-mixture.experts.judge(data).fall.min(axis=0) / 4)


def _sources(mixture: Mixture, width: int) -> Ints:
    """A column that has been constant so far is an input of its own."""
    known = mixture.experts.mean.basis.inputs.sources
    known = np.pad(known, (0, width - len(known)), constant_values=-1)
    return np.where(known < 0, known.max(initial=0) + 1 + np.arange(width), known)


def _matched(overlap: Floats, old: Floats, new: Floats) -> tuple[Ints, Floats]:
    """For the old domains and then the further ones: the new domain to start from, and the members.

    An old domain that the search has missed keeps its own members.
    """
    ours, theirs = linear_sum_assignment(overlap, maximize=True)
    # A match must be where most of the old domain went, or have come mostly from it.
    pair = overlap[ours, theirs]
    sound = (pair >= overlap[ours].max(axis=1) / 2) | (len(new) <= len(old))
    index, missed = overlap.argmax(axis=1), np.ones(len(old), bool)
    index[ours[sound]], missed[ours[sound]] = theirs[sound], False
    index = np.concatenate([index, np.setdiff1d(np.arange(len(new)), index)])
    proba = new[index] * (1 - old[missed].sum(axis=0))
    proba[np.flatnonzero(missed)] = old[missed]
    return index, proba


def _restarted(bench: Workbench, mixture: Mixture, proba: Floats, found: Run) -> Mixture:
    ratio = found.mixture.experts.scale.unit / mixture.experts.scale.unit
    if mixture.experts.between is not None and mixture.experts.scale.kind == found.mixture.experts.scale.kind:
        mixture = mixture.with_experts(between=mixture.experts.between * ratio[..., None] ** 2)
    for _ in range(3):  # the first passes only set the noise, by which the last weighs the prior
        mixture = bench.restart(mixture, proba[None], found.inlier[0])
    if mixture.experts.scale.kind == found.mixture.experts.scale.kind:
        return mixture
    return bench.enriched().settle(mixture).mixture


def _anchors(
    data: Chunk, mixture: Mixture, members: Floats, rng: np.random.Generator
) -> tuple[Chunk, Floats]:
    spread = inputs_like(mixture.experts.mean.basis.inputs, ANCHORS, rng)
    x = np.vstack([data.x, np.pad(spread, [(0, 0), (0, data.x.shape[1] - spread.shape[1])])])
    weight = np.pad(data.to_rows(members), [(0, 0), (0, ANCHORS)], constant_values=FAINT)
    return Chunk.of(Rows(x, x[:, :0]), slice(None)), weight
