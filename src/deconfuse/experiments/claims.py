"""The papers' claims as tests on a table's figures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from deconfuse.experiments.description import Claim, Measure, Results
from deconfuse.experiments.measures import DISTANCES, SHARE_RECOVERED

# In points. OSL's own table has it up to 1.8 behind Full-T, and its concept shift 3.1, which it calls alike.
NEAR = 3.0


def claim(text: str, measure: Measure, labels: Sequence[str], test: Callable[..., Any]) -> Claim:
    """`test` takes the figures of each of these rows, and must be true for every domain."""

    def judge(results: Results) -> tuple[bool, str]:
        values = [measure(results[label]) for label in labels]
        cells = (
            f"{measure.text(row) or 'none'} for {label}" for label, row in zip(labels, values, strict=True)
        )
        return bool(np.all(test(*values))), f"{measure.name}: {'; '.join(cells)}"

    return Claim(text, judge)


def beats(text: str, measure: Measure, label: str, others: Sequence[str], sign: int = 1) -> Claim:
    """No worse on any domain, and better on some. Less is better, or with `sign=-1` more."""

    def test(own: np.ndarray, *rest: np.ndarray) -> bool:
        leads = sign * (np.array(rest) - own)
        return bool((leads >= 0).all() and (leads > 0).any(axis=1).all())

    return claim(text, measure, [label, *others], test)


def near(measure: Measure, label: str, oracle: str, sign: int = 1) -> Claim:
    text = f"{label} comes within {NEAR:g} points of {oracle} on every task"
    return claim(text, measure, [label, oracle], lambda own, told: sign * (own - told) <= NEAR)


def learns_the_mean(label: str) -> Claim:
    return claim("One model learns the mean", DISTANCES, [label], lambda distances: np.less(*distances))


def works(text: str, *labels: str) -> Claim:
    """The curves are recovered on most seeds."""
    return claim(text, SHARE_RECOVERED, labels, lambda *shares: np.min(shares) > 50)
