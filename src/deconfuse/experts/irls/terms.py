"""Choosing the terms of a surface: add what the residuals ask for, and drop what nothing uses."""

from collections.abc import Iterable
from itertools import combinations, product

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.statistics import slopes
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Term
from deconfuse.experts.penalised.experts import factors
from deconfuse.experts.penalised.splines import BANDS
from deconfuse.experts.penalised.surface import Surface

# The most inputs in one term, and the most columns, of each surface. A pass costs the square of the columns.
ORDER = {"mean": 3, "log_variance": 1, "gate": 2}
COLUMNS = {"mean": 400, "log_variance": 40, "gate": 60}
# While domains are still being sought, means get this many columns beyond their straight lines.
SEARCH_COLUMNS = 160
# The roughest band of each. A spread that follows every wiggle lets an expert pick up stray rows in patches.
ROUGHEST = {"mean": len(BANDS), "log_variance": 4, "gate": 6}
# Interactions are sought among this many inputs, the strongest first.
PARTNERS = 12
# The log evidence that a term must bring, beyond the log of the number of terms that were tried.
GAIN = {"mean": 0.0, "log_variance": 4.0, "gate": 3.0}
# The log evidence that a term must still bring at the end.
KEEP = 3.0


def revise(chunk: Chunk, mixture: Mixture, names: tuple[str, ...], searching: bool) -> Mixture:
    """One round of adding and dropping terms. Returns `mixture` itself where nothing changes."""
    if not names:
        return mixture
    found, revised = mixture.expect(chunk), mixture
    for name in names:
        gradient, curvature = slopes(name, chunk, mixture, found)
        old = mixture.surfaces()[name]
        most = COLUMNS[name]
        if name == "mean":
            most = len(old.basis.inputs.sources) + (SEARCH_COLUMNS if searching else most)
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
    below = [
        low for term in terms for low in product(*([(s, b) for b in range(band + 1)] for s, band in term))
    ]
    return tuple(dict.fromkeys(terms + below))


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
    both = np.concatenate([gradient - curvature * (gradient.sum(axis=1) / total)[:, None], curvature]).T
    # Terms whose prior outweighs the data in every domain are off.
    strength = (total[:, None] / surface.precision.reshape(len(total), -1)).max(axis=0)
    kept = {term: s for term, s in zip(basis.terms, strength, strict=True) if s > 1 or not term}
    candidates = [
        term for term in _neighbours(kept, basis.inputs.columns, ORDER[name]) if basis.inputs.width(term)
    ]
    candidates = [t for t in candidates if t not in basis.terms and basis.inputs.width(t) < most]
    candidates = [term for term in candidates if all(band <= ROUGHEST[name] for _, band in term)]
    candidates = [t for t in candidates if len(t) == 1 or not any(s in basis.shared for s, _ in t)]
    gains, precisions = {}, {}
    for term in candidates:
        columns = source.term(term, basis.bounded)
        pull, level = np.split(columns @ both, 2, axis=1)
        squares = (columns * columns) @ both[:, len(total) :]
        information = (squares - level * level / total).clip(1e-4 * squares + 1e-9)
        excess = (pull * pull / information).mean(axis=0).clip(1.001)
        gains[term] = _best_output(0.5 * len(columns) * (excess - 1 - np.log(excess)).reshape(shape[0], -1))
        precisions[term] = (information.mean(axis=0) + 1) / (excess - 0.9)
    size = sum(map(basis.inputs.width, kept))
    room, needed = min(most - size, max(size, 24)), GAIN[name] + np.log(len(candidates) + 2)
    terms = list(kept)
    for term in sorted(gains, key=lambda term: -gains[term]):
        if gains[term] <= needed:
            break
        new = [low for low in _with_smoother([term]) if low not in terms]
        width = sum(map(basis.inputs.width, new))
        if width <= room or (len(terms) == len(kept) and size + width <= most):
            terms += new
            room -= width
    terms = list(_with_smoother(terms))
    precision = np.stack([precisions.get(term, np.ones(len(total))) for term in terms], axis=-1)
    return surface.on(tuple(terms), precision.reshape(*shape, -1))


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
