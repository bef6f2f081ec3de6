"""Linear and smooth experts: penalised means, with Gaussian or Student noise around them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.membership import odds
from deconfuse.experts.penalised.basis import Factors, Inputs
from deconfuse.experts.penalised.effects import Effects, Groups
from deconfuse.experts.penalised.scale import FARTHEST, Scale, Target
from deconfuse.experts.penalised.surface import Surface
from deconfuse.experts.protocol import Description, Noise, Scores

LOG_VARIANCE_LIMIT = 30.0
# On a root or log scale the mean of y grows with the variance, which is far from sure at extreme inputs.
# So it counts up to this many times that of the whole target.
WIDEST = 1.5
# A term is described as in use where it moves the mean by this share of the noise, and as bending a line
# where it does so by this larger one.
IN_USE, BENDING = 0.12, 0.35
# A spread that varies, and still needs tails with fewer degrees of freedom than this, has learned them from
# the misfits, which they would then excuse.
HEAVIEST = 4.0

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


class Residuals(NamedTuple):
    """How rows sit under each expert. Arrays broadcast to (starts, domains, outputs, rows)."""

    log_likelihood: Floats  # on the model's scale; from `Experts.residuals`, (starts, domains, groups)
    fall: Floats  # how far the log-density lies below its peak
    raw: Floats  # the mean on the model's scale, with the group's effects
    residual: Floats
    precision: Floats  # of the noise
    inlier: Floats  # the probability that the row is not a stray
    weight: Floats  # in the fit of the mean: precision, less for rows in the tails
    effects: Effects | None = None


@dataclass(frozen=True, eq=False)
class Experts:
    """All domains of several starts. Leading axes are (starts, domains, outputs), or 1 where shared."""

    scale: Scale
    mean: Surface
    log_variance: Surface
    tails: Floats | None = None  # (starts, domains, outputs, 1) Student's degrees of freedom
    stray: Floats | None = None  # (starts, 1, 1, 1) the share of rows in the background
    between: Floats | None = None  # (starts, 1, outputs, effects, effects) the covariance of groups' effects
    slopes: Sequence[int] = ()  # the columns of x whose slopes are among the effects, after the intercept
    usual: Floats | None = None  # (starts, domains, outputs, 1) the mean log variance on a domain's own rows

    EFFECT_STEPS: ClassVar[int] = 0  # Newton steps on a group's effects before the last
    LONGEST_STEP: ClassVar[float] = np.inf  # of the means, on the model's scale

    @property
    def dispersed(self) -> bool:
        """Whether the noise has a level to fit."""
        return True

    @property
    def level(self) -> Floats:
        """(starts, domains, outputs, 1) the log variance where each domain has its rows."""
        plain = self.usual is None or self.log_variance.constant
        return self.log_variance.coef[..., :1] if plain else np.asarray(self.usual)

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        """Change the arrays that belong to single domains and, with `shared`, the others too."""
        names = ("tails", "usual", "stray", "between") if shared else ("tails", "usual")
        arrays: dict[str, Any] = {n: change(getattr(self, n)) for n in names if getattr(self, n) is not None}
        return replace(self, mean=self.mean.map(change), log_variance=self.log_variance.map(change), **arrays)

    def target(self, chunk: Chunk) -> Target:
        return chunk.remember(self.scale, lambda: self.scale.target(chunk.y, chunk.dtype))

    def dispersion(self, chunk: Chunk) -> Floats:
        return np.exp(values(self.log_variance, chunk).clip(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT))

    def variance(self, chunk: Chunk) -> Floats:
        """Of the noise, on the model's scale."""
        return self.dispersion(chunk)

    def groups(self, chunk: Chunk) -> Groups | None:
        if self.between is None:
            return None
        sloping = factors(self.mean.basis.inputs, chunk).standard[list(self.slopes)]
        return Groups(chunk, np.vstack([np.ones(len(chunk), chunk.dtype), sloping]), self.between)

    def raw(self, chunk: Chunk, effects: Floats | None) -> tuple[Floats, Floats]:
        """The means on the model's scale, and the variance that unknown effects add to them."""
        raw, groups = self.mean.at(design(self.mean, chunk)), self.groups(chunk)
        if groups is None:
            return raw, np.zeros(1)
        if effects is None:
            return raw, groups.doubt_before()
        return raw + (effects.reshape(*raw.shape[1:3], *groups.carriers.shape) * groups.carriers).sum(
            -2
        ), np.zeros(1)

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        """The mean of y, for a group with these effects or else over all groups."""
        z, variance = self.raw(chunk, offset)
        if self.scale.kind != "identity":
            variance = variance + self.variance(chunk) * (1 if self.tails is None else 1 + 2 / self.tails)
        return self.scale.mean(z, variance.clip(max=WIDEST))

    def at(self, chunk: Chunk, raw: Floats, trust: Floats | None) -> Residuals:
        """Row by row, where the means are `raw`."""
        target, precision = self.target(chunk), 1 / self.variance(chunk)
        residual = target.z - raw
        fall = residual * residual
        fall += target.rounding
        fall *= precision / 2
        inlier, weight = np.ones(1, chunk.dtype), precision
        if self.tails is not None:
            half = self.tails.astype(chunk.dtype) / 2
            fall, weight = (half + 0.5) * np.log1p(fall / half), (half + 0.5) * precision / (half + fall)
        log_density = self._log_peak(precision) - fall
        if trust is not None:
            inlier, weight = trust, trust * precision
        elif self.stray is not None:
            stray = self.stray.astype(chunk.dtype)
            background = np.log(stray / (1 - stray)) + chunk.remember(
                (self.scale, "stray"), target.log_background
            )
            ratio = odds(log_density - background)
            inlier = ratio / (1 + ratio)
            weight = weight * inlier
            log_density = np.log(1 + ratio) + (background + np.log1p(-stray))
        return Residuals(
            log_density, fall, raw, residual, precision, inlier, np.broadcast_to(weight, fall.shape)
        )

    def residuals(self, chunk: Chunk, trust: Floats | None = None) -> Residuals:
        """With `trust`, rows count by that much, however badly the present means fit them."""
        raw, groups = self.mean.at(design(self.mean, chunk)), self.groups(chunk)
        if groups is None:
            rows = self.at(chunk, raw, trust)
            total = chunk.total(rows.log_likelihood)
        else:
            start = groups.rough(self.target(chunk).z - raw, 1 / self.variance(chunk))
            for _ in range(self.EFFECT_STEPS + 1):
                rows = self.at(chunk, raw + groups.to_rows(start), trust)
                effects, gain = groups.step(rows.weight, rows.residual, start, self.LONGEST_STEP)
                move, start = effects.mean - start, effects.mean
            rows = rows._replace(residual=rows.residual - groups.to_rows(move), effects=effects)
            total = chunk.total(rows.log_likelihood) + gain
        return rows._replace(log_likelihood=total[:, :, 0] if total.shape[2] == 1 else total.sum(axis=2))

    def spread_slopes(self, chunk: Chunk, rows: Residuals) -> tuple[Floats, Floats]:
        """The gradient and curvature of each row's log-density in the log of the variance."""
        squares, groups = rows.residual * rows.residual, self.groups(chunk)
        squares += self.target(chunk).rounding
        if groups is not None and rows.effects is not None:
            squares += groups.doubt(rows.effects.covariance)
        squares *= rows.weight
        squares -= rows.inlier
        squares *= 0.5
        return squares, rows.inlier / 2

    def evaluate(self, chunk: Chunk) -> Scores:
        found, log_slope = self.residuals(chunk), self.target(chunk).log_slope
        total = found.log_likelihood[0] + chunk.total(log_slope.sum(axis=0) * np.ones(len(chunk)))
        effects = None if found.effects is None else chunk.to_rows(found.effects.mean[0])
        effects = None if effects is None else effects.reshape(len(total), -1, len(chunk))
        return Scores(total, found.fall[0].max(axis=1).clip(0), effects, self._misfit(chunk, found))

    def _misfit(self, chunk: Chunk, found: Residuals) -> Floats | None:
        """Where the noise is below its domain's usual level, a row is judged by that level.

        Otherwise a hair's breadth in a quiet range outranks a gross error in a noisy one. On a log scale the
        level is a ratio, and otherwise it is in the units of y.
        """
        if self.log_variance.constant:
            return None
        usual = found.residual * np.exp(-self.level / 2)
        if self.scale.kind == "root":
            usual = (
                chunk.y - self.scale.mean(self.target(chunk).z - found.residual, np.zeros(1))
            ) / self.spread()
        fall = np.minimum(found.residual**2 * found.precision, usual.clip(-FARTHEST, FARTHEST) ** 2)[0] / 2
        if self.tails is not None:
            tails = self.tails[0].clip(HEAVIEST)
            fall = (tails + 1) / 2 * np.log1p(2 * fall / tails)
        return fall.max(axis=1)

    def lines(self) -> tuple[Floats, Floats]:
        """Linear experts' intercepts (domains, outputs) and slopes (domains, outputs, columns).

        They are in the units of x and of y, or of the root or log of y where that is the scale.
        """
        lines = self.mean.coef[0] * self.scale.unit @ self.mean.basis.to_units().T
        return lines[..., 0] + self.scale.center[:, 0], lines[..., 1:]

    def spread(self) -> Floats:
        """(domains, outputs, 1): the noise at typical inputs, in the units of y."""
        level, noise = self.mean.coef[0, ..., :1], np.exp(0.5 * self.level[0])
        return (self.scale.mean(level + noise, 0 * noise) - self.scale.mean(level - noise, 0 * noise)) / 2

    def describe(self) -> Description:
        basis, noise = self.mean.basis, np.exp(0.5 * self.level[0])
        sizes = np.sqrt(self.mean.by_term(self.mean.coef[0] ** 2)) / noise
        in_use, curved = (
            sizes > IN_USE,
            [len(term) > 1 or any(band for _, band in term) for term in basis.terms],
        )
        bent = (sizes[..., curved] > BENDING).any(axis=(1, 2)) | (self.scale.kind != "identity")
        used = [[basis.terms[i] for i in np.flatnonzero(on) if i] for on in in_use.any(axis=1)]
        sources = [[source for term in terms for source, _ in term] for terms in used]
        between = None
        if self.between is not None:
            units = self.scale.unit / np.r_[1, basis.inputs.unit[list(self.slopes)]]
            between = (np.sqrt(self.between[0, 0].diagonal(0, 1, 2)) * units).tolist()
        form = (
            self.scale.kind,
            "gaussian" if self.tails is None else "student",
            not self.log_variance.constant,
        )
        return Description(
            [
                ("curve" if b else "line") if terms else "constant"
                for terms, b in zip(used, bent, strict=True)
            ],
            [np.flatnonzero(np.isin(basis.inputs.sources, some)).tolist() for some in sources],
            noise=Noise(self.spread()[..., 0].tolist(), *form, self.slopes, between),
        )

    def state(self) -> dict[str, Any]:
        surfaces = {"mean": self.mean.state(), "log_variance": self.log_variance.state()}
        return {**vars(self), "scale": dict(vars(self.scale)), "slopes": list(self.slopes), **surfaces}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        surfaces = {name: Surface.from_state(state[name]) for name in ("mean", "log_variance")}
        return cls(**{**state, "scale": Scale(**state["scale"]), **surfaces})

    def _log_peak(self, precision: Floats) -> Floats:
        peak = 0.5 * np.log(precision / (2 * np.pi))
        if self.tails is None:
            return peak
        half = self.tails / 2
        return peak + (_log_gamma(half + 0.5) - _log_gamma(half) - 0.5 * np.log(half)).astype(peak.dtype)
