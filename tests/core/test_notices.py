import pickle

import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.core.notices import MOST_NOTICES, Notice, merged
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.encoding.album import Album
from deconfuse.tables.encoding.cells import slips


def worded(notices):
    return [str(notice) for notice in notices]


def test_notices_of_parts_add_up_and_name_rows_of_the_whole():
    cells = np.full(1000, "a", object)
    [one], [many] = (slips("x 2", cells, rows, "number") for rows in (np.array([1]), np.arange(1000)))
    assert worded(merged([one.renumbered(np.array([5, 70])), Notice("Other."), many, Notice("Other.")])) == [
        "Column 'x 2': 1,001 cells without a number, read as missing: 'a' in row 71.",
        "Other.",
    ]


def test_the_users_text_is_never_taken_for_a_count_a_row_or_a_template():
    [notice] = slips("last 3 rows {0}", np.array(["{} in row 1"], object), np.array([0]), "date")
    notice = notice.about("{s}.csv").renumbered(np.array([8]))
    assert worded(merged([notice, notice])) == [
        "{s}.csv: Column 'last 3 rows {0}': 2 cells without a date, read as missing: '{} in row 1' in row 9."
    ]


def test_unreadable_images_add_up_and_each_is_renumbered():
    album = Album("file", np.full(4, "a.png", object))
    album.faults = {0: "gone", 2: "torn"}
    [notice] = album.notices()
    assert worded(merged([notice.renumbered(np.arange(10, 14)), notice])) == [
        "Column 'file': 4 images cannot be read, in row 11 (gone), row 13 (torn) and 2 more. "
        "They are read as missing."
    ]


def test_too_many_notices_are_cut_short():
    notices = merged(Notice("Odd.").about(f"{number}.csv") for number in range(MOST_NOTICES + 2))
    assert worded(notices[MOST_NOTICES - 1 :]) == ["19.csv: Odd.", "There are 2 more notes like these."]


def test_an_error_carries_its_row_between_processes():
    with pytest.raises(InputError, match=r"\(inf\) in row 2\.") as raised:
        as_numbers("a", np.array([1, np.inf]))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.args, error.notice.row) == ((str(raised.value),), 1)
