"""The columns on which experts, their spread and the gate are linear."""

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby, zip_longest

import numpy as np

from deconfuse.core.moments import moments
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.penalised.splines import BANDS, Spline

# An input that varies by less than this share of its size varies by rounding alone.
CONSTANT = 1e-13
# For this few rows, all of an input's curves cost no more than one band.
FEW_ROWS = 64
# Up to this many columns, the products of all pairs are few enough to keep.
NARROW = 21
# Standardised inputs are cut here, so that the square of a product of three is finite.
FARTHEST = 1e30

Factor = tuple[int, int]  # an input and one of its bands
Term = tuple[Factor, ...]  # the product of factors of different inputs; () is the intercept


@dataclass(frozen=True, eq=False)
class Inputs:
    """How encoded columns become factors."""

    sources: Ints  # (columns,) the input that each column belongs to; -1 for a constant column
    center: Floats
    unit: Floats
    low: Floats
    high: Floats
    splines: dict[int, Spline]

    @classmethod
    def fit(cls, x: Floats, weight: Floats, sources: Ints, curved: bool) -> "Inputs":
        """Columns whose source is -1 are left out."""
        x = np.asfortranarray(x)  # reducing a narrow array down its rows is slow
        center, unit = moments(x, weight)
        varies = (unit > CONSTANT * np.abs(center)) & (sources >= 0)
        unit = np.where(varies, unit, 1.0)
        alone = varies & (np.bincount(sources + 1)[sources + 1] == 1)
        splines = {}
        for column in np.flatnonzero(alone & curved):
            # Rounded so that values which differ by arithmetic alone share a knot.
            distinct = np.unique(((x[:, column] - center[column]) / unit[column]).astype(np.float32).round(5))
            if len(distinct) > 2:
                splines[int(sources[column])] = Spline.fit(distinct.astype(float))
        low, high = ((edge(x, axis=0) - center) / unit for edge in (np.min, np.max))
        return cls(np.where(varies, sources, -1), center, unit, low, high, splines)

    @cached_property
    def columns(self) -> dict[int, Ints]:
        return {s: (self.sources == s).nonzero()[0] for s in sorted(set(self.sources.tolist()) - {-1})}

    @cached_property
    def _widths(self) -> dict[Term, int]:
        return {}

    def width(self, term: Term) -> int:
        if term not in self._widths:
            self._widths[term] = self._width(term)
        return self._widths[term]

    def _width(self, term: Term) -> int:
        width = 1
        for source, band in term:
            if band == 0:
                width *= len(self.columns[source])
            elif source in self.splines and band < len(BANDS):
                width *= len(range(len(self.splines[source].pieces))[BANDS[band - 1] : BANDS[band]])
            else:
                return 0
        return width


class Factors:
    """The factors of some rows, each computed when it is first needed."""

    def __init__(self, inputs: Inputs, x: Floats, dtype: type = np.float64) -> None:
        self.inputs = inputs
        # Columns past those of training belong to a gate that was added later.
        centred = np.subtract(x.T[: len(inputs.center)], inputs.center[:, None], order="C")
        centred *= 1 / inputs.unit[:, None]  # before the cast: single precision may hold neither
        self.standard: Floats = centred.clip(-FARTHEST, FARTHEST, out=np.empty(centred.shape, dtype))
        self.places: dict[int, tuple[Ints, Floats]] = {}
        self.known: dict[Factor, Floats] = {}

    def lines(self, columns: Ints, bounded: bool) -> Floats:
        lines = self.standard.take(columns, axis=0)
        if bounded:
            lines.clip(self.inputs.low[columns, None], self.inputs.high[columns, None], out=lines)
        return lines

    def factor(self, source: int, band: int, bounded: bool) -> Floats:
        columns = self.inputs.columns[source]
        if band == 0:
            return self.lines(columns, bounded)
        curves, few = slice(*BANDS[band - 1 : band + 1]), self.standard.shape[1] <= FEW_ROWS
        key = source, 0 if few else band
        if key not in self.known:
            spline = self.inputs.splines[source]
            if source not in self.places:
                self.places[source] = spline.locate(self.standard[columns[0]])
            self.known[key] = spline.at(*self.places[source], slice(None) if few else curves)
        return self.known[key][curves] if few else self.known[key]

    def term(self, term: Term, bounded: bool) -> Floats:
        """(width, rows)"""
        if not term:
            return np.ones((1, self.standard.shape[1]), self.standard.dtype)
        factors = [self.factor(*factor, bounded) for factor in term]
        return reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1), factors)


@dataclass(frozen=True, eq=False)
class Basis:
    inputs: Inputs
    terms: tuple[Term, ...] = ((),)  # the intercept comes first
    bounded: bool = False  # whether straight lines, too, level off outside the training range
    shared: tuple[int, ...] = ()  # the inputs whose effect is the same in all domains

    @cached_property
    def widths(self) -> Ints:
        return np.array([self.inputs.width(term) for term in self.terms])

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.widths) - self.widths

    @cached_property
    def size(self) -> int:
        return int(self.widths.sum())

    @cached_property
    def ladders(self) -> Ints:
        """(inputs, bands): the places among the terms of an input's own bands, the roughest first.

        Only inputs with several have a row, and -1 fills it up.
        """
        alone = sorted(((*term[0], i) for i, term in enumerate(self.terms) if len(term) == 1), reverse=True)
        ladders = [[i for *_, i in bands] for _, bands in groupby(alone, key=lambda band: band[0])]
        ladders = [ladder for ladder in ladders if len(ladder) > 1]
        return np.array(list(zip_longest(*ladders, fillvalue=-1)), np.intp).T

    @cached_property
    def tied(self) -> Ints:
        """The columns whose coefficients all domains share."""
        shared = [bool(term) and term[0][0] in self.shared for term in self.terms]
        return np.flatnonzero(np.repeat(shared, self.widths))

    def to_units(self) -> Floats:
        """(1 + encoded columns, size): from the coefficients of straight lines to intercept and slopes."""
        inputs = self.inputs
        columns = [column for ((source, _),) in self.terms[1:] for column in inputs.columns[source]]
        slopes = np.zeros((len(inputs.unit), self.size))
        slopes[columns, np.arange(1, self.size)] = 1 / inputs.unit[columns]
        return np.vstack([np.eye(1, self.size) - inputs.center @ slopes, slopes])

    @cached_property
    def _blocks(self) -> list[Term | Ints]:
        """The terms, with each run of straight lines as its columns, which are taken in one go."""
        blocks: list[Term | Ints] = []
        for straight, run in groupby(self.terms, key=lambda term: len(term) == 1 and term[0][1] == 0):
            terms = list(run)
            blocks += [np.concatenate([self.inputs.columns[t[0][0]] for t in terms])] if straight else terms
        return blocks

    def design(self, factors: Factors) -> Floats:
        """(rows, size)"""
        blocks = [
            factors.term(block, self.bounded)
            if isinstance(block, tuple)
            else factors.lines(block, self.bounded)
            for block in self._blocks
        ]
        columns = np.concatenate(blocks)
        # Wide designs are mostly read by rows, and narrow ones by columns.
        return columns.T if len(columns) <= NARROW else columns.T.copy()
