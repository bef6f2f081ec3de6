"""A long sequence in shards, and the command's own choice of an order."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deconfuse import MixtureRegressor

FIT = "fit data --target y --features x --n-domains 2 --expert linear --no-report"


@pytest.fixture
def log():
    """Two lines that overlap, correlated noise, and targets that are missing across whole shards."""
    rng = np.random.default_rng(0)
    x, state = rng.normal(size=4000), np.cumsum(rng.random(4000) < 0.01) % 2
    y = np.where(state, 1.2, -0.3) * x + 0.5 * np.convolve(rng.normal(size=4001), [1, 0.7], "valid")
    y[1500:2600] = y[::7] = np.nan
    return pd.DataFrame({"when": pd.date_range("2024-01-01", periods=4000, freq="10min"), "x": x, "y": y})


def assert_same(a, b, tolerance):
    pd.testing.assert_frame_equal(pd.read_csv(a), pd.read_csv(b), atol=tolerance, rtol=0)


@pytest.mark.parametrize("shuffled", [False, True])
def test_shards_place_and_predict_rows_exactly_as_memory_does(log, write_parts, shrink, run, shuffled):
    write_parts(log.sample(frac=1, random_state=0) if shuffled else log, "csv" if shuffled else "parquet")
    run(f"{FIT} --order when --out held")
    for place in ("held", "streamed"):
        run(f"assign held data --out assign-{place}.csv")
        run(f"predict held data --out predict-{place}.csv")
        shrink()
    assert_same("assign-held.csv", "assign-streamed.csv", 1e-7)
    assert_same("predict-held.csv", "predict-streamed.csv", 1e-7)
    assert pd.read_csv("predict-held.csv")["domain"].nunique() == 2
    if not shuffled:
        return

    run(f"{FIT} --order when --out streamed")
    held, streamed = (json.loads(Path(name, "summary.json").read_text()) for name in ("held", "streamed"))
    assert streamed["log_likelihood"] == pytest.approx(held["log_likelihood"], abs=0.5)
    rows, spells = pd.read_csv("streamed/assignments.csv"), pd.read_csv("streamed/segments.csv")
    assert np.mean(rows["domain"] == pd.read_csv("held/assignments.csv")["domain"]) > 0.99
    assert (
        np.repeat(spells["domain"], spells["n_rows"]).tolist() == rows.sort_values("when")["domain"].tolist()
    )
    assert streamed["history"]["n_spells"] == len(spells)


@pytest.mark.filterwarnings("ignore:Left out of the fit")
def test_dask_gives_the_fit_of_memory(log, shrink, scratch):
    frame = pytest.importorskip("dask.dataframe").from_pandas(log, npartitions=3)
    held = MixtureRegressor(2, expert="linear", order_column="when").fit(log[["when", "x"]], log["y"])
    shrink()
    spread = MixtureRegressor(2, expert="linear", order_column="when").fit(frame[["when", "x"]], frame["y"])
    assert spread.transitions_ == pytest.approx(held.transitions_, abs=1e-3)
    assert (spread.labels_.compute() == spread.assign(log[["when", "x"]], log["y"])).all()


def test_the_command_takes_the_one_column_of_dates_that_orders_the_rows(log, run):
    log[:200].assign(day=lambda table: table["when"].dt.day).to_csv("data.csv", index=False)
    fit = "fit data.csv --target y --n-domains 2 --expert linear --overwrite --out run"

    def found(more):
        output = run(f"{fit} {more}").output
        summary = json.loads(Path("run/summary.json").read_text())
        assert ("when puts the rows in order" in output) == Path("run/segments.csv").exists()
        return summary.get("order"), "when" in summary["features"]

    assert found("") == ("when", True)
    assert "The timeline" in Path("run/report.html").read_text()
    assert found("--no-report --order none") == (None, True)
    assert found("--no-report --group day") == (None, True)
