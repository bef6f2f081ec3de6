"""Text parsed ahead of its use. All that reads a column takes the result in its place, and finds the same."""

from contextlib import suppress

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hint, hinted
from deconfuse.tables.encoding.coders import DateCoder, NumberCoder
from deconfuse.tables.encoding.dates import as_moments, read_days
from deconfuse.tables.encoding.kinds import SAMPLE_TEXTS, are_codes, kind_of
from deconfuse.tables.encoding.numbers import read_numbers

Parser = NumberCoder | DateCoder


def parse(coder: Parser, values: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    """Numbers or datetime64, with their convention as a hint. The notices name the cells that became gaps."""
    if isinstance(coder, NumberCoder):
        numbers, decimal, notices = read_numbers(coder.name, values, coder.decimal)
        return hinted(numbers, decimal=decimal), notices
    days, order, notices = read_days(coder.name, values, coder.order)
    return hinted(as_moments(days), date_order=order), notices


def parsed_if_clean(name: str, values: np.ndarray) -> np.ndarray:
    """Parsed if all its cells are numbers, or all dates. Any other column stays as it is."""
    if values.dtype.kind != "O" or hint(values, "text"):
        return values
    # A few rows make the guess, and the parsing of all confirms it.
    kind = kind_of(values[:: len(values) // SAMPLE_TEXTS + 1])
    if kind == "date" or (kind == "number" and not are_codes(values.tolist())):
        with suppress(InputError):
            coder = DateCoder(name, None, []) if kind == "date" else NumberCoder(name, None)
            parsed, notices = parse(coder, values)
            return values if notices else parsed
    return values
