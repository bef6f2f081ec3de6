"""The papers' claims as tests on a table's figures."""

from collections.abc import Sequence

import numpy as np

from deconfuse.experiments.description import Claim, Measure
from deconfuse.experiments.measures import DISTANCES, SHARE_RECOVERED

# In points. OSL's own table has it up to 1.8 behind Full-T, and its concept shift 3.1, which it calls alike.
NEAR = 3.0


def beats(text: str, measure: Measure, label: str, others: Sequence[str], sign: int = 1) -> Claim:
    """No worse on any domain, and better on some. Lower is better, or higher with `sign=-1`."""

    def test(own: np.ndarray, *rest: np.ndarray) -> bool:
        margins = sign * (np.array(rest) - own)
        return bool((margins >= 0).all() and (margins > 0).any(axis=1).all())

    return Claim(text, measure, [label, *others], test)


def near(measure: Measure, label: str, oracle: str, sign: int = 1) -> Claim:
    text = f"{label} comes within {NEAR:g} points of {oracle} on every task"
    return Claim(text, measure, [label, oracle], lambda own, best: sign * (own - best) <= NEAR)


def learns_the_mean(label: str) -> Claim:
    return Claim("One model learns the mean", DISTANCES, [label], lambda distances: np.less(*distances))


def works(text: str, *labels: str) -> Claim:
    """The curves are recovered on most seeds."""
    return Claim(text, SHARE_RECOVERED, labels, lambda *shares: np.min(shares) > 50)
