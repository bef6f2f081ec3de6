import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import hinted
from deconfuse.tables.encoding import as_numbers


def texts(*cells):
    return np.array(cells, object)


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-2", ""),
        (" 1.2345e3 ", "\N{MINUS SIGN}2", "N/A"),
        ("1,234.5", "(2)", "#DIV/0!"),
        ("1.234,5", "2-", "-"),
        ("1\N{NO-BREAK SPACE}234,5", "-2,0", None),
        ("1'234.5", "-2", "null"),
        ("$1,234.50", "-$2", "?"),
        ("1234,5 kg", "-2 kg", "NaN"),
        ("123450%", "-200 %", "."),
        (1234.5, "-2", None),
    ],
)
def test_spellings_of_the_same_numbers(cells):
    numbers, notices = as_numbers("a", texts(*cells))
    np.testing.assert_array_equal(numbers, [1234.5, -2, np.nan])
    assert notices == []


@pytest.mark.parametrize("bad", ["1417.5 1932394557", "about 3", "5k", "1,2,3"])
def test_a_bad_cell_is_named_and_missing(bad):
    numbers, (notice,) = as_numbers("power", texts("1.5", bad, "2.5"))
    np.testing.assert_array_equal(numbers, [1.5, np.nan, 2.5])
    assert "'power'" in str(notice)
    assert f"{bad!r} in row 2" in str(notice)


def test_a_comma_that_could_be_either_mark_is_never_guessed():
    cells = texts("12", "1,234")
    with pytest.raises(InputError, match=r"'1,234' in row 2.*--decimal"):
        as_numbers("a", cells)
    assert as_numbers("a", hinted(cells, decimal="."))[0][1] == 1234
    assert as_numbers("a", hinted(cells, decimal=","))[0][1] == 1.234


@pytest.mark.parametrize("values", [np.array([1, -np.inf]), texts("1", "-Infinity"), texts("1,5", "-inf")])
def test_an_infinite_value_is_refused_with_its_place(values):
    with pytest.raises(InputError, match=r"'a' has an infinite value .* in row 2"):
        as_numbers("a", values)


@pytest.mark.parametrize("cells", [("yes", "no"), ("1 kg", "2 lb")])
def test_a_column_of_words_is_refused(cells):
    with pytest.raises(InputError, match="must hold numbers"):
        as_numbers("a", texts(*cells))


@pytest.mark.parametrize("mark", ".,")
def test_a_long_column_names_its_slips_and_reads_its_other_spellings(mark):
    cells = [f"1{mark}5"] * 500
    numbers, (notice,) = as_numbers("a", hinted(texts(*cells, "n/a ", "oops", None), decimal=mark))
    np.testing.assert_array_equal(numbers[-4:], [1.5, np.nan, np.nan, np.nan])
    assert "1 cell without a number, read as missing: 'oops' in row 502" in str(notice)
    assert as_numbers("a", hinted(texts(*cells, "(2)"), decimal=mark))[0][-1] == -2
