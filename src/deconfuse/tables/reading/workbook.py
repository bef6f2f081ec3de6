"""A sheet of a workbook, as rows of text that remember their values."""

import io
from datetime import timedelta
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import EXACT_WHOLE, Columns, as_columns, listing
from deconfuse.tables.encoding.cells import as_text
from deconfuse.tables.reading.grid import Grid


class _Typed(str):
    """The table is found among texts, as in CSV, and then each cell gets its value back."""

    __slots__ = ("value",)
    value: Any


def read_sheet(data: bytes, name: str | None) -> tuple[Grid, list[Notice]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if name is not None and name not in book.sheet_names:
            raise InputError(
                f"It has no sheet {name!r}. Pass --sheet with one of {listing(book.sheet_names)}."
            )
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = [
            book.get_sheet_by_name(one, load_merged_cells=True) for one in ([name] if name else visible)
        ]
        sheets = [sheet for sheet in sheets if sheet.start]
    except CalamineError as error:
        raise InputError(
            f"It is an archive or a damaged workbook ({error}). Save it as xlsx or CSV."
        ) from None
    if not sheets:
        return Grid.of([]), []
    sheet, *others = sorted(sheets, key=lambda sheet: -sheet.height)
    names = sheet.name, listing(other.name for other in others)
    notice = Notice("Read the longest sheet, {!r}. For {}, pass --sheet.", names)
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a cell merged down the side is meant for each of its rows
            row[column : column + 1] = rows[top][column : column + 1]
    return Grid.of(rows), [notice] if others else []


def stored_cells(found: Columns) -> Columns:
    return {
        name: np.array([cell.value if isinstance(cell, _Typed) else cell or None for cell in texts], object)
        for name, texts in found.items()
    }


def sheet_columns(stored: Columns, typed: bool) -> Columns:
    return as_columns(
        {name: list(map(_seconds if typed else as_text, cells)) for name, cells in stored.items()}
    )


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    text = _Typed(as_text(_seconds(cell)))
    # A workbook holds every number as a float.
    text.value = int(cell) if type(cell) is float and cell.is_integer() and abs(cell) < EXACT_WHOLE else cell
    return text


def _seconds(cell: Any) -> Any:
    return cell.total_seconds() if isinstance(cell, timedelta) else cell
