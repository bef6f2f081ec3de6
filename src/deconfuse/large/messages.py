"""Messages about a part of a table, made true of the whole."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Ints
from deconfuse.tables.columns import counted

# Each file of a folder may have its own notices. More than these would hide everything else.
MOST_NOTICES = 20

_ROW = re.compile(r"(?<= in row )\d+")
_COUNT = re.compile(r"(?<![\w'])(\d[\d,]*) ((?:empty )?row|gap|cell)s?\b")


def renumbered(message: str, rows: Ints) -> str:
    """`rows` has the place in the whole table of each row of the part."""
    return _ROW.sub(lambda n: str(rows[int(n[0]) - 1] + 1) if 0 < int(n[0]) <= len(rows) else n[0], message)


@contextmanager
def numbering(rows: Ints) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(renumbered(str(error), rows)) from None


def merged(notices: Iterable[str]) -> list[str]:
    """Notices that differ only in a count and in the examples after it become one, with the total."""
    firsts: dict[str, str] = {}
    totals: dict[str, int] = {}
    for notice in notices:
        count = _COUNT.search(notice)
        key = notice[: count.start()] + count[2] + notice[count.end() :].split(": ")[0] if count else notice
        firsts.setdefault(key, notice)
        totals[key] = totals.get(key, 0) + (int(count[1].replace(",", "")) if count else 0)
    whole = [_with_count(notice, totals[key]) for key, notice in firsts.items()]
    if len(whole) > MOST_NOTICES:
        whole[MOST_NOTICES:] = [f"There are {counted(len(whole) - MOST_NOTICES, 'more note')} like these."]
    return whole


def _with_count(notice: str, total: int) -> str:
    return _COUNT.sub(lambda count: counted(total, count[2]), notice, count=1)
