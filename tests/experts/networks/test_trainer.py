import pickle
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse import MixtureClassifier, MixtureRegressor, Training, load
from deconfuse.datasets import three_curves

torch = pytest.importorskip("torch")

from deconfuse.core import devices  # noqa: E402
from deconfuse.core.rows import Rows  # noqa: E402
from deconfuse.experts.networks import optimiser, trainer  # noqa: E402
from deconfuse.model.options import Options  # noqa: E402
from deconfuse.search.penalised import learner  # noqa: E402
from deconfuse.solvers.osl import SCHEDULE  # noqa: E402

X, Y, GROUPS, DOMAINS = three_curves(100)
SIGNS = np.where(
    GROUPS % 2, np.where(X[:, 0] > 0, "plus", "minus"), np.where(abs(X[:, 0]) > 1, "far", "near")
)


def press_ctrl_c(monkeypatch, owner, name, when):
    original = getattr(owner, name)

    def pressed(*given):
        if when(*given):
            raise KeyboardInterrupt
        return original(*given)

    monkeypatch.setattr(owner, name, pressed)


def test_a_gpus_table_sums_uneven_weighted_episodes_as_the_host_does():
    rng = np.random.default_rng(0)
    rows = Rows(X, Y[:, None], np.unique(rng.integers(40, size=200), return_inverse=True)[1], rng.random(200))
    step = next(
        trainer.Trainer(rows, Options(2, solver="osl").recipe(-1, None, None), None, SCHEDULE).steps()
    )
    totals, (places, weight) = step.total(step.y.T), step._table
    assert_allclose((step.y.T[:, places] * weight).sum(dim=-1), totals)
    assert_array_equal(step.to_rows(totals), step.episodes.to_rows(totals.numpy()))


@pytest.mark.parametrize("options", [{"solver": "osl"}, {"solver": "csl"}, {"expert": "network"}])
def test_steps_read_nothing_back_from_their_device(options, monkeypatch):
    # The meta device holds no numbers, so that reading one is an error.
    monkeypatch.setattr(trainer, "device_for", lambda *given: torch.device("meta"))
    press_ctrl_c(monkeypatch, trainer.Trainer, "at_rest", lambda *given: True)
    model = MixtureRegressor(3, n_init=1, max_iter=1, training=Training(anneal=0), **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, GROUPS)


@pytest.mark.parametrize("mixed", [None, True])
def test_mixed_precision_trains_in_bfloat16_and_keeps_single_weights(mixed, monkeypatch):
    seen = set()

    def factory(n_outputs):
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(1, n_outputs))
        module.register_forward_hook(lambda net, x, output: seen.add((net.training, output.dtype)))
        return module

    monkeypatch.setattr(optimiser, "has_bfloat16", lambda device: True)
    training = Training(learning_rate=0.05, mixed_precision=mixed)
    model = MixtureRegressor(1, solver="osl", expert=factory, training=training, max_iter=50, device="cpu")
    assert_allclose(model.fit(X, 2 * X[:, 0]).predict(X), 2 * X[:, 0], atol=0.03)
    assert [dtype for trains, dtype in seen if trains] == [torch.bfloat16 if mixed else torch.float32]
    assert model.model_.mixture.experts.networks.weights.dtype == np.float32


def test_auto_leaves_a_gpu_to_images_and_wide_networks(monkeypatch):
    monkeypatch.setattr(devices, "is_present", lambda name: True)
    assert devices.device_for("auto", (5,), 10_000).type == "cpu"
    assert devices.device_for("auto", (5,), 10_000_000).type == "cuda"
    assert devices.device_for("auto", (3, 8, 8), 10_000).type == "cuda"
    assert devices.device_for("cuda", (5,), 10_000).type == "cuda"


def test_the_callers_precision_for_cudnn_comes_back():
    with pytest.raises(KeyError), devices.single_precision(torch.device("cuda")):
        raise KeyError
    assert torch.backends.cudnn.allow_tf32


def test_a_pickle_opens_where_its_device_is_absent():
    networks = MixtureRegressor(1, solver="osl", max_iter=1, tol=1).fit(X, Y).model_.mixture.experts.networks
    assert pickle.loads(pickle.dumps(replace(networks, device="cuda:99"))).device == "auto"
    assert pickle.loads(pickle.dumps(replace(networks, device="cpu"))).device == "cpu"


@pytest.mark.parametrize(
    ("model", "y", "when"),
    [
        (MixtureRegressor(3, solver="osl"), Y, lambda c: c.n_steps == 20),
        (MixtureRegressor(3, solver="csl", max_iter=10), Y, lambda c: c.done > 0.8),
        (MixtureRegressor(expert="network", max_iter=20), Y, lambda c: c.n_starts > 1),
        (MixtureClassifier(expert="network", max_iter=10), SIGNS, lambda c: c.progress and c.done > 0.5),
    ],
    ids=["osl", "csl", "functions", "tasks"],
)
def test_ctrl_c_leaves_the_networks_so_far(model, y, when, monkeypatch, tmp_path):
    press_ctrl_c(monkeypatch, trainer.Trainer, "_step", lambda trainer, *given: when(trainer))
    with pytest.warns(UserWarning, match="Interrupted"):
        model.fit(X, y, GROUPS)
    assert not model.converged_
    assert model.n_domains_ > 1
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_all(X), model.predict_all(X))


def test_ctrl_c_before_any_network_stops_the_fit(monkeypatch):
    calls = count()
    press_ctrl_c(monkeypatch, learner, "explore", lambda *given: next(calls) == 0)
    with pytest.raises(KeyboardInterrupt):
        MixtureRegressor(expert="network").fit(X, Y, GROUPS)
