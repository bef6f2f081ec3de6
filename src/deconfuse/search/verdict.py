"""The verdict: the probability of each number of domains.

A candidate's domains are distinct if every pair of them meets every condition below. A condition is a
logistic model on a few statistics, and the weakest gives the candidate's odds. The number of domains is the
largest whose candidate is distinct. docs/method.md explains the statistics.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.special import expit

from deconfuse.search.learner import SUREST, Candidate, Pair, Statistics

T = TypeVar("T")

# For each kind of target, each doubt with the weights of the condition that dispels it.
Conditions = Mapping[str, Mapping[str, float]]
# Fitted by benchmarks/verdict.py, but for the last.
NUMBERS: Conditions = {
    "small gain": {"constant": -8.5, "gain": 0.9, "rows": 2.9, "group_size": 2.0, "third": -2.6},
    "no gap": {
        "constant": -4.4,
        "separation": 1.7,
        "dip": 1.6,
        "gain_per_row": 1.5,
        "balance": 1.9,
        "group_size": 0.9,
        "third": 0.6,
    },
    "inputs tell": {"constant": -2.5, "mixing": 3.3, "separation": 2.3, "dip": 0.4},
    "only detail": {"constant": -4.0, "prominence": 8.0, "dip": 0.8},
}
# Set by hand: a statistic of labels is the log of a ratio to its limit, and twice the limit gives 94%.
STEEPNESS = 4.0
LABELS: Conditions = {
    "small gain": {"constant": -6.0, "deviations": 2.0},
    "small effect": {"constant": 0.0, "effect": STEEPNESS},
    "no conflict": {"constant": 0.0, "disagreement": STEEPNESS},
    "inputs tell": {"constant": 0.0, "hiddenness": STEEPNESS},
}
# What a candidate is taken to gain where only its pairs are in question.
AMPLE = {"gain": 3.0, "gain_per_row": 1.0, "deviations": 9.0, "effect": 9.0, "hiddenness": 9.0}
# The most evidence per row that free experts gain by shaping the noise alone.
NOISE_SHAPING = 0.3


@dataclass(frozen=True)
class Finding(Generic[T]):
    """The best candidate with one number of domains."""

    candidate: Candidate[T]
    entropy: float
    log_odds: float  # that its domains are distinct
    doubt: str  # its weakest condition

    @property
    def distinct(self) -> bool:
        return bool(self.log_odds > 0)

    @property
    def agreeing(self) -> list[tuple[int, int]]:
        """The pairs that may be one domain, the nearest first."""
        pairs = self.candidate.pairs
        return [] if self.distinct else agreeing(pairs) or [(p.a, p.b) for p in sorted(pairs)[:1]]


def weakest(pairs: Iterable[Pair], gain: Statistics) -> tuple[float, str]:
    found = [(np.inf, "")]
    for pair in pairs:
        known = {"constant": 1.0, **gain, **pair.statistics}
        for doubt, weights in (LABELS if "disagreement" in known else NUMBERS).items():
            found.append((sum(weight * known[name] for name, weight in weights.items()), doubt))
    return min(found)


def agreeing(pairs: Iterable[Pair]) -> list[tuple[int, int]]:
    """The pairs that no gain would show to be distinct, the nearest first."""
    return [(pair.a, pair.b) for pair in sorted(pairs) if weakest([pair], AMPLE)[0] < 0]


def findings(
    candidates: Iterable[Candidate[T]],
    judge: Callable[[Candidate[T], Candidate[T] | None], Finding[T]],
    n_rows: float,
) -> dict[int, Finding[T]]:
    """The best candidate for each number of domains, rising: by its evidence, and by how distinct it is."""

    def merit(f: Finding[T]) -> float:
        return f.candidate.evidence + float(expit(f.log_odds)) * (NOISE_SHAPING * n_rows - f.entropy)

    found: dict[int, Finding[T]] = {}
    for count, some in groupby(sorted(candidates, key=lambda c: c.n_domains), lambda c: c.n_domains):
        judged = [judge(candidate, rival(found, count)) for candidate in some]
        found[count] = max(judged, key=merit)
    return found


def rival(found: Mapping[int, Finding[T]], count: int) -> Candidate[T] | None:
    """What a candidate with this many domains must improve on."""
    return max((f.candidate for k, f in found.items() if k < count), key=lambda c: c.evidence, default=None)


def probabilities(found: Mapping[int, Finding[Any]], surest: float = SUREST) -> dict[int, float]:
    """That a number of domains is distinct, and no larger one."""
    result, left = {}, 1.0
    for count in sorted(found, reverse=True):
        result[count] = left * (1 if count == min(found) else float(expit(found[count].log_odds)))
        left -= result[count]
    spare = (1 - surest) / max(len(result) - 1, 1)
    return {k: p * surest + (1 - p) * spare for k, p in sorted(result.items())}


def among(chances: Mapping[int, float], allowed: Iterable[int]) -> dict[int, float]:
    """For choosing: a number that is not allowed counts for the next below, or else for the least."""
    result = dict.fromkeys([count for count in allowed if count in chances] or [max(chances)], 0.0)
    for count, chance in chances.items():
        result[max((k for k in result if k <= count), default=min(result))] += chance
    return result
