"""The terms of a score, and the coordinates in which they are fitted."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.items import expert_sources
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import Settings
from deconfuse.experts.choices.likelihood import Comparisons
from deconfuse.experts.penalised.basis import Basis, Factors, Inputs, Term

# A choice tells about one bit, too little for the rougher bands of a curve.
CURVE_BANDS = 3
# With more columns than this, as in an embedding, scores are straight lines, and always penalised.
WIDE = 64
# Products of two inputs are offered while there are at most this many columns of them, the narrowest first.
PRODUCT_COLUMNS = 100
# An axis with less of its block's variance than this is rounding error.
RANK_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Axes:
    """Terms come in blocks with one prior variance. Each is rotated to its principal axes within items.

    The curvature of the likelihood is then nearly diagonal, so no step needs a matrix of all coefficients.
    """

    basis: Basis
    rotation: Floats  # (basis.size, axes)
    block: Ints  # (axes,) rising
    straight: np.ndarray  # (axes,) whether it is of straight lines, which are never switched off
    shared: np.ndarray  # whether all domains have one coefficient
    random: np.ndarray  # whether groups may have their own

    @classmethod
    def fit(cls, data: Chunk, sources: Ints, settings: Settings) -> "Axes":
        pairs, seen = Comparisons.of(data), expert_sources(sources, settings.gate_only)
        curved = settings.expert == "smooth" and (seen >= 0).sum() <= WIDE
        inputs = Inputs.fit(data.x, data.copies, seen, curved)
        differs = np.count_nonzero(pairs.diffs(data.x), axis=0)
        own = [source for source, columns in inputs.columns.items() if differs[columns].any()]
        shared = set(sources[list(settings.shared)].tolist())
        named = settings.random_effects if isinstance(settings.random_effects, tuple) else None
        random = set(own) if named is None else set(sources[list(named)].tolist())
        others = _curves(inputs, own) + _products(inputs, own) if curved else []
        basis = Basis(inputs, ((), *(((source, 0),) for source in own), *others))

        blocks: dict[tuple[Term, bool, bool], list[int]] = {}
        for term, start, width in list(zip(basis.terms, basis.starts, basis.widths, strict=True))[1:]:
            line, tied = term not in others, any(source in shared for source, _ in term)
            key = () if line else term, tied, line and term[0][0] in random
            blocks.setdefault(key, []).extend(range(start, start + width))
        diffs = pairs.diffs(basis.design(Factors(inputs, data.x)))
        weight = pairs.weight * data.weight[pairs.group]
        rotations = [_principal(diffs, weight / weight.sum(), columns) for columns in blocks.values()]
        block = np.repeat(np.arange(len(rotations)), [rotation.shape[1] for rotation in rotations])
        kinds = np.array([(not term, *rest) for term, *rest in blocks], bool).reshape(-1, 3)[block]
        return cls(basis, np.hstack([np.empty((basis.size, 0)), *rotations]), block, *kinds.T)

    def __len__(self) -> int:
        return len(self.block)

    def diffs(self, chunk: Chunk) -> Floats:
        """(comparisons, axes)"""
        design = self.basis.design(Factors(self.basis.inputs, chunk.x, chunk.dtype))
        return Comparisons.of(chunk).diffs(design) @ self.rotation.astype(chunk.dtype)


def _curves(inputs: Inputs, own: list[int]) -> list[Term]:
    terms: list[Term] = [((source, band),) for source in own for band in range(1, CURVE_BANDS + 1)]
    return [term for term in terms if inputs.width(term)]


def _products(inputs: Inputs, own: list[int]) -> list[Term]:
    """An input that is the same for all options, such as the chooser's age, can act only through these."""
    terms: list[Term] = [((a, 0), (b, 0)) for a, b in combinations(inputs.columns, 2) if a in own or b in own]
    widths = np.array([inputs.width(term) for term in terms])
    # Of equally wide products all are taken or none, so that the order of the columns does not matter.
    return [
        t for t, width in zip(terms, widths, strict=True) if widths[widths <= width].sum() <= PRODUCT_COLUMNS
    ]


def _principal(diffs: Floats, weight: Floats, columns: list[int]) -> Floats:
    """(size, axes), scaled so that coefficients of variance 1 give differences of variance 1."""
    own = diffs[:, columns] * np.sqrt(weight)[:, None]
    unit = np.linalg.norm(own, axis=0)
    scale = np.divide(1, unit, out=np.zeros_like(unit), where=unit > RANK_TOLERANCE)
    strength, axes = np.linalg.eigh(own.T @ own * np.outer(scale, scale))
    axes = axes[:, strength > RANK_TOLERANCE * max(strength[-1], 1)]
    rotation = np.zeros((diffs.shape[1], axes.shape[1]))
    rotation[columns] = scale[:, None] * axes / np.sqrt(len(columns))
    return rotation
