import numpy as np

from deconfuse.datasets import three_curves


def test_each_group_lies_on_one_published_curve():
    x, y, groups, domains = three_curves(n_groups=40, group_size=3)
    t = x[:, 0]
    curves = np.array([2 * abs(t) - 2, 2 * np.cos(3 * t), 1.5 * np.log(2.5 - t) - 1])
    np.testing.assert_allclose(y, curves[domains, np.arange(120)], atol=1e-12)
    assert len(set(zip(groups, domains, strict=True))) == 40
    assert set(domains) == {0, 1, 2}
