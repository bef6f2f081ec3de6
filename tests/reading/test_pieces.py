import gzip

import numpy as np
import pandas as pd
import pytest

from deconfuse.columns import hint
from deconfuse.errors import InputError
from deconfuse.reading import ReadOptions, pieces, read_table
from deconfuse.reading.table import stacked

LINES = [f'{i};{i},5;"two\r\nlines; ""quoted""";{i % 7}" wide' for i in range(2000)]
AWKWARD = "\r\n".join(
    ["Sales, as exported", "", "n;price;note;size", *LINES, "1;2,5;café;x", "Total;9;;", ""]
)


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    for name in ("LARGE_CELLS", "PIECE_CELLS", "SMALL_BYTES"):
        monkeypatch.setattr(pieces, name, 1000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 9000)


def in_pieces(path):
    tables = [piece.read() for piece in pieces.cut(path, ReadOptions(), path.parent)[0]]
    assert len(tables) > 3
    return tables, stacked([table.columns for table in tables])


@pytest.mark.parametrize(
    "data", [AWKWARD.encode("cp1252"), gzip.compress(AWKWARD.encode("utf-8-sig"))], ids=["plain", "gzip"]
)
def test_pieces_of_a_csv_hold_what_the_whole_does(tmp_path, data):
    (path := tmp_path / "sales").write_bytes(data)
    whole, (tables, columns) = read_table(path), in_pieces(path)
    assert pieces.is_large(path)
    assert {n: v.tolist() for n, v in columns.items()} == {n: v.tolist() for n, v in whole.columns.items()}
    assert [notice for table in tables for notice in table.notices] == whole.notices
    assert {hint(table.columns["n"], "decimal") for table in tables} == {","}


@pytest.mark.parametrize(("line", "message"), [("1,2,3", "has 3 cells"), ('1,"2"3', "has a quotation")])
def test_a_bad_row_has_its_number_in_the_file(tmp_path, line, message):
    (path := tmp_path / "t.csv").write_text("a,b\n" + "10,20\n" * 6000 + line + "\n10,20" * 6000)
    with pytest.raises(InputError, match=f"t.csv. Row 6002 {message}"):
        in_pieces(path)


def test_pieces_of_parquet_keep_long_ids_beside_gaps(tmp_path):
    ids = pd.array([*range(2**60, 2**60 + 2999), None], "Int64")
    pd.DataFrame({"id": ids, "x": np.arange(3000.0)}).to_parquet(
        path := tmp_path / "t[0]*.parquet", row_group_size=700
    )
    _, columns = in_pieces(path)
    assert columns["id"].tolist() == [*ids[:-1], None]
    assert columns["x"].tolist() == list(range(3000))


def test_a_folder_is_its_tables_in_natural_order_with_their_partitions(tmp_path):
    files = {
        "year=2024/part-10.csv": "b,a\n6,5",
        "year=2024/part-2.csv": "a,b\n3,4",
        "year=2023/p.csv": "a,b\n1,2",
    }
    for name, text in (files | {"_logs/x.csv": "c\n1", "year=2025/empty.csv": "a,b\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    columns = read_table(tmp_path).columns
    assert not pieces.is_large(tmp_path)
    assert (columns["a"].tolist(), columns["year"].tolist()) == (["1", "3", "5"], ["2023", "2024", "2024"])


def test_a_file_with_other_columns_is_named(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2")
    (tmp_path / "2.csv").write_text("a,c\n1,2")
    with pytest.raises(InputError, match=r"2\.csv.*'b', 'c'"):
        read_table(tmp_path)
