"""What an experiment is made of, and what a run of it leaves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from matplotlib.figure import Figure

from deconfuse.core.errors import InputError
from deconfuse.experiments.splits import Part, Split

T = TypeVar("T")
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Setup:
    """The user's choices."""

    data: Path | None = None
    quick: bool = False
    backbone: str = "auto"
    notify: Callable[[str], None] = lambda notice: None

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full


class Fitted(NamedTuple):
    """A trained method.

    `answer` gives `answers` (rows, K) or (rows, K, outputs), and whichever the method has of `assigned`
    (rows,), `live` (K,) and `scores` (rows, classes). `view`, which is not timed, serves the figures.
    """

    answer: Callable[[Part], Arrays]
    view: Callable[[Part], Arrays] = lambda test: {}


@dataclass(frozen=True)
class Row:
    """A method on some data: one line of a table."""

    label: str
    split: Callable[[int], Split]  # from a seed
    method: partial[Fitted]  # from a split and a seed; its keywords tell its saved runs from others


@dataclass(frozen=True)
class Run:
    split: Split
    arrays: Arrays  # none if the training diverged
    seconds: float  # of processor time, to train
    answer_seconds: float  # for all test rows


Results = dict[str, list[Run]]  # for each row's label, a run for each seed


@dataclass(frozen=True)
class Measure:
    name: str
    of: Callable[[Run], np.ndarray | float | None]  # None where it does not apply to the method
    format: str = ".2f"
    over_seeds: Callable[..., np.ndarray] = np.mean

    def __call__(self, runs: list[Run]) -> np.ndarray:
        """One number, or one for each domain. NaN where there is none."""
        values = [value for run in runs if run.arrays and (value := self.of(run)) is not None]
        return np.atleast_1d(self.over_seeds(values, axis=0) if values else np.nan)

    def text(self, values: np.ndarray) -> str:
        return ", ".join(f"{value:{self.format}}" for value in values if not np.isnan(value))


class Claim(NamedTuple):
    text: str
    measure: Measure
    labels: Sequence[str]
    test: Callable[..., Any]  # takes the figures of each of these rows, and must be true for every domain


@dataclass(frozen=True)
class Experiment:
    title: str
    rows: Sequence[Row]
    measures: Sequence[Measure]
    published: Mapping[str, Mapping[str, Sequence[float]]] = field(default_factory=dict)  # by measure, by row
    claims: Sequence[Claim] = ()
    figures: Mapping[str, Callable[[Results], Figure]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    seeds: int = 3  # enough to show that a method depends on luck

    def only(self, labels: Sequence[str]) -> "Experiment":
        """These rows alone, without the claims and figures, which need the others."""
        rows = {row.label: row for row in self.rows}
        if unknown := [label for label in labels if label not in rows]:
            raise InputError(f"There is no method {unknown[0]!r} here. Choose from {list(rows)}.")
        return replace(self, rows=[row for row in self.rows if row.label in labels], claims=(), figures={})
