"""Which columns hold images or free text, and which backbone embeds each."""

import os
from pathlib import Path
from typing import Literal

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import Columns, hint
from deconfuse.tables.encoding import images
from deconfuse.tables.encoding.backbones import DEFAULTS, Backbone, require_libraries
from deconfuse.tables.encoding.cells import KIND_SHARE, Cells
from deconfuse.tables.encoding.kinds import SAMPLE_TEXTS, kind_of

Medium = Literal["image", "text"]

# Free text is phrases. Fewer different ones than this, or shorter ones, are labels.
LEAST_TEXTS = 20
LEAST_WORDS = 3
# Short phrases that repeat more often than this are labels too, like job titles, unless there are so many.
# Sentences, of this many words, are text however many raters have seen each.
MOST_REPEATS, MANY_TEXTS, SENTENCE_WORDS = 5, 200, 4.5
LETTERS_IN_A_WORD = 2  # in scripts that put no spaces between words
FIRST_UNSPACED = "\N{THAI CHARACTER KO KAI}"


def medium_of(values: np.ndarray) -> Medium | None:
    """What a column holds, if it is not numbers, dates or labels."""
    if values.dtype.kind != "O" or not len(sample := _sample(values)):
        return None
    if np.mean([images.is_image(cell) for cell in sample]) >= KIND_SHARE:
        return "image"
    if hint(values, "text"):
        return "text"
    if hint(values, "category") or (words := np.mean([_words(str(cell)) for cell in sample])) < LEAST_WORDS:
        return None
    cells = Cells.of(values)
    needed = min(cells.present[cells.index].sum() / MOST_REPEATS, MANY_TEXTS) * (words < SENTENCE_WORDS)
    varied = cells.present.sum() >= max(LEAST_TEXTS, needed)
    return "text" if varied and kind_of(values) == "category" else None


def choose_backbones(columns: Columns, backbone: str | None) -> dict[str, Backbone | None]:
    """For each column of images or free text, its backbone, or None if it is to be left out.

    Comments and file names often just come with a table, which must fit without a download.
    """
    media = {name: medium for name, values in columns.items() if (medium := medium_of(values))}
    if backbone not in (None, "auto") and not media:  # asked for by name, so short or repeated texts count
        labels = [name for name, values in columns.items() if kind_of(values) == "category"]
        media = dict.fromkeys(labels, "text") if len(labels) == 1 else {}
    wanted = {
        name: medium
        for name, medium in media.items()
        if backbone or len(media) == len(columns) or (medium == "image" and _within_reach(columns[name]))
    }
    for name in wanted:
        require_libraries(name)
    named = {}
    if backbone and backbone != "auto":
        found = Backbone.find(backbone) if wanted else None
        if found is None or found.medium not in wanted.values():
            reads = found.medium if found else "image or text"
            raise InputError(
                f"The backbone {backbone!r} needs an input column of {reads} data, and there is none. "
                "Add one, or leave the backbone out."
            )
        named[found.medium] = found
    chosen = {name: named.get(medium) or Backbone.find(DEFAULTS[medium]) for name, medium in wanted.items()}
    return {name: chosen.get(name) for name in media}


def filled(values: np.ndarray) -> list[int]:
    """The rows that are not gaps."""
    plain = (cell if isinstance(cell, str | float | None) else "filled" for cell in values)
    cells = Cells.of(np.fromiter(plain, object, len(values)))
    return np.flatnonzero(cells.present[cells.index]).tolist()


def _sample(values: np.ndarray) -> np.ndarray:
    spaced = values[:: len(values) // SAMPLE_TEXTS + 1]
    return spaced[filled(spaced)]


def _words(text: str) -> float:
    unspaced = 0 if text.isascii() else sum(letter >= FIRST_UNSPACED and letter.isalpha() for letter in text)
    return max(len(text.split()), unspaced / LETTERS_IN_A_WORD)


def _within_reach(values: np.ndarray) -> bool:
    places = (images.locate(cell, hint(values, "folder")) for cell in _sample(values))
    return any(not isinstance(place, Path) or os.path.isfile(place) for place in places)
