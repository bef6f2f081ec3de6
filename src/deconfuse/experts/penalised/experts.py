"""Linear and smooth experts: penalised means, with Gaussian or Student noise around them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from deconfuse.core.chunks import Chunk, add_up
from deconfuse.core.rows import Floats
from deconfuse.experts.membership import odds
from deconfuse.experts.penalised import censoring, quadrature
from deconfuse.experts.penalised.basis import Factors, Inputs
from deconfuse.experts.penalised.effects import Effects, Groups
from deconfuse.experts.penalised.scale import FARTHEST, FINE_NODES, FINE_WEIGHTS, Scale, Target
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
# Single precision holds the squares of a group's effects over a noise of this variance to four digits.
LEAST_SINGLE_VARIANCE = 3e-3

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


def full(values: Floats, shape: tuple[int, ...]) -> Floats:
    """As `np.broadcast_to`, which on few rows costs more than the arithmetic."""
    return values if values.shape == shape else np.broadcast_to(values, shape)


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
    # After quadrature: the means over the effects of the `noise_slopes`, and of their squares.
    slopes: tuple[list[Floats], list[Floats]] | None = None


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
    shape: Floats | None = None  # (starts, domains, outputs, size) a family's further parameters
    bounds: Floats | None = None  # (2, outputs) the floor and the cap at which y is censored
    censored_column: int | None = None  # of x: the side on which a row is censored
    nodes: int = 1  # of the quadrature over a group's effects; one is Laplace's approximation
    one_noise: bool = False  # whether all domains have the same
    own_between: bool = False  # whether each domain has a covariance of its own

    LONGEST_STEP: ClassVar[float] = np.inf  # of the means, on the model's scale

    @property
    def dispersed(self) -> bool:
        """Whether the noise has a level to fit."""
        return True

    @property
    def censors(self) -> bool:
        return self.bounds is not None or self.censored_column is not None

    @property
    def common_shape(self) -> bool:
        return self.one_noise

    @property
    def integrates(self) -> bool:
        """Whether groups have effects that take quadrature."""
        return self.between is not None and self.nodes > 1

    @property
    def effect_steps(self) -> int:
        """Newton steps on a group's effects before the last."""
        return 2 * self.censors

    @property
    def level(self) -> Floats:
        """(starts, domains, outputs, 1) the log variance where each domain has its rows."""
        plain = self.usual is None or self.log_variance.constant
        return self.log_variance.coef[..., :1] if plain else np.asarray(self.usual)

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        """Change the arrays that belong to single domains and, with `shared`, the others too."""
        names = ["tails", "usual", "shape", *["stray"] * shared]
        names += ["between"] * (shared or (self.between is not None and self.between.shape[1] > 1))
        arrays: dict[str, Any] = {n: change(getattr(self, n)) for n in names if getattr(self, n) is not None}
        return replace(self, mean=self.mean.map(change), log_variance=self.log_variance.map(change), **arrays)

    def target(self, chunk: Chunk) -> Target:
        return chunk.remember((self.scale, self.censors), lambda: self._target(chunk))

    def _target(self, chunk: Chunk) -> Target:
        target, gaps, side = self._scaled(chunk), np.isnan(chunk.y), None
        if self.censors:
            flags = None if self.censored_column is None else chunk.x[:, self.censored_column]
            side = censoring.sides(chunk.y, self.bounds, flags).astype(chunk.dtype)
        if side is not None and side.any():
            target = Target(target.z, target.rounding * (side == 0), target.log_slope * (side == 0), side)
        if gaps.any():
            filled = [np.where(gaps, 0, part) for part in target[:3]]
            target = Target(filled[0], filled[1], filled[2], target.side, (~gaps).astype(chunk.dtype))
        return target

    def _scaled(self, chunk: Chunk) -> Target:
        return self.scale.target(chunk.y, chunk.dtype)

    def within_bounds(self, y: Floats) -> Floats:
        """Of shape (..., outputs, rows)."""
        return y if self.bounds is None else y.clip(*self.bounds[..., None])

    def dispersion(self, chunk: Chunk) -> Floats:
        return np.exp(values(self.log_variance, chunk).clip(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT))

    def variance(self, chunk: Chunk) -> Floats:
        """Of the noise, on the model's scale."""
        return self.dispersion(chunk)

    def groups(self, chunk: Chunk) -> Groups | None:
        if self.between is None:
            return None
        inputs = self.mean.basis.inputs
        carriers = chunk.remember(
            (inputs, "carriers", *self.slopes),
            lambda: np.vstack(
                [np.ones(len(chunk), chunk.dtype), factors(inputs, chunk).standard[list(self.slopes)]]
            ),
        )
        return Groups(chunk, carriers, self.between)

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
        if self.scale.kind != "identity" or self.bounds is not None:
            variance = variance + self.variance(chunk) * (1 if self.tails is None else 1 + 2 / self.tails)
        if self.bounds is None:
            return self.scale.mean(z, variance.clip(max=WIDEST))
        if self.scale.kind == "identity":
            mean, deviation = self.scale.mean(z, variance), self.scale.unit * np.sqrt(variance)
            return self.within_bounds(censoring.clipped_mean(mean, deviation, *self.bounds[..., None]))
        deviation = np.sqrt(variance.clip(max=WIDEST))
        answers = (self.scale.mean(z + node * deviation, np.zeros(1)) for node in FINE_NODES)
        return add_up(w * self.within_bounds(a) for w, a in zip(FINE_WEIGHTS, answers, strict=True))

    def draw(self, chunk: Chunk, raw: Floats, rng: np.random.Generator) -> Floats:
        """Targets around these means, before any censoring. None is a stray."""
        noise = rng.normal(size=raw.shape) if self.tails is None else rng.standard_t(self.tails, raw.shape)
        return self.scale.mean(raw + noise * np.sqrt(self.variance(chunk)), np.zeros(1))

    def at(self, chunk: Chunk, raw: Floats, trust: Floats | None) -> Residuals:
        """Row by row, where the means are `raw`. A target that a row lacks counts for nothing."""
        rows, present = self._at(chunk, raw, trust), self.target(chunk).present
        if present is None:
            return rows
        names = "log_likelihood", "fall", "residual", "inlier", "weight"
        return rows._replace(**{name: getattr(rows, name) * present for name in names})

    def _at(self, chunk: Chunk, raw: Floats, trust: Floats | None) -> Residuals:
        target, precision = self.target(chunk), 1 / self.variance(chunk)
        residual: Floats = target.z - raw
        fall: Floats = residual * residual
        fall += target.rounding
        fall *= precision / 2
        inlier: Floats = np.ones(1, chunk.dtype)
        weight: Floats = precision
        if self.tails is not None:
            half = self.tails.astype(chunk.dtype) / 2
            fall, weight = (half + 0.5) * np.log1p(fall / half), (half + 0.5) * precision / (half + fall)
        log_density: Floats = self._log_peak(precision) - fall
        if target.side is not None:
            plain = log_density, fall, residual, weight
            log_density, fall, residual, weight = censoring.of_noise(
                *plain, precision, self.tails, target.side
            )
        if trust is not None:
            inlier, weight = trust, trust * (precision if target.side is None else weight)
        elif self.stray is not None:
            stray = self.stray.astype(chunk.dtype)
            background = np.log(stray / (1 - stray)) + chunk.remember(
                (self.scale, self.censors, "stray"), target.log_background
            )
            ratio = odds(log_density - background)
            inlier = ratio / (1 + ratio)
            weight = weight * inlier
            log_density = np.log(1 + ratio) + (background + np.log1p(-stray))
        return Residuals(log_density, fall, raw, residual, precision, inlier, full(weight, fall.shape))

    def residuals(self, chunk: Chunk, trust: Floats | None = None) -> Residuals:
        """With `trust`, rows count by that much, however badly the present means fit them."""
        raw, groups = self.mean.at(design(self.mean, chunk)), self.groups(chunk)
        if groups is None:
            rows = self.at(chunk, raw, trust)
            total = chunk.total(rows.log_likelihood)
        else:
            rows, total = self._laplace(groups, raw, trust)
            if self.integrates and trust is None:
                rows, total = self._quadrature(groups, raw, rows)
        return rows._replace(log_likelihood=total[:, :, 0] if total.shape[2] == 1 else total.sum(axis=2))

    def _laplace(self, groups: Groups, raw: Floats, trust: Floats | None) -> tuple[Residuals, Floats]:
        chunk, target = groups.chunk, self.target(groups.chunk)
        if self.tails is None and self.stray is None and not self.effect_steps and self._noisy(chunk):
            start: Floats = np.zeros((len(groups.carriers), len(chunk.weight)), chunk.dtype)
        else:
            start = groups.rough(target.residual(raw), 1 / self.variance(chunk), target.present)
        for _ in range(self.effect_steps + 1):
            rows = self.at(chunk, raw + groups.to_rows(start), trust)
            effects, gain = groups.step(rows.weight, rows.residual, start, self.LONGEST_STEP)
            move, start = effects.mean - start, effects.mean
        rows = rows._replace(residual=rows.residual - groups.to_rows(move), effects=effects)
        return rows, chunk.total(rows.log_likelihood) + gain

    def _noisy(self, chunk: Chunk) -> bool:
        """Whether the noise is wide enough that one exact step from no effects loses no digits."""
        return chunk.dtype is np.float64 or self.level.min() > np.log(LEAST_SINGLE_VARIANCE)

    def _quadrature(self, groups: Groups, raw: Floats, mode: Residuals) -> tuple[Residuals, Floats]:
        """By Fisher's identity, the gradient is the mean over the effects of the gradient at each."""

        def integrand(shift: Floats) -> tuple[Floats, list[Floats]]:
            rows = self.at(groups.chunk, raw + shift, None)
            slopes = self.noise_slopes(groups.chunk, rows)
            values = rows.weight * rows.residual, rows.weight, rows.inlier
            return rows.log_likelihood, [*values, *slopes, *(slope * slope for slope in slopes)]

        assert mode.effects is not None
        total, effects, means = quadrature.integrate(groups, mode.effects, self.nodes, integrand)
        gradient, weight, inlier, *slopes = means
        halves = slopes[: len(slopes) // 2], slopes[len(slopes) // 2 :]
        residual = gradient / (weight + 1e-30)
        return mode._replace(
            residual=residual, weight=weight, inlier=inlier, effects=effects, slopes=halves
        ), total

    def noise_slopes(self, chunk: Chunk, rows: Residuals) -> list[Floats]:
        """The gradients of each row's log-density in the log of the variance, and then in the tails' log."""
        if rows.slopes is not None:
            return rows.slopes[0]
        spread = self.spread_slopes(chunk, rows)[0]
        return [spread] if self.tails is None else [spread, self.tail_slopes(chunk, rows)]

    def spread_slopes(self, chunk: Chunk, rows: Residuals) -> tuple[Floats, Floats]:
        """The gradient and curvature of each row's log-density in the log of the variance."""
        if rows.slopes is not None:
            return rows.slopes[0][0], rows.inlier / 2
        target, squares = self.target(chunk), rows.residual * rows.residual
        squares += target.rounding
        if rows.effects is not None and (groups := self.groups(chunk)) is not None:
            squares += groups.doubt(rows.effects.covariance)
        squares *= rows.weight
        squares -= rows.inlier
        if target.side is not None:
            beyond = rows.weight * rows.residual * (target.z - rows.raw)
            squares = np.where(target.side == 0, squares, beyond)
        squares *= 0.5
        return squares, rows.inlier / 2

    def tail_slopes(self, chunk: Chunk, rows: Residuals) -> Floats:
        """The gradient of each row's log-density in the log of Student's degrees of freedom."""
        from scipy.special import digamma

        assert self.tails is not None
        if rows.slopes is not None:
            return rows.slopes[0][1]
        target, tails = self.target(chunk), self.tails.astype(chunk.dtype)
        of_peak = self.tails * (digamma((self.tails + 1) / 2) - digamma(self.tails / 2)) - 1
        squares = (rows.residual * rows.residual + target.rounding) * rows.precision
        slope = (tails + 1) * squares / (tails + squares) - tails * np.log1p(squares / tails)
        slope = (slope + of_peak.astype(chunk.dtype)) / 2
        if target.side is not None:
            beyond = (target.z - rows.raw) * np.sqrt(rows.precision)
            slope = censoring.of_tails(slope, beyond, self.tails, target.side)
        return rows.inlier * slope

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
        fall = np.fmin(found.residual**2 * found.precision, usual.clip(-FARTHEST, FARTHEST) ** 2)[0] / 2
        if self.tails is not None:
            tails = self.tails[0].clip(HEAVIEST)
            fall = (tails + 1) / 2 * np.log1p(2 * fall / tails)
        side = self.target(chunk).side
        return (fall if side is None else np.where(side == 0, fall, found.fall[0])).max(axis=1)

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
            between = (np.sqrt(self.between[0].mean(axis=0).diagonal(0, 1, 2)) * units).tolist()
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
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {**own, "scale": dict(vars(self.scale)), "slopes": list(self.slopes), **surfaces}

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
