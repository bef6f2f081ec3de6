import numpy as np
import pytest

from deconfuse.cli.selection import Request, select
from deconfuse.core.errors import InputError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.reading import Table

N = 120
rng = np.random.default_rng(0)
X, A, B = rng.normal(size=N), rng.integers(1, 50, N), rng.integers(1, 500, N)
Y = A + B


def choose(columns, **request):
    return select(Table("data.csv", as_columns({"y": Y} | columns), []), Request(("y",), **request))


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"n": np.arange(N)}, "row number or id"),
        ({"n": 5000 + rng.permutation(3 * N)[:N]}, "row number or id"),
        ({"patient_id": A}, "id"),
        ({"who": [f"p{i}" for i in range(N)]}, "id or free text"),
        ({"again": np.r_[99_999, Y[1:]]}, "copy of y"),
        ({"miles": (Y / 1.609).round(1)}, "copy of y"),
        ({"log": np.log(Y)}, "copy of y"),
        ({"a": A, "b": B}, "add up to y"),
        ({"total": Y + B, "rest": B}, "add up to y"),
        ({"a": A, "b": B, "c": Y - B // 2, "d": B // 2}, "add up to y"),
        ({"same": ["k"] * N}, "constant"),
        ({"blank": [""] * N}, "empty"),
    ],
)
def test_columns_that_would_spoil_the_fit_are_left_out_unless_named(columns, reason):
    selection = choose({"x": X} | columns)
    assert selection.roles.features == ("x",)
    assert selection.left_out == dict.fromkeys(columns, reason)
    assert choose({"x": X} | columns, features=(",".join(columns),)).roles.features == tuple(columns)


def test_ordinary_inputs_stay():
    columns = {
        "close": Y + rng.normal(0, 5, N),
        "part": A,
        "income": rng.choice(90_000, N, replace=False),
        "year": np.arange(1900, 1900 + N),
        "humid": B // 7,
        "region": rng.choice(["n", "s"], N),
    }
    selection = choose(columns)
    assert (selection.roles.features, selection.advice) == (tuple(columns), [])


def test_a_lone_input_stays_even_if_it_counts_the_rows():
    assert choose({"step": np.arange(N)}).roles.features == ("step",)


@pytest.mark.parametrize(
    "ids",
    [
        np.datetime64("2024-01-01") + np.arange(N) // 6,
        np.arange(N) // 6,
        [f"s{i % 20}" for i in range(N)],
    ],
)
def test_a_group_is_suggested_and_then_is_no_feature(ids):
    assert "--group 'my unit'" in choose({"x": X, "my unit": ids}).advice[-1]
    selection = choose({"x": X, "my unit": ids}, group="My Unit")
    assert (selection.roles.group, selection.roles.features, selection.advice) == ("my unit", ("x",), [])


def test_a_name_may_hold_a_comma():
    assert choose({"x": X, "a, b": A}, features=("a, b", "x")).roles.features == ("a, b", "x")


def test_no_usable_column_is_an_error_that_says_why():
    with pytest.raises(InputError, match=r"a: add up to y.*--features"):
        choose({"a": A, "b": B})
