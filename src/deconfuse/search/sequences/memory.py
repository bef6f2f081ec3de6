"""The alternative to persistent domains: one function whose noise has long memory, a trend or seasons."""

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.core.timelines import gaps
from deconfuse.experts.mixture import Expectation

# The noise may repeat any one of this many rows before, which covers days of hours and years of weeks,
LAGS = 60
# or follow the mean of each of these numbers of rows before,
WINDOWS = 2 ** np.arange(1, 10)
# or a polynomial in time of up to this degree.
TRENDS = 3
# Standardised residuals are cut here, so that no wild row decides.
WILD = 5.0


def memory_of(found: Expectation, line: Chunk, most: int | None = None) -> float:
    """The log evidence that a fit would still gain by such noise, on its first `most` rows."""
    rows, starts = found.residuals, np.isnan(gaps(line))
    standard = (rows.weight * rows.residual / np.sqrt(rows.precision))[0]
    blended = (found.proba[0, :, None] * standard).sum(axis=0)
    return sum(memory_gain(own[:most], starts[:most]) for own in blended)


def memory_gain(residuals: Floats, starts: np.ndarray) -> float:
    """The log evidence that an autoregression gains on standardised residuals.

    Its terms are chosen by forward selection with BIC. `starts` marks the first row of each sequence.
    """
    size, residuals = len(residuals), residuals.clip(-WILD, WILD).astype(float)
    row, sums = np.arange(size), np.r_[0, np.cumsum(residuals)]
    known = row - np.maximum.accumulate(row * starts)
    lags, windows = np.arange(1, min(LAGS, size // 4) + 1)[:, None], WINDOWS[size // 4 >= WINDOWS, None]
    reach = np.minimum(windows, known)
    columns = np.vstack(
        [residuals[row - lags] * (lags <= known), (sums[:-1] - sums[row - reach]) / reach.clip(1)]
    )
    trends = np.polynomial.legendre.legvander(np.linspace(-1, 1, size), TRENDS).T[1:]
    columns = np.vstack([columns, trends, residuals])
    gram, gain = columns @ columns.T, 0.0
    # What the residuals lack of their variance is rounding, which nothing explains.
    gram[-1, -1] = max(gram[-1, -1], size)
    floor = 1e-6 * gram.diagonal()[:-1] + 1e-12
    for _ in range(len(gram) - 1):
        explained = gram[-1, :-1] ** 2 / (gram.diagonal()[:-1] + floor)
        best, left = explained.argmax(), gram[-1, -1] + 1e-9
        # Counts have no noise level to fit, so what a term explains of an excess counts in full.
        step = max(-size * np.log1p(-min(explained[best] / left, 1 - 1e-6)), explained[best]) / 2
        if (step := step - np.log(size) / 2 - np.log(len(gram)) / 2) <= 0:
            break
        gram, gain = gram - np.outer(gram[best], gram[best]) / (gram[best, best] + floor[best]), gain + step
    return float(gain)
