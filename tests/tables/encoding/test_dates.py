import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.tables.columns import hinted
from deconfuse.tables.encoding.dates import read_days

JANUARY_31 = 19_753  # of 2024


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("2024-01-31", 0),
        ("2024/1/31", 0),
        ("31.01.24", 0),
        ("1/31/2024 6:00 PM", 18),
        ("1/31/2024 12:30 AM", 0.5),
        ("31 01 2024 06:00", 6),
        ("31-Jan-24", 0),
        ("Wednesday, January 31st, 2024", 0),
        ("2024-01-31T06:00:00.000Z", 6),
        ("2024-01-31 08:00:00+02:00", 6),
        ("Feb 2024", 24),
        ("2024-02", 24),
    ],
)
def test_spellings_of_dates(text, hours):
    days, _, notices = read_days("a", np.array([text, "n/a"], object))
    np.testing.assert_allclose(days - JANUARY_31, [hours / 24, np.nan], atol=1e-9)
    assert notices == []


def test_an_order_that_no_cell_shows_is_never_guessed():
    cells = np.array(["01/01/2024", "01/02/2024"], object)
    with pytest.raises(InputError, match=r"'01/02/2024' in row 2.*--date-order"):
        read_days("a", cells)
    assert np.diff(read_days("a", hinted(cells, date_order="dmy"))[0]) == 31
    assert np.diff(read_days("a", hinted(cells, date_order="mdy"))[0]) == 1


def test_an_impossible_date_is_named():
    _, _, (notice,) = read_days("a", np.array(["2024-02-28", "2024-02-30", "2024-03-01"], object))
    assert "'2024-02-30' in row 2" in str(notice)


def test_iso_dates_mean_the_same_alone_as_among_others():
    cells = ["2024-02-29", "1969-12-31T23:59", "2024-01-31 10:11:12.345678", "NA"]
    alone, among = (read_days("a", np.array(cells + more, object))[0] for more in ([], ["1 May 2024"]))
    np.testing.assert_array_equal(alone, among[:-1])
