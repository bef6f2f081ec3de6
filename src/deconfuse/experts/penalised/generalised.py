"""Linear and smooth experts for the families with a link."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.families import FAMILIES, Family
from deconfuse.experts.penalised import censoring
from deconfuse.experts.penalised.experts import Experts, Residuals, values
from deconfuse.experts.penalised.scale import FINE_NODES, FINE_WEIGHTS, NODE_WEIGHTS, NODES, Target
from deconfuse.experts.protocol import Description, Scores

# A target that the family cannot have lies this far below the peak: ten Gaussian deviations.
IMPOSSIBLE = 50.0


@dataclass(frozen=True, eq=False)
class GeneralisedExperts(Experts):
    """The mean is the family's raw output, and `log_variance` the log of its dispersion.

    The search's moves see y through the link, as if the noise there were Gaussian.
    """

    family: str = "poisson"
    offset_column: int | None = None  # of x: added to the raw output
    trials_column: int | None = None
    levels: Floats | None = None  # (2, levels) the values of an ordinal target, and their shares

    LONGEST_STEP: ClassVar[float] = 2.0  # Newton's method overshoots through an exponential

    @cached_property
    def law(self) -> Family:
        return FAMILIES[self.family].given(self.shape, self.levels)

    @property
    def dispersed(self) -> bool:
        return self.law.dispersed

    @property
    def common_shape(self) -> bool:
        return self.one_noise or self.law.common_shape

    @property
    def effect_steps(self) -> int:
        return 3

    def of_family(self, family: str) -> Self:
        """With another family of the same link, and its shape at the start unless there is one."""
        first = FAMILIES[family].given(None, self.levels).first_shape()
        shape = None if first is None else np.tile(first, (*self.mean.coef.shape[:-1], 1))
        return replace(
            self, family=family, shape=shape if self.shape is None or shape is None else self.shape
        )

    def given(self, chunk: Chunk) -> tuple[Floats, Floats, Floats]:
        """y, the offset and the trials."""

        def column(index: int | None, default: float) -> Floats:
            return (
                np.full(1, default, chunk.dtype) if index is None else chunk.x[:, index].astype(chunk.dtype)
            )

        return chunk.remember(
            "given",
            lambda: (
                self.law.coded(np.where(np.isnan(chunk.y), 1, chunk.y)).astype(chunk.dtype),
                column(self.offset_column, 0),
                column(self.trials_column, 1),
            ),
        )

    def _scaled(self, chunk: Chunk) -> Target:
        y, offset, trials = self.given(chunk)
        z, slope = self.law.linked(np.minimum(y, trials) if self.law.has_trials else y, trials)
        return Target(z - offset, slope**2 / 12 * self.law.whole, 0 * z)

    def variance(self, chunk: Chunk) -> Floats:
        _, offset, trials = self.given(chunk)
        mean = self.law.mean(values(self.mean, chunk) + offset + np.zeros(len(chunk), chunk.dtype), trials)
        return 1 / self.law.information(mean, trials, self.dispersion(chunk))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        (_, given, trials), (raw, doubt) = self.given(chunk), self.raw(chunk, offset)
        law, dispersion = self.law, self.dispersion(chunk)
        nodes, weights = (FINE_NODES, FINE_WEIGHTS) if self.integrates else (NODES, NODE_WEIGHTS)
        if not np.any(doubt):
            nodes, weights = np.zeros(1), np.ones(1)
        means = (law.expected(law.mean(raw + given + n * np.sqrt(doubt), trials), dispersion) for n in nodes)
        return self.within_bounds(
            sum(w * mean for w, mean in zip(weights, means, strict=True)) / weights.sum()
        )

    def draw(self, chunk: Chunk, raw: Floats, rng: np.random.Generator) -> Floats:
        law, (_, offset, trials) = self.law, self.given(chunk)
        laws = law.distribution(law.mean(raw + offset, trials), trials, self.dispersion(chunk))
        return law.decoded(laws.rvs(raw.shape, random_state=rng).astype(float))

    def _at(self, chunk: Chunk, raw: Floats, trust: Floats | None) -> Residuals:
        law, (y, offset, trials), dispersion = self.law, self.given(chunk), self.dispersion(chunk)
        y = np.minimum(y, trials) if law.has_trials else y
        fall, gradient, weight, inlier = law.at(y, law.mean(raw + offset, trials), trials, dispersion)
        if law.dispersed or self.shape is not None:
            peak = law.peak(y, trials, dispersion)
        else:
            peak = chunk.remember("peak", lambda: law.peak(y, trials, dispersion))
        found = [peak - fall, fall, gradient, weight]
        if (side := self.target(chunk).side) is not None:
            tails = _Tails(self, chunk, raw, side)
            found = [tails.into(whole, part) for whole, part in zip(found, tails.fit(), strict=True)]
        log_density, fall, gradient, weight = found
        precision, residual = weight, gradient / (weight + 1e-30)
        if trust is not None:
            # The present means may be far off, so take the step from the rows themselves.
            z, inlier = self.target(chunk).z, trust
            residual = z - raw
            weight = trust * law.information(law.mean(z + offset, trials), trials, dispersion)
        return Residuals(
            log_density, fall, raw, residual, precision, inlier, np.broadcast_to(weight, raw.shape)
        )

    def noise_slopes(self, chunk: Chunk, rows: Residuals) -> list[Floats]:
        """In the log of the dispersion, and then in the shape."""
        if rows.slopes is not None:
            return rows.slopes[0]
        if not self.dispersed and self.shape is None:
            return []
        (y, offset, trials), target = self.given(chunk), self.target(chunk)
        slopes = self.law.shape_slopes(
            y, self.law.mean(rows.raw + offset, trials), trials, self.dispersion(chunk)
        )
        if target.side is not None:
            tails = _Tails(self, chunk, rows.raw, target.side)
            slopes = [tails.into(whole, part) for whole, part in zip(slopes, tails.slopes(), strict=True)]
        return slopes if target.present is None else [slope * target.present for slope in slopes]

    def evaluate(self, chunk: Chunk) -> Scores:
        """A family that was chosen automatically may meet targets that it cannot have."""
        scores = super().evaluate(chunk)
        possible = self.law.allows(chunk.y, self.given(chunk)[2]) | np.isnan(chunk.y)
        return scores._replace(fall=np.maximum(scores.fall, IMPOSSIBLE * ~possible.all(axis=0)))

    def spread(self) -> Floats:
        """For one trial and an offset of 0."""
        one, dispersion = np.ones(1), np.exp(self.log_variance.coef[..., :1])
        return self.law.deviation(self.law.mean(self.mean.coef[..., :1], one), one, dispersion)[0]

    def describe(self) -> Description:
        plain = super().describe()
        return replace(
            plain, noise=plain.noise and replace(plain.noise, scale=self.law.link, family=self.family)
        )


class _Tails:
    """The censored rows under a family. Their slopes are differences, so a family gives only its tails."""

    def __init__(self, experts: GeneralisedExperts, chunk: Chunk, raw: Floats, side: Floats) -> None:
        self.experts, self.rows, self.full = experts, np.flatnonzero(side.any(axis=0)), raw.shape
        given = *experts.given(chunk), raw, side, experts.dispersion(chunk)
        y, offset, self.trials, raw, self.side, self.dispersion = (
            censoring.of_rows(a, self.rows) for a in given
        )
        # A count at a bound may be just that, and one that is marked as censored lies strictly beyond.
        at_bound = censoring.sides(y, experts.bounds, None) != 0
        self.y, self.raw = y - experts.law.whole * (at_bound == (self.side > 0)), raw + offset

    def into(self, whole: Floats, part: Floats) -> Floats:
        return censoring.patched(whole, self.rows, self.side, part, self.full)

    def fit(self) -> list[Floats]:
        """The log of the probability, its fall, its gradient and its curvature."""
        step = censoring.STEP
        low, middle, high = (self._at(raw=shift) for shift in (-step, 0, step))
        gradient, curvature = (high - low) / (2 * step), (2 * middle - low - high) / step**2
        return [middle, -middle, gradient, np.maximum(curvature, 0.01 * np.abs(gradient) + 1e-6)]

    def slopes(self) -> list[Floats]:
        experts = self.experts
        found = [censoring.difference(lambda step: self._at(dispersion=step))] if experts.dispersed else []
        for way in np.eye(0 if experts.shape is None else experts.shape.shape[-1]):
            found.append(censoring.difference(lambda step, way=way: self._at(shape=step * way)))  # type: ignore[misc]
        return found

    def _at(self, raw: float = 0, dispersion: float = 0, shape: Floats | None = None) -> Floats:
        law = self.experts.law
        law = law if shape is None else law.given(law.shape + shape, law.levels)
        mean = law.mean(self.raw + raw, self.trials)
        return law.tail(self.y, mean, self.trials, self.dispersion * np.exp(dispersion), self.side > 0)
