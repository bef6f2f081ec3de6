import json

import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.encoding.coders import MAX_LEVELS
from deconfuse.tables.encoding.encoder import MAX_INPUTS

TABLE = as_columns({"size": [1, None, 2, 6], "shop": ["north", "east", "south", "north"]})


def fitted(**columns):
    """An encoder that has been through a model file."""
    return Encoder.from_state(json.loads(json.dumps(Encoder.fit(as_columns(columns)).state())))


def take(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def test_gaps_are_filled_and_marked_and_categories_get_dummies():
    encoder = fitted(**TABLE)
    x, notices = encoder.transform(TABLE)
    assert encoder.columns == ("size", "shop")
    assert encoder.names == ("size", "size is missing", "shop=north", "shop=south")
    assert encoder.sources.tolist() == [0, 2, 1, 1]
    assert x.tolist() == [[1, 0, 1, 0], [3, 1, 0, 0], [2, 0, 0, 1], [6, 0, 1, 0]]
    assert list(map(str, notices)) == ["Column 'size': 1 gap filled with the training average and marked."]


def test_one_row_with_reordered_columns_and_an_unseen_category():
    x, (notice,) = fitted(**TABLE).transform(as_columns({"shop": ["west"], "other": [0], "size": ["4"]}))
    assert x.tolist() == [[4, 0, 0.5, 0.25]]
    assert "'west'" in str(notice)


def test_row_order_changes_nothing():
    assert Encoder.fit(take(TABLE, [2, 1, 3, 0])) == Encoder.fit(TABLE)


@pytest.mark.parametrize("weight", [[3, 1, 1, 2], [1, 0, 3, 1]])
def test_a_weight_is_that_many_copies(weight):
    copies = take(TABLE, np.repeat(np.arange(4), weight))
    assert Encoder.fit(TABLE, np.array(weight, float)) == Encoder.fit(copies)


def test_labels_that_differ_in_case_spacing_or_accent_form_are_one():
    labels = ["Café Nord", " café  nord", "CAFE\N{COMBINING ACUTE ACCENT} NORD", "None", "none"]
    encoder = fitted(shop=labels)
    assert encoder.transform(as_columns({"shop": labels}))[0].tolist() == [[0], [0], [0], [1], [1]]


def test_codes_with_leading_zeros_are_categories():
    assert fitted(zip=["02134", "10001"], hour=["07", "08"]).names == ("zip=10001", "hour")


def test_one_bad_cell_leaves_a_column_numeric():
    assert fitted(a=[*map(str, range(9)), "1.5 19"]).names == ("a", "a is missing")


def test_the_date_order_of_training_is_used_for_a_month_that_cannot_show_it():
    x, _ = fitted(day=["30/01/1970", "31/01/1970"]).transform(as_columns({"day": ["01/02/1970"]}))
    assert x.tolist() == [[31]]


def test_the_decimal_mark_of_training_is_used_for_a_row_that_cannot_show_it():
    row = as_columns({"a": ["1,234"]})
    assert fitted(a=["0,5", "2"]).transform(row)[0] == 1.234
    assert fitted(a=["0.5", "2"]).transform(row)[0] == 1234


@pytest.mark.parametrize(
    ("step", "n", "parts"),
    [
        ("h", 12, []),
        ("h", 72, ["hour of day"]),
        ("D", 30, ["Tuesday"]),
        ("D", 730, ["Tuesday", "day of year"]),
        ("M", 36, ["day of year"]),
        ("Y", 10, []),
    ],
)
def test_calendar_features_suit_the_span_and_the_spacing(step, n, parts):
    names = fitted(t=np.datetime64("2024", step) + np.arange(n)).names
    assert [part for part in ("hour of day", "Tuesday", "day of year") if f"t ({part})" in names] == parts


def test_weekdays_are_the_calendars():
    encoder = fitted(t=np.datetime64("2024-01-01") + np.arange(30))
    (row,), _ = encoder.transform(as_columns({"t": ["2024-03-09 23:00"]}))
    assert [name for name, value in zip(encoder.names, row, strict=True) if value == 1] == ["t (Saturday)"]


def test_an_empty_or_constant_column_encodes_finitely():
    columns = as_columns({"empty": [None, None], "same": ["a", "a"], "one": [1, 1]})
    assert Encoder.fit(columns).transform(columns)[0].tolist() == [[0, 1, 1], [0, 1, 1]]


def test_limits_are_stated():
    with pytest.raises(InputError, match=f"'name'.*limit is {MAX_LEVELS:,}"):
        fitted(name=[f"n{i}" for i in range(MAX_LEVELS + 1)])
    with pytest.raises(InputError, match=f"limit is {MAX_INPUTS:,}"):
        Encoder.fit(as_columns(np.zeros((2, MAX_INPUTS + 1))))


@pytest.mark.parametrize("word", [".", "n.a.", "misc."])
def test_a_word_with_a_point_does_not_turn_codes_into_numbers(word):
    codes = np.array(["007", "008", "001"] * 100 + [word], object)
    assert Encoder.fit({"code": codes}).inputs[0].kind == "category"
