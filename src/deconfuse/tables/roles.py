"""What each column of a table is for."""

from dataclasses import dataclass

from deconfuse.core.errors import InputError


@dataclass(frozen=True)
class Roles:
    target: tuple[str, ...]
    features: tuple[str, ...]
    group: str | None = None
    weight: str | None = None
    known: str | None = None
    offset: str | None = None
    trials: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", tuple(self.target))
        object.__setattr__(self, "features", tuple(self.features))
        if not self.target:
            raise InputError("There is no target. Name the column to predict.")
        if not self.features:
            raise InputError("There are no features. Give at least one column that the target depends on.")
        seen: dict[str, str] = {}
        for name, role in self.listed():
            if name in seen:
                raise InputError(
                    f"Column {name!r} is listed as {seen[name]} and as {role}. Give it one role."
                )
            seen[name] = role

    @property
    def exposures(self) -> dict[str, str]:
        """The names of the offset and of the trials, where there are any."""
        named = {"offset": self.offset, "trials": self.trials}
        return {role: name for role, name in named.items() if name is not None}

    def listed(self) -> list[tuple[str, str]]:
        """Each column with its role in words."""
        single = {"the group": self.group, "the weight": self.weight, "the known domain": self.known}
        return [
            *((name, "the target") for name in self.target),
            *((name, "a feature") for name in self.features),
            *((name, role) for role, name in single.items() if name is not None),
            *((name, f"the {role}") for role, name in self.exposures.items()),
        ]
