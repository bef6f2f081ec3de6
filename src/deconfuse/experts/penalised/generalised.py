"""Linear and smooth experts for counts, proportions and positive amounts."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.families import FAMILIES, Family
from deconfuse.experts.penalised.experts import Experts, Residuals, values
from deconfuse.experts.penalised.scale import NODE_WEIGHTS, NODES, Target
from deconfuse.experts.protocol import Description


@dataclass(frozen=True, eq=False)
class GeneralisedExperts(Experts):
    """The mean is the family's raw output, and `log_variance` the log of its dispersion.

    The search's moves see y through the link, as if the noise there were Gaussian.
    """

    family: str = "poisson"
    offset_column: int | None = None  # of x: added to the raw output
    trials_column: int | None = None

    EFFECT_STEPS: ClassVar[int] = 3
    LONGEST_STEP: ClassVar[float] = 2.0  # Newton's method overshoots through an exponential

    @property
    def law(self) -> Family:
        return FAMILIES[self.family]

    @property
    def dispersed(self) -> bool:
        return self.law.dispersed

    def given(self, chunk: Chunk) -> tuple[Floats, Floats, Floats]:
        """y, the offset and the trials."""

        def column(index: int | None, default: float) -> Floats:
            return (
                np.full(1, default, chunk.dtype) if index is None else chunk.x[:, index].astype(chunk.dtype)
            )

        return chunk.remember(
            "given",
            lambda: (
                chunk.y.astype(chunk.dtype),
                column(self.offset_column, 0),
                column(self.trials_column, 1),
            ),
        )

    def target(self, chunk: Chunk) -> Target:
        def linked() -> Target:
            y, offset, trials = self.given(chunk)
            z, slope = self.law.linked(y, trials)
            return Target(z - offset, slope**2 / 12 * self.law.whole, 0 * z)

        return chunk.remember(self.scale, linked)

    def variance(self, chunk: Chunk) -> Floats:
        _, offset, trials = self.given(chunk)
        mean = self.law.mean(values(self.mean, chunk) + offset + np.zeros(len(chunk), chunk.dtype), trials)
        return 1 / self.law.information(mean, trials, self.dispersion(chunk))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        (_, given, trials), (raw, doubt) = self.given(chunk), self.raw(chunk, offset)
        if not np.any(doubt):
            return self.law.mean(raw + given, trials)
        means = [self.law.mean(raw + given + node * np.sqrt(doubt), trials) for node in NODES]
        return np.average(means, axis=0, weights=NODE_WEIGHTS)

    def at(self, chunk: Chunk, raw: Floats, trust: Floats | None) -> Residuals:
        law, (y, offset, trials), dispersion = self.law, self.given(chunk), self.dispersion(chunk)
        mean = law.mean(raw + offset, trials)
        fall, inlier = law.fall(y, mean, trials, dispersion), np.ones(1, chunk.dtype)
        if law.dispersed:
            peak = law.peak(y, trials, dispersion)
        else:
            peak = chunk.remember("peak", lambda: law.peak(y, trials, dispersion))
        gradient, weight = law.slopes(y, mean, trials, dispersion)
        precision, residual = weight, gradient / weight
        if trust is not None:
            # The present means may be far off, so take the step from the rows themselves.
            z, inlier = self.target(chunk).z, trust
            residual = z - raw
            weight = trust * law.information(law.mean(z + offset, trials), trials, dispersion)
        return Residuals(
            peak - fall, fall, raw, residual, precision, inlier, np.broadcast_to(weight, raw.shape)
        )

    def spread_slopes(self, chunk: Chunk, rows: Residuals) -> tuple[Floats, Floats]:
        y, offset, trials = self.given(chunk)
        slope = self.law.dispersion_slope(y, self.law.mean(rows.raw + offset, trials), self.dispersion(chunk))
        return rows.inlier * slope, rows.inlier * slope * slope

    def spread(self) -> Floats:
        """For one trial and an offset of 0."""
        one, dispersion = np.ones(1), np.exp(self.log_variance.coef[0, ..., :1])
        mean = self.law.mean(self.mean.coef[0, ..., :1], one)
        information = self.law.information(mean, one, dispersion)
        return (information if self.law.link == "logit" else mean) / np.sqrt(information)

    def describe(self) -> Description:
        plain = super().describe()
        return replace(
            plain, noise=plain.noise and replace(plain.noise, scale=self.law.link, family=self.family)
        )
