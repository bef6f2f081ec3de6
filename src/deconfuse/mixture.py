"""Experts and their gate together: what a fitted model computes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from deconfuse.chunks import CHUNK_ROWS, Chunk, map_chunks
from deconfuse.experts.basis import Basis, Inputs, Term
from deconfuse.experts.penalised import Experts, Residuals, odds, values
from deconfuse.experts.scale import Scale
from deconfuse.experts.splines import Spline
from deconfuse.experts.surface import Surface
from deconfuse.rows import Floats, Ints, Rows

# A row fits no domain when it is as unlikely under each as a Gaussian residual of this many deviations.
OUTLYING = 4.0
# A term is in use where it moves the mean by this share of the noise, and by more than rounding does.
IN_USE = 0.2


class Posterior(NamedTuple):
    proba: Floats  # (rows, domains)
    log_likelihood: Floats  # (rows,) in the units of y; a group's total is spread evenly over its rows
    outlier_score: Floats  # (rows,) Gaussian deviations that are as unlikely, under the nearest domain
    fits_no_domain: np.ndarray  # (rows,)
    expected: Floats  # (rows, outputs) from the assigned domain
    offset: Floats  # (rows, domains, outputs) the intercept of the row's group, on the model's scale


class Expectation(NamedTuple):
    residuals: Residuals
    prior: Floats  # (starts, domains, groups or 1)
    proba: Floats  # (starts, domains, groups)
    log_likelihood: Floats  # (starts, groups), on the model's scale


@dataclass(frozen=True, eq=False)
class Mixture:
    """Solvers hold several starts in one mixture. The methods that take plain arrays read the first."""

    experts: Experts
    gate: Surface  # (starts, domains): the logits of the domains, from a group's mean inputs

    @property
    def n_domains(self) -> int:
        return self.gate.coef.shape[1]

    def starts(self, which: Ints | list[int]) -> "Mixture":
        return Mixture(self.experts.map(lambda a: a[which], shared=True), self.gate.map(lambda a: a[which]))

    def domains(self, which: Ints | list[int]) -> "Mixture":
        """`which` is (domains,), or (starts, domains) to choose for each start."""
        index = np.arange(len(self.gate.coef))[:, None], np.asarray(which)
        return Mixture(self.experts.map(lambda a: a[index], shared=False), self.gate.map(lambda a: a[index]))

    def log_prior(self, chunk: Chunk) -> Floats:
        logits = values(self.gate, chunk, by_group=True)
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - np.log(odds(logits).sum(axis=1, keepdims=True))

    def expect(self, chunk: Chunk, trust: Floats | None = None) -> Expectation:
        residuals, log_prior = self.experts.residuals(chunk, trust), self.log_prior(chunk)
        # Sum in log space: a group of 10,000 rows underflows a product.
        joint = residuals.log_likelihood + log_prior
        if chunk.known is not None:
            joint[:, (chunk.known >= 0) & (chunk.known != np.arange(self.n_domains)[:, None])] = -np.inf
        top = joint.max(axis=1, keepdims=True)
        proba = odds(joint - top)
        total = proba.sum(axis=1, keepdims=True)
        proba /= total
        return Expectation(residuals, odds(log_prior), proba, (top + np.log(total))[:, 0])

    def predict_all(self, x: Floats, offset: Floats | None = None) -> Floats:
        """(rows, domains, outputs), for groups with the given intercepts or else over all groups."""

        def predict(rows: slice) -> Floats:
            shift = None if offset is None else np.moveaxis(offset[rows], 0, -1)
            return self.experts.predict(Chunk.of(_inputs_only(x), rows), shift)[0].transpose(2, 0, 1)

        return np.concatenate([predict(slice(i, i + CHUNK_ROWS)) for i in range(0, len(x) or 1, CHUNK_ROWS)])

    def gate_proba(self, x: Floats, group: Ints | None = None) -> Floats:
        def gate(chunk: Chunk) -> list[Floats]:
            prior = np.exp(self.log_prior(chunk)[0]) * np.ones(len(chunk.weight))
            return [chunk.to_rows(prior).T]

        return _row_by_row(gate, _inputs_only(x, group))[0]

    def posterior(self, rows: Rows) -> Posterior:
        return Posterior(*_row_by_row(self._posterior, rows))

    def _posterior(self, chunk: Chunk) -> list[np.ndarray]:
        found, target = self.expect(chunk), self.experts.target(chunk)
        residuals, proba = found.residuals, chunk.to_rows(found.proba[0])
        log_likelihood = chunk.to_rows(found.log_likelihood[0] / chunk.mass) + target.log_slope.sum(axis=0)
        fall = self.experts.fall(residuals.residual**2 * residuals.precision)[0]
        score = np.sqrt(2 * fall.max(axis=1).min(axis=0))
        offset = np.zeros_like(fall) if residuals.offset is None else chunk.to_rows(residuals.offset[0])
        expected = self.experts.predict(chunk, offset)[0][proba.argmax(axis=0), :, np.arange(len(chunk))]
        return [proba.T, log_likelihood, score, score > OUTLYING, expected, offset.transpose(2, 0, 1)]

    def lines(self) -> tuple[Floats, Floats]:
        """Linear experts' intercepts (domains, outputs) and slopes (domains, outputs, columns).

        They are in the units of x and of y, or of the root or log of y where that is the scale.
        """
        mean, scale = self.experts.mean, self.experts.scale
        inputs, coef = mean.basis.inputs, mean.coef[0] * scale.unit
        columns = [column for ((source, _),) in mean.basis.terms[1:] for column in inputs.columns[source]]
        slopes = np.zeros((*coef.shape[:2], len(inputs.unit)))
        slopes[..., columns] = coef[..., 1:] / inputs.unit[columns]
        return coef[..., 0] + scale.center[:, 0] - slopes @ inputs.center, slopes

    def describe(self) -> dict[str, Any]:
        experts, basis = self.experts, self.experts.mean.basis
        noise = np.exp(0.5 * experts.log_variance.coef[0, ..., :1])
        sizes = np.sqrt(experts.mean.by_term(experts.mean.coef[0] ** 2))
        used = [[basis.terms[i] for i in np.flatnonzero(on) if i] for on in (sizes > IN_USE * noise).any(axis=1)]
        level = experts.mean.coef[0, ..., :1]
        spread = (experts.scale.mean(level + noise, 0 * noise) - experts.scale.mean(level - noise, 0 * noise)) / 2
        return {
            "scale": experts.scale.kind,
            "noise": "gaussian" if experts.tails is None else "student",
            "varying_spread": not experts.log_variance.constant,
            "gate": not self.gate.constant,
            "random_intercept": experts.between is not None,
            "inputs": [_columns_of(terms, basis.inputs) for terms in used],
            "shape": [_shape_of(terms, experts.scale) for terms in used],
            "spread": spread[..., 0].tolist(),
        }

    def surfaces(self) -> dict[str, Surface]:
        return {"mean": self.experts.mean, "log_variance": self.experts.log_variance, "gate": self.gate}

    def with_surface(self, name: str, surface: Surface) -> "Mixture":
        return replace(self, gate=surface) if name == "gate" else self.with_experts(**{name: surface})

    def with_experts(self, **changes: Any) -> "Mixture":
        return replace(self, experts=replace(self.experts, **changes))

    def state(self) -> dict[str, Any]:
        noise = {name: getattr(self.experts, name) for name in ("tails", "stray", "between")}
        surfaces = {name: _surface_state(surface) for name, surface in self.surfaces().items()}
        return {"scale": dict(vars(self.experts.scale)), "noise": noise, **surfaces}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Mixture":
        mean, log_variance, gate = (_surface_from(state[name]) for name in ("mean", "log_variance", "gate"))
        return cls(Experts(Scale(**state["scale"]), mean, log_variance, **state["noise"]), gate)


@dataclass(frozen=True)
class Solution:
    """What a solver returns."""

    mixture: Mixture
    converged: bool
    n_iter: int
    selection: list[dict[str, Any]] = field(default_factory=list)  # one entry for each K that was tried
    duplicates: list[tuple[int, int]] = field(default_factory=list)  # domains that do not conflict


def _inputs_only(x: Floats, group: Ints | None = None) -> Rows:
    return Rows(x, np.empty((len(x), 0)), group)


def _row_by_row(function: Callable[[Chunk], list[np.ndarray]], rows: Rows) -> list[np.ndarray]:
    """Apply a function chunk by chunk, and return its arrays in the order of the rows."""
    order: Any = slice(None) if rows.group is None else np.argsort(rows.group, kind="stable")
    parts = map_chunks(function, Chunk.of(rows, order).split(), remember=False)
    back: Any = order if rows.group is None else np.argsort(order)
    return [np.concatenate(arrays)[back] for arrays in zip(*parts, strict=True)]


def _columns_of(terms: list[Term], inputs: Inputs) -> list[int]:
    return np.flatnonzero(np.isin(inputs.sources, [source for term in terms for source, _ in term])).tolist()


def _shape_of(terms: list[Term], scale: Scale) -> str:
    if not terms:
        return "constant"
    straight = scale.kind == "identity" and all(len(term) == 1 and term[0][1] == 0 for term in terms)
    return "line" if straight else "curve"


def _surface_state(surface: Surface) -> dict[str, Any]:
    basis, inputs = surface.basis, surface.basis.inputs
    curved = sorted({source for term in basis.terms for source, band in term if band})
    return {
        "coef": surface.coef,
        "precision": surface.precision,
        "terms": [[list(factor) for factor in term] for term in basis.terms],
        "bounded": basis.bounded,
        "inputs": {name: getattr(inputs, name) for name in ("sources", "center", "unit", "low", "high")},
        "splines": {str(source): dict(vars(inputs.splines[source])) for source in curved},
    }


def _surface_from(state: dict[str, Any]) -> Surface:
    splines = {int(source): Spline(**spline) for source, spline in state["splines"].items()}
    terms = tuple(tuple((source, band) for source, band in term) for term in state["terms"])
    basis = Basis(Inputs(**state["inputs"], splines=splines), terms, state["bounded"])
    return Surface(basis, state["coef"], state["precision"])
