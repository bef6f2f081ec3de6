"""A long table of choices: a row is one option of an item, and the target is 1 for the chosen one."""

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.tables.columns import Columns, counted, require
from deconfuse.tables.encoding.cells import as_text, id_codes
from deconfuse.tables.roles import Roles


def choice_sets(columns: Columns, roles: Roles) -> tuple[Ints, Ints]:
    """Codes from 0 for each row's group and item. An item's id may recur in other groups.

    An item without a group is a group of its own.
    """
    assert roles.item is not None
    item = id_codes(columns[roles.item])
    if (item < 0).any():
        raise InputError(
            f"Column {roles.item!r} has a gap in row {item.argmin() + 1}. Give each option its item."
        )
    group = id_codes(columns[roles.group]) if roles.group in columns else np.full(len(item), -1)
    item = np.unique(group * len(item) + item, return_inverse=True)[1]
    return np.unique(np.where(group < 0, len(item) + item, group), return_inverse=True)[1], item


def check_choices(columns: Columns, roles: Roles, y: Floats, weight: Floats | None) -> None:
    """Each item has one chosen option, or else no target at all."""
    assert roles.item is not None
    require(columns, [roles.item], "the data")
    if y.shape[1] > 1:
        raise InputError(
            f"A ranker has one target, and {y.shape[1]} are given. Give the one that marks the choice."
        )
    y, item, target = y[:, 0], choice_sets(columns, roles)[1], roles.target[0]
    given = ~np.isnan(y)
    rule = f"Give {target!r} a 1 for the chosen option of each item, and 0 for the others."
    if (odd := given & (y != 0) & (y != 1)).any():
        raise InputError(f"Column {target!r} has {y[odd.argmax()]:g} in row {odd.argmax() + 1}. {rule}")
    answered, chosen = (np.bincount(item, values)[item] for values in (given, y == 1))
    if (wrong := (answered > 0) & (chosen != 1)).any():
        count = int(chosen[row := int(wrong.argmax())])
        several = count > 1 and roles.group not in columns
        hint = " If the same ids serve several people, give the people as the groups." * several
        what = counted(count, "chosen option") if count else "no chosen option"
        raise InputError(f"{_named(columns, roles, row)} has {what}. {rule}{hint}")
    if (wrong := (answered > 0) & ~given).any():
        raise InputError(
            f"{_named(columns, roles, int(wrong.argmax()))} has an option without a target. {rule}"
        )
    if weight is not None and (wrong := weight != weight[np.unique(item, return_index=True)[1]][item]).any():
        raise InputError(
            f"{_named(columns, roles, int(wrong.argmax()))} has options of different weights. "
            "A weight counts copies of a whole choice: give its options the same."
        )


def _named(columns: Columns, roles: Roles, row: int) -> str:
    item, *group = (as_text(columns[name][row]) for name in (roles.item, roles.group) if name in columns)
    return f"Item {item!r}{''.join(f' of group {name!r}' for name in group)} (row {row + 1})"
