import pickle
import warnings
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, Training, load
from deconfuse.datasets import COLOURS, CURVES, coloured_digits, three_curves
from deconfuse.metrics import model_error

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

from deconfuse import MixtureLoss  # noqa: E402
from deconfuse.core import devices  # noqa: E402
from deconfuse.experts.networks.trainer import Trainer  # noqa: E402

X, Y, GROUPS, DOMAINS = three_curves()
CURVE_DATA = X, Y, GROUPS
DIGITS = load_digits()
IMAGES, LABELS, PAIRS, TASKS, _ = coloured_digits(
    np.kron(DIGITS.images, np.full((2, 2), 15)), DIGITS.target, group_size=2
)
IMAGE_DATA = IMAGES[:600], LABELS[:600], PAIRS[:600]


def normalised(n_outputs):
    return nn.Sequential(nn.Linear(1, 9), nn.BatchNorm1d(9), nn.Dropout(0.1), nn.Linear(9, n_outputs))


def convolutional(n_outputs):
    layers = nn.Conv2d(3, 15, 3), nn.BatchNorm2d(15), nn.ReLU(), nn.Conv2d(15, 32, 3), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Dropout(0.1), nn.Flatten(), nn.LazyLinear(n_outputs))


BRIEF = {"device": "cuda", "max_iter": 4, "tol": 1}
FITS = {
    "osl, a spare network": (MixtureRegressor(4, solver="osl", **BRIEF), CURVE_DATA),
    "csl": (MixtureRegressor(3, solver="csl", **BRIEF), CURVE_DATA),
    "search": (MixtureRegressor(range(2, 5), expert="network", **BRIEF), CURVE_DATA),
    "a module": (MixtureRegressor(2, solver="osl", expert=normalised, **BRIEF), CURVE_DATA),
    "images": (MixtureClassifier(**BRIEF), IMAGE_DATA),
    "images, csl": (MixtureClassifier(2, solver="csl", **BRIEF), IMAGE_DATA[:2]),
    "images, a module": (MixtureClassifier(2, solver="osl", expert=convolutional, **BRIEF), IMAGE_DATA),
}
EACH_FIT = pytest.mark.parametrize(("estimator", "data"), FITS.values(), ids=FITS)


def allow_waiting(allowed):
    with warnings.catch_warnings(action="ignore"):  # that the check is a prototype
        torch.cuda.set_sync_debug_mode("default" if allowed else "error")


@contextmanager
def restoring_waits():
    try:
        yield
    finally:
        allow_waiting(True)


def record(monkeypatch, method, action):
    original = getattr(Trainer, method)
    monkeypatch.setattr(Trainer, method, lambda *given: (action(given[0]), original(*given))[1])


def answers(model, x):
    return model.predict_proba(x, domain=0) if hasattr(model, "classes_") else model.predict_all(x)


@EACH_FIT
@pytest.mark.parametrize("data_share", [0.5, 0], ids=["on the device", "on the host"])
def test_no_step_waits_for_the_gpu(estimator, data, data_share, monkeypatch):
    homes = set()
    monkeypatch.setattr(devices, "DATA_SHARE", data_share)
    record(
        monkeypatch, "_step", lambda trainer: (homes.add(trainer.loader.x.device.type), allow_waiting(False))
    )
    for method in ("_read_losses", "_keep_best_start", "at_rest"):
        record(monkeypatch, method, lambda trainer: allow_waiting(True))
    n, extras = len(data[0]), {}
    if not data_share:
        extras = {"known_domains": np.where(np.arange(n) < 2, 0, -1), "sample_weight": 1 + np.arange(n) % 2}
    with restoring_waits():
        clone(estimator).fit(*data, **extras)
    assert homes == {"cuda" if data_share else "cpu"}


@EACH_FIT
def test_a_seed_fixes_the_fit_and_a_processor_gives_its_answers(estimator, data, tmp_path, monkeypatch):
    state, x = torch.cuda.get_rng_state(), data[0]
    model = clone(estimator).fit(*data)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert not torch.backends.cudnn.deterministic
    monkeypatch.setattr(devices, "DATA_SHARE", 0)
    assert_array_equal(answers(clone(estimator).fit(*data), x), expected := answers(model, x))

    model.save(tmp_path / "model")
    factory = model.expert if callable(model.expert) else None
    assert_allclose(answers(load(tmp_path / "model", factory, "cpu"), x), expected, atol=2e-5)
    pickled = pickle.dumps(model)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert_allclose(answers(pickle.loads(pickled), x), expected, atol=2e-5)


def test_the_curves_are_recovered():
    model = MixtureRegressor(3, solver="osl", device="cuda").fit(*CURVE_DATA)
    assert all(model_error(0 * Y, curve(X[:, 0]), model.predict_all(X)) < 0.02 for curve in CURVES)


@pytest.mark.parametrize("mixed", [False, True])
def test_digit_and_colour_are_found(mixed):
    model = MixtureClassifier(expert="network", max_iter=12, training=Training(mixed_precision=mixed))
    model.fit(IMAGES[:1500], LABELS[:1500])
    assert {frozenset(own) for own in model.domain_classes_} == {frozenset("0123456789"), frozenset(COLOURS)}
    assert model_error(TASKS[1500:], LABELS[1500:], model.predict_all(IMAGES[1500:]), "zero_one").max() < 0.2


def test_auto_takes_the_gpu_for_images_and_wide_networks_only(monkeypatch):
    used, brief = [], {"solver": "osl", "max_iter": 1, "tol": 1}
    record(monkeypatch, "trained", lambda trainer: used.append(trainer.device.type))
    MixtureRegressor(3, **brief).fit(*CURVE_DATA)
    MixtureRegressor(3, training=Training(hidden=(512, 512)), **brief).fit(*CURVE_DATA)
    MixtureClassifier(2, **brief).fit(*IMAGE_DATA)
    assert used == ["cpu", "cuda", "cuda"]


@pytest.mark.parametrize("solver", ["osl", "csl"])
def test_a_diverging_loss_is_named_with_its_step(solver):
    messages, training = [], Training(optimizer="sgd", learning_rate=50)
    for device in ("cpu", "cuda"):
        with pytest.raises(InputError, match="diverged") as raised:
            MixtureRegressor(3, solver=solver, training=training, device=device).fit(*CURVE_DATA)
        messages.append(str(raised.value).split(" at step ")[1])
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (MixtureLoss(), (12, 3)),
        (MixtureLoss(sharpness=np.inf), (12, 3)),
        (MixtureLoss("cross_entropy"), (12, 2, 4)),
        (MixtureLoss("cross_entropy", uses=[[1, 1, 0, 0], [0, 0, 1, 1]]), (12, 4)),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_loss_never_waits_and_agrees_with_a_processor(loss, shape, dtype):
    outputs = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    here, there = outputs.float().clone().requires_grad_(), outputs.cuda().requires_grad_()
    targets, groups = torch.arange(12) % 4, torch.arange(12) // 2
    targets = targets.float() if loss.loss == "squared" else targets
    loss(here, targets, groups).backward()
    sent = targets.cuda()
    with restoring_waits():
        allow_waiting(False)
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            value = loss(there, sent, groups)
        value.backward()
    assert_allclose(there.grad.float().cpu(), here.grad, atol=5e-3)
