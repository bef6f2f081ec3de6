"""Columns that give the target away. With one of them as an input, every row follows one function."""

import numpy as np

SAMPLE_ROWS = 5_000  # a leak holds on nearly every row, so more would show nothing new
MIN_ROWS = 10  # fewer can agree by chance
# A copy or a sum may be rounded and have slips: this share of rows must agree, to this part of the spread.
AGREEING_SHARE = 0.95
TOLERANCE = 0.005
DEPENDENT = 1e-8  # a column that adds less than this part of its length to those before it is only rounding


def leaks(columns: dict[str, np.ndarray], y: np.ndarray) -> tuple[list[str], list[str]]:
    """The columns that copy a target of numbers, and those among the rest that add up to it."""
    copies = _copies(columns, y)
    return copies, _summands({name: values for name, values in columns.items() if name not in copies}, y)


def _copies(columns: dict[str, np.ndarray], y: np.ndarray) -> list[str]:
    """The columns that are the target in other units, or that rank the rows just as it does, like its log."""
    found = []
    for name, values in columns.items():
        x, target = _sample(np.column_stack([values, y])).T
        if len(x) < MIN_ROWS or not np.ptp(x) or not np.ptp(target):
            continue
        ranks = [np.unique(v, return_inverse=True)[1] for v in (x, -x, target)]
        same_order = ranks[2].max() >= MIN_ROWS and any(np.array_equal(r, ranks[2]) for r in ranks[:2])
        own, unit = x / np.abs(x).max(), np.abs(target).max()  # so that squares neither overflow nor vanish
        residual = target - unit * own * (np.cov(own, target / unit)[0, 1] / np.var(own, ddof=1))
        if same_order or _vanishes(target - x, target) or _vanishes(residual - np.median(residual), target):
            found.append(name)
    return found


def renamings(columns: dict[str, np.ndarray], codes: np.ndarray) -> list[str]:
    """The columns that hold the target's labels under other names."""
    found = []
    for name, values in columns.items():
        pairs = _sample(np.column_stack([values, codes]))
        counts = {len(np.unique(part, axis=0)) for part in (pairs, *pairs.T)}
        if len(pairs) >= MIN_ROWS and len(counts) == 1:
            found.append(name)
    return found


def _summands(columns: dict[str, np.ndarray], y: np.ndarray) -> list[str]:
    """The columns whose sum or difference is the target."""
    names = [name for name, values in columns.items() if 2 * np.isnan(values).sum() < len(y)]
    table = _sample(np.column_stack([*(columns[name] for name in names), y]))
    x, target = table[:, :-1], table[:, -1]
    if len(names) < 2 or len(x) < max(MIN_ROWS, len(names) + 2):
        return []
    # Among columns that determine each other, least squares would spread the ones into fractions.
    free = np.abs(np.diag(np.linalg.qr(x, mode="r"))) > DEPENDENT * np.hypot.reduce(x, axis=0)
    signs = np.zeros(len(names))
    signs[free] = np.linalg.lstsq(x[:, free], target)[0].round().clip(-1, 1)
    if np.count_nonzero(signs) < 2 or not _vanishes(target - x @ signs, target):
        return []
    found = [name for name, sign in zip(names, signs, strict=True) if sign]
    # The target may be split in more than one way: by region, and also by product.
    return found + _summands({name: columns[name] for name in names if name not in found}, y)


def _sample(table: np.ndarray) -> np.ndarray:
    complete = table[~np.isnan(table).any(axis=1)]
    return complete[:: len(complete) // SAMPLE_ROWS + 1]


def _vanishes(residual: np.ndarray, target: np.ndarray) -> bool:
    """Judged on the rows away from the median, so that neither outliers nor a mass of zeros decide."""
    distance = np.abs(target - np.median(target))
    away = distance > 0
    agree = np.abs(residual[away]) <= TOLERANCE * np.median(distance[away]) if away.any() else [False]
    return bool(np.mean(agree) >= AGREEING_SHARE)
