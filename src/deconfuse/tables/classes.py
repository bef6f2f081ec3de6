"""A classifier's labels, and their codes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats
from deconfuse.tables.columns import listing
from deconfuse.tables.encoding import as_labels, as_numbers
from deconfuse.tables.encoding.cells import as_text
from deconfuse.tables.encoding.labels import UNSEEN, coded_labels

MAX_CLASSES = 1_000  # a column with more holds ids or measurements


@dataclass(frozen=True)
class Classes:
    labels: list[Any]  # sorted, and all text or all numbers; a label's code is its place

    @classmethod
    def fit(cls, name: str, values: np.ndarray) -> Self:
        values = np.unique(values) if values.dtype.kind in "biuf" else values
        if values.dtype.kind in "biuf" or all(isinstance(v, int | float | None) for v in values.tolist()):
            labels = sorted({v for v in values.tolist() if v is not None and v == v})
            if odd := [label for label in labels if label % 1]:  # infinity too
                raise InputError(
                    f"Unknown label type: the target {name!r} has the continuous value {odd[0]}. "
                    "Give whole numbers or text as labels, or use regression."
                )
        else:
            labels = sorted(set(as_labels(name, values)[0]) - {None})
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"The target {name!r} has {len(labels):,} different labels, and the limit is "
                f"{MAX_CLASSES:,}. Merge its rare labels, or use regression."
            )
        return cls(labels)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def array(self) -> np.ndarray:
        return np.array(self.labels, object if self._are_text else None)

    def codes(self, name: str, values: np.ndarray) -> tuple[Floats, list[Notice]]:
        """Each row's code, or NaN for a gap or a label that is not among the classes."""
        given: Any
        if self._are_text:
            given, place, notices = coded_labels(name, values)
        else:
            numbers, notices = as_numbers(name, values)
            given = np.unique(numbers[~np.isnan(numbers)])
            place = given.searchsorted(numbers)  # a gap comes after the last
        key = str.casefold if self._are_text else float
        known = {key(label): code for code, label in enumerate(self.labels)}
        found = np.array([known.get(key(label), np.nan) for label in given] + [np.nan], float)
        codes = found[place]
        if len(unseen := np.flatnonzero(np.isnan(found[:-1]))):
            kind = UNSEEN + "the target is read as missing in {count} row{s}."
            details = name, listing(sorted(as_text(given[i]) for i in unseen))
            notices.append(Notice(kind, details, int(np.isin(place, unseen).sum())))
        return codes, notices

    @property
    def _are_text(self) -> bool:
        return all(isinstance(label, str) for label in self.labels)
