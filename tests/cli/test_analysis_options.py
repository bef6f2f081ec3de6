import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import expit

from deconfuse import load
from deconfuse.cli import main

FIT = (
    "fit data.csv --target visits --group id --family poisson --offset log_days --expert linear --n-domains 2"
)
PLAIN = f"{FIT} --features dose --gate constant --random-effects none --no-report"


def visits(seed=0, shift=0.0):
    rng, group = np.random.default_rng(seed), np.arange(600) // 3
    table = pd.DataFrame({"id": group, "dose": rng.uniform(0, 2, 600), "log_days": rng.uniform(1, 2, 600)})
    table["Age"] = rng.normal(size=600)[group]
    second = rng.random(600)[group] < expit(table.Age - 0.8 + shift)
    raw = np.where(second, 3 - 0.5 * table.dose, 0.4 * table.dose)
    return table.assign(visits=rng.poisson(np.exp(raw + table.log_days)))


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def printed(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    visits().to_csv("data.csv", index=False)


def test_a_fit_with_an_offset_and_a_gate_writes_its_coefficients_and_report():
    result = run(f"{FIT} --features dose --gate age --bootstrap 5 --out run")
    assert "gate input (number): Age" in result.stdout
    assert "offset: log_days" in result.stdout
    assert Path("run/report.html").exists()
    table = pd.read_csv("run/coefficients.csv")
    lines = table.query("part != 'share'")
    assert (np.abs(lines.estimate - [0, 0.4, 3, -0.5, -0.8, 1]) < 3 * lines.std_error).all()
    assert_allclose(load("run/model.safetensors").coefficients().upper, table.upper)
    assert pd.read_csv("run/bootstrap.csv").term.equals(table.term)


def test_predictions_come_with_intervals_and_a_flag_for_new_ground():
    run(f"{PLAIN} --out run")
    Path("new.csv").write_text("dose\n1\n5\n")
    result = run("predict run new.csv --interval 0.9 --domain 1")
    assert "answers are for offset 0" in result.stderr
    table = printed(result)
    assert table.outside_range.tolist() == [False, True]
    assert ((table.lower < table.expected) & (table.expected < table.upper)).all()
    assert printed(run("predict run new.csv --interval 0.9 --all")).upper_1.equals(table.upper)


def test_the_summary_of_a_new_file_shows_drift_and_a_threshold_has_its_own_status():
    run(f"{PLAIN} --out run")
    new = visits(1, shift=2)
    new.loc[:59, "visits"] = 5000
    new.to_csv("new.csv", index=False)
    table = printed(run("assign run new.csv --summary --max-unfitted 0.05 --out rows.csv", status=3))
    assert table.domain.tolist() == ["0", "1", "fits_no_domain"]
    assert table.change[1] > 0.3
    assert table.rows[2] == pd.read_csv("rows.csv").fits_no_domain.sum() == 60
    assert printed(run("assign run data.csv --summary --max-unfitted 0.05")).change.eq(0).all()


def test_a_refit_keeps_the_numbering():
    run(f"{PLAIN} --out run")
    visits(1, shift=2).to_csv("new.csv", index=False)
    run("fit new.csv --init run --no-report --out again")
    run(f"{PLAIN.replace('data.csv', 'new.csv')} --init run --out repeated")
    assert json.loads(Path("again/summary.json").read_text())["shares"][0] < 0.4
    assert_allclose(pd.read_csv("again/coefficients.csv").estimate[:4], [0, 0.4, 3, -0.5], atol=0.2)
    assert Path("repeated/coefficients.csv").read_text() == Path("again/coefficients.csv").read_text()


def test_a_gate_is_added_with_the_experts_frozen():
    run(f"{PLAIN} --out run")
    run("fit data.csv --init run --freeze-experts --gate age --no-report --out gated")
    before, after = (pd.read_csv(f"{name}/coefficients.csv") for name in ("run", "gated"))
    assert after.estimate[:4].equals(before.estimate[:4])
    assert after.estimate.iloc[-1] == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--init run --family gamma", "keeps the model's family='poisson'"),
        ("--init run --target dose", "--target is the model's: visits"),
        ("--init run --freeze-experts", "Give --gate A,B"),
        ("--freeze-experts --gate Age", "Give --init MODEL"),
        ("--target dose --family poisson", "in row 1. With family='poisson'"),
        ("--target visits --gate agge", "Did you mean 'Age'"),
        ("", "Missing option '--target'"),
    ],
)
def test_requests_that_cannot_be_met_are_refused(options, message):
    run(f"{PLAIN} --out run")
    assert message in run(f"fit data.csv {options} --out other", status=2).stderr


def test_a_column_of_bytes_is_said_to_be_left_empty():
    visits().assign(photo=b"\x89PNG").to_parquet("data.parquet")
    result = run(f"{PLAIN.replace('.csv', '.parquet')} --out run")
    assert "'photo' holds bytes" in result.stderr
    assert pd.read_csv("run/assignments.csv").photo.isna().all()
