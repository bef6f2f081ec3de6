"""Between Arrow and NumPy, by their buffers.

Arrow's own conversions import pandas, which takes as long as answering a million rows. Arrow itself is
imported on use, since small CSV files start faster without it.
"""

from typing import Any

import numpy as np

from deconfuse.core.rows import Ints

GLANCE = 200  # where so many cells all differ, looking for repeats costs more than it saves


def as_arrow(values: np.ndarray) -> Any:
    """With null for NaN."""
    import pyarrow as pa

    if values.dtype.kind == "b":
        return as_arrow(values.view(np.uint8)).cast(pa.bool_())
    if values.dtype.kind not in "fiu":
        return pa.array(values, from_pandas=True)
    buffers = [_validity(values == values), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def arrow_numbers(chunks: Any) -> np.ndarray:
    """With NaN for null, so whole numbers may become floats."""
    if not (array := _one(chunks)).null_count:
        return np.from_dlpack(array)
    numbers = np.from_dlpack(array.drop_null())
    floats = np.full(len(array), np.nan, numbers.dtype if numbers.dtype.kind == "f" else float)
    floats[arrow_mask(array.is_valid())] = numbers
    return floats


def arrow_labels(chunks: Any) -> np.ndarray:
    """With None for null, and one object for each label rather than for each row."""
    array = _one(chunks)
    if not hasattr(array, "dictionary") and len(array[:GLANCE].unique()) == GLANCE:  # ids, or numbers as text
        return np.fromiter(array.to_pylist(), object, len(array))
    coded = array.dictionary_encode()
    places: Any = np.from_dlpack(coded.indices.drop_null())
    if coded.indices.null_count:
        present, places = places, np.full(len(coded), -1)
        places[arrow_mask(coded.indices.is_valid())] = present
    return np.fromiter([*coded.dictionary.to_pylist(), None], object).take(places)


def arrow_mask(flags: Any) -> np.ndarray:
    return arrow_numbers(flags.cast("uint8")) == 1


def text_bytes(text: Any) -> tuple[np.ndarray, Ints]:
    """The bytes of a column of text, and (rows + 1,) where each cell starts among them."""
    array = _one(text)
    _, edges, data = array.buffers()
    return np.frombuffer(data, np.uint8), np.frombuffer(edges, np.int32, len(array) + 1, 4 * array.offset)


def bytes_at(text: Any, place: int) -> np.ndarray:
    """Each cell's byte at this place, counted as Python does. It is 0 for a cell that is too short."""
    data, edges = text_bytes(text)
    if not len(data):
        return np.zeros(len(text), np.uint8)
    found = data.take(np.add(edges[1:] if place < 0 else edges[:-1], place, dtype=np.intp), mode="clip")
    return found * (edges[1:] - edges[:-1] > max(place, ~place))


def masked(text: Any, present: np.ndarray) -> Any:
    """The same text, with null in the rows that are not `present`."""
    import pyarrow as pa

    buffers = [_validity(present), *map(pa.py_buffer, text_bytes(text)[::-1])]
    return pa.chunked_array([pa.Array.from_buffers(pa.string(), len(text), buffers)])


def with_wide_codes(chunks: Any) -> Any:
    """Each chunk of a categorical has its own categories, and together they may outgrow pandas' one byte."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind := chunks.type) and kind.index_type.bit_width < 32:
        return chunks.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    return chunks


def _one(chunks: Any) -> Any:
    if not hasattr(chunks, "chunks"):
        return chunks
    return chunks.chunk(0) if chunks.num_chunks == 1 else with_wide_codes(chunks).combine_chunks()


def _validity(present: np.ndarray) -> Any:
    import pyarrow as pa

    return None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
