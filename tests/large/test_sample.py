from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from deconfuse.large.keys import group_keys, group_numbers
from deconfuse.large.sample import Plan, survey
from deconfuse.large.workers import threads
from deconfuse.tables.reading.table import Table, taken

N = 20_000


@dataclass
class Part:
    columns: dict

    def read(self):
        return Table("test", self.columns, [])


@pytest.fixture
def draw(tmp_path):
    def sample(columns, count, order=None):
        parts = np.array_split(np.arange(N) if order is None else order, count)
        plan = Plan(2000, ("y",), "g" if "g" in columns else None, ("x",))
        with threads(tmp_path) as workers:
            return survey(workers, [Part(taken(columns, rows)) for rows in parts], plan)[1]

    return sample


def table(**more):
    rng = np.random.default_rng(0)
    return {"x": rng.normal(size=N), "y": rng.normal(size=N)} | more


@pytest.mark.parametrize("n_groups", [None, 5, 300, 5000])
def test_the_sample_is_the_same_however_the_rows_are_cut_and_ordered(draw, n_groups):
    columns = table(g=np.arange(N) % n_groups) if n_groups else table()
    one, many = draw(columns, 1), draw(columns, 37, np.random.default_rng(1).permutation(N))
    assert 1900 < len(one.rows) <= 2000
    np.testing.assert_array_equal(np.sort(one.columns["x"]), np.sort(many.columns["x"]))
    np.testing.assert_array_equal(one.columns["x"], columns["x"][one.rows])


def test_groups_come_whole_unless_they_would_crowd_out_the_others(draw):
    assert set(np.bincount(draw(table(g=np.arange(N) % 5000), 7).columns["g"])) == {0, 4}
    assert np.bincount(draw(table(g=np.arange(N) % 5), 7).columns["g"]).tolist() == [400] * 5


def test_equal_rows_keep_their_shares(draw):
    drawn = draw({"x": np.arange(N) % 2, "y": np.arange(N) % 10 == 0}, 7).columns
    assert (drawn["x"].mean(), drawn["y"].mean()) == pytest.approx((0.5, 0.1))


def test_rows_with_a_target_come_first(draw):
    columns = table()
    columns["y"][500:] = np.nan
    assert np.isfinite(draw(columns, 7).columns["y"]).sum() == 500


def test_an_id_has_one_key_whatever_its_type_in_a_file():
    alone = np.array([1, 2, 3], np.uint64)
    spellings = np.array([7, -2, 0]), np.array([7.0, -2.0, 0.0]), np.array([" 7", -2, "0"], object)
    assert len({tuple(group_keys(ids, alone)) for ids in spellings}) == 1
    first, second, gap = group_keys(np.array(["Ab", "aB ", None], object), alone)
    assert (first, gap) == (second, 3)


@pytest.mark.parametrize("odd", ["plain", " Straße", str(2**64 - 1)])
def test_ids_have_the_same_keys_in_arrow(odd):
    cells = ["cut off", "Shop 7", "shop 7", "7", "007", "-7", "", None, "N/A", "a" * 8, "a" * 17, odd]
    numbers = group_numbers(np.array(cells[1:], object))
    np.testing.assert_array_equal(group_numbers(pa.chunked_array([cells])[1:]), numbers)
    assert np.isnan(numbers).tolist() == [False] * 5 + [True] * 3 + [False] * 3
    assert len(np.unique(numbers[~np.isnan(numbers)])) == 7
    assert numbers[2] == group_numbers(np.array([7]))[0]


def test_similar_ids_stay_apart():
    words = [f"{i:08}" for i in range(300)]
    ids = np.array([f"{a}{b}x" for a in words for b in words], object)
    assert len(np.unique(group_numbers(ids))) == len(ids)
