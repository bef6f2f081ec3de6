from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import as_columns, hint, hinted, require
from deconfuse.tables.encoding import Encoder

DATA = {
    "count": [1, None, 3],
    "size": [0.5, 1.5, None],
    "flag": [True, None, False],
    "shop": ["a", None, "b"],
    "day": [date(1970, 1, 2), None, date(1970, 1, 4)],
}


@pytest.mark.parametrize(
    "build", [dict, pd.DataFrame, lambda data: pd.DataFrame(data).convert_dtypes(), pl.DataFrame, pa.table]
)
def test_every_kind_of_table_encodes_alike(build):
    columns = as_columns(build(DATA))
    x, _ = Encoder.fit(columns).transform(columns)
    expected = [
        [1, 0, 0.5, 0, 1, 0, 0, 0, 1, 0],
        [2, 1, 1.5, 0, 0.5, 1, 0.5, 1, 2, 1],
        [3, 0, 1, 1, 0, 0, 1, 0, 3, 0],
    ]
    np.testing.assert_allclose(x, expected)


def test_rows_of_mixed_values_keep_their_numbers():
    columns = as_columns([[1.5, "a"], [np.nan, np.nan]])
    np.testing.assert_array_equal(columns["x0"], [1.5, np.nan])
    assert columns["x1"].tolist() == ["a", None]


def test_long_ids_with_gaps_are_not_rounded():
    ids = [2**60, 2**60 + 1, None]
    assert as_columns(pl.Series("id", ids))["id"].tolist() == ids


def test_numbers_declared_as_categories_stay_categories():
    columns = as_columns(pd.DataFrame({"season": pd.Categorical([1, 2, 3])}))
    assert Encoder.fit(columns).names == ("season=2", "season=3")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((2, 2, 2)), "shape"),
        ([[1, 2], [3]], "differ in length"),
        ({"a": [1, 2], "b": [1]}, "equal length"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "repeated"),
        (np.ones((2, 2), complex), "Complex"),
    ],
)
def test_what_is_no_table_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        as_columns(table)


def test_a_misspelt_column_gets_a_suggestion():
    with pytest.raises(InputError, match=r"Column 'prize' is not in sales\. Did you mean 'Price'\?"):
        require({"Price": np.zeros(1)}, ["prize"], "sales")


def test_hints_follow_a_selection_of_rows():
    values = hinted(np.array(["1", "2"], object), decimal=",")
    for rows in (slice(1), [1, 0], np.array([True, False])):
        assert hint(values[rows], "decimal") == ","
