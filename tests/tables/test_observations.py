import numpy as np
import pytest
from numpy.testing import assert_array_equal

from deconfuse import InputError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.observations import group_codes, observe
from deconfuse.tables.roles import Roles

ROLES = Roles(("y",), ("x",), group="g", weight="w", known="k")


def observed(**columns):
    return observe(as_columns({"y": [1.0, 2.0, 3.0, 4.0], **columns}), ROLES)


@pytest.mark.parametrize(
    "ids",
    [
        np.array([7, np.nan, 7, np.nan]),
        np.array(["a", None, "a", ""], dtype=object),
        np.array(["aB", "ab", "aB", "Ab"], dtype=object),
        np.array(["007", "7", "007", "07"], dtype=object),
        np.array([2**60, 2**60 + 1, 2**60, 2**60 + 2]),
        np.array(["2020-01-01", "NaT", "2020-01-01", "NaT"], dtype="datetime64[D]"),
    ],
)
def test_only_rows_with_the_same_id_share_a_group(ids):
    codes = group_codes(ids)
    assert codes[0] == codes[2]
    assert set(codes) == {0, 1, 2}


def test_rows_without_target_or_weight_are_not_used():
    rows = observed(y=[1, None, 3, 4], w=[0, 1, 2, 3], g=list("abcc")).rows(np.arange(4.0)[:, None])
    assert_array_equal(rows.x[:, 0], [2, 3])
    assert_array_equal(rows.group, [0, 0])
    assert_array_equal(rows.weight, [2, 3])


def test_one_known_row_settles_its_group():
    assert_array_equal(observed(g=list("aabb"), k=[None, 1, -1, -1]).known, [1, 1, -1, -1])


def test_a_row_of_weight_zero_cannot_clash():
    assert_array_equal(observed(g=list("aabb"), k=[0, 1, 1, -1], w=[1, 0, 0, 1]).known, [0, 0, -1, -1])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"g": list("abba"), "k": [0, 0, 1, 0]},
            "Group 'b' has rows known to be in domain 0 and in domain 1",
        ),
        ({"w": [1, -2, 1, 1]}, "'w' has -2 in row 2"),
        ({"w": [1, 1, None, 1]}, "'w' has a gap in row 3"),
        ({"k": [0, 1, 0.5, 0]}, "'k' has 0.5 in row 3"),
        ({"k": [0, -2, 0, 0]}, "'k' has -2 in row 2"),
        ({"k": ["0", "1", "0", "one"]}, "'k' has one in row 4"),
        ({"y": [1, np.inf, 2, 3]}, "'y' has an infinite value"),
    ],
)
def test_a_bad_value_is_named(columns, message):
    with pytest.raises(InputError, match=message):
        observed(**columns)
