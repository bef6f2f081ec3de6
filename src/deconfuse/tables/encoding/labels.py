"""Labels, which are the same whatever their case or spacing."""

from itertools import count

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.tables.columns import listing
from deconfuse.tables.encoding.cells import GAP_WORDS, Cells

UNSEEN = "Column {!r}: {} did not occur in training, so "
_NO_LABEL = GAP_WORDS - {"none"}  # among labels it is an answer: no treatment, no garage


def as_labels(name: str, values: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    """Read a column as text with None gaps, each label in one spelling. The notice names those merged."""
    labels, codes, notices = coded_labels(name, values)
    return np.array([*labels, None], object)[codes], notices


def coded_labels(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray, list[Notice]]:
    """As `as_labels`: the labels in order of appearance, each row's place among them or -1, and notices."""
    cells = Cells.of(values)
    keys = list(map(str.casefold, cells.texts))
    spellings: dict[str, str] = {}
    merged = set()
    for key, text in zip(keys, cells.texts, strict=True):
        if key not in _NO_LABEL and (other := spellings.setdefault(key, text)) != text:
            spellings[key] = min(other, text)
            merged.add(key)
    places = dict(zip(spellings, count()))
    codes = np.array([places.get(key, -1) for key in keys], np.intp)[cells.index]
    shown = listing(sorted(spellings[key] for key in merged))
    notice = Notice("Column {!r}: other spellings, in upper or lower case, were read as {}.", (name, shown))
    return list(spellings.values()), codes, [notice] if merged else []
