"""A table's targets, groups, weights and known domains as checked arrays, gaps included."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.tables.choices import choice_sets
from deconfuse.tables.classes import Classes
from deconfuse.tables.columns import Columns, hint, listing
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.encoding.cells import as_text, id_codes
from deconfuse.tables.encoding.dates import read_days
from deconfuse.tables.encoding.encoder import Gap
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.roles import Roles

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Observations:
    """All that a table says of its rows apart from their encoded inputs, in the table's order."""

    y: Floats  # (rows, outputs) numbers or the codes of classes, NaN where missing
    group: Ints | None = None
    weight: Floats | None = None  # 0 or more
    known: Ints | None = None  # the same throughout a group
    notices: tuple[Notice, ...] = ()
    n_classes: int | None = None
    stray: Mask | None = None  # the rows with a target that hold a sentinel
    gaps: tuple[Gap, ...] = ()  # in the inputs
    item: Ints | None = None
    order: Floats | None = None  # numbers, or days
    group_weight: Floats | None = None
    borders: Any = None  # what is known from beyond these rows of a sequence: see model/sequences.py

    @cached_property
    def has_target(self) -> Mask:
        return ~np.isnan(np.fmax.reduce(self.y, axis=1) if self.y.shape[1] > 1 else self.y[:, 0])

    @cached_property
    def weighed(self) -> Mask:
        return self.has_target if self.weight is None else self.has_target & (self.weight > 0)

    @cached_property
    def used(self) -> Mask:
        """The rows that count as evidence."""
        return self.weighed if self.stray is None else self.weighed & ~self.stray

    @property
    def fit_weight(self) -> Floats:
        """Each row's weight times its group's, and 0 for the rows that are not used."""
        weight = self.used * (1.0 if self.weight is None else self.weight)
        return weight if self.group_weight is None else weight * self.group_weight

    def rows(self, x: Floats) -> Rows:
        """The used rows, as solvers and mixtures take them."""
        used = self.used
        keep = slice(None) if used.all() else used
        others: Any = self.weight, self.known, self.item, self.order, self.group_weight
        return Rows(
            x[keep],
            self.y[keep],
            None if self.group is None else from_zero(self.group[keep]),
            *(None if values is None else values[keep] for values in others),
        )


def observe(columns: Columns, roles: Roles, classes: Classes | None = None) -> Observations:
    """Read the target, and the group, weight and known domain where the table has them."""
    read = as_numbers if classes is None else classes.codes
    if roles.levels:
        read = partial(_places, roles.levels)
    targets = [read(name, columns[name]) for name in roles.target]
    group = group_codes(columns[roles.group]) if roles.group in columns else None
    weight = weights(roles.weight, columns[roles.weight]) if roles.weight in columns else None
    item = None
    if classes is None and roles.item in columns:  # options of a choice, and not labels of one thing
        group, item = choice_sets(columns, roles)
    known = _known(roles.known, columns[roles.known]) if roles.known in columns else None
    if known is not None and group is not None and roles.order is None:
        known = _known_by_group(known, group, weight, ids=columns.get(roles.group or "", group))
    y = np.column_stack([numbers for numbers, _ in targets])
    if len(targets) > 1 and not roles.partial:
        y[np.isnan(y.sum(axis=1))] = np.nan
    notices = tuple(notice for _, own in targets for notice in own)
    readers = {"item": lambda name, ids: group_codes(ids), "group_weight": weights}
    named = {role: name for role in readers if (name := getattr(roles, role)) in columns}
    more: dict[str, Any] = {role: readers[role](name, columns[name]) for role, name in named.items()}
    more |= {} if item is None else {"item": item}
    if roles.order is not None and roles.order in columns:
        more |= {"order": times_of(roles, columns), "borders": hint(columns[roles.order], "borders")}
    if roles.group_weight is not None and "group_weight" not in more and varies_by_group(weight, group):
        weight, more["group_weight"] = None, weight
    elif item is not None and weight is not None and not {roles.group, roles.group_weight} & columns.keys():
        weight, more["group_weight"] = None, weight  # copies of a lone choice need not share a domain
    elif "group_weight" in more and group is not None:
        rule, name = (
            "A group has one weight, and an earlier row of this group has another.",
            named["group_weight"],
        )
        refuse(name, columns[name], _unlike_first(more["group_weight"], group), rule)
    if "group_weight" in more:
        if (unused := more["group_weight"] == 0).any():
            weight = np.where(unused, 0.0, 1.0 if weight is None else weight)
        more["group_weight"] = np.where(unused, 1, more["group_weight"] / roles.weight_unit)
    return Observations(y, group, weight, known, notices, None if classes is None else len(classes), **more)


def varies_by_group(weight: Floats | None, group: Ints | None) -> bool:
    """Whether the weights differ between groups of several rows, and within none."""
    if weight is None or group is None or len(group) <= group.max(initial=-1) + 1:
        return False
    return bool(np.ptp(weight) > 0 and not _unlike_first(weight, group).any())


def _unlike_first(values: Floats, group: Ints) -> Mask:
    return values != values[np.unique(group, return_index=True)[1]][group]


def _places(levels: tuple[str, ...], name: str, values: np.ndarray) -> tuple[Floats, list[Notice]]:
    """Each level's place in the order, from 1. Numbers are places already."""
    if values.dtype != object:
        return as_numbers(name, values)
    labels, codes, notices = coded_labels(name, values)
    known = {level.strip().casefold(): place for place, level in enumerate(levels, 1)}
    places = np.array([*(known.get(label.casefold(), 0) for label in labels), np.nan])[codes]
    refuse(name, values, places == 0, f"The levels are {listing(levels)}. Correct it, or leave it empty.")
    return places, notices


def group_codes(ids: np.ndarray) -> Ints:
    """Codes from 0, with one of its own for each row whose id is missing."""
    missing = (codes := id_codes(ids)) < 0
    return from_zero(np.where(missing, len(ids) + np.arange(len(ids)), codes)) if missing.any() else codes


def from_zero(values: np.ndarray) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def weights(name: str, values: np.ndarray) -> Floats:
    weight, _ = as_numbers(name, values)
    refuse(name, values, ~(weight >= 0), "Weights must be numbers, 0 or more.")
    return weight


def times_of(roles: Roles, columns: Columns) -> Floats:
    """The order, as numbers or as days."""
    name, values = str(roles.order), columns[str(roles.order)]
    dated = kind_of(values) == "date"
    times = (read_days(name, values, roles.date_order) if dated else as_numbers(name, values))[0]
    refuse(name, values, ~np.isfinite(times), "Every row needs its place in the order: a number or a date.")
    return times


def _known(name: str, values: np.ndarray) -> Ints:
    known = np.where(id_codes(values) < 0, -1, as_numbers(name, values)[0])
    rule = f"A known domain is a whole number from 0 to {MAX_DOMAINS - 1}; give -1 where it is unknown."
    refuse(name, values, ~np.isin(known, np.arange(-1, MAX_DOMAINS)), rule)
    return known.astype(np.intp)


def refuse(name: str, values: np.ndarray, bad: Mask, rule: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        details = name, as_text(values[row]) or "a gap", rule
        raise InputError(Notice("Column {!r} has {} in row {row}. {}", details, row=row))


def _known_by_group(known: Ints, group: Ints, weight: Floats | None, ids: np.ndarray) -> Ints:
    """Give every row the domain that any row of its group is known to have."""
    stated = known if weight is None else np.where(weight > 0, known, -1)
    of_group = np.full(len(group), -1)
    np.maximum.at(of_group, group, stated)
    shared = of_group[group]
    clash = (stated >= 0) & (stated != shared)
    if clash.any():
        row = int(clash.argmax())
        raise InputError(
            f"Group '{ids[row]}' has rows known to be in domain {stated[row]} and in domain {shared[row]}, "
            "but the rows of a group share one domain. Correct one of them, or split the group."
        )
    return shared
