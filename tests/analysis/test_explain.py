import numpy as np
import pytest

from deconfuse.analysis.explain import explain
from deconfuse.analysis.fitting import fit
from deconfuse.analysis.switches import switching_column
from deconfuse.model.options import Options
from deconfuse.tables.columns import as_columns
from deconfuse.tables.roles import Roles

N = 1200
rng = np.random.default_rng(0)
GROUP = np.arange(N) // 10
DOMAIN = (rng.random(N) < 0.3).astype(int)[GROUP]
X, NOISE = rng.uniform(-2, 2, N), rng.normal(0, 0.1, N)


def ranked(columns, **given):
    return {found.column: found for found in explain(as_columns(columns), DOMAIN, GROUP, **given)}


def test_the_column_behind_the_domains_ranks_first():
    slips = (rng.random(N) < 0.2)[GROUP]
    found = ranked({"noise": X, "hint": DOMAIN ^ slips, "shift": np.where(DOMAIN, "night", "day")})
    assert list(found) == ["shift", "hint", "noise"]
    assert [f.telling for f in found.values()] == [True, True, False]
    assert found["shift"].accuracy == 1
    assert str(found["shift"]).endswith("Expect domain 0 where it is 'day'; domain 1 where it is 'night'.")


def test_ids_gain_nothing_by_memorising():
    ids = {"row": [f"r{i}" for i in range(N)], "who": [f"g{g}" for g in GROUP], "height": X[GROUP]}
    assert [f.skill for f in ranked(ids).values()] == pytest.approx([0, 0, 0], abs=0.01)


def test_row_numbers_and_leaks_of_the_target_are_left_out():
    y, part = 10 * DOMAIN + X, rng.normal(size=N)
    columns = {"n": np.argsort(np.argsort(DOMAIN)), "miles": y / 1.6, "a": part, "b": y - part, "x": X}
    assert list(ranked(columns, targets={"y": y})) == ["x"]


@pytest.mark.parametrize(
    ("values", "name", "rule"),
    [
        (X + 10 * DOMAIN, "c", " to "),
        (np.where(DOMAIN, np.nan, X), "c", "domain 1 where it is missing"),
        (
            np.datetime64("2024-01-01") + 7 * GROUP + 5 * DOMAIN,
            "c (weekday)",
            "domain 1 where it is Saturday",
        ),
        (np.where(DOMAIN, "01/02/2024", "03/04/2024"), "c", "domain 1 where it is '01/02/2024'"),
    ],
)
def test_ranges_gaps_weekdays_and_ambiguous_cells_explain_too(values, name, rule):
    found = ranked({"c": values})[name]
    assert found.skill > 0.75
    assert rule in found.rule


def test_one_domain_needs_no_explanation():
    assert explain({"x": X}, np.zeros(N, int)) == []


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (np.where(DOMAIN, X + 3, X) + NOISE, "mode"),
        (X + 0.1 * DOMAIN + NOISE, None),
        (np.where(DOMAIN, np.where(X > 0, "up", "down"), np.where(X > 1, "on", "off")), "mode"),
        (np.where(X + DOMAIN > 0, "up", "down"), None),
    ],
)
def test_a_recorded_switch_is_named_and_a_small_effect_is_not(y, expected):
    columns = as_columns({"x": X, "flag": GROUP % 2, "mode": np.where(DOMAIN, "a", "b"), "y": y})
    model = fit(columns, Roles(("y",), ("x", "flag", "mode")), Options(1, expert="linear")).model
    assert switching_column(model, columns) == expected
