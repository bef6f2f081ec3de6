"""What the user is told about the data, kept as data until it is shown."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

# Each file of a folder may have its own notices. More than these would hide everything else.
MOST_NOTICES = 20


@dataclass(frozen=True)
class Notice:
    """A template and its values, which `str` formats.

    The user's own text goes in `details`, never in `kind`, since it may hold braces.
    """

    kind: str  # a template: {} for each detail, {count} and its plural {s}, {row}, {examples} and {more}
    details: tuple[object, ...] = ()
    count: int = 0
    row: int | None = None  # from 0
    examples: tuple["Notice", ...] = ()  # the first few of what is counted

    @classmethod
    def plain(cls, text: str) -> "Notice":
        return cls("{}", (text,))

    def __str__(self) -> str:
        unnamed = self.count - len(self.examples)
        return self.kind.format(
            *self.details,
            count=f"{self.count:,}",
            s="" if self.count == 1 else "s",
            row=None if self.row is None else self.row + 1,
            examples=", ".join(map(str, self.examples)),
            more=f" and {unnamed:,} more" if unnamed > 0 else "",
        )

    def about(self, file: str) -> "Notice":
        return replace(self, kind="{}: " + self.kind, details=(file, *self.details))

    def renumbered(self, places: Any) -> "Notice":
        """With rows counted in the whole table, given the `places` there of the rows of a part."""
        row = None if self.row is None else int(places[self.row])
        return replace(self, row=row, examples=tuple(one.renumbered(places) for one in self.examples))


Notices = tuple[Notice, ...]


def merged(notices: Iterable[Notice]) -> list[Notice]:
    """Notices of one kind and with the same details become the first of them, with the total count."""
    totals: dict[object, Notice] = {}
    for notice in notices:
        before = totals.get(key := (notice.kind, notice.details))
        totals[key] = replace(before, count=before.count + notice.count) if before else notice
    whole = list(totals.values())
    if hidden := whole[MOST_NOTICES:]:
        whole[MOST_NOTICES:] = [Notice("There are {count} more note{s} like these.", count=len(hidden))]
    return whole
