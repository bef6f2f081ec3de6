"""Experts and their gate together: what a fitted model computes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from deconfuse.core.chunks import CHUNK_ROWS, Chunk, map_chunks
from deconfuse.core.numbering import pairs_in
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.timelines import time_order, timeline
from deconfuse.experts.chain.correlation import Following, following, staying_gain
from deconfuse.experts.chain.markov import Chain, Edge, Lattice
from deconfuse.experts.membership import NEGLIGIBLE, bayes, odds
from deconfuse.experts.penalised.basis import Basis, Inputs
from deconfuse.experts.penalised.experts import Experts, Residuals, values
from deconfuse.experts.penalised.surface import Surface
from deconfuse.experts.penalised.uncertainty import Uncertainty, interval
from deconfuse.experts.protocol import (
    AnyExperts,
    Assigner,
    from_named_state,
    named_state,
)

if TYPE_CHECKING:
    import typing_extensions

    # A plain `Mixture` holds penalised experts; `Mixture[Any]` holds any kind.
    E = typing_extensions.TypeVar("E", bound=AnyExperts, default=Experts)
else:
    E = TypeVar("E")

# A row fits no domain when it is as unlikely under each as a Gaussian residual of this many deviations.
OUTLYING = 4.0
INTERRUPTED = "Interrupted: this is the best fit so far, and its number of domains is not final."


class Posterior(NamedTuple):
    domain: Ints  # (rows,) the likeliest
    proba: Floats  # (rows, domains)
    log_likelihood: Floats  # (rows,) in the units of y; a group's total is spread evenly over its rows
    outlier_score: Floats  # (rows,) Gaussian deviations that are as unlikely, under the nearest domain
    fits_no_domain: np.ndarray  # (rows,)
    expected: Floats  # (rows, outputs or classes) from the assigned domain
    offset: Floats  # (rows, domains, outputs x effects) the random effects of the row's group, if any


class Expectation(NamedTuple):
    residuals: Residuals
    prior: Floats  # (starts, domains, groups or 1)
    proba: Floats  # (starts, domains, groups)
    log_likelihood: Floats  # (starts, groups), on the model's scale


@dataclass(frozen=True, eq=False)
class Mixture(Generic[E]):
    """Solvers hold several starts in one mixture. The methods that take plain arrays read the first."""

    experts: E
    gate: Surface  # (starts, domains): the logits of the domains, from a group's mean inputs
    assigner: Assigner | None = None  # None is Bayes' rule
    uncertainty: Uncertainty | None = None
    support: Floats | None = None  # (2, outputs) the bounds of the targets, beside those of a family
    rare: Floats | None = None  # (domains, classes) the shares of labels that only a domain's rows have
    chain: Chain | None = None  # where the rows have an order, and groups are sequences

    @property
    def n_domains(self) -> int:
        return self.gate.coef.shape[1]

    @property
    def persistent(self) -> bool:
        """Whether a row's domain or noise depends on the rows before it."""
        return self.chain is not None and self.chain.moves is not None

    def starts(self, which: Ints | list[int]) -> "Mixture[E]":
        return Mixture(self.experts.map(lambda a: a[which], shared=True), self.gate.map(lambda a: a[which]))

    def domains(self, which: Ints | list[int]) -> "Mixture[E]":
        """`which` is (domains,), or (starts, domains) to choose for each start."""
        index = np.arange(len(self.gate.coef))[:, None], np.asarray(which)
        experts, gate = self.experts.map(lambda a: a[index], shared=False), self.gate.map(lambda a: a[index])
        return Mixture(experts, gate, chain=self.chain and self.chain.domains(index[1]))

    def log_prior(self, chunk: Chunk) -> Floats:
        logits = values(self.gate, chunk, by_group=True)
        logits = logits - logits.max(axis=1, keepdims=True)
        return logits - np.log(odds(logits).sum(axis=1, keepdims=True))

    def expect(self: "Mixture[Experts]", chunk: Chunk, trust: Floats | None = None) -> Expectation:
        if self.persistent and chunk.clock is not None:
            return self.expect_along(chunk)[0]
        residuals, log_prior = self.experts.residuals(chunk, trust), self.log_prior(chunk)
        return Expectation(residuals, odds(log_prior), *bayes(residuals.log_likelihood + log_prior, chunk))

    def expect_along(
        self: "Mixture[Experts]", chunk: Chunk
    ) -> tuple[Expectation, Lattice, Residuals, Following | None]:
        """On a timeline. Also how each row sits when it is alone, and after a row of its own domain."""
        assert self.chain is not None
        fresh = self.experts.residuals(chunk)
        after = None if self.chain.correlation is None else following(self.chain, self.experts, chunk, fresh)
        lattice = Lattice(self.chain, chunk, fresh.log_likelihood[0], after and after.rows.log_likelihood[0])
        proba = np.where(lattice.smoothed > np.exp(-NEGLIGIBLE), lattice.smoothed, 0).astype(chunk.dtype)
        own = proba[None], (lattice.log_likelihood / chunk.weight)[None]
        return (
            Expectation(after.rows if after else fresh, odds(self.log_prior(chunk)), *own),
            lattice,
            fresh,
            after,
        )

    def lattice(self, chunk: Chunk, before: Edge | None = None) -> Lattice:
        """Of a timeline of any length, under any kind of experts."""
        chain, experts = self.chain, self.experts
        assert chain is not None

        def score(part: Chunk) -> Floats:
            return experts.evaluate(part).log_likelihood

        fresh = np.concatenate(map_chunks(score, chunk.split(), remember=False), axis=1)
        if chain.correlation is None or not isinstance(experts, Experts):
            return Lattice(chain, chunk, fresh, None, before)
        return Lattice(chain, chunk, fresh, fresh + staying_gain(chain, experts, chunk, before), before)

    def responsibilities(self, chunk: Chunk) -> Floats:
        """(domains, groups) by Bayes' rule."""
        return bayes(self.experts.evaluate(chunk).log_likelihood + self.log_prior(chunk), chunk)[0][0]

    def predict_all(self, x: Floats, offset: Floats | None = None) -> Floats:
        """(rows, domains, outputs), for groups with the given effects or else over all groups.

        Classifiers give (rows, domains, classes) probabilities.
        """

        def predict(rows: slice) -> Floats:
            shift = None if offset is None or not offset.size else np.moveaxis(offset[rows], 0, -1)
            return self._answers(Chunk.of(_inputs_only(x), rows), shift).transpose(2, 0, 1)

        parts = [predict(slice(i, i + CHUNK_ROWS)) for i in range(0, len(x) or 1, CHUNK_ROWS)]
        return self.within_support(np.concatenate(parts))

    def _answers(self, chunk: Chunk, offset: Floats | None) -> Floats:
        answers = self.experts.predict(chunk, offset)[0]
        if self.rare is None:
            return answers
        return answers * (1 - self.rare.sum(axis=1))[:, None, None] + self.rare[..., None]

    def within_support(self, answers: Floats) -> Floats:
        """Of shape (..., outputs)."""
        return answers if self._bounds is None else answers.clip(*self._bounds)

    @cached_property
    def _bounds(self) -> tuple[Floats, Floats] | None:
        return None if self.support is None or np.isinf(self.support).all() else tuple(self.support)

    def intervals(self: "Mixture[Experts]", x: Floats, level: float, ends: Floats | None = None) -> Floats:
        """(rows, domains, outputs, 2): the bounds within which y lies with this probability.

        They widen beyond `ends` (domains, 2, columns), the least and greatest inputs of each domain's rows.
        """

        def bounds(chunk: Chunk) -> list[Floats]:
            assert self.uncertainty is not None
            found = interval(self.experts, self.uncertainty, chunk, level, ends, self._bounds)
            return [found.transpose(3, 1, 2, 0)]

        return _row_by_row(bounds, _inputs_only(x))[0]

    def gate_proba(self, x: Floats, group: Ints | None = None) -> Floats:
        group = None if self.chain else group
        if self.gate.constant or not len(x):
            shares = np.exp(self.gate.coef[0, :, 0] - self.gate.coef[0, :, 0].max())
            return np.tile(shares / shares.sum(), (len(x), 1))

        def gate(chunk: Chunk) -> list[Floats]:
            return [chunk.to_rows(np.exp(self.log_prior(chunk)[0])).T]

        return _row_by_row(gate, _inputs_only(x, group))[0]

    def posterior(self, rows: Rows) -> Posterior:
        if self.chain is None or not self.persistent or rows.order is None:
            return Posterior(*_row_by_row(self._posterior, replace(rows, group=None) if self.chain else rows))
        lattice = self.lattice(line := timeline(rows, order := time_order(rows), self.chain.unit))
        return self.placed(rows, order, lattice.smoothed, lattice.log_likelihood / line.weight)

    def placed(self, rows: Rows, order: Ints | slice, proba: Floats, log_likelihood: Floats) -> Posterior:
        """Of rows whose responsibilities (domains, rows) and log-likelihoods are given, in `order`."""
        back: Any = order if isinstance(order, slice) else np.argsort(order)
        proba, each = proba[:, back], log_likelihood[back]
        chunk = Chunk.of(replace(rows, group=None), slice(None))
        pieces = [slice(start, start + CHUNK_ROWS) for start in range(0, len(chunk), CHUNK_ROWS)]
        parts = [self._posterior(chunk.take(own), (proba[None, :, own], each[None, own])) for own in pieces]
        return Posterior(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def _posterior(self, chunk: Chunk, given: tuple[Floats, Floats] | None = None) -> list[np.ndarray]:
        scores = self.experts.evaluate(chunk)
        proba, total = given or bayes(scores.log_likelihood + self.log_prior(chunk)[:1], chunk)
        if self.assigner is not None:
            proba, _ = bayes(self.assigner.log_odds(self.experts, chunk)[None], chunk)
        domain = chunk.to_rows(_likeliest(proba[0]))
        proba, log_likelihood = chunk.to_rows(proba[0]), chunk.to_rows(total[0] / chunk.mass)
        misfit = scores.fall if scores.misfit is None else scores.misfit
        if scores.by_group and chunk.sizes is not None:
            misfit = misfit + chunk.to_rows(scores.log_likelihood.max(axis=0) - scores.log_likelihood)
        score = np.sqrt(2 * misfit.min(axis=0))
        answers = self._answers(chunk, scores.offset)
        expected = self.within_support(answers[domain, :, np.arange(len(chunk))])
        offset = np.empty((self.n_domains, 0, len(chunk))) if scores.offset is None else scores.offset
        return [domain, proba.T, log_likelihood, score, score > OUTLYING, expected, offset.transpose(2, 0, 1)]

    def lines(self: "Mixture[Experts]") -> tuple[Floats, Floats]:
        return self.experts.lines()

    def surfaces(self: "Mixture[Experts]") -> dict[str, Surface]:
        return {"mean": self.experts.mean, "log_variance": self.experts.log_variance, "gate": self.gate}

    def with_surface(self: "Mixture[Experts]", name: str, surface: Surface) -> "Mixture":
        return replace(self, gate=surface) if name == "gate" else self.with_experts(**{name: surface})

    def with_coefs(self: "Mixture[Experts]", *coefs: Floats) -> "Mixture":
        """One array for each of `surfaces`, in any shape."""
        pairs = zip(self.surfaces().values(), coefs, strict=True)
        mean, spread, gate = (Surface(s.basis, coef.reshape(s.coef.shape), s.precision) for s, coef in pairs)
        return replace(self, experts=replace(self.experts, mean=mean, log_variance=spread), gate=gate)

    def with_experts(self: "Mixture[Experts]", **changes: Any) -> "Mixture":
        return replace(self, experts=replace(self.experts, **changes))

    def state(self) -> dict[str, Any]:
        assigner = None if self.assigner is None else named_state(self.assigner)
        parts = {"assigner": assigner, "uncertainty": self.uncertainty and dict(vars(self.uncertainty))}
        return {
            "experts": named_state(self.experts),
            "gate": self.gate.state(),
            "support": self.support,
            "rare": self.rare,
            "chain": self.chain and self.chain.state(),
            **parts,
        }

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Mixture[Any]":
        assigner = state["assigner"] and from_named_state(state["assigner"])
        known = state["uncertainty"] and Uncertainty(**state["uncertainty"])
        experts, gate = from_named_state(state["experts"]), Surface.from_state(state["gate"])
        chain = Chain.from_state(state["chain"]) if state.get("chain") else None
        return Mixture(experts, gate, assigner, known, state.get("support"), state.get("rare"), chain)


class RunnerUp(NamedTuple):
    shares: list[float]  # falling
    mixture: Mixture[Any] | None  # in that order, where a fit of it is at hand


@dataclass(frozen=True)
class Solution:
    """What a solver returns."""

    mixture: Mixture[Any]
    converged: bool
    n_iter: int
    selection: list[dict[str, Any]] = field(default_factory=list)  # one entry for each K that was tried
    duplicates: list[tuple[int, int]] = field(default_factory=list)  # domains that do not conflict
    notices: tuple[str, ...] = ()  # what the user must know about the finding
    starts: tuple[int, int] = (0, 0)  # how many starts reached this fit, and how many were made
    runner_up: RunnerUp | None = None  # another number of domains that is plausible

    @property
    def interrupted(self) -> bool:
        return INTERRUPTED in self.notices

    def numbered(self, order: Ints) -> "Solution":
        """With the domains in this order."""
        old = self.mixture
        assigner, known = old.assigner and old.assigner.renumbered(order.tolist()), old.uncertainty
        mixture = replace(old.domains(order), assigner=assigner, uncertainty=known and known.domains(order))
        return replace(self, mixture=mixture, duplicates=pairs_in(order, self.duplicates))

    def uninterrupted(self) -> "Solution":
        """For a fit that is only a part of the work: Ctrl-C was meant to stop the whole."""
        if self.interrupted:
            raise KeyboardInterrupt
        return self


def constant_gate(shares: Floats) -> Surface:
    """A gate that reads no inputs, for shares (domains,) above 0."""
    nothing = Inputs.fit(np.empty((1, 0)), np.ones(1), np.empty(0, dtype=np.intp), curved=False)
    return Surface.zeros(Basis(nothing), (1, len(shares))).shifted(np.log(shares))


def _likeliest(proba: Floats) -> Ints:
    """As `argmax` down the domains, which is several times as slow on so short an axis."""
    from_last = np.arange(len(proba), dtype=np.int8)[::-1, None]
    return len(proba) - 1 - ((proba == proba.max(axis=0)) * from_last).max(axis=0).astype(np.intp)


def _inputs_only(x: Floats, group: Ints | None = None) -> Rows:
    return Rows(x, np.empty((len(x), 0)), group)


def _row_by_row(function: Callable[[Chunk], list[np.ndarray]], rows: Rows) -> list[np.ndarray]:
    """Apply a function chunk by chunk, and return its arrays in the order of the rows."""
    order: Any = rows.order_by_group()
    parts = map_chunks(function, Chunk.of(rows, order).split(), remember=False)
    back: Any = order if rows.group is None else np.argsort(order)
    return [np.concatenate(arrays)[back] for arrays in zip(*parts, strict=True)]
