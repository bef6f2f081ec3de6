"""From each group's score under each domain to its responsibilities. Groups are independent."""

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints

# Odds below exp(-NEGLIGIBLE) count as zero, which keeps slow subnormal numbers out of the arithmetic.
NEGLIGIBLE = 25.0


def odds(log_odds: Floats) -> Floats:
    result = log_odds.clip(-NEGLIGIBLE, 80)
    np.exp(result, out=result)
    result *= log_odds > -NEGLIGIBLE
    return result


def bayes(joint: Floats, chunk: Chunk) -> tuple[Floats, Floats]:
    """From log p(domain, y) (starts, domains, groups), which is overwritten: p(domain | y) and log p(y)."""
    if chunk.known is not None:
        joint[:, barred(chunk.known, joint.shape[1])] = -np.inf
    # Sum in log space: a group of 10,000 rows underflows a product.
    top = joint.max(axis=1, keepdims=True)
    proba = odds(joint - top)
    total = proba.sum(axis=1, keepdims=True)
    proba /= total
    return proba, (top + np.log(total))[:, 0]


def posterior_of(log_likelihood: Floats, shares: Floats, chunk: Chunk) -> tuple[Floats, Floats]:
    """`bayes` for one start with constant shares or counts, from log p(y | domain) (domains, groups)."""
    proba, total = bayes((log_likelihood + np.log(shares / shares.sum())[:, None])[None], chunk)
    return proba[0], total[0]


def barred(known: Ints, n_domains: int) -> np.ndarray:
    """(domains, groups) true where the group is known to have another domain."""
    return (known >= 0) & (known != np.arange(n_domains)[:, None])


def pinned(scores: Floats, chunk: Chunk) -> Floats:
    """Scores (..., domains, groups) that leave a group of a known domain no other choice."""
    known = chunk.known
    return scores if known is None else np.where(barred(known, scores.shape[-2]), -np.inf, scores)
