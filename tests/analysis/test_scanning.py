import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import deconfuse
from deconfuse.cli import main

N = 500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ordinary(rng):
    a, b = rng.uniform(-2, 2, N), rng.normal(size=N)
    table = {"id": np.arange(N), "a": a, "b": b, "skewed": rng.lognormal(size=N), "count": rng.poisson(9, N)}
    return pd.DataFrame(table | {"square": a**2 + rng.normal(0, 0.1, N), "flag": rng.integers(2, size=N)})


def scan(table, **options):
    return deconfuse.scan(table, n_jobs=1, **options)


def test_skew_counts_and_the_two_inverses_of_a_square_are_no_findings(rng):
    found = scan(ordinary(rng))
    assert found.empty
    assert list(found)[:3] == ["target", "n_domains", "confidence"]


def test_opposed_functions_are_found_once_and_a_copy_does_not_hide_them(rng):
    table = ordinary(rng)
    table["y"] = rng.choice([-3, 3], N) * table.b + rng.normal(0, 0.3, N)
    [row] = scan(table.assign(y_in_cents=100 * table.y)).itertuples()
    assert (row.target[0], row.n_domains, row.features, row.explained_by) == ("y", 2, "b", "")
    assert row.confidence > 0.8


def test_a_recorded_column_explains_a_finding_which_then_comes_last(rng):
    table = ordinary(rng)[["a", "b", "flag"]]
    table["known"] = table.a + 4 * table.flag + rng.normal(0, 0.2, N)
    table["hidden"] = table.b + 2 * rng.integers(2, size=N) + rng.normal(0, 0.3, N)
    found = scan(table)
    assert found[["target", "explained_by"]].to_numpy().tolist() == [["hidden", ""], ["known", "flag"]]


def test_measurements_that_tell_each_other_s_class_are_fitted_together(rng):
    means = 4 * rng.integers(2, size=(N, 1))
    best = scan(pd.DataFrame(means + rng.normal(size=(N, 3)), columns=list("uvw"))).iloc[0]
    assert best.n_domains == 2
    assert set(best.command.split()[4].split(",")) == set("uvw")
    assert {best.target, *best.same_split.split(",")} == set("uvw")


def test_groups_show_what_single_rows_do_not(rng):
    store, x = np.arange(N) // 10, rng.normal(size=N)
    table = pd.DataFrame({"store": store, "x": x, "y": x + 2 * (store % 2) + rng.normal(size=N)})
    assert scan(table, ignore="store").empty
    assert "--group store" in scan(table, group_column="store").command[0]


def test_a_table_without_a_target_is_refused():
    with pytest.raises(deconfuse.InputError, match="too few values"):
        scan({"x": [1.5, 2.5, 4.0]})


def test_the_page_s_examples_and_the_command_that_follows(follow, rng):
    x = rng.uniform(size=N)
    table = pd.DataFrame({"x, <b>": x, "net weight": x + rng.integers(2, size=N) + rng.normal(0, 0.1, N)})
    table.to_csv("measurements.csv", index=False)
    assert list(follow("docs/scan.md")["findings"].target) == ["net weight"]
    page = Path("found/scan.html").read_text("utf-8")
    assert page.count("<img") == 1
    assert "<b>" not in page
    [command] = pd.read_csv("found/scan.csv").command
    assert CliRunner().invoke(main, [*shlex.split(command)[1:], "--no-report"]).exit_code == 0
    assert deconfuse.load("run-net-weight/model.safetensors").n_domains_ == 2
