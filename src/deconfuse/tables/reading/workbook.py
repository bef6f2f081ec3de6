"""A sheet of a workbook, as rows of text."""

import io

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import listing
from deconfuse.tables.encoding.cells import as_text
from deconfuse.tables.reading.grid import Grid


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
    rows = [[as_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a cell merged down the side is meant for each of its rows
            row[column : column + 1] = rows[top][column : column + 1]
    return Grid.of(rows), [notice] if others else []
