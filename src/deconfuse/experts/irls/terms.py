"""Choosing the terms of a surface: add what the residuals ask for, and drop what nothing uses."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations, product

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.statistics import slopes
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Factor, Factors, Term
from deconfuse.experts.penalised.experts import factors
from deconfuse.experts.penalised.splines import BANDS
from deconfuse.experts.penalised.surface import Surface

# The most inputs in one term, and the most columns, of each surface. A pass costs the square of the columns.
ORDER = {"mean": 3, "log_variance": 1, "gate": 2}
COLUMNS = {"mean": 400, "log_variance": 40, "gate": 60}
# The roughest band of each. A spread that follows every wiggle lets an expert pick up stray rows in patches.
ROUGHEST = {"mean": len(BANDS), "log_variance": 4, "gate": 6}
# Interactions are sought among this many inputs, the strongest first.
PARTNERS = 12
# The log evidence that a term must bring, beyond the log of the number of terms that were tried.
GAIN = {"mean": 0.0, "log_variance": 4.0, "gate": 3.0}
# The log evidence that a term must still bring at the end.
KEEP = 3.0


def revise(chunk: Chunk, mixture: Mixture, names: tuple[str, ...], columns: int) -> Mixture:
    """One round of adding and dropping terms. Returns `mixture` itself where nothing changes.

    The means get up to so many `columns` beyond their straight lines.
    """
    if not names:
        return mixture
    found, revised = mixture.expect(chunk), mixture
    for name in names:
        gradient, curvature = slopes(name, chunk, mixture, found)
        old = mixture.surfaces()[name]
        most = len(old.basis.inputs.sources) + columns if name == "mean" else COLUMNS[name]
        surface = _revised(chunk, name, old, gradient[0], curvature[0], most)
        if surface.basis.terms != old.basis.terms:
            revised = revised.with_surface(name, surface)
    return revised


def thinned(surface: Surface) -> Surface:
    """Without the terms that earlier, wrong assignments asked for, and that now only fit noise."""
    basis = surface.basis
    # At MacKay's fixed point, this is the share of a term's coefficients that the data determine.
    determined = (surface.precision * surface.by_term(surface.coef**2) / basis.widths).clip(0, 1 - 1e-9)
    gains = 0.5 * basis.widths * (determined / (1 - determined) + np.log1p(-determined))
    gains = _best_output(gains.reshape(gains.shape[1], -1, len(basis.terms)))
    return surface.on(
        _with_smoother([t for t, gain in zip(basis.terms, gains, strict=True) if not t or gain > KEEP])
    )


def _best_output(gains: Floats) -> Floats:
    """From (domains, outputs, ...). Summed over many outputs, chance gains would let every term in."""
    return gains.sum(axis=0).max(axis=0) - np.log(gains.shape[1])


def _with_smoother(terms: list[Term]) -> tuple[Term, ...]:
    """A rough band comes with all the smoother ones, or it would do their work badly."""
    return tuple(dict.fromkeys(terms + [low for term in terms for low in _smoother(term)]))


@lru_cache(4096)
def _smoother(term: Term) -> tuple[Term, ...]:
    return tuple(product(*([(source, b) for b in range(band + 1)] for source, band in term)))


def completed(surface: Surface) -> Surface:
    """With every band of each curved input, where there is room: exact data are worth interpolating."""
    basis = surface.basis
    curved = sorted({source for term in basis.terms for source, band in term if band})
    bands = [((source, band),) for source in curved for band in range(len(BANDS))]
    full = surface.on(tuple(dict.fromkeys([*basis.terms, *filter(basis.inputs.width, bands)])), 1e4)
    return full if full.basis.size <= COLUMNS["mean"] / 2 else surface


def _revised(
    chunk: Chunk, name: str, surface: Surface, gradient: Floats, curvature: Floats, most: int
) -> Surface:
    basis, shape = surface.basis, surface.coef.shape[1:-1]
    source = factors(basis.inputs, chunk, name == "gate")
    gradient, curvature = (a.reshape(-1, a.shape[-1]) for a in np.broadcast_arrays(gradient, curvature))
    total = curvature.sum(axis=1) + 1e-9
    both = np.concatenate([gradient - curvature * (gradient.sum(axis=1) / total)[:, None], curvature])
    # Terms whose prior outweighs the data in every domain are off.
    strength = (total[:, None] / surface.precision.reshape(len(total), -1)).max(axis=0)
    kept = {term: s for term, s in zip(basis.terms, strength, strict=True) if s > 1 or not term}
    width, present = basis.inputs.width, set(basis.terms)
    candidates = [
        term
        for term in _neighbours(kept, basis.inputs.columns, ORDER[name])
        if term not in present
        and 0 < width(term) < most
        and all(band <= ROUGHEST[name] and (len(term) == 1 or s not in basis.shared) for s, band in term)
    ]
    gains: dict[Term, float] = {}
    precisions: dict[Term, Floats] = {}
    if candidates:
        candidates, pull, level, squares = _sums(source, candidates, basis.bounded, both)
        widths = np.array([width(term) for term in candidates])
        information = np.maximum(squares - level * level / total[:, None], 1e-4 * squares + 1e-9)
        excess, information = (
            np.add.reduceat([pull * pull / information, information], widths.cumsum() - widths, -1) / widths
        )
        excess = excess.clip(1.001)
        each = _best_output((0.5 * widths * (excess - 1 - np.log(excess))).reshape(shape[0], -1, len(widths)))
        gains = dict(zip(candidates, each.tolist(), strict=True))
        precisions = dict(zip(candidates, ((information + 1) / (excess - 0.9)).T, strict=True))
    size = sum(map(basis.inputs.width, kept))
    room, needed = min(most - size, max(size, 24)), GAIN[name] + np.log(len(candidates) + 2)
    terms = list(kept)
    for term in sorted(gains, key=lambda term: -gains[term]):
        if gains[term] <= needed:
            break
        new = [low for low in _with_smoother([term]) if low not in terms]
        added = sum(map(width, new))
        if added <= room or (len(terms) == len(kept) and size + added <= most):
            terms += new
            room -= added
    terms = list(_with_smoother(terms))
    if tuple(terms) == basis.terms:
        return surface
    precision = np.stack([precisions.get(term, np.ones(len(total))) for term in terms], axis=-1)
    return surface.on(tuple(terms), precision.reshape(*shape, -1))


def _sums(
    source: Factors, terms: list[Term], bounded: bool, both: Floats
) -> tuple[list[Term], Floats, Floats, Floats]:
    """The terms in a new order, and for their columns the sums of gradient, curvature and its square.

    `both` holds the gradients and then the curvatures. Each term's widest factor comes in by a matrix
    product, so that no product of factors is ever formed for all rows.
    """
    by_rest: dict[Term, list[tuple[Term, Factor]]] = {}
    for term in terms:
        *others, widest = sorted(term, key=lambda factor: source.inputs.width((factor,)))
        by_rest.setdefault(tuple(others), []).append((term, widest))
    count, found = len(both) // 2, []
    for rest, own in by_rest.items():
        left, right = source.term(rest, bounded), np.concatenate([source.factor(*f, bounded) for _, f in own])
        weighted = left[:, None] * both
        plain = right @ weighted.reshape(-1, both.shape[1]).T
        squares = (
            np.square(right, out=right) @ (weighted[:, count:] * left[:, None]).reshape(-1, both.shape[1]).T
        )
        found.append(np.hstack([plain.reshape(-1, 2 * count), squares.reshape(-1, count)]))
    pull, level, squares = np.concatenate(found).T.reshape(3, count, -1)
    return [term for own in by_rest.values() for term, _ in own], pull, level, squares


def _neighbours(active: dict[Term, float], sources: Iterable[int], order: int) -> list[Term]:
    """Terms one step rougher than an active one, or with one more input."""
    strength = dict.fromkeys(sources, 0.0)
    for term, amount in active.items():
        for source, _ in term:
            strength[source] += amount
    partners = sorted(strength, key=lambda source: -strength[source])[:PARTNERS]
    found: set[Term] = {((source, band),) for source in strength for band in (0, 1)}
    found |= {((source, band),) for source in partners for band in (2, 3)}
    for size in range(2, order + 1):
        among = partners if size == 2 else partners[:4]
        found |= {tuple((source, 0) for source in sorted(some)) for some in combinations(among, size)}
    for term in active:
        bands = dict(term)
        for source in {*bands, *(partners[: PARTNERS if len(term) < 2 else 4] if len(term) < order else ())}:
            for step in (1, 2) if len(term) == 1 and source in bands else (1,):
                found.add(tuple(sorted({**bands, source: bands.get(source, -1) + step}.items())))
    return sorted(found)
