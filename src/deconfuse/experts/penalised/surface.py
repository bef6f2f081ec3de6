"""Penalised regression on a basis: the one model behind means, spreads and the gate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.penalised.basis import NARROW, Basis, Inputs, Term
from deconfuse.experts.penalised.splines import Spline

# Prior precisions, for standardised inputs and targets. The intercept's is fixed and wide.
INTERCEPT_PRECISION = 0.05
LEAST_PRECISION = 1e-4
# A term is off once its prior outweighs its data this many times. From there it can still come back.
OFF = 300.0
# Each band of an input is at least this much freer than the next rougher one. Otherwise a smooth band can
# switch off by chance, and rough ones then do its work, badly, between and beyond the rows.
LADDER = 4.0
# The prior left in an unpenalised fit, as a share of the data's precision: it settles collinear columns.
VANISHING = 1e-11
# Beyond this many bytes for each weighting, reading the products of all pairs takes longer than it saves.
PAIR_BYTES = 500_000


class Step(NamedTuple):
    surface: "Surface"
    cost: Floats  # (...) what the coefficients take off the log evidence
    freedom: Floats  # (..., terms) effective number of coefficients


@dataclass(frozen=True, eq=False)
class Surface:
    """A stack of functions on one basis, with a Gaussian prior on each term of each function."""

    basis: Basis
    coef: Floats  # (..., basis.size)
    precision: Floats  # (..., terms)
    proportional: bool = False  # whether a fit holds all domains to one shape, up to a level and a factor

    @classmethod
    def zeros(cls, basis: Basis, shape: tuple[int, ...]) -> "Surface":
        precision = np.full((*shape, 1), INTERCEPT_PRECISION)
        level = cls(replace(basis, terms=((),)), np.zeros((*shape, 1)), precision)
        return level.on(basis.terms)

    @property
    def constant(self) -> bool:
        return self.basis.size == 1

    def at(self, design: Floats) -> Floats:
        """(..., rows)"""
        flat = product(self.coef.reshape(-1, self.basis.size).astype(design.dtype), design.T)
        return flat.reshape(*self.coef.shape[:-1], len(design))

    def map(self, change: Callable[[Floats], Floats]) -> "Surface":
        return Surface(self.basis, change(self.coef), change(self.precision), self.proportional)

    def shifted(self, by: Floats | float) -> "Surface":
        coef = self.coef.copy()
        coef[..., 0] += by
        return Surface(self.basis, coef, self.precision, self.proportional)

    def on(self, terms: tuple[Term, ...], precision: Floats | float = 1.0) -> "Surface":
        """The same functions on other terms. New terms start at zero, with the given precision."""
        basis, shape = replace(self.basis, terms=terms), self.coef.shape[:-1]
        old = dict(zip(self.basis.terms, range(len(self.basis.terms)), strict=True))
        moved = Surface(basis, np.zeros((*shape, basis.size)), np.ones((*shape, len(terms))) * precision)
        for i, term in enumerate(terms):
            if term in old:
                start, to, width = self.basis.starts[old[term]], basis.starts[i], basis.widths[i]
                moved.coef[..., to : to + width] = self.coef[..., start : start + width]
                moved.precision[..., i] = self.precision[..., old[term]]
        return replace(moved, proportional=self.proportional)

    def state(self) -> dict[str, Any]:
        basis, inputs = self.basis, self.basis.inputs
        curved = sorted({source for term in basis.terms for source, band in term if band})
        return {
            "coef": self.coef,
            "precision": self.precision,
            "terms": [[list(factor) for factor in term] for term in basis.terms],
            "bounded": basis.bounded,
            "shared": list(basis.shared),
            "inputs": {name: getattr(inputs, name) for name in ("sources", "center", "unit", "low", "high")},
            "splines": {str(source): dict(vars(inputs.splines[source])) for source in curved},
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Surface":
        splines = {int(source): Spline(**spline) for source, spline in state["splines"].items()}
        terms = tuple(tuple((source, band) for source, band in term) for term in state["terms"])
        basis = Basis(
            Inputs(**state["inputs"], splines=splines), terms, state["bounded"], tuple(state["shared"])
        )
        return cls(basis, state["coef"], state["precision"])

    def by_term(self, columns: Floats) -> Floats:
        return np.add.reduceat(columns, self.basis.starts, axis=-1)

    def step(
        self,
        gram: Floats,
        gradient: Floats,
        tune: bool,
        penalised: bool = True,
        least: float = LEAST_PRECISION,
    ) -> Step:
        """Take a Newton step; with `tune`, also move each term's precision by MacKay's update."""
        widths, data = self.basis.widths, gram.diagonal(0, -2, -1)
        prior = self.precision.repeat(widths, axis=-1)
        if not penalised:  # the evidence is still that of priors that suit the coefficients
            prior[..., 1:] = 1 / np.maximum(self.coef**2, 1 / (data + 1))[..., 1:]
        # The intercept's prior counts in the evidence but pulls on nothing, so shifting y changes no fit.
        pull = prior * self.coef
        pull[..., 0] = 0
        charged, shrink = prior, pull
        if not penalised:
            prior, pull = VANISHING * (data.max(axis=-1, keepdims=True) + np.ones_like(prior)), 0 * pull
        hessian = gram.copy()
        hessian.reshape(*gram.shape[:-2], -1)[..., :: self.basis.size + 1] += prior
        root = inverse_root(hessian)
        coef: Floats = self.coef + ((root @ (gradient - pull)[..., None]).swapaxes(-1, -2) @ root)[..., 0, :]
        free = 1 - prior * np.einsum("...ij,...ij->...j", root, root)
        cost = 0.5 * (
            shrink * self.coef - np.minimum(np.log(charged * root.diagonal(0, -2, -1) ** 2), 0)
        ).sum(axis=-1)
        precision, freedom = self.precision, np.maximum(self.by_term(free), 1e-9)
        counted = freedom
        if len(tied := self.basis.tied):
            coef, information = _tie(coef, root, tied)
            cost -= (
                0.5 * (1 - 1 / coef.shape[1]) * np.log(information / charged[..., tied]).clip(0).sum(axis=-1)
            )
            free[..., tied] /= coef.shape[1]
            counted = self.by_term(free)
        if tune and penalised:
            most = OFF * (self.by_term(data) / widths + 1)
            squares = self.by_term(coef**2) + 1e-30
            precision = freedom / squares
            if (ladders := self.basis.ladders).size:
                real = ladders >= 0
                ordered = _ordered(freedom.take(ladders, -1) * real, squares.take(ladders, -1) * real)
                precision[..., ladders[real]] = ordered[..., real]
            precision = np.minimum(np.maximum(precision, least), most)
            precision[..., 0] = INTERCEPT_PRECISION
        return Step(Surface(self.basis, coef, precision, self.proportional), cost, counted)


def _ordered(freedom: Floats, squares: Floats) -> Floats:
    """MacKay's update for bands (..., roughest first) that must keep their order: isotonic regression."""
    rise, onward, barred = _rungs(freedom.shape[-1])
    # [j, k]: the precision that bands j to k would have together.
    told, sizes = (np.array([freedom, squares / rise]) @ onward).reshape(2, *freedom.shape, -1)
    highest = np.maximum.accumulate((told / (sizes + 1e-300))[..., ::-1], axis=-1)[..., ::-1]
    return (highest + barred).min(axis=-2) / rise


@cache
def _rungs(count: int) -> tuple[Floats, Floats, Floats]:
    """Each band's freedom against the roughest's, what sums bands j to k, and infinity where j is past k."""
    band, first, last = np.indices((count, count, count))
    onward = ((first <= band) & (band <= last)).reshape(count, -1).astype(float)
    return LADDER ** np.arange(count), onward, np.where(first[0] <= last[0], 0, np.inf)


def _tie(coef: Floats, root: Floats, tied: Ints) -> tuple[Floats, Floats]:
    """The likeliest coefficients (starts, domains, ...) that agree in some columns, and their precision."""
    covariance = root.swapaxes(-1, -2) @ root[..., tied]
    precision, own = np.linalg.inv(covariance[..., tied, :]), coef[..., tied, None]
    common = np.linalg.solve(
        precision.sum(axis=1, keepdims=True), (precision @ own).sum(axis=1, keepdims=True)
    )
    coef = coef + (covariance @ precision @ (common - own))[..., 0]
    coef[..., tied] = common[..., 0]
    return coef, np.diagonal(precision, axis1=-2, axis2=-1)


def times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def product(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`. BLAS first copies the matrix, which for two rows costs more than reading it twice."""
    return (rows[:, None] @ matrix)[:, 0] if len(rows) == 2 else rows @ matrix


def inverse_root(matrices: Floats) -> Floats:
    """The inverses of the lower Cholesky factors."""
    from scipy.linalg.lapack import dpotrf, dtrtri  # here, so that predicting does not load SciPy

    given = matrices.reshape(-1, *matrices.shape[-2:])
    roots = given.copy()
    for matrix, root in zip(given, roots, strict=True):
        # The transpose is the same matrix in LAPACK's memory order, so both calls work in place.
        if dpotrf(root.T, lower=0, overwrite_a=1)[1] and np.isfinite(matrix).all():
            # Rounding has made it indefinite. Adding to the diagonal only shortens the step.
            strengths = np.linalg.eigvalsh(matrix)
            root[:] = np.linalg.cholesky(
                matrix + (1e-12 * strengths[-1] + 3 * abs(strengths[0])) * np.eye(len(root))
            )
        dtrtri(root.T, lower=0, overwrite_c=1)
    return roots.reshape(matrices.shape)


def pairs_pay(design: Floats, weightings: int) -> bool:
    size = design.shape[1]
    return size <= NARROW and design.nbytes * (size + 1) / 2 <= PAIR_BYTES * weightings


def pair_products(design: Floats) -> Floats:
    """(pairs, rows): each column of a design times itself and each later one."""
    columns = np.ascontiguousarray(design.T)
    return np.concatenate([columns[i] * columns[i:] for i in range(len(columns))])


@cache
def _places(size: int) -> Ints:
    """(size, size): where each pair of columns lies among the `pair_products`."""
    places, (first, second) = np.empty((size, size), np.intp), np.triu_indices(size)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def gram(design: Floats, weight: Floats, products: Floats | None = None) -> Floats:
    """The weighted cross-products (..., size, size) of a design (rows, size), for weights (..., rows).

    For a narrow design, its `pair_products` make them one matrix product.
    """
    size = design.shape[1]
    flat = weight.reshape(-1, weight.shape[-1])
    if products is not None:
        grams = (flat @ products.T).astype(float).take(_places(size), axis=1)
    else:
        grams, design = np.empty((len(flat), size, size)), np.ascontiguousarray(design)
        # Most rows have no weight in most domains, and skipping them makes K domains cost about one.
        matters = flat > 1e-6 / len(design) * flat.sum(axis=1, keepdims=True)
        for out, root, keep in zip(grams, np.sqrt(flat), matters, strict=True):
            rows = keep.nonzero()[0]
            scaled = design.take(rows, axis=0)
            scaled *= root.take(rows)[:, None]
            out[:] = scaled.T @ scaled
    # Damping at the level of the rounding error keeps the matrices positive definite.
    grams.reshape(len(flat), -1)[:, :: size + 1] *= 1 + 50 * np.finfo(design.dtype).eps
    return grams.reshape(*weight.shape[:-1], size, size)
