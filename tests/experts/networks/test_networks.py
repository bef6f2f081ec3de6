import io
import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, load
from deconfuse.cli import main
from deconfuse.datasets import three_curves

torch = pytest.importorskip("torch")
Image = pytest.importorskip("PIL.Image")
nn = torch.nn

from deconfuse.experts.networks.blueprint import Blueprint  # noqa: E402
from deconfuse.experts.networks.stack import Stack  # noqa: E402

X, Y, GROUPS, _ = three_curves(60)
BRIEF = {"solver": "osl", "max_iter": 10, "tol": 1}

SHADES = np.arange(40) % 2
IMAGES = np.random.default_rng(0).integers(60, size=(40, 6, 9, 3), dtype=np.uint8)
IMAGES[SHADES == 1] += 150
NAMES = np.array(["dark", "light"])[SHADES]


def normalised(n_outputs, width=8):
    layers = nn.Linear(1, width), nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Tanh()
    return nn.Sequential(*layers, nn.LazyLinear(n_outputs))


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_dense_networks_together_give_what_each_gives_alone():
    stack, x = Stack.new(Blueprint((3,), 2, (5, 4)), 3), torch.randn(7, 3)
    assert stack.is_dense
    for weights, together in zip(stack.weights, stack(x).detach(), strict=True):
        nn.utils.vector_to_parameters(weights, stack.template.parameters())
        assert_allclose(stack.template(x).detach(), together, atol=1e-6)


@pytest.mark.parametrize("solver", ["osl", "csl"])
def test_a_users_module_is_saved_and_loads_with_its_factory(solver, tmp_path):
    model = MixtureRegressor(2, expert=normalised, **BRIEF | {"solver": solver}).fit(X, Y, GROUPS)
    model.save(path := tmp_path / "model")
    for again in (load(path, expert=normalised), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict_all(X), model.predict_all(X))
        assert_array_equal(again.assign(X, Y, GROUPS), model.labels_)
    assert_allclose(model.predict_all(X[:1]), model.predict_all(X)[:1], atol=1e-5)
    with pytest.raises(InputError, match=r"load\(path, expert=factory\)"):
        load(path)
    with pytest.raises(InputError, match="differs from the saved one"):
        load(path, expert=lambda n: normalised(n, width=9))


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        (nn.Linear(1, 1), "each domain needs its own"),
        (lambda n: "net", "returned a str"),
        (lambda n: nn.Linear(5, n), r"cannot read the inputs.*must map \(rows, 1\) to \(rows, 1\)"),
        (lambda n: nn.Linear(1, n + 1), "gave the shape"),
        (lambda n: nn.Linear(1, n).requires_grad_(False), "no weights to train"),
    ],
)
def test_an_unusable_module_is_refused_with_the_cause(expert, message):
    with pytest.raises(InputError, match=message):
        MixtureRegressor(2, expert=expert, **BRIEF).fit(X, Y)


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        MixtureRegressor(2, device="cuda:99", **BRIEF).fit(X, Y)


def test_the_training_device_is_not_in_the_file(tmp_path):
    MixtureRegressor(2, device="cpu", **BRIEF).fit(X, Y).save(tmp_path / "model")
    assert load(tmp_path / "model").device == "auto"
    assert b"cpu" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("form", [lambda images: images, lambda images: {"photo": list(map(png, images))}])
def test_images_train_a_cnn(form, tmp_path):
    MixtureClassifier(1, **BRIEF | {"max_iter": 30}).fit(form(IMAGES), NAMES).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.model_.mixture.experts.networks.blueprint.shape == [3, 6, 9]
    assert_array_equal(model.predict(form(IMAGES)), NAMES)


def test_the_command_trains_on_paths_beside_the_table(tmp_path):
    for i, pixels in enumerate(IMAGES):
        (tmp_path / f"{i}.png").write_bytes(png(pixels))
    table = tmp_path / "photos.csv"
    table.write_text("photo,shade\n" + "".join(f"{i}.png,{name}\n" for i, name in enumerate(NAMES)))
    options = "--target shade --solver csl --n-domains 1 --max-iter 30 --hidden 4,4 --device cpu --out"
    fitted = CliRunner().invoke(main, ["fit", str(table), *options.split(), str(tmp_path / "run")])
    assert "feature (image): photo" in fitted.output
    assert load(tmp_path / "run/model.safetensors").training.hidden == (4, 4)
    rows = CliRunner().invoke(main, ["predict", str(tmp_path / "run"), str(table)]).stdout.splitlines()
    assert [row.split(",")[4] for row in rows] == ["expected", *NAMES]
