import csv

import numpy as np
import pytest

from deconfuse.cli.output import write_table


def written(tmp_path, own, added):
    write_table(tmp_path / "out.csv", {name: np.array(cells, object) for name, cells in own.items()}, added)
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_cells_come_back_as_typed(tmp_path):
    cells = ["007", "1.50", "-3", "-1.234,5", "+2e-3", "-5%", "-2 kg", "-", 'a "b",\nc', "a\rb", "", "Süd"]
    assert [cell for cell, _ in written(tmp_path, {"a": cells, "b": cells}, {})[1:]] == cells


def test_formulas_become_text(tmp_path):
    cells = ["=1+1", "@SUM(A1)", "-2+A1", "+A1"]
    assert [cell for (cell,) in written(tmp_path, {"=a": cells}, {})] == [f"'{c}" for c in ["=a", *cells]]


def test_a_column_with_a_result_s_name_is_kept(tmp_path, capsys):
    rows = written(tmp_path, {"domain": ["a.org"]}, {"domain": np.array([1])})
    assert rows == [["domain_input", "domain"], ["a.org", "1"]]
    assert "domain_input" in capsys.readouterr().err


@pytest.mark.parametrize("formula", ["=1", "-1-1", "-1e-5+A1", "-1\n+A1", "-1\nA1+1", "\t1", "\r1", "-A1"])
def test_one_formula_among_negative_numbers_becomes_text(tmp_path, formula):
    rows = written(tmp_path, {"a": ["-1.5", formula, "-2e-05"]}, {"b": np.arange(3)})
    assert [cell for cell, _ in rows[1:]] == ["-1.5", f"'{formula}", "-2e-05"]


def test_long_ids_beside_gaps_come_back(tmp_path):
    assert written(tmp_path, {"id": [2**60 + 1, None]}, {"b": np.arange(2)})[1:] == [
        [str(2**60 + 1), "0"],
        ["", "1"],
    ]
