"""Generated data with known domains."""

from collections.abc import Callable

import numpy as np

# The regression task of "Subjective Learning for Open-Ended Data", appendix D.1.
CURVES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: 2 * np.abs(x) - 2,
    lambda x: 2 * np.sin(3 * x + np.pi / 2),
    lambda x: 1.5 * np.log(2.5 - x) - 1,
)


def three_curves(
    n_groups: int = 250, group_size: int = 2, noise: float = 0.0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Draw groups of points on [-2, 2], each group from one of the three `CURVES`.

    Returns
    -------
    x : (n, 1)
    y, groups, domains : (n,)
        `domains` indexes `CURVES`.
    """
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), group_size)
    domains = rng.integers(len(CURVES), size=n_groups)[groups]
    x = rng.uniform(-2, 2, len(groups))
    y = np.choose(domains, [curve(x) for curve in CURVES]) + noise * rng.standard_normal(len(x))
    return x[:, None], y, groups, domains
