import numpy as np
import pandas as pd
import pytest

from deconfuse import InputError
from deconfuse.estimators.visits import wide_to_long


def wide(*names):
    return pd.DataFrame([[1, 2, 3], [4, np.nan, 6]], columns=names).assign(sex=["f", "m"])


@pytest.mark.parametrize(
    ("names", "stem", "times"),
    [
        (["bdi.pre", "bdi.2m", "bdi.8m"], "bdi", [0, 2, 8]),
        (["y1", "y2", "y10"], "y", [1, 2, 10]),
        (["score_baseline", "score_week6", "score_week12"], "score", [0, 6, 12]),
        (["Weight (0 years)", "Weight (0.5 years)", "Weight (2 years)"], "Weight", [0, 0.5, 2]),
        (["2019", "2020", "2022"], "value", [2019, 2020, 2022]),
        (["baseline", "week 4", "week 8"], "value", [0, 4, 8]),
    ],
)
def test_times_are_read_from_the_names_and_a_missed_visit_gets_no_row(names, stem, times):
    long = wide_to_long(wide(*names))
    assert long.to_dict("list") == {
        "subject": [1, 1, 1, 2, 2],
        "sex": ["f", "f", "f", "m", "m"],
        "time": [*times, *times[::2]],
        stem: [1, 2, 3, 4, 6],
    }
    pd.testing.assert_frame_equal(wide_to_long(wide(*names), names), long)


def test_listed_columns_take_the_given_times_or_their_places():
    table = wide("pain_early", "pain_mid", "pain_late")
    assert wide_to_long(table, table.columns[:3], "sex", [0, 1, 6]).time.tolist() == [0, 1, 6, 0, 6]
    assert wide_to_long(table, table.columns[:3]).pain.tolist() == [1, 2, 3, 4, 6]


def test_two_measures_share_their_visits_and_a_subject_without_any_stays():
    table = pd.DataFrame({"a_0": [1, None], "a_1": [2, None], "b_1": [3, None], "b_2": [4, None], "x1": 5})
    long = wide_to_long(table).fillna(-1)
    assert long[["subject", "time", "a", "b"]].to_numpy().tolist() == [
        [1, 0, 1, -1],
        [1, 1, 2, 3],
        [1, 2, -1, 4],
        [2, 0, -1, -1],
    ]


@pytest.mark.parametrize(
    ("names", "given", "cause"),
    [
        (["y_0", "y_6w", "y_3m"], {}, "own time in one unit"),
        (["a", "b", "c"], {}, "No columns look like"),
        (["bdi_0", "bdi_1", "bdi_2"], {"visits": "bid"}, "Did you mean 'bdi'"),
        (["y", "y_1", "y_2"], {}, "one already"),
        (["a", "b", "c"], {"visits": ["a", "b"], "times": [1]}, "There are 2 visits"),
    ],
)
def test_doubtful_names_are_refused(names, given, cause):
    with pytest.raises(InputError, match=cause):
        wide_to_long(wide(*names), **given)


def test_a_visit_with_the_label_none_took_place():
    pain = pd.DataFrame({"pain_0": ["mild", "severe"], "pain_6": ["none", "N/A"]})
    assert wide_to_long(pain)["pain"].tolist() == ["mild", "none", "severe"]
