from dataclasses import replace

import numpy as np

from deconfuse.experiments import splits
from deconfuse.experiments.data import Examples, Recordings

NUMBERS = np.arange(100)
TASKS = {"parity": np.where(NUMBERS % 2, "odd", "even"), "size": np.where(NUMBERS < 50, "small", "large")}


def test_each_group_shows_one_tasks_labels_and_no_test_row_is_trained_on():
    split = splits.deal(Examples(NUMBERS, TASKS), 0, group_size=4, n_train=80)
    train = split.train
    assert sorted([*train.x, *split.test.x]) == list(NUMBERS)
    assert not np.ptp(train.domains.reshape(-1, 4), axis=1).any()
    assert (np.array(split.classes)[train.y] == np.array(list(TASKS.values()))[train.domains, train.x]).all()
    assert [{split.classes[code] for code in codes} for codes in split.label_sets] == list(
        map(set, TASKS.values())
    )


def test_a_sample_keeps_the_makers_test_set_apart():
    split = splits.deal(splits.some(Examples(NUMBERS, TASKS, n_train=70), 30), 0)
    assert len(split.train.x) + len(split.test.x) == 30
    assert split.train.x.max() < 70 <= split.test.x.min()


def test_the_shifted_tasks_always_disagree():
    men, women = splits.shifted(Examples(NUMBERS[:2], {"gender": np.array(["Men", "Women"])})).tasks.values()
    assert (men.tolist(), women.tolist()) == ([1, 0], [0, 1])


def test_a_group_of_gas_readings_has_one_mixture():
    x = NUMBERS[:, None]
    recordings = Recordings({"a": (x[:37], 0 * x[:37]), "b": (x[37:], 1 + 0 * x[37:])})
    split = splits.deal_gases(recordings, 0, group_size=4, most=50)
    assert len({*split.train.x.flat, *split.test.x.flat}) == 37 + 50
    assert (split.train.y[:, 0] == split.train.domains).all()
    assert set(np.bincount(split.train.groups, split.train.domains)) == {0, 4}


def test_the_digest_tells_splits_apart():
    split = splits.curves(0)
    assert replace(split, train=replace(split.train, y=split.train.y[:, None])).digest != split.digest
    assert splits.curves(0).digest == splits.curves(0).digest != splits.curves(1).digest
