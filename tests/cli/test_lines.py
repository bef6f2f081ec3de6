import csv

import numpy as np

from deconfuse.cli.output import write_csv


def written(tmp_path, own, added):
    write_csv(tmp_path / "out.csv", {name: np.array(cells, object) for name, cells in own.items()}, added)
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
