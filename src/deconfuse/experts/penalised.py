"""Linear and smooth experts: penalised means, with Gaussian or Student noise around them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.basis import Factors, Inputs, Term
from deconfuse.experts.protocol import Verdict
from deconfuse.experts.scale import Scale, Target
from deconfuse.experts.surface import Surface
from deconfuse.rows import Floats

# Odds below exp(-NEGLIGIBLE) count as zero, which keeps slow subnormal numbers out of the arithmetic.
NEGLIGIBLE = 25.0
LOG_VARIANCE_LIMIT = 30.0
# A term is described as in use where it moves the mean by this share of the noise.
IN_USE = 0.35

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


def factors(inputs: Inputs, chunk: Chunk, by_group: bool = False) -> Factors:
    by_group &= chunk.sizes is not None
    return chunk.remember(
        (inputs, by_group), lambda: Factors(inputs, chunk.group_x if by_group else chunk.x, chunk.dtype)
    )


def design(surface: Surface, chunk: Chunk, by_group: bool = False) -> Floats:
    basis = surface.basis
    return chunk.remember((basis, by_group), lambda: basis.design(factors(basis.inputs, chunk, by_group)))


def values(surface: Surface, chunk: Chunk, by_group: bool = False) -> Floats:
    """(..., rows), or (..., 1) for a constant."""
    if surface.constant:
        return surface.coef.astype(chunk.dtype)
    return surface.at(design(surface, chunk, by_group))


def odds(log_odds: Floats) -> Floats:
    return np.exp(log_odds.clip(-NEGLIGIBLE, 80)) * (log_odds > -NEGLIGIBLE)


class Residuals(NamedTuple):
    """How rows sit under each expert. Arrays broadcast to (starts, domains, outputs, rows)."""

    log_likelihood: Floats  # (starts, domains, groups), on the model's scale
    residual: Floats  # after the group's intercept
    precision: Floats  # of the noise
    inlier: Floats  # the probability that the row is not a stray
    weight: Floats  # in the fit of the mean: precision, less for rows in the tails
    offset: Floats | None  # (..., groups) the group's intercept
    offset_precision: Floats | None


@dataclass(frozen=True, eq=False)
class Experts:
    """All domains of several starts. Leading axes are (starts, domains, outputs), or 1 where shared."""

    scale: Scale
    mean: Surface
    log_variance: Surface
    tails: Floats | None = None  # (starts, domains, outputs, 1) Student's degrees of freedom
    stray: Floats | None = None  # (starts, 1, 1, 1) the share of rows in the background
    between: Floats | None = None  # (starts, 1, outputs, 1) the variance of the groups' intercepts

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> "Experts":
        """Change the arrays that belong to single domains and, with `shared`, the others too."""
        names = ("tails", "stray", "between") if shared else ("tails",)
        arrays = {name: change(getattr(self, name)) for name in names if getattr(self, name) is not None}
        return replace(self, mean=self.mean.map(change), log_variance=self.log_variance.map(change), **arrays)

    def target(self, chunk: Chunk) -> Target:
        return chunk.remember(self.scale, lambda: self.scale.target(chunk.y, chunk.dtype))

    def variance(self, chunk: Chunk) -> Floats:
        return np.exp(values(self.log_variance, chunk).clip(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        """The mean of y, for a group with this intercept or else over all groups."""
        z, variance = self.mean.at(design(self.mean, chunk)), np.zeros(1)
        if self.scale.kind != "identity":
            variance = self.variance(chunk) * (1 if self.tails is None else 1 + 2 / self.tails)
            if offset is None and self.between is not None:
                variance = variance + self.between
        return self.scale.mean(z if offset is None else z + offset, variance)

    def fall(self, squares: Floats) -> Floats:
        """How far the log-density lies below its peak, at these squared standardised residuals."""
        if self.tails is None:
            return 0.5 * squares
        tails = self.tails.astype(squares.dtype)
        return 0.5 * (tails + 1) * np.log1p(squares / tails)

    def residuals(self, chunk: Chunk, trust: Floats | None = None) -> Residuals:
        """With `trust`, rows count by that much, however badly the present means fit them."""
        target, precision = self.target(chunk), 1 / self.variance(chunk)
        residual = target.z - values(self.mean, chunk)
        offset = None
        if self.between is not None:
            between = self.between.astype(chunk.dtype)
            offset = _rough_offset(chunk, residual, precision, between)
            residual -= chunk.to_rows(offset)
        squares = (residual * residual + target.rounding) * precision
        log_density = self._log_peak(precision) - self.fall(squares)
        inlier, weight = np.ones(1, chunk.dtype), precision
        if trust is not None:
            inlier, weight = trust, trust * precision
        else:
            if self.tails is not None:
                tails = self.tails.astype(chunk.dtype)
                weight = (tails + 1) * precision / (tails + squares)
            if self.stray is not None:
                stray = self.stray.astype(chunk.dtype)
                background = np.log(stray / (1 - stray)) + target.log_background
                ratio = odds(log_density - background)
                inlier = ratio / (1 + ratio)
                weight = weight * inlier
                log_density = np.log(1 + ratio) + (background + np.log1p(-stray))
        weight = np.broadcast_to(weight, residual.shape)
        total, curvature = chunk.total(log_density), None
        if offset is not None:
            # One Newton step and Laplace's approximation, which are exact for Gaussian noise.
            curvature = chunk.total(weight) + 1 / between
            move = (chunk.total(weight * residual) - offset / between) / curvature
            total = total + 0.5 * (
                move * move * curvature - offset**2 / between - np.log(between * curvature)
            )
            offset = offset + move
            residual -= chunk.to_rows(move)
        total = total[:, :, 0] if total.shape[2] == 1 else total.sum(axis=2)
        return Residuals(total, residual, precision, inlier, weight, offset, curvature)

    def judge(self, chunk: Chunk) -> Verdict:
        found, log_slope = self.residuals(chunk), self.target(chunk).log_slope
        return Verdict(
            found.log_likelihood[0] + chunk.total(log_slope.sum(axis=0) * np.ones(len(chunk))),
            self.fall(found.residual**2 * found.precision)[0].max(axis=1),
            None if found.offset is None else chunk.to_rows(found.offset[0]),
        )

    def lines(self) -> tuple[Floats, Floats]:
        """Linear experts' intercepts (domains, outputs) and slopes (domains, outputs, columns).

        They are in the units of x and of y, or of the root or log of y where that is the scale.
        """
        basis, coef = self.mean.basis, self.mean.coef[0] * self.scale.unit
        inputs = basis.inputs
        columns = [column for ((source, _),) in basis.terms[1:] for column in inputs.columns[source]]
        slopes = np.zeros((*coef.shape[:2], len(inputs.unit)))
        slopes[..., columns] = coef[..., 1:] / inputs.unit[columns]
        return coef[..., 0] + self.scale.center[:, 0] - slopes @ inputs.center, slopes

    def spread(self) -> Floats:
        """(domains, outputs, 1): the noise at typical inputs, in the units of y."""
        level, noise = self.mean.coef[0, ..., :1], np.exp(0.5 * self.log_variance.coef[0, ..., :1])
        return (self.scale.mean(level + noise, 0 * noise) - self.scale.mean(level - noise, 0 * noise)) / 2

    def describe(self) -> dict[str, Any]:
        basis, noise = self.mean.basis, np.exp(0.5 * self.log_variance.coef[0, ..., :1])
        in_use = np.sqrt(self.mean.by_term(self.mean.coef[0] ** 2)) > IN_USE * noise
        used = [[basis.terms[i] for i in np.flatnonzero(on) if i] for on in in_use.any(axis=1)]
        sources = [[source for term in terms for source, _ in term] for terms in used]
        return {
            "scale": self.scale.kind,
            "noise": "gaussian" if self.tails is None else "student",
            "varying_spread": not self.log_variance.constant,
            "random_intercept": self.between is not None,
            "inputs": [np.flatnonzero(np.isin(basis.inputs.sources, some)).tolist() for some in sources],
            "shape": [_shape_of(terms, self.scale) for terms in used],
            "spread": self.spread()[..., 0].tolist(),
        }

    def state(self) -> dict[str, Any]:
        surfaces = {"mean": self.mean.state(), "log_variance": self.log_variance.state()}
        return {**vars(self), "scale": dict(vars(self.scale)), **surfaces}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Experts":
        surfaces = {name: Surface.from_state(state[name]) for name in ("mean", "log_variance")}
        return cls(**{**state, "scale": Scale(**state["scale"]), **surfaces})

    def _log_peak(self, precision: Floats) -> Floats:
        peak = 0.5 * np.log(precision / (2 * np.pi))
        if self.tails is None:
            return peak
        half = self.tails / 2
        return peak + (_log_gamma(half + 0.5) - _log_gamma(half) - 0.5 * np.log(half)).astype(peak.dtype)


def _shape_of(terms: list[Term], scale: Scale) -> str:
    if not terms:
        return "constant"
    straight = scale.kind == "identity" and all(len(term) == 1 and term[0][1] == 0 for term in terms)
    return "line" if straight else "curve"


def _rough_offset(chunk: Chunk, residual: Floats, precision: Floats, between: Floats) -> Floats:
    """Each group's intercept, under weights that a stray row cannot drag far."""
    left, variance = residual, 1 / precision + between
    for _ in range(2):
        weight = 1 / (1 + left * left / (9 * variance))
        weight *= weight * precision
        offset = chunk.total(weight * residual) / (chunk.total(weight) + 1 / between)
        left = residual - chunk.to_rows(offset)
        variance = 1 / precision + 0.01 * between
    return offset
