"""Times to an event, as an accelerated failure time model: log y is the raw output plus d times noise."""

from typing import Any

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.experts.families.exponential import Gamma
from deconfuse.experts.families.family import Fit

# The log of the cumulative hazard is cut here, so that its square fits single precision.
FARTHEST_HAZARD = 25.0


class Weibull(Gamma):
    """`mean` is the time by which 63% have had the event, and d is the inverse of Weibull's shape."""

    dispersion_name = "scale"

    def expected(self, mean: Floats, d: Floats) -> Floats:
        from scipy.special import gamma

        return mean * gamma(1 + d.clip(max=FARTHEST_HAZARD))

    def deviation(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return np.sqrt((mean * self.expected(mean, 2 * d) - self.expected(mean, d) ** 2).clip(0))

    def information(self, mean: Floats, n: Floats, d: Floats) -> Floats:
        return np.ones_like(mean) / d**2

    def at(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Fit:
        noise, hazard = _standard(y, mean, d)
        return Fit(hazard - 1 - noise, (hazard - 1) / d, hazard / d**2, np.ones(1, mean.dtype))

    def fall(self, y: Floats, mean: Floats, n: Floats, d: Floats) -> Floats:
        return self.at(y, mean, n, d).fall

    def peak(self, y: Floats, n: Floats, d: Floats) -> Floats:
        return -1 - np.log(d) - np.log(y)

    def dispersion_slope(self, y: Floats, mean: Floats, d: Floats) -> Floats:
        noise, hazard = _standard(y, mean, d)
        return noise * (hazard - 1) - 1

    def tail(self, y: Floats, mean: Floats, n: Floats, d: Floats, above: np.ndarray) -> Floats:
        hazard = _standard(y, mean, d)[1]
        return -hazard if above.all() else np.where(above, -hazard, np.log(-np.expm1(-hazard)))

    def line(self, y: Floats, raw: Floats, gap: Floats, n: Floats, d: Floats) -> tuple[Floats, ...]:
        return np.log(y) - raw, 12 / np.pi**2 / (d[0] ** 2 + d[1] ** 2) + 0 * gap, 0 * gap

    def distribution(self, mean: Floats, n: Floats, d: Floats) -> Any:
        from scipy.stats import weibull_min

        return weibull_min(1 / d, scale=mean)


def _standard(y: Floats, mean: Floats, d: Floats) -> tuple[Floats, Floats]:
    """The noise, and the cumulative hazard."""
    noise = np.minimum((np.log(y) - np.log(mean)) / d, FARTHEST_HAZARD)
    return noise, np.exp(np.maximum(noise, -FARTHEST_HAZARD))
