"""What each domain of a ranker prefers, and the items that tell the domains apart."""

from typing import NamedTuple

import numpy as np

from deconfuse.analysis.questions import most_telling
from deconfuse.core.notices import Notices
from deconfuse.core.rows import Floats, first_rows
from deconfuse.model.choices import rank
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.choices import choice_sets
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.encoder import Gap

STEPS = 25  # along the range of a number
# More inputs than this are an embedding's columns, which mean nothing one by one.
MOST_INPUTS = 64
# Up to LISTED preferences of a domain are listed. Each must move its scores by the share SLIGHT of what the
# strongest does.
LISTED, SLIGHT = 3, 0.2


class PartWorths(NamedTuple):
    name: str
    values: np.ndarray  # numbers, or the levels of a category
    scores: Floats  # (values, domains) less each domain's mean


def part_worths(model: Model) -> list[PartWorths]:
    """The scores along each input in which options differ, with the others at their average.

    Those that move the scores most come first.
    """
    encoder, found = model.encoder, []
    if len(encoder.inputs) > MOST_INPUTS:
        return []
    average = np.concatenate([[*item.fill, *[0] * item.marked] for item in encoder.inputs])
    differing = set(model.mixture.experts.describe().inputs[0])
    for item in encoder.inputs:
        name, columns = item.coder.name, list(encoded(encoder, [item.coder.name]))
        gap = Gap(item, slice(0), np.empty(0), encoder.screen.ends.get(name, ()))
        if item.kind not in ("number", "category") or not gap.bounded or differing.isdisjoint(columns):
            continue
        x = np.tile(average, (gap.n_levels or STEPS, 1))
        x[:, columns] = gap.stand_ins(np.linspace(0, 1, len(x)))
        scores = model.mixture.predict_all(x)[..., 0]
        values = np.array(getattr(item.coder, "levels", x[:, columns[0]]), object if gap.n_levels else float)
        found.append(PartWorths(name, values, scores - scores.mean(axis=0)))
    return sorted(found, key=lambda own: -np.ptp(own.scores, axis=0).sum())


def preferences(model: Model) -> list[list[str]]:
    """For each domain, the best values of the inputs that matter most to it."""
    worths = part_worths(model)
    spans = np.reshape([np.ptp(own.scores, axis=0) for own in worths], (-1, model.n_domains)).T
    return [
        [_best(worths[i], k) for i in np.argsort(-span)[:LISTED] if span[i] > SLIGHT * span.max()]
        for k, span in enumerate(spans)
    ]


def telling_items(model: Model, columns: Columns, n: int) -> tuple[Columns, Notices]:
    """As `questions`. With one domain, they are the items most in doubt."""
    found, item = rank(model, columns), choice_sets(columns, model.roles)[1]
    a, b = np.triu_indices(model.n_domains, 1)
    alike = np.sqrt(found.choices[:, a] * found.choices[:, b]) if len(a) else found.choices**2
    overlaps = np.column_stack([np.bincount(item, column) for column in alike.T]).astype(float)
    # A question that is put to many people has the same scores each time, so a hash of them finds repeats.
    distinct = np.sort(first_rows(np.bincount(item, np.sin(found.scores).sum(axis=1)).round(9)))
    chosen, overlap = most_telling(overlaps[distinct], model.diagnostics.group_shares, n)
    options = [np.flatnonzero(item == one) for one in distinct[chosen]]
    first = np.array([rows[0] for rows in options], np.intp)
    best = np.array([rows[found.choices[rows].argmax(axis=0)] for rows in options], np.intp)
    table = {"row": first, "item": columns[model.roles.item or ""][first], "overlap": overlap}
    return table | {f"expected_{k}": rows for k, rows in enumerate(best.T)}, found.notices


def _best(own: PartWorths, k: int) -> str:
    best = int(own.scores[:, k].argmax())
    if own.values.dtype == object:
        return f"{own.name}={own.values[best]}"
    ends = {0: f"low {own.name}", STEPS - 1: f"high {own.name}"}
    return ends.get(best, f"{own.name} near {own.values[best]:.3g}")
