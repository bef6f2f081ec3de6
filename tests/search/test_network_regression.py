import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse import MixtureRegressor, Training, load
from deconfuse.datasets import CURVES, three_curves
from deconfuse.metrics import model_error, subjective_error

torch = pytest.importorskip("torch")

from deconfuse.core.chunks import Chunk  # noqa: E402
from deconfuse.core.rows import Rows  # noqa: E402
from deconfuse.experts.networks.batches import Batch  # noqa: E402
from deconfuse.experts.networks.regression import _reseed  # noqa: E402

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, (300, 1))
SECOND = RNG.random(300) < 0.3
LINES = np.where(SECOND, 8 - X[:, 0], 2 * X[:, 0] + 1) + 0.1 * RNG.normal(size=300)
BRIEF = {"expert": "network", "max_iter": 50}


def test_three_curves_far_from_zero_are_counted_recovered_and_saved(tmp_path):
    x, y, groups, _ = three_curves()
    model = MixtureRegressor(expert="network", max_iter=70).fit(x, y + 1000, groups)
    assert model.n_domains_ == 3
    assert model.shares_.min() > 0.25
    for curve in CURVES:
        assert model_error(0 * y, curve(x[:, 0]), model.predict_all(x) - 1000) < 0.02
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").assign_proba(x, y + 1000), model.assign_proba(x, y + 1000))


def test_one_function_with_skewed_noise_is_one_domain():
    y = np.sin(2 * X[:, 0]) + 0.4 * np.random.default_rng(1).lognormal(size=len(X))
    assert MixtureRegressor(**BRIEF).fit(X, y).n_domains_ == 1


def test_a_wild_row_harms_no_network_and_is_listed():
    y = np.r_[10_000, LINES[1:]]
    model = MixtureRegressor(2, **BRIEF).fit(X, y)
    assert_allclose(model.predict_all([[0.0]]), [[1, 8]], atol=0.15)
    assert model.misfits(X, y)["row"].tolist() == [0]
    assert 0 < model.assign_proba([[2.0]], [5.5]).min() < 1  # Bayes' rule, and not the least loss


def test_a_users_module_keeps_the_known_domains():
    def factory(n_outputs):
        return torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Tanh(), torch.nn.Linear(8, n_outputs))

    known = np.where(np.arange(len(X)) < 20, ~SECOND, -1)
    model = MixtureRegressor(2, **BRIEF | {"expert": factory}).fit(X, LINES, known_domains=known)
    assert np.mean(model.labels_ == ~SECOND) > 0.98


def test_networks_count_functions_of_images():
    shades = np.random.default_rng(2).integers(256, size=(400, 1, 1, 3), dtype=np.uint8)
    groups = np.arange(400) // 4
    y = np.where(groups % 3, shades[:, 0, 0, 0], shades[:, 0, 0, 2] + 100.0)

    def factory(n_outputs):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(12, n_outputs))

    model = MixtureRegressor(range(1, 3), expert=factory, max_iter=40, training=Training(learning_rate=0.03))
    model.fit(np.tile(shades, (1, 2, 2, 1)), y + np.random.default_rng(3).normal(size=400), groups)
    assert model.n_domains_ == 2
    assert subjective_error(groups % 3 == 0, model.labels_).max() < 0.05


def test_a_spare_network_takes_the_worst_episodes_that_are_not_known():
    episodes = Chunk.of(
        Rows(np.zeros((4, 1)), np.zeros((4, 1)), known=np.array([-1, 0, -1, -1])), slice(None)
    )
    members, nothing = torch.full((2, 4), 0.5), torch.empty(4)
    step = Batch(np.arange(4), episodes, nothing, nothing, nothing, 0, None)
    _reseed(members, torch.tensor([[1.0, 9, 5, 2], [1, 9, 5, 2]]), [1], step)
    assert members[1].tolist() == [0, 0, 1, 0]
    assert members[0, 2] == 0
