"""A pseudo-random number for each cell, which follows from its content alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from deconfuse.core.hashing import GOLDEN
from deconfuse.core.rows import Ints
from deconfuse.tables.arrow import arrow_mask, arrow_numbers, as_arrow, text_bytes
from deconfuse.tables.columns import as_numpy
from deconfuse.tables.encoding.cells import GAP_WORDS, Cells, all_tidy, as_text
from deconfuse.tables.encoding.numbers import plain_numbers

Keys = NDArray[np.uint64]

# The spellings of a gap have the keys below `FIRST_VALUE`, so they come first in any order by key.
_GAPS = {word: key for key, word in enumerate(sorted(GAP_WORDS))}
FIRST_VALUE = len(_GAPS)
NONE = _GAPS["none"]  # which among labels is an answer

_WHOLE = r"^(0|-?[1-9][0-9]{0,19})$"
_TIDY_ASCII = r"^([!-~]+( [!-~]+)*)?$"
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)  # of a word of eight


def mixed(numbers: np.ndarray) -> Keys:
    """By SplitMix64."""
    keys = np.add(numbers, GOLDEN, dtype=np.uint64, casting="unsafe")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> shift
        keys *= factor
    keys ^= keys >> 31
    return keys


def _text_keys(texts: list[str]) -> Keys:
    cells = [text.encode(errors="surrogatepass") for text in texts]
    return _byte_keys(np.frombuffer(b"".join(cells), np.uint8), np.cumsum([0, *map(len, cells)]))


def _byte_keys(data: np.ndarray, edges: Ints) -> Keys:
    """For the bytes between each edge and the next: the sum of a key for every eight and their place."""
    sizes = np.diff(edges)
    firsts = np.cumsum(counts := sizes // 8 + 1) - counts
    places = 8 * (np.arange(counts.sum()) - np.repeat(firsts, counts))
    words = np.ndarray(len(data) + 1, "<u8", np.pad(data, (0, 8)), strides=1)
    words = words[np.repeat(edges[:-1], counts) + places]
    words &= _FIRST_BYTES.take(np.repeat(sizes, counts) - places, mode="clip")
    return np.add.reduceat(mixed(words ^ mixed(places)), firsts)


def cell_keys(values: np.ndarray, codes: bool = False) -> Keys:
    """Text and `codes` count as typed. Numbers count by value, since only some parts may hold floats."""
    if not codes and (plain := plain_numbers(values)):
        numbers, words = plain
        keys = cell_keys(numbers)
        keys[words] = cell_keys(values[words], codes=True)
        return keys
    if values.dtype.kind == "O":
        cells = Cells.of(values)
        keys, gaps = _text_keys(cells.texts), np.flatnonzero(~cells.present)
        keys[gaps] = [_GAPS[cells.texts[i].casefold()] for i in gaps]
        return keys[cells.index]
    exact = values.astype("datetime64[us]") if values.dtype.kind == "M" else np.add(values, 0.0, dtype=float)
    keys = mixed(exact.view(np.uint64))
    keys[values != values] = 0
    return keys


def group_keys(ids: Any, alone: Keys | int) -> Keys:
    """The same for the ids that are one group, whatever their type or case. Gaps take `alone`."""
    if (text := _folded(ids)) is None and (ids := as_numpy(ids)).dtype.kind == "O":
        text = _folded_cells(ids)
    if text is not None:
        keys = _id_keys(text)
        return np.where(np.isin(keys, _text_keys(list(_GAPS))) | arrow_mask(text.is_null()), alone, keys)
    if ids.dtype.kind in "iub":
        return mixed(ids)
    keys = cell_keys(ids)
    if ids.dtype.kind == "f":
        exact = (np.floor(ids) == ids) & (np.abs(ids) < 2**63)
        keys[exact] = mixed(ids[exact].astype(np.int64))
    return np.where(ids != ids, alone, keys)


def group_numbers(ids: Any) -> np.ndarray:
    """In place of ids, numbers with NaN gaps, which sort and travel many times faster than text.

    They keep 61 bits of the keys, so the odds that two of ten million groups meet are 1 in 40,000.
    """
    keys = group_keys(ids, alone=0)
    return np.where(keys == 0, np.nan, (keys >> 3 | 1 << 61).view(float))


def _folded(ids: Any) -> Any:
    """In lower case, if they are Arrow's text and need no more than that."""
    if isinstance(ids, np.ndarray) or str(ids.type) not in ("string", "large_string"):
        return None
    import pyarrow.compute as pc

    plain = pc.all(pc.match_substring_regex(ids, _TIDY_ASCII)).as_py()
    return pc.ascii_lower(ids.cast("string")) if plain else None


def _folded_cells(ids: np.ndarray) -> Any:
    import pyarrow as pa

    cells = ids.tolist()
    texts = all_tidy(cells if set(map(type, cells)) <= {str} else list(map(as_text, cells)))
    return pa.array([text.casefold().encode(errors="surrogatepass") for text in texts], pa.binary())


def _id_keys(text: Any) -> Keys:
    """Whole numbers count by value, as they do in a file that has types."""
    import pyarrow as pa
    import pyarrow.compute as pc

    keys, whole = _byte_keys(*text_bytes(text)), arrow_mask(pc.match_substring_regex(text, _WHOLE))
    digits = text.filter(as_arrow(whole))
    try:
        keys[whole] = mixed(arrow_numbers(digits.cast(pa.int64())))
    except pa.ArrowInvalid:
        keys[whole] = mixed(np.array([int(cell) % 2**64 for cell in digits.to_pylist()], np.uint64))
    return keys
