"""Change-point detection: noticing that the latest rows fit worse than earlier ones did."""

import numpy as np
from scipy.special import rel_entr

from deconfuse.core.rows import Floats

# A group is odd if its score is below one of these quantiles of the earlier scores. The lowest quantile
# detects a rare new function. The highest detects one that lies close to an old one.
LEVELS = np.array([[0.01], [0.05], [0.2]])
# The log-likelihood ratio that raises the alarm. A false alarm costs only a search.
THRESHOLD = 10.0


def onset(earlier: Floats, later: Floats) -> int | None:
    """The index in `later` from which too many scores are odd, by a likelihood-ratio test, or None."""
    if not len(earlier) or not len(later):
        return None
    odd = later[::-1] < np.quantile(earlier, LEVELS[:, 0], method="lower")[:, None]
    count, levels = np.arange(1, len(later) + 1), np.maximum(LEVELS, 1 / (len(earlier) + 1))
    # Both sides are samples, so each is compared with the rate of the two together.
    rate = np.maximum(odd.cumsum(axis=1) / count, levels)
    both = (count * rate + len(earlier) * levels) / (count + len(earlier))
    ratio = (count * _divergence(rate, both) + len(earlier) * _divergence(levels, both)).max(axis=0)
    return len(later) - 1 - int(ratio.argmax()) if ratio.max() > THRESHOLD else None


def _divergence(p: Floats, q: Floats) -> Floats:
    return rel_entr(p, q) + rel_entr(1 - p, (1 - q).clip(1e-12))
