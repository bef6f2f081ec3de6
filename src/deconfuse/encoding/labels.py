"""Labels, which are the same whatever their case or spacing."""

import numpy as np

from deconfuse.columns import listing
from deconfuse.encoding.cells import GAP_WORDS, Cells


def as_labels(name: str, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Read a column as text with None gaps, each label in one spelling. The notice names those merged."""
    cells = Cells.of(values)
    spellings: dict[str, str] = {}
    for text in sorted(cells.texts):
        # Among labels, 'None' is an answer: no treatment, no garage.
        if text.casefold() == "none" or text.casefold() not in GAP_WORDS:
            spellings.setdefault(text.casefold(), text)
    labels = [spellings.get(text.casefold()) for text in cells.texts]
    merged = sorted(
        {label for label, text in zip(labels, cells.texts, strict=True) if label and label != text}
    )
    notices = [f"Column {name!r}: other spellings, in upper or lower case, were read as {listing(merged)}."]
    return np.array(labels, object)[cells.index], notices if merged else []
