"""A pseudo-random number for each cell, which follows from its content alone."""

import re
from types import NoneType

import numpy as np
from numpy.typing import NDArray
from pandas import isna
from pandas.util import hash_array

from deconfuse.tables.encoding.cells import USUAL_GAPS, Cells
from deconfuse.tables.encoding.numbers import plain_numbers, whole_if_exact

Keys = NDArray[np.uint64]

_GAPS = np.unique(hash_array(np.array(list(USUAL_GAPS), object)))
# The usual spellings of a gap have the keys below this, so they come first in any order by key.
FIRST_VALUE = len(_GAPS) + 1

_WHOLE = re.compile(r"-?[0-9]{1,20}")


def mixed(numbers: np.ndarray) -> Keys:
    # The hash of 0 is 0, which is a gap's key.
    return hash_array(numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15))


def cell_keys(values: np.ndarray, codes: bool = False) -> Keys:
    """Text and `codes` count as typed. Numbers count by value, since only some parts may hold floats."""
    if not codes and (plain := plain_numbers(values)):
        numbers, words = plain
        keys = cell_keys(numbers)
        keys[words] = _hashed(values[words])
        return keys
    if values.dtype.kind == "O":
        keys = _hashed(values)
        # None is hashed as the word.
        spelt = np.flatnonzero(np.isin(keys, _GAPS))
        keys[spelt] = np.where(isna(values[spelt]), 0, np.searchsorted(_GAPS, keys[spelt]) + 1)
        return keys
    exact = values.astype("datetime64[us]") if values.dtype.kind == "M" else values.astype(float) + 0.0
    return np.where(isna(values), 0, mixed(exact.view(np.uint64)))


def _hashed(values: np.ndarray) -> Keys:
    if not set(map(type, values.tolist())) <= {str, bytes, NoneType}:
        values = np.fromiter(map(str, values), object, len(values))
    return hash_array(values, categorize=False)


def group_keys(ids: np.ndarray, alone: Keys) -> Keys:
    """The same for all ids that may be one group, whatever their type or case. Gaps take `alone`."""
    if (ids := whole_if_exact(ids)).dtype.kind == "O":
        cells = Cells.of(ids)
        keys = hash_array(np.array([text.casefold() for text in cells.texts], object), categorize=False)
        whole = [i for i, text in enumerate(cells.texts) if _WHOLE.fullmatch(text)]
        keys[whole] = mixed(np.array([int(cells.texts[i]) % 2**64 for i in whole], np.uint64))
        return np.where(cells.present[cells.index], keys[cells.index], alone)
    if ids.dtype.kind in "iub":
        return mixed(ids)
    keys = cell_keys(ids)
    if ids.dtype.kind == "f":
        exact = (np.floor(ids) == ids) & (np.abs(ids) < 2**63)
        keys[exact] = mixed(ids[exact].astype(np.int64))
    return np.where(isna(ids), alone, keys)
