import numpy as np

from deconfuse.datasets import COLOURS, coloured_digits, three_curves


def test_each_group_lies_on_one_published_curve():
    x, y, groups, domains = three_curves(n_groups=40, group_size=3)
    t = x[:, 0]
    curves = np.array([2 * abs(t) - 2, 2 * np.cos(3 * t), 1.5 * np.log(2.5 - t) - 1])
    np.testing.assert_allclose(y, curves[domains, np.arange(120)], atol=1e-12)
    assert len(set(zip(groups, domains, strict=True))) == 40
    assert set(domains) == {0, 1, 2}


def test_coloured_digits_bear_one_of_their_two_labels():
    x, y, groups, domains, truths = coloured_digits(
        np.full((40, 2, 2), 255), np.arange(40) % 10, group_size=2
    )
    assert [tuple(image[0, 0]) for image in x] == [COLOURS[name] for name in truths[:, 1]]
    assert list(np.char.isdigit(y)) == list(domains == 0)
    assert (domains[::2][groups] == domains).all()
