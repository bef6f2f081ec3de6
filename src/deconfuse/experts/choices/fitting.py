"""Fitting tastes: L-BFGS on the mixture's likelihood, in rounds between which the priors are tuned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert
from scipy.optimize import minimize

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.choices.axes import Axes
from deconfuse.experts.choices.likelihood import Comparisons, Nodes, normalised
from deconfuse.experts.membership import pinned
from deconfuse.experts.penalised.basis import Basis, Factors

# For the integral over a group's random factors while fitting, for each factor.
POINTS = 12
# Iterations of L-BFGS between two updates of the priors. Rounds are short with random factors, whose
# integration points are valid only near where they were placed.
ROUND, SHORT_ROUND = 12, 4
# The integrals are estimates, so a fit with random factors goes on for this many rounds that gain nothing.
PATIENCE = 2
# The prior variances to choose from, and the first one. Differences of scores have about the same variance.
VARIANCES, FIRST_VARIANCE = np.geomspace(1e-4, 1e3, 29), 4.0
# The log evidence that a curve, a product or a random factor must bring: many are tried.
ENTRY_COST = 4.0
# Of the gate's coefficients, on standardised inputs.
GATE_VARIANCE = 4.0
# The prior left in an unpenalised fit. It keeps a coefficient finite where a domain never takes an option.
VANISHING = 1e-7


@dataclass(frozen=True, eq=False)
class Tastes:
    """The parameters of a latent-class logit.

    The rows of `theta` are the mean of the domains, orthonormal contrasts between them, and the loadings of
    random factors. So the prior penalises domains only for how they differ.
    """

    theta: Floats  # (domains + factors, axes)
    variance: Floats  # of the prior of each; 0 switches it off
    gate: Floats  # (domains, gate's columns)

    @property
    def n_domains(self) -> int:
        return len(self.gate)

    @cached_property
    def mixing(self) -> Floats:
        """(domains, domains): from the mean and the contrasts to the domains."""
        return np.vstack([np.ones(self.n_domains), helmert(self.n_domains)]).T

    @property
    def coef(self) -> Floats:
        return self.mixing @ self.theta[: self.n_domains]

    @property
    def loadings(self) -> Floats:
        return self.theta[self.n_domains :]

    def rotated(self) -> "Tastes":
        """The same, with orthogonal loadings: a needless factor is then small, and can be dropped."""
        rotation = np.linalg.eigh(self.loadings @ self.loadings.T)[1].T[::-1]
        rotation *= np.where(rotation.diagonal() < 0, -1, 1)[:, None]
        return replace(self, theta=np.vstack([self.theta[: self.n_domains], rotation @ self.loadings]))


class Piece(NamedTuple):
    """Whole groups, ready for many passes."""

    chunk: Chunk
    pairs: Comparisons
    diffs: Floats  # (comparisons, axes)
    gate: Floats  # (groups, gate's columns)

    @classmethod
    def of(cls, chunk: Chunk, axes: Axes, gate: Basis) -> "Piece":
        inputs = gate.design(Factors(gate.inputs, chunk.group_x))
        return cls(chunk, Comparisons.of(chunk), axes.diffs(chunk), inputs)

    def scores(self, tastes: Tastes) -> tuple[Floats, Floats]:
        both = self.diffs @ np.vstack([tastes.coef, tastes.loadings]).T.astype(self.diffs.dtype)
        return both[:, : tastes.n_domains], both[:, tastes.n_domains :]

    def expect(self, tastes: Tastes, nodes: Nodes, fixed: Floats | None = None) -> "Expectation":
        """With `fixed` responsibilities (groups, domains), the log-likelihood is the expected one."""
        at_nodes, proba = self.pairs.integrand(*self.scores(tastes), nodes)
        own, share = normalised(at_nodes)
        logits = self.gate @ tastes.gate.T
        total, prior = normalised(logits)
        joint = own + logits - total[:, None]
        if fixed is None:
            loglik, resp = normalised(pinned(joint.T, self.chunk).T)
        else:
            loglik, resp = (fixed * joint).sum(axis=1), fixed
        return Expectation(self, nodes, float(loglik @ self.chunk.weight), prior, resp, share, proba)


@dataclass(frozen=True, eq=False)
class Expectation:
    piece: Piece
    nodes: Nodes
    log_likelihood: float
    prior: Floats  # (groups, domains)
    resp: Floats  # (groups, domains)
    share: Floats  # (groups, domains, points) of each node in its integral
    proba: Floats  # (comparisons, domains, points) of the options that were rejected

    @cached_property
    def copies(self) -> Floats:
        """(groups, domains)"""
        return self.resp * self.piece.chunk.weight[:, None]

    @cached_property
    def mean_proba(self) -> Floats:
        """(comparisons, domains)"""
        return np.einsum("nkr,nkr->nk", self.proba, self.share[self.piece.pairs.group])

    def gradient(self, tastes: Tastes) -> Floats:
        """Of the log-likelihood, along `theta` and then the gate."""
        chunk, pairs, diffs, gate = self.piece
        weighted = (self.share * self.copies[..., None]).astype(diffs.dtype)[pairs.group] * self.proba
        terms = [weighted.sum(axis=2) @ tastes.mixing.astype(diffs.dtype)]
        if len(tastes.loadings):
            terms.append(np.einsum("nkr,nqkr->nq", weighted, self.nodes.values[pairs.group]))
        slopes = -(np.hstack(terms) * pairs.weight[:, None]).T @ diffs
        return np.r_[slopes.ravel(), (((self.resp - self.prior).T * chunk.weight) @ gate).ravel()]

    def item_scores(self, k: int) -> Floats:
        """(items, axes): the gradient of each choice, were it made in this domain."""
        return -self.piece.pairs.by_item(self.mean_proba[:, k, None] * self.piece.diffs)

    def information(self, k: int) -> Floats:
        """(groups, axes): the diagonal of the curvature, likewise."""
        pairs = self.piece.pairs
        squares = pairs.by_item(self.mean_proba[:, k, None] * self.piece.diffs**2)
        return pairs.by_group(squares - self.item_scores(k) ** 2).clip(0)

    def curvature(self, tastes: Tastes) -> Floats:
        """Laid out as the gradient, as if each group's domain were known, and its factors at their mean."""
        squares = np.einsum("gqkr,gkr->kqg", self.nodes.values, self.share) ** 2
        total = np.zeros_like(tastes.theta)
        for k, copies in enumerate(self.copies.T):
            weights = np.vstack([np.outer(tastes.mixing[k] ** 2, copies), squares[k] * copies])
            total += weights @ self.information(k)
        of_gate = ((self.prior * (1 - self.prior)).T * self.piece.chunk.weight) @ self.piece.gate**2
        return np.r_[total.ravel(), of_gate.ravel()]


@dataclass(frozen=True, eq=False)
class Fitted:
    tastes: Tastes
    found: list[Expectation]  # of each piece
    log_likelihood: float
    evidence: float  # by Laplace's approximation
    n_parameters: float  # effective, where they are penalised
    curvature: Floats
    n_iter: int = 0
    converged: bool = False

    @property
    def resp(self) -> Floats:
        """(domains, groups)"""
        return np.concatenate([found.resp for found in self.found]).T


@dataclass(frozen=True, eq=False)
class Fitter:
    axes: Axes
    gate: Basis
    pieces: list[Piece]
    penalised: bool
    keeps_factors: bool  # whether random factors were asked for, and so need not earn their place

    @classmethod
    def of(cls, data: Chunk, axes: Axes, gate: Basis, penalised: bool, keeps_factors: bool) -> "Fitter":
        return cls(
            axes, gate, [Piece.of(chunk, axes, gate) for chunk in data.split()], penalised, keeps_factors
        )

    def start(self, resp: Floats) -> Tastes:
        """Straight lines for these responsibilities (domains, groups)."""
        count, axes = len(resp), self.axes
        variance = FIRST_VARIANCE * np.vstack([axes.straight, *[axes.straight & ~axes.shared] * (count - 1)])
        tastes = Tastes(np.zeros_like(variance), variance, np.zeros((count, self.gate.size)))
        fixed = np.split(resp.T, np.cumsum([len(piece.gate) for piece in self.pieces])[:-1])
        return self._maximise(self.evaluate(tastes, fixed), ROUND, 0, fixed)[0]

    def fit(self, tastes: Tastes, max_iter: int, tol: float) -> Fitted:
        """Stop when a round gains less than `tol` for each choice."""
        now, done, stalled = self.evaluate(tastes), 0, 0
        best: Fitted | None = None
        while done < max_iter and stalled <= PATIENCE * bool(len(now.tastes.loadings)):
            steps = SHORT_ROUND if len(now.tastes.loadings) else ROUND if self.penalised else max_iter
            tastes, steps = self._maximise(now, min(steps, max_iter - done), tol / 100)
            now, done = self._tuned(self.evaluate(tastes.rotated())), done + max(steps, 1)
            gain = self.objective(now) - self.objective(best) if best else np.inf
            best, stalled = now if gain > 0 else best, (stalled + 1) * (gain < tol * self.n_choices)
        return replace(best or now, n_iter=done, converged=stalled > 0)

    def objective(self, fitted: Fitted) -> float:
        pruned = len(fitted.tastes.loadings) and not self.keeps_factors
        return fitted.evidence if self.penalised or pruned else fitted.log_likelihood

    @cached_property
    def n_choices(self) -> float:
        return sum(piece.pairs.to_groups.sum(axis=1) @ piece.chunk.weight for piece in self.pieces)

    def evaluate(self, tastes: Tastes, fixed: list[Floats] | None = None) -> Fitted:
        nodes = [piece.pairs.nodes(*piece.scores(tastes), POINTS) for piece in self.pieces]
        found = self._expect(tastes, nodes, fixed)
        return self._scored(tastes, found, np.sum([own.curvature(tastes) for own in found], axis=0))

    def _expect(self, tastes: Tastes, nodes: list[Nodes], fixed: list[Floats] | None) -> list[Expectation]:
        return [
            piece.expect(tastes, nodes[i], fixed[i] if fixed else None) for i, piece in enumerate(self.pieces)
        ]

    def _scored(self, tastes: Tastes, found: list[Expectation], curvature: Floats) -> Fitted:
        point, variance = _flat(tastes)
        ratio, on = curvature * variance, variance > 0
        # Adding the same to every domain's gate changes nothing.
        counts = np.r_[np.ones(tastes.theta.size), np.full(tastes.gate.size, 1 - 1 / tastes.n_domains)]
        # Nor does rotating the factors.
        spare = (len(tastes.loadings) - 1) / 2 / max(self.axes.random.sum(), 1)
        counts[tastes.coef.size : tastes.theta.size] -= spare
        cost = 0.5 * (point[on] ** 2 @ (1 / variance[on]) + counts @ np.log1p(ratio))
        optional = self._by_block(tastes.variance * ~self.axes.straight) > 0
        loglik = sum(own.log_likelihood for own in found)
        free = counts @ (ratio / (1 + ratio) if self.penalised else on)
        return Fitted(
            tastes, found, loglik, loglik - cost - ENTRY_COST * optional.sum(), float(free), curvature
        )

    def _maximise(
        self, now: Fitted, steps: int, tol: float, fixed: list[Floats] | None = None
    ) -> tuple[Tastes, int]:
        tastes, nodes, (start, variance) = now.tastes, [own.nodes for own in now.found], _flat(now.tastes)
        on = variance > 0
        prior = np.divide(1, variance, out=np.zeros_like(variance), where=on) if self.penalised else VANISHING
        # Where the curvature is next to none, a step of 1 in a score is as far as it can be trusted.
        unit = on / np.sqrt(now.curvature + prior + 0.1)

        def moved(step: Floats) -> Tastes:
            theta, gate = np.split(start + unit * step, [tastes.theta.size])
            return Tastes(theta.reshape(tastes.theta.shape), tastes.variance, gate.reshape(tastes.gate.shape))

        def loss(step: Floats) -> tuple[float, Floats]:
            point, tried = start + unit * step, moved(step)
            found = self._expect(tried, nodes, fixed)
            value = 0.5 * point @ (prior * point) - sum(own.log_likelihood for own in found)
            return float(value), unit * (prior * point - sum(own.gradient(tried) for own in found))

        options = {"maxiter": steps, "maxfun": 2 * steps + 5, "ftol": tol, "gtol": 1e-5}
        best = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
        return moved(best.x), best.nit

    def _tuned(self, now: Fitted) -> Fitted:
        """Give each block the prior variance with the most evidence, as if the others stayed as they are."""
        tastes, axes, count = now.tastes, self.axes, now.tastes.n_domains
        gradient = np.sum([own.gradient(tastes) for own in now.found], axis=0)
        slope, curvature = (
            flat[: tastes.theta.size].reshape(tastes.theta.shape) for flat in (gradient, now.curvature)
        )
        growth = VARIANCES[:, None, None] * curvature
        gains = (curvature * tastes.theta + slope) ** 2 * VARIANCES[:, None, None] / (1 + growth)
        gains -= np.log1p(growth)
        gains[:, 1:count] = gains[:, 1:count].sum(axis=1, keepdims=True)  # the contrasts have one variance
        gains = self._by_block(gains / 2)
        allowed = np.vstack(
            [axes.block >= 0, *[~axes.shared] * (count - 1), *[axes.random] * len(tastes.loadings)]
        )
        block = np.unique(axes.block, return_inverse=True)[1]
        on = allowed & ((gains.max(axis=0)[:, block] > ENTRY_COST) | ~self._optional(tastes))
        variance = on * VARIANCES[gains.argmax(axis=0)][:, block]
        kept = on.any(axis=1) | (np.arange(len(on)) < count)
        tuned = Tastes((tastes.theta * on)[kept], variance[kept], tastes.gate)
        if np.array_equal(tuned.theta, tastes.theta):
            return self._scored(tuned, now.found, now.curvature)
        return self.evaluate(tuned)

    def _optional(self, tastes: Tastes) -> np.ndarray:
        factors = np.arange(len(tastes.theta))[:, None] >= tastes.n_domains
        return ~self.axes.straight | (factors & (not self.keeps_factors))

    def _by_block(self, values: Floats) -> Floats:
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.axes.block, prepend=-1)), axis=-1)


def _flat(tastes: Tastes) -> tuple[Floats, Floats]:
    """All coefficients, and their prior variances."""
    of_gate = np.full(tastes.gate.size, GATE_VARIANCE)
    return np.r_[tastes.theta.ravel(), tastes.gate.ravel()], np.r_[tastes.variance.ravel(), of_gate]
