"""A recorded input that switches between functions, in a fit that therefore found only one domain."""

import numpy as np

from deconfuse.analysis.explain import explain_codes, readable
from deconfuse.analysis.subsample import sample_rows
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns
from deconfuse.tables.observations import from_zero, observe
from deconfuse.tables.profiles import Profile

SWITCH_ROWS = 1_000  # each is predicted at every level of every candidate
MAX_SWITCH_LEVELS = 12  # each costs a prediction, and more are seldom a few regimes
MAX_SWITCHES = 30  # candidates, for the same cost
NOISE_BINS = 8  # the noise may grow with the answer
# Two equal Gaussians this many deviations apart have a clear dip between them. The curves must lie so far
# apart on this share of the rows.
APART = 3.0
APART_SHARE = 0.25
NEARLY_ALL = 0.9  # of a column's entropy, which the labels must remove if each level has its own


def switching_column(model: Model, columns: Columns) -> str | None:
    """The flag or category among the inputs of a model of one domain whose levels follow different functions.

    Had it not been recorded, its levels would have been found as domains. `columns` includes the target.
    """
    if model.n_domains > 1 or model.kind == "ranking":
        return None
    rows = sample_rows(len(columns[model.roles.target[0]]), SWITCH_ROWS)
    table = {name: columns[name][rows] for name, _ in model.roles.listed() if name in columns}
    seen = model.read(table)[1] if model.encoder.screen.strays else observe(table, model.roles, model.classes)
    y = seen.y[:, 0] if seen.stray is None else np.where(seen.stray, np.nan, seen.y[:, 0])
    table, y = {name: values[~np.isnan(y)] for name, values in table.items()}, y[~np.isnan(y)]
    kinds = {item.coder.name: item.kind for item in model.encoder.inputs}
    kinds = {name: kinds[name] for name in model.expert_inputs}
    profiles = (readable(n, table[n]) for n, kind in kinds.items() if kind in ("number", "category"))
    flags = [p for p in profiles if 2 <= p.n_distinct <= (2 if p.kind == "number" else MAX_SWITCH_LEVELS)]
    if model.classes is None:
        strengths = {p.name: _gap(model, table, y, p) for p in flags[:MAX_SWITCHES]}
    else:
        strengths = {p.name: _own_labels(y.astype(np.intp), p) for p in flags}
    return max((name for name in strengths if strengths[name]), key=strengths.__getitem__, default=None)


def switch_in_words(column: str) -> str:
    return (
        f"The input {column!r} already switches the function, so nothing is left hidden. "
        "Without it, its values would likely be found as domains."
    )


def _gap(model: Model, table: Columns, y: Floats, flag: Profile) -> float:
    """How far apart, in deviations of the noise, the levels' curves lie; 0 if they do not conflict."""
    values, first = np.unique(flag.numbers, return_index=True)
    examples = first[~np.isnan(values)]
    answers = np.array(
        [
            model.predict_all(table | {flag.name: flag.values[np.full(len(y), row)]})[0][:, 0, 0]
            for row in examples
        ]
    )
    unit = np.abs(y).max(initial=0) or 1  # so that squares neither overflow nor vanish
    y, answers = y / unit, answers / unit
    own = answers[np.searchsorted(values, flag.numbers).clip(max=len(examples) - 1), np.arange(len(y))]
    bins = np.array_split(np.argsort(own), min(NOISE_BINS, len(y)))
    noise = [np.sqrt(np.mean((y - own)[rows] ** 2)) for rows in bins]
    answers.sort(axis=0)
    spread = np.interp(answers, [own[rows].mean() for rows in bins], noise).clip(1e-9 * y.std())
    gap = (2 * np.diff(answers, axis=0) / (spread[1:] + spread[:-1])).max(axis=0)
    reached = float(np.quantile(gap, 1 - APART_SHARE))
    return reached if reached >= APART else 0.0


def _own_labels(labels: Ints, flag: Profile) -> float:
    """How well labels tell the level, if each level has several labels of its own; otherwise 0."""
    found = explain_codes(labels, from_zero(flag.numbers))
    owned = np.bincount(np.argmax(found.counts, axis=1), minlength=flag.n_distinct)
    return found.skill if found.skill >= NEARLY_ALL and owned.min() > 1 else 0.0
