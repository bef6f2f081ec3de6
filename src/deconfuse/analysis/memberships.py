"""What an estimator keeps of its training rows' assignment, to relate other columns to the domains."""

from dataclasses import dataclass

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, n_rows
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.observations import Mask


@dataclass(frozen=True)
class Memberships:
    domain: Ints
    group: Ints | None  # None along an order too, where each row has a domain of its own
    has_target: Mask | None
    probabilities: Floats
    weight: Floats | None = None  # of each row's group

    @classmethod
    def of(cls, found: Assignment, model: Model, columns: Columns) -> "Memberships":
        group = None if model.roles.order else found.group
        name = model.roles.group_weight or model.roles.weight
        weight = as_numbers(name, columns[name])[0] if name and name in columns else None
        return cls(found.domain, group, found.has_target, found.probabilities.astype(np.float32), weight)


def check_same_rows(others: Columns, domain: Ints) -> None:
    if (n := n_rows(others)) != len(domain):
        raise InputError(f"other_columns has {n:,} rows, but X has {len(domain):,}. Give the same.")
