"""A wide table, with a column for each visit, as a long one with a row for each visit."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import Columns, free_name, listing, n_rows, require
from deconfuse.tables.encoding.kinds import is_missing
from deconfuse.tables.reading.table import stacked

SUBJECT, TIME, VALUE = "subject", "time", "value"  # the new columns, where nothing else names them

_START = r"pre|base(?:line)?|bl|start|initial"  # a visit at time 0
# A stem, and then a visit: `bdi.2m`, `score_week12`, `y3`, `Weight (0.5 years)`, `bdi.pre`.
_NAME = re.compile(
    rf"(?P<stem>.*?)(?:(?:^|[\W_]+)(?:{_START})|[\W_]*?"
    r"(?P<time>(?:(?<=[ _.(])-)?\d+(?:[.,]\d+)?)[ _]?(?P<after>[^\W\d_]*))\W*",
    re.IGNORECASE,
)
# Words before a number that name the time, and not what was measured.
_TIME_WORD = re.compile(
    r"(?:^|[\W_]+)(?:t|v|w|m|d|y|wk|time|visit|wave|day|week|month|year|age)$", re.IGNORECASE
)


class Long(NamedTuple):
    columns: Columns
    row: np.ndarray  # of the wide table
    subject: str
    time: str
    measures: list[str]
    times: list[float]


def to_long(
    columns: Columns,
    visits: Sequence[str] = (),
    subject: str | None = None,
    times: Sequence[float] | None = None,
) -> Long:
    """`visits` are columns, or the stems that they share. Without any, every stem that has several visits."""
    measures = _measures(columns, visits, subject, times)
    wide = {name for own in measures.values() for name in own.values()}
    first = {stem: min(own) for stem, own in measures.items()}
    # A later visit that is not listed would be an input that gives the outcome away.
    wide |= {name for name, own in _all_parsed(columns).items() if own[1] > first.get(own[0], np.inf)}
    # The visits' times always have one name, which a model may read.
    renamed = {TIME: free_name(f"{TIME}_input", columns)}
    others = {renamed.get(name, name): values for name, values in columns.items() if name not in wide}
    if subject is None and SUBJECT in others and len(set(others[SUBJECT].tolist())) == n_rows(columns):
        subject = SUBJECT
    if clash := [name for name in measures if name in others]:
        raise InputError(f"The visits would make a column {clash[0]!r}, and there is one already. Rename it.")
    count, when = n_rows(columns), sorted({time for own in measures.values() for time in own})
    if subject is not None and len(set(ids := columns[subject].tolist())) < count:
        repeated = Counter(ids).most_common(1)[0][0]
        raise InputError(
            f"Column {subject!r} has {repeated!r} in several rows. A wide table has one for each subject."
        )
    gaps = np.full(count, None)
    long = stacked(
        [{stem: columns[own[t]] if t in own else gaps for stem, own in measures.items()} for t in when]
    )
    seen = ~np.all([is_missing(values) for values in long.values()], axis=0).reshape(len(when), count)
    seen[0] |= ~seen.any(axis=0)  # a subject without a visit keeps a row, and is counted as left out
    row, visit = np.nonzero(seen.T)
    name, time = subject or free_name(SUBJECT, {*others, *long}), free_name(TIME, long)
    table = {name: row + 1} | {n: values[row] for n, values in others.items()} | {time: np.array(when)[visit]}
    table |= {stem: values[visit * count + row] for stem, values in long.items()}
    return Long(table, row, name, time, list(measures), when)


def is_visit(name: str) -> bool:
    return _parsed(name) is not None


def _measures(
    columns: Columns, visits: Sequence[str], subject: str | None, times: Sequence[float] | None
) -> dict[str, dict[float, str]]:
    """For each thing that was measured, its column at each time."""
    require(columns, [subject] if subject else [], "the data")
    parsed = {name: found for name, found in _all_parsed(columns).items() if name != subject}
    stems = Counter(stem for stem, _, _ in parsed.values())
    if len(visits) > 1 and all(name in columns for name in visits):
        own = [parsed.get(name) for name in visits]
        if times is not None or not all(own) or max(Counter(p[0] for p in own if p).values()) == 1:
            when = range(len(visits)) if times is None else times
            if len(set(when)) != len(visits):
                raise InputError(
                    f"There are {len(visits)} visits, and the times are {list(when)}. Give each its own."
                )
            return {
                _common_start(visits).strip(" ._-(") or VALUE: dict(
                    zip(map(float, when), visits, strict=True)
                )
            }
        parsed = {name: parsed[name] for name in visits}
        visits = list(dict.fromkeys(stem for stem, _, _ in parsed.values()))
    elif times is not None:
        raise InputError(
            "Times need the columns that they belong to. List the visits' columns, in the same order."
        )
    repeated = [stem for stem, count in stems.items() if count > 1]
    if not repeated:
        raise InputError(
            "No columns look like the visits of one measure, such as score_0, score_6 and score_12. List "
            "them."
        )
    spelt = {stem.casefold(): stem for stem in repeated}
    wanted = [spelt.get(stem.casefold(), stem) for stem in visits] or repeated
    require(repeated, wanted, "the measures whose visits are named as in score_0 and score_6")
    return {stem: _by_time({n: p[1:] for n, p in parsed.items() if p[0] == stem}) for stem in wanted}


def _all_parsed(names: Iterable[str]) -> dict[str, tuple[str, float, str]]:
    """Stems that differ only in case are one, spelt as the first."""
    found, spelt = {name: own for name in names if (own := _parsed(name))}, dict[str, str]()
    return {
        n: (spelt.setdefault(stem.casefold(), stem), time, unit) for n, (stem, time, unit) in found.items()
    }


def _parsed(name: str) -> tuple[str, float, str] | None:
    """The stem, the time and its unit."""
    if not (match := _NAME.fullmatch(name.strip())):
        return None
    stem, before = match["stem"], ""
    if (word := _TIME_WORD.search(stem)) and stem.casefold() not in ("y", "v", "w", "d", "m"):
        stem, before = stem[: word.start()], word[0]
    unit = re.sub(r"[\W_]", "", before + (match["after"] or "")).casefold()[:1]
    return stem or VALUE, float((match["time"] or "0").replace(",", ".")), unit


def _by_time(visits: dict[str, tuple[float, str]]) -> dict[float, str]:
    by_time = {time: name for name, (time, _) in visits.items()}
    if len(by_time) < len(visits) or len({unit for time, unit in visits.values() if time}) > 1:
        raise InputError(
            f"The names {listing(visits)} do not give each visit its own time in one unit. "
            "Rename them, or in Python give times=."
        )
    return by_time


def _common_start(names: Sequence[str]) -> str:
    return "".join(own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*names, strict=False)))
