import gzip
import io
import json
from datetime import date

import numpy as np
import openpyxl
import polars as pl
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.encoding import as_labels, as_numbers
from deconfuse.tables.encoding.dates import read_days
from deconfuse.tables.reading import ReadOptions, read_table

NAMES = ["id", "shop", "day", "y"]
ROWS = [["007", "Café, Nord", date(1970, 1, 2), 1.5], ["010", "Süd", date(1970, 1, 3), -1.25e-12]]
CSV = 'id,shop,day,y\n007,"Café, Nord",1970-01-02,1.5\n010,Süd,1970-01-03,-1.25e-12\n'


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
FILES = {
    "csv": CSV.encode(),
    "gzip": gzip.compress(CSV.encode()),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac line ends": CSV.replace("\n", "\r").encode(),
    "tabs": "id\tshop\tday\ty\n007\tCafé, Nord\t1970-01-02\t1.5\n010\tSüd\t1970-01-03\t-1.25e-12".encode(),
    "european": "sep=;\nid;shop;day;y\n007;Café, Nord;2 Jan 1970;1,5\n010;Süd;3 Jan 1970;-1,25E-12".encode(),
    "json lines": "\n".join(json.dumps(record, default=str) for record in RECORDS).encode(),
    "json list": json.dumps(RECORDS, default=str, indent=1).encode(),
    "parquet": parquet(pl.DataFrame(RECORDS)),
    "xlsx": workbook(notes=[["About"]], data=[["Sales"], [], NAMES, *ROWS]),
}


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        path = tmp_path / "it's [a] file*"
        path.write_bytes(data)
        return read_table(path, ReadOptions(**options))

    return read


@pytest.mark.parametrize("form", FILES)
def test_every_format_gives_the_same_table(read, form):
    columns = read(FILES[form]).columns
    assert list(columns) == NAMES
    assert columns["id"].tolist() == ["007", "010"]
    assert as_labels("shop", columns["shop"])[0].tolist() == ["Café, Nord", "Süd"]
    assert read_days("day", columns["day"])[0].tolist() == [1, 2]
    assert as_numbers("y", columns["y"])[0].tolist() == [1.5, -1.25e-12]


@pytest.mark.parametrize("form", ["gzip", "json lines", "parquet", "xlsx"])
def test_a_cut_off_file_is_refused(read, form):
    with pytest.raises(InputError, match=r"Cannot read .*(damaged|not valid)"):
        read(FILES[form][:-20])


@pytest.mark.parametrize("data", [b"", b"\n\n", b"a,b\n", workbook(), parquet(pl.DataFrame(RECORDS)[:0])])
def test_a_file_without_rows_is_refused(read, data):
    with pytest.raises(InputError, match="no rows"):
        read(data)


def test_parquet_gaps_and_long_ids_survive(read):
    columns = read(
        parquet(pl.DataFrame({"id": [2**60 + 1, None], "y": [None, 0.5], "s": ["a", None]}))
    ).columns
    assert columns["id"].tolist() == [2**60 + 1, None]
    assert columns["s"].tolist() == ["a", None]
    np.testing.assert_array_equal(columns["y"], [np.nan, 0.5])


def test_another_code_page_is_noted_and_can_be_named(read):
    data = "город,y\nМосква,1\n".encode("cp1251")  # noqa: RUF001
    assert "--encoding" in str(read(data).notices[0])
    assert read(data, encoding="cp1251").columns["город"].tolist() == ["Москва"]


def test_other_sheets_are_noted_and_can_be_chosen(read):
    data = workbook(long=[["a"], [1], [2]], short=[["b"], [3]])
    assert "'short', pass --sheet" in str(read(data).notices[0])
    assert read(data, sheet="short").columns["b"].tolist() == [3]
    with pytest.raises(InputError, match="no sheet 'x'"):
        read(data, sheet="x")


def test_one_column_shows_the_decimal_mark_for_the_others(read):
    assert as_numbers("a", read(b"a;b\n1.234;0,5\n").columns["a"])[0] == 1234
    assert as_numbers("a", read(b"a;b\n1.234;0.5\n").columns["a"])[0] == 1.234
    with pytest.raises(InputError, match="--decimal"):
        as_numbers("a", read(b"a;b\n1.234;5\n").columns["a"])


def test_an_open_quote_cannot_swallow_rows(read):
    with pytest.raises(InputError, match="Row 3 has a quotation mark"):
        read(b'a,b\nx,1\n"y,2\nz,3\n')


def test_a_cell_merged_over_rows_belongs_to_each(read):
    book, buffer = (
        openpyxl.load_workbook(io.BytesIO(workbook(s=[["g", "y"], ["a", 1], [None, 2]]))),
        io.BytesIO(),
    )
    book["s"].merge_cells("A2:A3")
    book.save(buffer)
    assert read(buffer.getvalue()).columns["g"].tolist() == ["a", "a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a °C", "€", "Ã"])
def test_a_single_symbol_in_a_short_file_is_not_garbled(read, name, encoding):
    assert list(read(f"{name},b\n1,2\n".encode(encoding)).columns) == [name, "b"]


@pytest.mark.parametrize(("data", "encoding"), [(b"\x89PNG\r\n\x81\x8d", None), (b"\xe9,b\n1,2\n", "utf-8")])
def test_bytes_that_are_not_such_text_are_refused(read, data, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(data, encoding=encoding)
