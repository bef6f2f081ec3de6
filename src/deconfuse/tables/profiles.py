"""What a column's values say about its use: a measurement, a label, a row number or an id."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfuse.tables.encoding.dates import read_days
from deconfuse.tables.encoding.kinds import Kind, kind_of
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.encoding.numbers import as_numbers, has_fractions

# Whole numbers that chance would have repeated this often, yet are all different, were handed out.
MISSED_REPEATS = 8
YEARS = (1800, 2100)  # a row for each year is a time series

_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid)(?:$|[\W_\d]))|[a-z](?:Id|ID)$|#$")


@dataclass(frozen=True)
class Profile:
    name: str
    values: np.ndarray

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.values)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Numbers, days or the codes of labels, with NaN gaps."""
        if self.kind != "category":
            return (as_numbers if self.kind == "number" else read_days)(self.name, self.values)[0]
        _, codes, _ = coded_labels(self.name, self.values)
        return np.where(codes < 0, np.nan, codes + 1)

    @cached_property
    def present(self) -> np.ndarray:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def n_distinct(self) -> int:
        return len(np.unique(self.present))

    @property
    def is_whole(self) -> bool:
        return self.kind != "date" and not has_fractions(self.present)

    @property
    def is_named_id(self) -> bool:
        return self.is_whole and bool(_ID_NAME.search(self.name))

    @property
    def is_serial(self) -> bool:
        n = len(self.present)
        if self.kind != "number" or not self.is_whole or self.n_distinct < max(n, len(self.values) / 2):
            return False
        low, high = self.present.min(), self.present.max()
        counts_rows = low in (0, 1) and high - low + 1 == n
        are_years = YEARS[0] <= low <= high <= YEARS[1]
        return counts_rows or (n * (n - 1) / 2 > MISSED_REPEATS * (high - low + 1) and not are_years)

    @property
    def in_runs(self) -> bool:
        """Whether the rows that share a value lie together."""
        return np.count_nonzero(np.diff(self.present)) + 1 == self.n_distinct
