"""Experts and their gate together: what a fitted model computes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from deconfuse.chunks import CHUNK_ROWS, Chunk, map_chunks
from deconfuse.experts.penalised import Experts, Residuals, odds, values
from deconfuse.experts.surface import Surface
from deconfuse.rows import Floats, Ints, Rows

# A row fits no domain when it is as unlikely under each as a Gaussian residual of this many deviations.
OUTLYING = 4.0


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
        return self.experts.lines()

    def describe(self) -> dict[str, Any]:
        return {**self.experts.describe(), "gate": not self.gate.constant}

    def surfaces(self) -> dict[str, Surface]:
        return {"mean": self.experts.mean, "log_variance": self.experts.log_variance, "gate": self.gate}

    def with_surface(self, name: str, surface: Surface) -> "Mixture":
        return replace(self, gate=surface) if name == "gate" else self.with_experts(**{name: surface})

    def with_experts(self, **changes: Any) -> "Mixture":
        return replace(self, experts=replace(self.experts, **changes))

    def state(self) -> dict[str, Any]:
        return {"experts": self.experts.state(), "gate": self.gate.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Mixture":
        return cls(Experts.from_state(state["experts"]), Surface.from_state(state["gate"]))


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
