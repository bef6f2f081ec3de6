"""What fitted experts say of options: their scores, and their probabilities within an item."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.choices.likelihood import (
    Comparisons,
    Nodes,
    groups_of,
    items_of,
    normalised,
    sum_matrix,
)
from deconfuse.experts.penalised.experts import design
from deconfuse.experts.penalised.surface import Surface
from deconfuse.experts.protocol import Description, Scores

# For the integral over a group's random factors, for each factor. More change a log loss by under 0.001.
POINTS = 32
POINTS_AT_ONCE = 16  # a group that is asked about may have very many rows


class Scorers(ABC):
    """Experts under which an option's odds of being chosen are the exponential of its score."""

    @abstractmethod
    def scores(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Each row's score (rows, domains), and its loadings (rows, factors) on a group's random factors."""

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        scores, loads = self.scores(chunk)
        shift = 0 if offset is None else np.einsum("nq,kqn->kn", loads, offset)
        return (scores.T + shift)[None, :, None]

    def evaluate(self, chunk: Chunk) -> Scores:
        log_likelihood, nodes, share = self._posterior(chunk)
        offset = chunk.to_rows(np.einsum("gqkr,gkr->kqg", nodes.values, share))
        scores, pairs = self.predict(chunk, offset)[0, :, 0].T, Comparisons.of(chunk)
        fall = np.zeros_like(scores)
        np.maximum.at(fall, pairs.chosen, pairs.diffs(scores))
        return Scores(log_likelihood.T, fall.T, offset if offset.size else None, by_group=True)

    def choice_proba(self, chunk: Chunk) -> Floats:
        """(rows, domains): each option's probability, given the choices that its group has made."""
        (scores, loads), (_, nodes, share) = self.scores(chunk), self._posterior(chunk)
        group, item, total = groups_of(chunk), items_of(chunk), np.zeros_like(scores)
        for some in (slice(i, i + POINTS_AT_ONCE) for i in range(0, share.shape[-1], POINTS_AT_ONCE)):
            shifts = nodes._replace(values=nodes.values[..., some]).shifts(loads, group)
            total += (softmax_within(scores[..., None] + shifts, item) * share[group, :, some]).sum(axis=2)
        return total

    def _posterior(self, chunk: Chunk) -> tuple[Floats, Nodes, Floats]:
        """The log-likelihoods (groups, domains), the nodes, and the share of each in its integral."""

        def integrate() -> tuple[Floats, Nodes, Floats]:
            pairs = Comparisons.of(chunk)
            diffs, loads = map(pairs.diffs, self.scores(chunk))
            nodes = pairs.nodes(diffs, loads, POINTS)
            total, share = normalised(pairs.integrand(diffs, loads, nodes)[0])
            # The points give 1 for a group without choices only up to rounding, which would break ties.
            return total * (pairs.to_groups.sum(axis=1) > 0)[:, None], nodes, share

        return chunk.remember(self, integrate)


@dataclass(frozen=True, eq=False)
class ChoiceExperts(Scorers):
    """Lines or curves. A group's coefficients are its domain's plus `loadings` times standard Gaussians."""

    mean: Surface  # (1, domains)
    loadings: Floats  # (factors, basis.size)
    used: np.ndarray  # (basis.size,) false for what is the same in all options of an item, or switched off

    def scores(self, chunk: Chunk) -> tuple[Floats, Floats]:
        columns = design(self.mean, chunk)
        return self.mean.at(columns)[0].T, columns @ self.loadings.T

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        return replace(self, mean=self.mean.map(change))

    def describe(self) -> Description:
        basis, count = self.mean.basis, self.mean.coef.shape[1]
        terms = [term for term, used in zip(basis.terms, self.mean.by_term(self.used), strict=True) if used]
        # Not those that act only through products: they describe the chooser, and no option.
        inputs = sorted(
            {int(i) for term in terms if len(term) == 1 for i in basis.inputs.columns[term[0][0]]}
        )
        curved = any(len(term) > 1 or term[0][1] for term in terms)
        return Description(
            ["curve" if curved else "line"] * count, [inputs] * count, random_factors=len(self.loadings)
        )

    def slopes(self, covariance: Floats | None) -> dict[int, tuple[Floats, Floats]]:
        """For each encoded column of a linear score: the domains' coefficients, and their standard errors."""
        to_units, coef = self.mean.basis.to_units()[1:], self.mean.coef[0]
        errors = np.full((len(coef), len(to_units)), np.nan)
        if covariance is not None and covariance.size:
            errors = np.sqrt((to_units @ covariance[:, 0] * to_units).sum(axis=-1).clip(0))
        return {
            int(i): (coef @ to_units[i], errors[:, i]) for i in np.flatnonzero((to_units != 0) @ self.used)
        }

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean.state(), "loadings": self.loadings, "used": self.used}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Surface.from_state(state["mean"]), state["loadings"], state["used"])


def softmax_within(scores: Floats, item: Ints) -> Floats:
    """(rows, ...): shares that add up to 1 in each item, whose codes count from 0."""
    flat, order = scores.reshape(len(scores), -1), np.argsort(item, kind="stable")
    top = np.maximum.reduceat(flat[order], np.flatnonzero(np.diff(item[order], prepend=-1)))
    odds = np.exp(flat - top[item])
    return (odds / (sum_matrix(item, len(top), np.ones(len(item))) @ odds)[item]).reshape(scores.shape)
