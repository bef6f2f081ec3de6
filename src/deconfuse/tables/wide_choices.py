"""A wide table of choices has a row for each item and columns for each option. Models take long ones."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.tables.columns import Columns, free_name, hinted, listing, n_rows, require
from deconfuse.tables.encoding.cells import Cells, as_text
from deconfuse.tables.encoding.kinds import is_missing, kind_of

# Names that say which option won, so that no target is needed. The winner comes first.
OUTCOMES = (("chosen", "rejected"), ("winner", "loser"), ("preferred", "dispreferred"), ("won", "lost"))
# Names that give an option only a place. They are no feature, so the order of the options cannot matter.
PLACES = re.compile(
    r"(alt|option|choice)?[ _]?([a-z]|\d+)|left|right|first|second|third|" + "|".join(sum(OUTCOMES, ()))
)
# How a column's name joins an attribute to an option.
JOINS = [
    re.compile(pattern)
    for mark in (r"\.", "_", " ", ":", "-", "[._ ]")
    for lazy in ("", "?")
    for pattern in (f"(?P<stem>.+{lazy}){mark}(?P<option>.+)", f"(?P<option>.+{lazy}){mark}(?P<stem>.+)")
] + [
    re.compile(r"(?P<stem>.*\D)(?P<option>\d+)"),
    re.compile(r"(?P<stem>.*[a-z])(?P<option>[A-Z])"),
    re.compile(r"(?P<stem>.+)\((?P<option>.+)\)"),
]
_TRUTHS = {"1": 0, "true": 0, "yes": 0, "0": 1, "false": 1, "no": 1}
_UNREAD = -2
# The rows on which a layout is tried.
TRIED_ROWS = 500


class Long(NamedTuple):
    columns: Columns
    row: Ints  # of the wide table
    place: Ints  # among the options
    notices: list[Notice]


@dataclass(frozen=True)
class WideChoices:
    options: list[str]
    attributes: dict[str, list[str | None]]  # for each column of the long table, those of the options
    target: str | None  # the column that says which option was chosen; without one, the first was
    # The columns that the long table adds.
    item: str = "item"
    label: str = "option"
    chosen: str = "chosen"

    @classmethod
    def find(cls, columns: Columns, target: str | None, others: Collection[str | None] = ()) -> "WideChoices":
        """The layout that reads the target best, and then the most columns. `others` belong to no option."""
        some = {name: values[:TRIED_ROWS] for name, values in columns.items()}
        inputs = {name: values for name, values in some.items() if name != target and name not in others}

        def merit(wide: "WideChoices") -> tuple[float, int, bool]:
            read = 1.0 if target is None else float((wide._places(some)[0] != _UNREAD).mean())
            return read, len(wide.columns), not wide.named

        layouts = [
            cls(options, attributes, target) for options, attributes in _layouts(inputs, target is None)
        ]
        best = max(layouts, key=merit, default=None)
        if best is None or not merit(best)[0]:
            raise InputError(
                "The layout of the choices is not known. Give a row for each option, and name the column "
                "of items (item_column=, --item). Or give a row for each item: columns such as price.A and "
                "price.B with a target that names the option, or columns called chosen and rejected."
            )
        return best._with_names([name for name in columns if name not in best.columns and name != target])

    @property
    def columns(self) -> list[str]:
        return [name for names in self.attributes.values() for name in names if name]

    @property
    def named(self) -> bool:
        """Whether the options are the same things in every item, such as brands, and their name a feature."""
        return not all(PLACES.fullmatch(option.casefold()) for option in self.options)

    def describes(self, columns: Collection[str]) -> bool:
        """False for a table that is long already."""
        return self.item not in columns or all(name in columns for name in self.columns)

    def long(self, columns: Columns) -> Long:
        """It has the column `chosen` unless the target is missing. An option without any cell is left out."""
        require(columns, self.columns, "the data")
        n, count, notices = n_rows(columns), len(self.options), list[Notice]()
        row, place = np.divmod(np.arange(n * count), count)
        cells = {name: _interleaved(columns, names, n) for name, names in self.attributes.items()}
        offered = np.ones(n * count, bool)
        if count > 2:
            offered = ~np.all([is_missing(values) for values in cells.values()], axis=0)
        cells = {self.item: row + 1, self.label: np.array(self.options, object)[place], **cells}
        if self.target is None or self.target in columns:
            taken, notices = self._chosen(columns)
            cells[self.chosen] = np.where(taken[row] < 0, np.nan, taken[row] == place)
            offered |= taken[row] == place
        used = {*self.columns, self.target}
        rest = {
            name: values[row] for name, values in columns.items() if name not in used and name not in cells
        }
        long = {name: values[offered] for name, values in (rest | cells).items()}
        return Long(long, row[offered], place[offered], notices)

    def _with_names(self, taken: list[str]) -> "WideChoices":
        def free(name: str) -> str:
            taken.append(name := free_name(name, taken))
            return name

        attributes = {free(stem.strip(" -") or "option"): names for stem, names in self.attributes.items()}
        label = "option" if self.named and "" not in self.attributes else "position"
        return replace(
            self, attributes=attributes, item=free("item"), label=free(label), chosen=free("chosen")
        )

    def _chosen(self, columns: Columns) -> tuple[Ints, list[Notice]]:
        if self.target is None:
            return np.zeros(n_rows(columns), int), []
        taken, notices = self._places(columns)
        if (taken == _UNREAD).any():
            row = int(taken.argmin())
            raise InputError(
                f"Column {self.target!r} has {as_text(columns[self.target][row])!r} in row {row + 1}, which "
                f"is none of the options {listing(self.options)}. Name the chosen one, or leave it empty."
            )
        return taken, notices

    def _places(self, columns: Columns) -> tuple[Ints, list[Notice]]:
        """Each row's chosen option, or -1 for a gap: by its name, by a cell of its own, or by a yes or no."""
        assert self.target is not None
        cells, options = Cells.of(columns[self.target]), [option.casefold() for option in self.options]
        texts = [text.casefold().removesuffix(".0") for text in cells.texts]
        gaps = np.where(cells.present, _UNREAD, -1)
        readings = [
            np.array([_option_in(text, options, gap) for text, gap in zip(texts, gaps, strict=True)], int)
        ]
        readings[0], typed = readings[0][cells.index], np.array(texts, object)[cells.index]
        for names in self.attributes.values():
            if (
                all(name and columns[name].dtype == object for name in names)
                and (readings[0] == _UNREAD).any()
            ):
                same = np.array([_texts(columns[name]) == typed for name in names if name])
                readings.append(
                    np.where(same.any(axis=0) & (typed != ""), same.argmax(axis=0), gaps[cells.index])
                )
        notices: list[Notice] = []
        if len(options) == 2 and not set(options) <= set(_TRUTHS):
            named = [
                i for i, option in enumerate(options) if option in re.split(r"[\W_]+", self.target.casefold())
            ]
            flag = np.array([_TRUTHS.get(text, gap) for text, gap in zip(texts, gaps, strict=True)], int)
            readings.append(np.where(flag >= 0, flag ^ (named == [1]), flag)[cells.index])
            if len(named) != 1 and (readings[0] == _UNREAD).any() and (flag != _UNREAD).all():
                kind = (
                    "A 1 in {!r} is read as a win for {!r}. If it means the other, name the column {}_wins."
                )
                notices.append(Notice(kind, (self.target, *self.options)))
        return min(readings, key=lambda taken: (taken == _UNREAD).sum()), notices


def _option_in(text: str, options: list[str], otherwise: int) -> int:
    """A cell may put a word before the option, as in model_a or choice1."""
    ends = (text, re.split(r"[\W_]+", text)[-1], re.sub(r"^[^\W\d]+", "", text))
    return next((options.index(end) for end in ends if end in options), otherwise)


def _layouts(inputs: Columns, decided: bool) -> Iterator[tuple[list[str], dict[str, list[str | None]]]]:
    """Options with their attributes. An attribute without a name is a column called as the option is."""
    bare = {name: name for name in inputs}
    for join in JOINS:
        stems: dict[str, dict[str, str]] = defaultdict(dict)
        spelt: dict[tuple[str, str], str] = {}  # names that differ only in case are one, spelt as the first
        for match in filter(None, map(join.fullmatch, inputs)):
            stem, option = (spelt.setdefault((p, match[p].casefold()), match[p]) for p in ("stem", "option"))
            stems[stem].setdefault(option, match[0])
        for options in dict.fromkeys(tuple(sorted(own)) for own in stems.values() if len(own) > 1):
            if ordered := _ordered(options, decided):
                found = {
                    stem: [own.get(option) for option in ordered]
                    for stem, own in (stems | {"": bare}).items()
                }
                yield ordered, {stem: names for stem, names in found.items() if sum(map(bool, names)) > 1}
    for pair in _bare_pairs(inputs):
        if ordered := _ordered(pair, decided):
            yield ordered, {"": [*ordered]}


def _ordered(options: tuple[str, ...], decided: bool) -> list[str] | None:
    """Without a target, only names that tell the outcome will do."""
    by_name = {option.casefold(): option for option in options}
    outcome = next(([by_name[name] for name in pair] for pair in OUTCOMES if set(pair) == set(by_name)), None)
    return outcome or (None if decided else list(options))


def _bare_pairs(inputs: Columns) -> Iterator[tuple[str, ...]]:
    """Two columns that hold the options themselves: named for their places, or with values in common."""
    placed = [name for name in inputs if PLACES.fullmatch(name.casefold())]
    words = {
        n: set(_texts(v[~is_missing(v)]))
        for n, v in inputs.items()
        if v.dtype == object and kind_of(v) != "number"
    }
    yield from ((a, b) for a, b in combinations(words, 2) if len(words[a] & words[b]) > 1)
    yield from (pair for pair in product(placed, placed) if tuple(map(str.casefold, pair)) in OUTCOMES)
    if len(placed) > 1:
        yield tuple(placed)


def _interleaved(columns: Columns, names: list[str | None], n: int) -> np.ndarray:
    parts = [columns[name] if name else np.full(n, np.nan) for name in names]
    numbers = all(part.dtype.kind in "fiub" for part in parts)
    alike = numbers or len({part.dtype for part in parts}) == 1
    cells = np.stack(parts, axis=1, dtype=None if alike else object)
    hints = {key: value for part in parts for key, value in (part.dtype.metadata or {}).items()}
    return hinted(cells.reshape(-1, *cells.shape[2:]), **hints)


def _texts(values: np.ndarray) -> np.ndarray:
    cells = Cells.of(values)
    return np.array([text.casefold() for text in cells.texts], object)[cells.index]
