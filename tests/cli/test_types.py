"""The command reads a typed file as Python reads the same table, and gives its types back."""

import gzip
import io
import json
import shlex
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import deconfuse
from deconfuse.cli import data, main, typed
from deconfuse.cli.data import HeldResults
from deconfuse.cli.output import write_results
from deconfuse.large import fitting
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder, as_numbers, medium_of
from deconfuse.tables.reading import Table, cutting, read_table

pytestmark = pytest.mark.filterwarnings("ignore:Column ")

N = 240
FIT = "--target y --n-domains 1 --expert linear --family gaussian --no-report --out run"
WORDS = np.array(["north", "south", "1,5", "=A1", "Süd"], object)


def arrow_columns(seed):
    """A column of every type that Parquet can hold. With an odd seed they have gaps."""
    rng = np.random.default_rng(seed)

    def column(values, kind=None):
        gaps = rng.random(N) < 0.1 * (seed % 2)
        return pa.array([None if gap else v for v, gap in zip(values, gaps, strict=True)], kind)

    def whole(high):
        return rng.integers(0, high, N).tolist()

    def words():
        return WORDS[whole(len(WORDS))].tolist()

    ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    decimals = [pa.decimal32(9, 3), pa.decimal64(12, 3), pa.decimal128(20, 3), pa.decimal256(50, 3)]
    lists = [pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.list_(pa.int8(), 2)]
    bytes_ = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))
    columns = [
        pa.nulls(N),
        column((rng.random(N) < 0.5).tolist()),
        *(column(whole(100), pa.type_for_alias(name)) for name in integers),
        *(column(rng.normal(size=N)).cast(kind) for kind in (pa.float16(), pa.float32(), pa.float64())),
        *(column([Decimal(v) / 1000 for v in whole(9999)], kind) for kind in decimals),
        column(whole(999), pa.date32()),
        column([v * 86_400_000 for v in whole(999)], pa.date64()),
        *(column(whole(86_400 * ticks[unit]), pa.time32(unit)) for unit in ("s", "ms")),
        *(column(whole(86_400 * ticks[unit]), pa.time64(unit)) for unit in ("us", "ns")),
        *(column(whole(10**6 * n), pa.duration(unit)) for unit, n in ticks.items()),
        *(
            column(whole(10**8 * n), pa.timestamp(unit, zone))
            for unit, n in ticks.items()
            for zone in (None, "Asia/Tokyo")
        ),
        *(column(words(), kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
        *(column([bytes([v]) for v in whole(3)], kind) for kind in bytes_),
        column([str(10115 + v) for v in whole(4)]).dictionary_encode(),
        column([10115 + v for v in whole(4)]).dictionary_encode(),
        *(column([[v, 1] for v in whole(3)], kind) for kind in lists),
        column([{"a": v} for v in whole(3)]),
        column([[("a", v)] for v in whole(3)], pa.map_(pa.string(), pa.int8())),
        column([uuid.UUID(int=v).bytes for v in whole(3)], pa.binary(16)).cast(pa.uuid()),
        column([f"[{v}]" for v in whole(3)]).cast(pa.json_()),
    ]
    return {str(values.type).replace(",", ""): values for values in columns}


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def encoded(columns):
    encoder = Encoder.fit(columns)
    return encoder.names, encoder.transform(columns)[0]


def write_sheet(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["held", "streamed"])
def _in_parts(request, monkeypatch):
    """Either way, the rows are written in several parts."""
    monkeypatch.setattr(data, "WRITTEN_CELLS", 1000)
    if request.param == "streamed":
        for name, value in {"LARGE_CELLS": 500, "PIECE_CELLS": 9000, "PIECE_BYTES": 4000}.items():
            monkeypatch.setattr(cutting, name, value)
        monkeypatch.setattr(cutting, "SMALL_BYTES", 1000)
        for name in ("MOST_ROWS", "LEAST_ROWS"):
            monkeypatch.setattr(fitting, name, 200)


@pytest.mark.parametrize("seed", range(4))
def test_the_command_and_python_encode_every_arrow_type_alike(seed):
    pq.write_table(table := pa.table(arrow_columns(seed)), "t.parquet")
    for name, values in read_table("t.parquet").columns.items():
        names, x = encoded({name: values})
        given = table.select([name])
        others = [given]
        # The other libraries lack these types, or change them.
        if not any(
            word in name
            for word in (
                "map",
                "extension",
                "null",
                "values=int",
                "decimal256",
                "time64[ns",
                "fixed_size_list",
            )
        ):
            others += [given.to_pandas(), pl.from_arrow(given)]
        for other in others:
            expected = encoded(as_columns(other))
            assert names == expected[0], (name, type(other))
            np.testing.assert_allclose(x, expected[1], rtol=1e-12, err_msg=name)
        is_number = name.startswith(("bool", "int", "uint", "half", "float", "double", "dec", "dur", "time3"))
        assert (names[:1] == (name,)) == (is_number or name.startswith(("time64", "null"))), name


@pytest.mark.usefixtures("_in_parts")
@pytest.mark.parametrize("seed", range(2))
def test_every_arrow_type_is_predicted_alike_and_comes_back(seed):
    inputs, y = pa.table(arrow_columns(seed)), np.random.default_rng(seed).normal(size=N)
    y[7] = 1e3
    pq.write_table(inputs.append_column("y", pa.array(y)), "t.parquet", row_group_size=100)
    stored = pa.table(read_table("t.parquet").stored)
    run(f"fit t.parquet {FIT} --format parquet --group uint8")
    found = pq.read_table("run/assignments.parquet")
    assert pa.table(read_table("run/assignments.parquet").stored).schema.types[:-4] == stored.schema.types
    assert found.select(stored.column_names).equals(pq.read_table("t.parquet"))

    model = deconfuse.MixtureRegressor(1, expert="linear", family="gaussian").fit(inputs, y)
    model.save("python.safetensors")
    for name in ("a.csv", "a.tsv", "a.jsonl", "a.json", "a.xlsx", "a.parquet", "a.csv.gz"):
        run(f"predict python.safetensors t.parquet --out {name}")
        expected = as_numbers("", read_table(name).columns["expected"])[0]
        np.testing.assert_allclose(expected, model.predict(inputs), rtol=1e-9, atol=1e-9, err_msg=name)


def test_row_groups_may_have_more_categories_together_than_their_codes_can_count():
    shops, x = [f"shop {i}" for i in range(200)], np.random.default_rng(0).normal(size=200)
    chunks = [pa.array(pd.Categorical(half)) for half in (shops[:100], shops[100:])]
    table = pa.table({"shop": pa.chunked_array(chunks), "x": x, "y": x**2})
    assert as_columns(table)["shop"].tolist() == shops
    pq.write_table(table, "t.parquet", row_group_size=100)
    run(f"fit t.parquet {FIT} --features x --format parquet")
    assert pq.read_table("run/assignments.parquet")["shop"].to_pylist() == shops


def test_parquet_cells_have_their_values():
    png = b"\x89PNG\xff"
    columns = {
        "wait": pa.array([timedelta(seconds=6.41), None], pa.duration("ns")),
        "price": [Decimal("8.937"), Decimal("1.250")],
        "note": ["1,5", "2,5"],
        "zip": pa.array(["10115", "80331"]).dictionary_encode(),
        "image": [{"path": "a", "bytes": png}] * 2,
        "id": [Decimal(10**20 + 1), None],
        "A": [1, 2],
        "a": [3, 4],
    }
    pq.write_table(pa.table(columns), "t.parquet")
    found = read_table("t.parquet").columns
    assert list(found) == list(columns)
    assert [as_numbers(n, found[n])[0][0] for n in ("wait", "price", "note", "a")] == [6.41, 8.937, 1.5, 3]
    assert encoded({"zip": found["zip"]})[0] == ("zip=80331",)
    assert medium_of(found["image"]) == "image"
    assert found["id"].tolist() == [10**20 + 1, None]


def test_an_sql_interval_is_a_duration():
    duckdb.sql("COPY (FROM (VALUES (INTERVAL '1 day 1.5 seconds'), (NULL)) t(wait)) TO 't.parquet'")
    np.testing.assert_array_equal(read_table("t.parquet").columns["wait"], [86_401.5, np.nan])


def test_a_workbook_s_cells_have_their_values_and_come_back():
    rows = [
        [timedelta(hours=10 * i), time(i, 30, 0, 500_000), 8.937 + i, f"{i},5", 8.937, i > 1, f"00{i}", i]
        for i in range(1, 9)
    ]
    rows[0][4] = "1,5"
    days = [date(2024, 1, 1), *(datetime(2024, 1, 1, i) for i in range(1, 8))]
    names = ["wait", "at", "price", "note", "mixed", "flag", "code", "y", "day"]
    write_sheet("t.xlsx", [["Title"], names, *([*row, day] for row, day in zip(rows, days, strict=True))])
    columns = read_table("t.xlsx").columns
    second = [as_numbers(name, columns[name])[0][1] for name in names[:6]]
    assert second == pytest.approx([72_000, 2.5 + 0.5 / 3600, 10.937, 2.5, 8.937, 1], rel=1e-12)
    ours, python = (
        encoded(columns),
        encoded(as_columns(pd.read_excel("t.xlsx", engine="openpyxl", header=1, dtype={"code": str}))),
    )
    assert ours[0] == python[0]
    np.testing.assert_allclose(ours[1], python[1])

    run(f"fit t.xlsx {FIT} --features price --format parquet")
    row = pq.read_table("run/assignments.parquet").to_pylist()[1]
    assert [row[name] for name in names] == [*rows[1][:4], "8.937", *rows[1][5:], days[1]]


def test_numpy_s_strings_are_text():
    values = np.array(["a", None, "b"], np.dtypes.StringDType(na_object=None))
    assert as_columns({"s": values})["s"].tolist() == ["a", None, "b"]
    assert as_columns(values[:, None])["x0"].tolist() == ["a", None, "b"]


@pytest.mark.usefixtures("_in_parts")
def test_text_gets_the_type_that_all_its_cells_have():
    lines = [
        f"{i},{i if i < 599 else 0.5},{i if i < 599 else 'x'},{i:03},2024-01-31,NA,{i % 7}.5"
        for i in range(600)
    ]
    Path("t.csv").write_text("\n".join(["n,late,word,code,day,none,y", *lines]))
    run(f"fit t.csv {FIT} --features n --format parquet")
    table = pq.read_table("run/assignments.parquet")
    types = ["int64", "double", "string", "string", "date32[day]", "null", "double", "int64"]
    assert list(map(str, table.schema.types[:8])) == types
    assert list(table.to_pylist()[7].values())[:7] == [7, 7.0, "7", "007", date(2024, 1, 31), None, 0.5]


@pytest.mark.usefixtures("_in_parts")
def test_the_files_of_a_folder_get_a_type_that_holds_them_all():
    x = np.random.default_rng(0).normal(size=200)
    for year, n, s in ((2023, np.int8(1), None), (2024, 0.5, "a"), (2025, 2, 3)):
        Path(f"data/year={year}").mkdir(parents=True)
        pq.write_table(
            pa.table({"n": np.full(200, n), "s": [s] * 200, "x": x, "y": x**2}), f"data/year={year}/t.pq"
        )
    run(f"fit data {FIT} --features x --format parquet")
    table = pq.read_table("run/assignments.parquet")[::200].to_pydict()
    assert [table[name] for name in ("n", "year")] == [[1, 0.5, 2], [2023, 2024, 2025]]
    assert table["s"] == [None, "a", "3"]


@pytest.fixture
def _fitted():
    x = np.arange(60.0)
    table = {"x": x, "y": np.where(x == 9, 500, 2 * x + np.sin(x)), "g": [f"={i // 2}" for i in range(60)]}
    table |= {"at": pa.array([1500] * 60, pa.timestamp("ms", "Asia/Tokyo")), "day": [date(2024, 1, 31)] * 60}
    table |= {"ok": [True, None] * 30, "price": [Decimal("1.50")] * 60, "tab": ["a\tb"] * 60}
    pq.write_table(
        pa.table(table | {"id": [2**60 + 1] * 60, "wait": [timedelta(minutes=1)] * 60}), "t.parquet"
    )
    run(f"fit t.parquet {FIT} --features x --group g --family student")


@pytest.mark.usefixtures("_fitted")
def test_each_name_gives_its_format():
    for name in ("a.txt", "a.TSV", "a.jsonl.gz", "a.json", "a.xlsx"):
        run(f"assign run t.parquet --out {name}")
    cells = f"0,0,'=0,1970-01-01 00:00:01.5+00,2024-01-31,true,1.50,a\tb,{2**60 + 1},60,0,1,"
    assert Path("a.txt").read_text().splitlines()[1].startswith(cells)
    assert pd.read_csv("a.TSV", sep="\t").equals(pd.read_csv("a.txt"))
    records = json.loads(Path("a.json").read_text())
    assert records == list(map(json.loads, io.BytesIO(gzip.decompress(Path("a.jsonl.gz").read_bytes()))))
    own = ["=0", "1970-01-01T09:00:01.500000+09:00", "2024-01-31", True, 1.5, "a\tb", 2**60 + 1, 60]
    assert list(records[0].values())[2:10] == own
    row = openpyxl.load_workbook("a.xlsx").active[2]
    assert (row[2].value, row[2].data_type) == ("=0", "s")
    assert [row[i].value for i in (5, 6, 8, 9)] == [True, 1.5, str(2**60 + 1), timedelta(minutes=1)]


@pytest.mark.usefixtures("_fitted")
@pytest.mark.parametrize(
    ("name", "why"), [("a.feather", "name says"), ("a.csv.zst", "name says"), ("a.xlsx", "59 rows")]
)
def test_what_cannot_be_written_is_refused(monkeypatch, name, why):
    monkeypatch.setattr(typed, "SHEET_ROWS", 59)
    assert why in run(f"predict run t.parquet --out {name}", status=2).stderr
    assert not Path(name).exists()


@pytest.mark.usefixtures("_fitted")
def test_a_run_in_parquet_replaces_the_tables_of_one_in_csv():
    tables = {path.stem: pd.read_csv(path) for path in Path("run").glob("*.csv")}
    command = f"fit t.parquet {FIT} --features x --group g --family student --format parquet --overwrite"
    assert "misfits.parquet" in run(command).stdout
    assert set(tables) == {"assignments", "groups", "misfits", "coefficients"}
    assert not list(Path("run").glob("*.csv"))
    for name, table in tables.items():
        again = pd.read_parquet(f"run/{name}.parquet")
        assert list(again) == list(table)
        np.testing.assert_allclose(again.iloc[:, -1].astype(float), table.iloc[:, -1].astype(float))


def table_of_version_1():
    """The command fitted the models in `untyped/` to this table. Their answers lie beside them."""
    i = np.arange(200)
    return pd.DataFrame(
        {
            "wait": pd.to_timedelta(i * 7 % 23, "h").as_unit("ns"),
            "at": [time(8, 30, 0, 250_000 * (n % 3 + 1)) for n in i.tolist()],
            "price": [Decimal(1000 + n * 37 % 101) / 1000 + Decimal("0.000") for n in i.tolist()],
            "note": [f"{n % 5},5" for n in i],
            "zip": pd.Categorical((10115 + i % 4).astype(str)),
            "A": i % 11 / 2,
            "a": i % 13 / 2,
            "y": i * 7 % 23 + i % 3 + i * 37 % 101 / 10 + i % 4 + i % 13 + np.sin(i),
        }
    )


def write_typed(frame, suffix):
    if suffix == "parquet":
        frame.to_parquet("t.parquet")
    else:
        write_sheet("t.xlsx", [list(frame), *frame.astype(object).to_numpy().tolist()])


@pytest.mark.usefixtures("_in_parts")
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_model_that_read_its_file_as_text_predicts_as_it_did(suffix):
    write_typed(table_of_version_1(), suffix)
    model = Path(__file__).with_name("untyped") / f"{suffix}.safetensors"
    before = json.loads(model.with_suffix(".json").read_text())
    run(f"fit t.{suffix} --init {model} --no-report --out run")
    for given, tolerance in ((model, 1e-9), ("run", 1e-3)):
        found = pd.read_csv(io.StringIO(run(f"predict {given} t.{suffix}").stdout))
        np.testing.assert_allclose(found["expected"][: len(before)], before, rtol=tolerance)


def test_a_late_row_widens_the_types_that_the_first_rows_suggested(tmp_path, monkeypatch):
    monkeypatch.setattr("deconfuse.cli.data.WRITTEN_CELLS", 8)
    cells = {"fraction": "2.5", "code": "007", "late": "4", "whole": "3"}
    first = {"fraction": "1", "code": "7", "late": "", "whole": "3"}
    columns = {name: np.array([first[name]] * 4 + [last], object) for name, last in cells.items()}
    results = HeldResults(Table("data", columns, []), {"domain": np.arange(5)}, [])
    write_results(tmp_path / "out.parquet", results, overwrite=False)
    written = pq.read_table(tmp_path / "out.parquet")
    assert list(map(str, written.schema.types)) == ["double", "string", "int64", "int64", "int64"]
    assert written.to_pylist()[-1] == {"fraction": 2.5, "code": "007", "late": 4, "whole": 3, "domain": 4}
