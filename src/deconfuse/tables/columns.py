"""Any table as named NumPy columns, the one form that the rest of the package takes."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib import import_module
from types import NoneType
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.tables.arrow import arrow_labels, arrow_numbers

# One-dimensional and of equal length: numbers with NaN gaps, bool, datetime64, or objects with None gaps.
Columns = dict[str, np.ndarray]

FEW_ROWS = 1_000  # up to here, asking a frame for each of its columns costs more than their rows do
EXACT_WHOLE = 2**53  # longer integers are ids, and rounding them to floats would merge them
MAX_LISTED = 8  # what a message can list and still be read


def as_columns(X: Any) -> Columns:
    """Convert an array, a list of rows, a dict, or a pandas, polars or Arrow table or series.

    Columns that have no names are called x0, x1 and so on. A flat array is one column.
    """
    if isinstance(X, Mapping):
        return _named([str(name) for name in X], [_column(values) for values in X.values()])
    if type(X).__name__ == "Categorical":  # pandas' own, which holds the order of its levels
        X = import_module("pandas").Series(X)
    if not isinstance(X, np.ndarray | list | tuple) and (columns := _from_frame(X)) is not None:
        return columns
    array = _array(X)
    if array.ndim not in (1, 2):
        raise InputError(
            f"Expected a table of rows and columns, got an array of shape {array.shape}. "
            "Images are a uint8 array of shape (n, height, width, 3)."
        )
    # One transposition costs less than striding through the whole array for each column, again and again.
    transposed = np.ascontiguousarray(array.T) if array.ndim == 2 else array[None]
    return {f"x{i}": _column(values) for i, values in enumerate(transposed)}


def as_numpy(values: Any) -> np.ndarray:
    """A column that may still be in Arrow."""
    if isinstance(values, np.ndarray):
        return values
    return as_columns(import_module("pyarrow").table({"x": values}))["x"]


def n_rows(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def free_name(name: str, taken: Collection[str]) -> str:
    return free_name(f"{name}_", taken) if name in taken else name


def require(columns: Collection[str], names: Iterable[str], where: str) -> None:
    """Raise an `InputError` for the first of `names` that is not a column of the table called `where`."""
    for name in names:
        if name not in columns:
            folded = {column.casefold(): column for column in columns}
            close = difflib.get_close_matches(str(name).casefold(), folded, n=1)
            way_out = f"Did you mean {folded[close[0]]!r}?" if close else f"It has {listing(columns)}."
            raise InputError(f"Column {name!r} is not in {where}. {way_out}")


def listing(items: Iterable[Any]) -> str:
    """Quote the first few items for a message, and count the rest."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:MAX_LISTED])
    return shown if len(items) <= MAX_LISTED else f"{shown} and {len(items) - MAX_LISTED:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def hinted(values: np.ndarray, **hints: Any) -> np.ndarray:
    """Attach what is known of a column: `category`, `levels`, `text`, `decimal`, `date_order` and so on.

    The result is a view. Hints live in the dtype, so they follow the column through any selection of rows.
    """
    return values.view(np.dtype(values.dtype.str, metadata=dict(values.dtype.metadata or (), **hints)))


def hint(values: np.ndarray, key: str) -> Any:
    return values.dtype.metadata.get(key) if values.dtype.metadata else None


def _named(names: Sequence[str], arrays: Sequence[np.ndarray]) -> Columns:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"More than one column is called {listing(repeated)}. Rename or drop the others.")
    for name, values in zip(names, arrays, strict=True):
        if values.ndim != 1 or len(values) != len(arrays[0]):
            raise InputError(
                f"Column {name!r} has shape {values.shape}. Columns must be flat and of equal length."
            )
    return dict(zip(names, arrays, strict=True))


def _from_frame(X: Any) -> Columns | None:
    import narwhals as nw  # the command reads files, and starts faster without it

    try:
        frame = nw.from_native(X, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"{error}\nRename or drop the repeated columns.") from None
    if isinstance(frame, nw.Series):
        return {"x0" if frame.name in (None, "") else str(frame.name): _from_series(frame)}
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    schema = frame.schema
    names, whole = [str(name) for name in schema], [dtype == nw.Int64 for dtype in schema.values()]
    if 0 < len(frame) <= FEW_ROWS and names and set(schema.values()) <= {nw.Float64(), nw.Int64()}:
        block = frame.to_numpy().T
        if block.dtype != object and (np.abs(block[whole]) < EXACT_WHOLE).all():
            return _named(names, [v.astype(np.int64) if w else v for v, w in zip(block, whole, strict=True)])
    return _named(names, [_from_series(s) for s in frame.iter_columns()])


def _from_series(series: Any) -> np.ndarray:
    import narwhals as nw

    dtype = series.dtype
    if series.implementation.is_pyarrow() and (n_gaps := series.null_count()) < len(series):
        if dtype in (nw.String, nw.Categorical):
            labels = arrow_labels(series.to_native())
            return labels if dtype == nw.String else hinted(labels, category=True)
        if dtype.is_float() or dtype.is_integer():
            values = arrow_numbers(series.to_native())
            if dtype.is_float() or not n_gaps or not (np.abs(values) >= EXACT_WHOLE).any():
                return values
    if dtype.is_float() or dtype in (nw.Datetime, nw.Duration):
        return _column(series.to_numpy())
    if dtype == nw.Date:
        return _column(series.cast(nw.Datetime("ms")).to_numpy()).astype("datetime64[D]")
    gaps = series.is_null().to_numpy()
    if (dtype.is_integer() or dtype == nw.Boolean) and not gaps.any():
        return _column(series.to_numpy())
    if dtype.is_numeric() or dtype == nw.Boolean:
        # Through its digits, a decimal becomes the nearest float.
        numbers = series.cast(nw.String).cast(nw.Float64) if dtype == nw.Decimal else series
        floats = np.full(len(series), np.nan)
        floats[~gaps] = numbers.drop_nulls().to_numpy()
        if not (np.abs(floats) >= EXACT_WHOLE).any():
            return floats
    values = np.fromiter(series.to_list(), object, len(series))
    values[gaps] = None
    if dtype == nw.Enum:  # as an ordered Categorical is
        return hinted(values, category=True, levels=tuple(map(str, dtype.categories)))
    return hinted(values, category=True) if dtype == nw.Categorical else _column(values)


def _array(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    if _are_images(values):
        return np.fromiter(values, object, len(values))
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError("The rows differ in length. Give every row one value for each column.") from None
    # Converted afresh, or NumPy would have turned the numbers in a list of mixed rows into text.
    return np.array(values, object) if array.dtype.kind in "UST" else array


def _are_images(values: Any) -> bool:
    """Whether each element is one image, which NumPy would take apart or pad."""
    if not isinstance(values, np.ndarray | list | tuple) or getattr(values, "ndim", 1) == 0:
        return False
    first = next((cell for cell in values if cell is not None), None)
    if isinstance(first, np.ndarray):
        return first.dtype == np.uint8 and first.ndim in (2, 3)
    return type(first) in (bytes, bytearray) or hasattr(first, "getexif")


def _column(values: Any) -> np.ndarray:
    array = _array(values)
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported. Pass the real and imaginary parts as two columns.")
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    if array.dtype.kind != "O" or array.ndim != 1 or array.dtype.metadata:
        return array
    cells = array.tolist()
    if not set(map(type, cells)) <= {str, NoneType}:
        cells = [None if _is_gap(cell) else cell for cell in cells]
    if all(cell is None or _fits_a_float(cell) for cell in cells):
        return np.array(cells, float)
    return np.fromiter(cells, object, len(cells))


def _is_gap(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return False
    # NaN and NaT differ from themselves; pandas' NA answers neither yes nor no.
    same = cell == cell
    return (
        cell is None
        or same is False
        or same is np.False_
        or (same is cell and not isinstance(cell, bool | np.bool_))
    )


def _fits_a_float(cell: Any) -> bool:
    return isinstance(cell, float | np.floating) or (
        isinstance(cell, int | np.integer) and abs(int(cell)) < EXACT_WHOLE
    )
