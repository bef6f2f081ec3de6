"""What each column of a table is for."""

from dataclasses import dataclass

from deconfuse.core.errors import InputError

# The roles that an estimator finds in X, each by its parameter `<role>_column`.
COLUMN_ROLES = ("item", "order", "censored", "group_weight")


@dataclass(frozen=True)
class Roles:
    target: tuple[str, ...]
    features: tuple[str, ...]
    group: str | None = None
    weight: str | None = None
    known: str | None = None
    offset: str | None = None
    trials: str | None = None
    item: str | None = None
    order: str | None = None  # it may be a feature too
    censored: str | None = None
    group_weight: str | None = None
    date_order: str | None = None  # of day and month in the order's dates, where those of the fit showed it
    # A fit fills in the rest: see model/targets.py.
    levels: tuple[str, ...] = ()  # of an ordinal target that is text, from the lowest up
    partial: bool = False  # whether a row that lacks some of the targets keeps the others
    weight_unit: float = 1.0  # the mean of the groups' weights

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", tuple(self.target))
        object.__setattr__(self, "features", tuple(self.features))
        object.__setattr__(self, "levels", tuple(self.levels))
        if not self.target:
            raise InputError("There is no target. Name the column to predict.")
        seen: dict[str, str] = {}
        for name, role in self.listed():
            if name in seen:
                raise InputError(
                    f"Column {name!r} is listed as {seen[name]} and as {role}. Give it one role."
                )
            seen[name] = role

    @property
    def exposures(self) -> dict[str, str]:
        """The columns that go into x for the family's sake, where there are any."""
        named = {"offset": self.offset, "trials": self.trials, "censored": self.censored}
        return {role: name for role, name in named.items() if name is not None}

    def listed(self) -> list[tuple[str, str]]:
        """Each column with its role in words."""
        single = {"the group": self.group, "the weight": self.weight, "the known domain": self.known}
        single |= {"the item": self.item, "the group's weight": self.group_weight}
        single |= {} if self.order in self.features else {"the order": self.order}
        return [
            *((name, "the target") for name in self.target),
            *((name, "a feature") for name in self.features),
            *((name, role) for role, name in single.items() if name is not None),
            *((name, f"the {role}") for role, name in self.exposures.items()),
        ]
