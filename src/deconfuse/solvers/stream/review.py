"""Searching a stream's pool afresh, and taking over what is found under the old numbers."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.numbering import matching
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS, Settings
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Term
from deconfuse.experts.penalised.experts import factors
from deconfuse.experts.penalised.splines import MARGIN
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search.penalised import learner
from deconfuse.solvers.stream.archive import Archive
from deconfuse.solvers.stream.pool import Pool
from deconfuse.solvers.stream.replay import inputs_like

# A domain that keeps less than this share of its earlier rows was a blend of several, so its archive is
# dropped.
INTACT = 0.7
# A new domain can match an old one only if it has this share of the old one's rows, which is more than two
# crossing curves share.
RELATED = 0.15
# A change of basis is fitted on the pool's rows, and on this many lightly weighted points across the old
# range, which keep it sound where the pool has no rows.
ANCHORS, ANCHOR_WEIGHT = 1000, 1e-3
COMPARISON_STEPS = 4  # of EM for the old fit and the new one, so that both have seen the latest rows


def review(
    pool: Pool, mixture: Mixture, archive: Archive, settings: Settings, rng: np.random.Generator
) -> tuple[Mixture, Archive]:
    """A better fit to the pool, with the same domains and perhaps more, or else the given one."""
    count, data, scale = mixture.n_domains, pool.chunk(), mixture.experts.scale
    allowed = settings.n_domains and tuple(k for k in settings.n_domains if k >= count)
    settings = replace(settings, n_domains=allowed or None, seed=int(rng.integers(2**31)))
    sources = _sources(mixture, pool.x.shape[1])
    found = learner.fit_like(pool.rows, sources, settings, mixture.experts).uninterrupted().mixture
    fitter = Fitter(data, settings, rng, (), [scale], [scale], searching=False)
    old, new = fitter.run(mixture, 1), fitter.run(found, 1)
    # Only rows that the old fit explained say which new domain is which.
    members = old.proba[0] * (data.total(_explained(mixture, data)) / data.mass)
    overlap = (members * data.mass) @ new.proba[0].T
    index, proba = _matched(overlap, members, new.proba[0])
    if len(index) > max(allowed or (MAX_DOMAINS,)):
        return mixture, archive

    proposal = replace(found, uncertainty=None).domains(index)
    if archive.rows.any():
        proposal = proposal.with_experts(scale=scale)  # the archive's sums are on this one
    if len(index) > found.n_domains or proposal.experts.scale is not found.experts.scale:
        proposal = _restarted(fitter, proposal, proba, new)
    new_fit, old_fit = fitter.run(proposal, COMPARISON_STEPS), fitter.run(mixture, COMPARISON_STEPS)
    needed = np.pad(old_fit.rows[0] > 1, (0, len(index) - count), constant_values=True)
    if new_fit.score < old_fit.score + fitter.margin or (new_fit.rows[0, needed] <= 1).any():
        return mixture, archive

    earlier = members * ~pool.recent(data) * data.mass
    had, kept = ((earlier * run.proba[0, :count]).sum(axis=1) for run in (old, new_fit))
    proposal, intact = new_fit.mixture, kept >= INTACT * had
    if archive.rows.any():
        mean = _with_old_terms(proposal.experts.mean, mixture.experts.mean, data)
        proposal = fitter.restart(proposal.with_experts(mean=mean), new_fit.proba, new_fit.inlier[0])
        proposal = proposal.with_experts(log_variance=new_fit.mixture.experts.log_variance)
    anchors, weight = _anchors(data, mixture, earlier / data.mass, rng)
    archive = archive.rebased(mixture.experts.mean, proposal.experts.mean, anchors, weight)
    return proposal, archive.of_domains(np.pad(intact, (0, len(index) - count)))


def _explained(mixture: Mixture, data: Chunk) -> Floats:
    """(rows,) from 1 on an expert to near 0 for a row that fits none."""
    return np.exp(-mixture.experts.evaluate(data).fall.min(axis=0) / 4)


def _sources(mixture: Mixture, width: int) -> Ints:
    """A column that has been constant so far is an input of its own."""
    known = mixture.experts.mean.basis.inputs.sources
    known = np.pad(known, (0, width - len(known)), constant_values=-1)
    return np.where(known < 0, known.max(initial=0) + 1 + np.arange(width), known)


def _matched(overlap: Floats, old: Floats, new: Floats) -> tuple[Ints, Floats]:
    """Line the new domains up with the old: the old ones first, then any further ones.

    Returns the new domain that each starts from, and the responsibilities. An old domain that the search
    missed keeps its own responsibilities.
    """
    matched = matching(overlap)
    # A new function must not take the number of a missed domain just because both are left unmatched.
    missed = (matched < 0) | (overlap[np.arange(len(old)), matched] < RELATED * overlap.sum(axis=1))
    index = np.where(missed, overlap.argmax(axis=1), matched)
    index = np.concatenate([index, np.setdiff1d(np.arange(len(new)), index)])
    proba = new[index] * (1 - old[missed].sum(axis=0))
    proba[np.flatnonzero(missed)] = old[missed]
    return index, proba


def _restarted(fitter: Fitter, mixture: Mixture, proba: Floats, found: Run) -> Mixture:
    """Refit to these responsibilities, on a scale that may differ from the one that the search used."""
    ratio = found.mixture.experts.scale.unit / mixture.experts.scale.unit
    if mixture.experts.between is not None and mixture.experts.scale.kind == found.mixture.experts.scale.kind:
        mixture = mixture.with_experts(between=mixture.experts.between * ratio[..., None] ** 2)
    for _ in range(3):  # the first passes only set the noise, by which the last weighs the prior
        mixture = fitter.restart(mixture, proba[None], found.inlier[0])
    if mixture.experts.scale.kind == found.mixture.experts.scale.kind:
        return mixture
    return fitter.enriched().settle(mixture).mixture


def _with_old_terms(new: Surface, old: Surface, data: Chunk) -> Surface:
    """Blank means with the terms of both, since the archive shows detail that the pool is too small for.

    The old knots stay where they can serve, because then the archive loses nothing.
    """
    inputs = old.basis.inputs
    standard, slack = factors(inputs, data).standard.T, MARGIN / 3 * (inputs.high - inputs.low)
    covered = ((inputs.low - slack <= standard) & (standard <= inputs.high + slack)).all()
    keep = covered and len(_terms_in(old, new)) == len(new.basis.terms)
    base, other = (old, new) if keep else (new, old)
    terms = tuple(dict.fromkeys([*base.basis.terms, *_terms_in(base, other)]))
    return Surface.zeros(replace(base.basis, terms=terms), new.coef.shape[:-1])


def _terms_in(base: Surface, other: Surface) -> list[Term]:
    """Those of the other's terms that the base's inputs can form, under its numbers for them."""
    inputs = base.basis.inputs
    sources = dict(zip(other.basis.inputs.sources.tolist(), inputs.sources.tolist(), strict=False))
    terms = [tuple(sorted((sources.get(s, -1), band) for s, band in term)) for term in other.basis.terms]
    return [term for term in terms if all(s >= 0 for s, _ in term) and inputs.width(term)]


def _anchors(
    data: Chunk, mixture: Mixture, members: Floats, rng: np.random.Generator
) -> tuple[Chunk, Floats]:
    spread = inputs_like(mixture.experts.mean.basis.inputs, ANCHORS, rng)
    x = np.vstack([data.x, np.pad(spread, [(0, 0), (0, data.x.shape[1] - spread.shape[1])])])
    weight = np.pad(data.to_rows(members), [(0, 0), (0, ANCHORS)], constant_values=ANCHOR_WEIGHT)
    return Chunk.of(Rows(x, x[:, :0]), slice(None)), weight
