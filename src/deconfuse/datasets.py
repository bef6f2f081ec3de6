"""Generated data with known domains."""

from collections.abc import Callable

import numpy as np

# The regression task of "Subjective Learning for Open-Ended Data", appendix D.1.
CURVES: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda x: 2 * np.abs(x) - 2,
    lambda x: 2 * np.sin(3 * x + np.pi / 2),
    lambda x: 1.5 * np.log(2.5 - x) - 1,
)

# The OSL paper colours its digits in eight ways, and does not name them.
COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (255, 255, 0),
    "magenta": (255, 0, 255),
    "cyan": (0, 255, 255),
    "white": (255, 255, 255),
    "orange": (255, 128, 0),
}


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


def coloured_digits(
    images: np.ndarray, digits: np.ndarray, group_size: int = 1, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Tint grey images (n, height, width) from 0 to 255, and label each group by its digits or its colours.

    Returns
    -------
    x : (n, height, width, 3) uint8
    y, groups, domains : (n,)
        `y` is text. `domains` is 0 where it is the digit, and 1 where it is the colour.
    truths : (n, 2)
        Both labels of each image.
    """
    rng, n = np.random.default_rng(seed), len(images)
    colours, groups = rng.integers(len(COLOURS), size=n), np.arange(n) // group_size
    domains = rng.integers(2, size=n)[groups]
    tints = np.array(list(COLOURS.values()), np.uint16)[colours, None, None]
    x = (images.astype(np.uint8)[..., None] * tints // 255).astype(np.uint8)
    truths = np.column_stack([np.asarray(digits).astype(str), np.array(list(COLOURS))[colours]])
    return x, truths[np.arange(n), domains], groups, domains, truths
