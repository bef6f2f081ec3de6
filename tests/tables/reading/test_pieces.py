import gzip
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import hint
from deconfuse.tables.encoding import as_labels, as_numbers
from deconfuse.tables.reading import ReadOptions, cutting, parquet, pieces, read_table
from deconfuse.tables.reading.table import stacked

LINES = [f'{i};{i},5;"two\r\nlines; ""quoted""";{i % 7}" wide' for i in range(2000)]
AWKWARD = "\r\n".join(
    ["Sales, as exported", "", "n;price;note;size", *LINES, "1;2,5;café;x", "Total;9;;", ""]
)


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    for name in ("LARGE_CELLS", "PIECE_CELLS", "SMALL_BYTES"):
        monkeypatch.setattr(cutting, name, 1000)
    monkeypatch.setattr(cutting, "PIECE_BYTES", 9000)


def in_pieces(path, numbers=()):
    tables = [piece.parsing(numbers).read() for piece in cutting.cut(path, ReadOptions(), path.parent)[0]]
    assert len(tables) > 3
    return tables, stacked([table.columns for table in tables if table.n_rows])


@pytest.mark.parametrize(
    "data", [AWKWARD.encode("cp1252"), gzip.compress(AWKWARD.encode("utf-8-sig"))], ids=["plain", "gzip"]
)
def test_pieces_of_a_csv_hold_what_the_whole_does(tmp_path, data):
    (path := tmp_path / "sales").write_bytes(data)
    whole, (tables, columns) = read_table(path), in_pieces(path)
    assert cutting.is_large(path)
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


def test_a_long_row_group_is_read_once_in_order_and_rightly_in_any_other(tmp_path, monkeypatch):
    pd.DataFrame({"x": np.arange(9000)}).to_parquet(path := tmp_path / "t.parquet", row_group_size=4400)
    started, batches = [], parquet._batches
    monkeypatch.setattr(parquet, "_batches", lambda *given: started.append(given[1]) or batches(*given))
    assert in_pieces(path)[1]["x"].tolist() == list(range(9000))
    assert started == [0, 1]
    cut = cutting.cut(path, ReadOptions(), None)[0]
    for piece in (cut[i] for i in (2, 1, 1, 3, 4, 7, 10, 0)):
        assert piece.read().columns["x"].tolist() == list(piece.rows)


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
    assert not cutting.is_large(tmp_path)
    assert (columns["a"].tolist(), columns["year"].tolist()) == (["1", "3", "5"], ["2023", "2024", "2024"])


def test_a_file_with_other_columns_is_named(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2")
    (tmp_path / "2.csv").write_text("a,c\n1,2")
    with pytest.raises(InputError, match=r"2\.csv.*'b', 'c'"):
        read_table(tmp_path)


def with_line(path, line):
    rows = [f'{i:04},"a, b",{i / 8}' for i in range(4000)]
    path.write_text("\n".join(["Title", "id,shop,x", *rows[:2000], line, *rows[2000:], "Total,,9"]))
    return path


@pytest.mark.parametrize(
    "line",
    [
        *(
            "1,None,NA",
            "1,,",
            "1,c",
            "1,c,2,",
            "",
            ",,",
            "id,shop,x",
            '1,"c\n""d""",2',
            '1, "c",2',
            '1,5" wide,2',
        ),
        *("1,c,oops", "1,c,+-2", '1,c,"1,234.5"', "1,c,$2", "1,c,true", "1,c, 2"),
        *("1,c,-nan", "1,c,0x10", "1,c,1e3", " , ,", "1,Subtotal,2", "1,c,2\r1,c,3", "\ufeffid,shop,x"),
    ],
)
def test_pieces_that_parse_their_numbers_hold_what_the_whole_does(tmp_path, line):
    path = with_line(tmp_path / "t.csv", line)
    whole, (tables, columns) = read_table(path), in_pieces(path, ["id", "shop", "x"])
    assert columns["id"].tolist() == whole.columns["id"].tolist()
    for read, name in ((as_labels, "shop"), (as_numbers, "x")):
        np.testing.assert_equal(read(name, columns[name]), read(name, whole.columns[name]))
    assert Counter(notice for table in tables for notice in table.notices) == Counter(whole.notices)


@pytest.mark.parametrize("line", ["1,c,2,NA", '1,"c" ,2', '1,"c"d,2'])
def test_pieces_that_parse_their_numbers_refuse_what_the_whole_does(tmp_path, line):
    with pytest.raises(InputError, match="Row 2003 has"):
        in_pieces(with_line(tmp_path / "t.csv", line), ["x"])


def test_only_the_ends_of_a_regular_file_are_read_row_by_row(tmp_path, monkeypatch):
    starts, split = [], pieces.split_rows
    monkeypatch.setattr(pieces, "split_rows", lambda *given: starts.append(given[2]) or split(*given))
    _, columns = in_pieces(with_line(tmp_path / "t.csv", "1,None,NA"), ["x"])
    assert len(set(starts)) == 2
    assert (columns["x"].dtype.kind, hint(columns["x"], "decimal")) == ("f", ".")


@pytest.mark.parametrize("row", [0, 3999])
def test_a_row_may_be_longer_than_the_pieces_at_the_ends(tmp_path, row):
    notes = ["x" * 5000 if i == row else "y" for i in range(4000)]
    (path := tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{i},{n}\n" for i, n in enumerate(notes)))
    assert in_pieces(path)[1]["b"].tolist() == notes


def test_an_empty_parquet_file_in_a_folder_is_not_passed_over(tmp_path):
    pd.DataFrame({"a": [1, 2]}).to_parquet(tmp_path / "1.parquet")
    (tmp_path / "2.parquet").touch()
    with pytest.raises(InputError, match=r"2\.parquet. It is empty"):
        read_table(tmp_path)


@pytest.mark.parametrize("size", [7, 1500])
@pytest.mark.parametrize(("last", "n_more"), [("Max,1.5", 1), ("Max,1000.5", 0)])
def test_pieces_leave_out_the_totals_that_the_whole_does(tmp_path, size, last, n_more):
    x, lines = np.random.default_rng(0).uniform(1, 9, (4500 // size, size)).round(4), ["shop,x"]
    x[0, 0] = 1000.5
    for i, run in enumerate(x):
        lines += [*(f"s{i},{value}" for value in run), f"s{i} Total,{run.sum():.2f}"]
    (path := tmp_path / "t.csv").write_text("\n".join([*lines, last]))
    for columns in (read_table(path).columns, in_pieces(path, ["x"])[1]):
        assert as_numbers("x", columns["x"])[0].tolist() == [*x.flat, *[1.5] * n_more]


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"]
)
@pytest.mark.parametrize("given", [".", "sales", "sales/year=2024"])
def test_a_table_whose_log_deletes_rows_is_refused(tmp_path, log, given):
    for name in (log, "year=2024/part.parquet"):
        (path := tmp_path / "sales" / name).parent.mkdir(parents=True)
        pd.DataFrame({"a": [1, 2]}).to_parquet(path)
    for read in (read_table, cutting.is_large):
        with pytest.raises(InputError, match=r"sales is a table of .* Export its live rows"):
            read(tmp_path / given)
