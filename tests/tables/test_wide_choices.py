import numpy as np
import pytest

from deconfuse import InputError
from deconfuse.tables.columns import as_columns
from deconfuse.tables.wide_choices import WideChoices


def long(target="y", **columns):
    columns = as_columns({name.replace("__", "."): values for name, values in columns.items()})
    wide = WideChoices.find(columns, target)
    found = wide.long(columns)
    return wide, {name: values.tolist() for name, values in found.columns.items()}, found.notices


@pytest.mark.parametrize("gap", ["", "N/A", "-", "NULL", "None"])
def test_an_option_was_not_offered_however_its_gaps_are_spelt(gap):
    table = long(price__tea=["1", "2"], price__milk=["3", gap], price__soda=["5", "6"], y=["tea", "soda"])[1]
    assert table["item"] == [1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "names",
    [
        ["price.milk", "Price.tea", "size.Milk", "size.tea"],
        ["price.milk", "price.tea", "size_milk", "size tea"],
        ["price (milk)", "price (tea)", "size (milk)", "size (tea)"],
        ["price - milk", "price - tea", "size - milk", "size - tea"],
    ],
)
def test_names_as_people_type_them_give_the_options_their_attributes(names):
    wide, _, _ = long(**{name: [place] for place, name in enumerate(names)}, y=["tea"])
    assert wide.attributes == {"price": names[:2], "size": names[2:]}


def test_brands_are_a_feature_and_an_option_without_cells_was_not_offered():
    wide, table, _ = long(
        price__tea=[1, 2], price__milk=[3, np.nan], price__soda=[5, 6], age=[30, 40], y=["Tea", "soda"]
    )
    assert wide.named
    assert table == {
        "age": [30, 30, 30, 40, 40],
        "item": [1, 1, 1, 2, 2],
        "option": ["milk", "soda", "tea", "soda", "tea"],
        "price": [3, 5, 1, 6, 2],
        "chosen": [0, 0, 1, 1, 0],
    }


@pytest.mark.parametrize(
    "answers", [[1, 0], [True, False], ["a", "b"], ["model_a", "model_b"], ["none", "red"]]
)
def test_two_columns_of_options_with_any_usual_winner(answers):
    wide, table, notices = long("a_wins", a=["none", "blue"], b=["red", "red"], a_wins=answers)
    assert not wide.named
    assert not notices
    assert (table["option"], table["chosen"]) == (["none", "red", "blue", "red"], [1, 0, 0, 1])


def test_a_winner_that_names_no_side_is_told_to_mean_the_first():
    _, table, [notice] = long(left=["u", "v"], right=["v", "u"], y=[1, 0])
    assert table["chosen"] == [1, 0, 0, 1]
    assert "a win for 'left'" in str(notice)


def test_the_winner_comes_first_without_a_target():
    _, table, _ = long(None, loser=["u"], winner=["v"], item=[7])
    assert (table["option"], table["chosen"], table["item"], table["item_"]) == (
        ["v", "u"],
        [1, 0],
        [7, 7],
        [1, 1],
    )


def test_a_tie_and_an_unknown_layout_are_refused():
    with pytest.raises(InputError, match="'tie' in row 2, which is none of the options"):
        long(price__A=[1, 2], price__B=[2, 1], y=["A", "tie"])
    with pytest.raises(InputError, match="item_column"):
        long(price=[1, 2], size=[2, 1], y=[0, 1])
