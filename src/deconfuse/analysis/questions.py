"""The inputs on which the domains differ most: what to ask of a newcomer.

Each is chosen to lower Bhattacharyya's bound on the chance of mistaking the domain, given those before it.
"""

import numpy as np

from deconfuse.analysis.raters import item_codes
from deconfuse.core.notices import Notices
from deconfuse.core.rows import Floats, Ints, first_rows
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns
from deconfuse.tables.observations import group_codes


def questions(model: Model, columns: Columns, n: int) -> tuple[Columns, Notices]:
    (x, notices), name = model.encode(columns), model.roles.item
    items = item_codes(model, x, group_codes(columns[name]) if name in columns else None)
    rows = np.sort(first_rows(items))
    answers = model.mixture.predict_all(x[rows])
    chosen, overlap = most_telling(_overlaps(model, answers), model.diagnostics.group_shares, n)
    table = {"row": rows[chosen], "item": columns[name][rows[chosen]] if name in columns else chosen}
    expected = model.answers(answers[chosen])[..., 0].T
    return table | {"overlap": overlap} | {f"expected_{k}": own for k, own in enumerate(expected)}, notices


def most_telling(overlaps: Floats, shares: list[float], n: int) -> tuple[Ints, Floats]:
    """Choose `n` questions greedily, given their Bhattacharyya coefficients (questions, pairs of domains).

    Returns the questions, and the bound after each.
    """
    weight = np.sqrt(np.outer(shares, shares))[np.triu_indices(len(shares), 1)] if shares[1:] else np.ones(1)
    weight, chosen, bounds = weight / weight.sum(), list[int](), []
    for _ in range(min(n, len(overlaps))):
        left = overlaps @ (weight / weight.sum())
        left[chosen] = np.inf
        chosen.append(int(left.argmin()))
        weight = weight * overlaps[chosen[-1]] + 1e-300
        bounds.append(weight.sum())
    return np.array(chosen, np.intp), np.array(bounds)


def _overlaps(model: Model, answers: Floats) -> Floats:
    """(rows, pairs) from the answers (rows, domains, outputs or classes)."""
    if model.n_domains == 1:
        return np.ones((len(answers), 1)) if model.classes is None else (answers**2).sum(axis=2)
    a, b = np.triu_indices(model.n_domains, 1)
    if model.classes is not None:
        return (np.sqrt(answers) @ np.sqrt(answers).mT)[:, a, b]
    noise = model.mixture.experts.describe().noise
    spread = np.ones(answers.shape[1:]) if noise is None else np.array(noise.spread)
    gaps = (answers[:, a] - answers[:, b]) / np.hypot(spread[a], spread[b])
    return np.exp(-(gaps**2).sum(axis=2).clip(max=2_000) / 4)
