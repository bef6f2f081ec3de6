import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from deconfuse.cli import main

SCORES = pd.DataFrame(
    np.random.default_rng(0).normal([9, 7, 5, 1], size=(40, 4)), columns=["y.pre", "y.2m", "y.4m", "y.8m"]
).assign(patient=np.arange(1, 41), time=np.arange(40) % 7)


@pytest.mark.parametrize("words", ["--wide y.pre,y.2m,y.4m", "--wide --target y --ignore y.8m"])
def test_ids_later_visits_and_a_files_own_time_do_not_pass_for_the_inputs(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCORES.to_csv("wide.csv", index=False)
    result = CliRunner().invoke(main, f"fit wide.csv {words} --n-domains 1 --no-report --out run")
    assert result.exit_code == 0, result.output
    assert "NEW_DATA --wide" in " ".join(result.output.split())
    assert json.loads((tmp_path / "run/summary.json").read_text())["features"] == ["time_input", "time"]
    assert set(pd.read_csv("run/assignments.csv").time) == {0, 2, 4}


def test_several_targets_may_be_ordered_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    levels = np.array(["low", "medium", "high"])[np.random.default_rng(0).integers(3, size=(2, 40))]
    pd.DataFrame({"a": levels[0], "b": levels[1], "x": SCORES["y.pre"]}).to_csv("f.csv", index=False)
    words = "fit f.csv --target a,b --family ordinal --n-domains 1 --no-report --out run"
    assert CliRunner().invoke(main, words).exit_code == 0
    assert pd.read_csv("run/assignments.csv").expected_b.between(1, 3).all()


def test_a_file_as_people_type_it_keeps_its_visits_and_is_named_by_its_own_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    typed = SCORES.iloc[:, :3].astype(object).rename(columns={"y.2m": "Y.2m"})
    typed["y.final"] = 1
    typed.loc[29, "y.4m"] = "absent"
    typed.assign(patient=[f"P{i}" for i in range(40)]).to_csv("wide.csv", index=False)
    words = "fit wide.csv --wide --target y --n-domains 1 --expert linear --no-report --out run"
    notes = CliRunner().invoke(main, words).stderr
    assert "'absent' in row 30." in notes
    assert "Not read as a visit: 'y.final'" in notes
    found = json.loads((tmp_path / "run/summary.json").read_text())
    assert (found["features"], found["n_rows"]) == (["time"], 119)
