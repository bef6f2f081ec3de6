"""How each domain of a ranker scores the values of one input, with the others at their average."""

from typing import NamedTuple

import numpy as np

from deconfuse.core.rows import Floats
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.encoding.encoder import Gap

STEPS = 25  # along the range of a number
# More inputs than this are an embedding's columns, which mean nothing one by one.
MOST_INPUTS = 64
LISTED = 3  # preferences of each domain


class PartWorths(NamedTuple):
    name: str
    values: np.ndarray  # numbers, or the levels of a category
    scores: Floats  # (values, domains) less each domain's mean


def part_worths(model: Model) -> list[PartWorths]:
    """For the numbers and categories in which options differ, first those that move the scores most."""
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
    return [
        [_best(own, k) for own in sorted(worths, key=lambda own: -np.ptp(own.scores[:, k]))[:LISTED]]
        for k in range(model.n_domains)
    ]


def _best(own: PartWorths, k: int) -> str:
    best = int(own.scores[:, k].argmax())
    if own.values.dtype == object:
        return f"{own.name}={own.values[best]}"
    ends = {0: f"low {own.name}", STEPS - 1: f"high {own.name}"}
    return ends.get(best, f"{own.name} near {own.values[best]:.3g}")
