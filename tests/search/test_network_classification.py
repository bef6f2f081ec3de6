import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from deconfuse import MixtureClassifier, Training, load
from deconfuse.datasets import COLOURS, coloured_digits
from deconfuse.metrics import model_error, subjective_error

torch = pytest.importorskip("torch")

from deconfuse.core.rows import Rows  # noqa: E402
from deconfuse.experts.networks import holdout  # noqa: E402
from deconfuse.model.options import Options  # noqa: E402
from deconfuse.search.networks.classification import _thumbnails  # noqa: E402

RNG = np.random.default_rng(0)
X = RNG.normal(size=(800, 3))
SIZE = np.array(["small", "medium", "large"])[np.digitize(X[:, 0], [-0.4, 0.4])]
TONE = np.where(X[:, 1] * X[:, 2] > 0, "light", "dark")
RATER = np.arange(800) // 8
BRIEF = {"expert": "network", "max_iter": 20}


def test_tiny_images_get_a_cnn_that_finds_digit_and_colour(tmp_path):
    pytest.importorskip("PIL")
    digits = load_digits()
    x, y, _, domains, _ = coloured_digits(digits.images * 15, digits.target)
    model = MixtureClassifier(max_iter=12).fit(x[:1500], y[:1500])
    assert {frozenset(own) for own in model.domain_classes_} == {frozenset("0123456789"), frozenset(COLOURS)}
    assert model_error(domains[1500:], y[1500:], model.predict_all(x[1500:]), "zero_one").max() < 0.2
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict_all(x[:50]), model.predict_all(x[:50]))


def test_each_task_answers_with_its_own_labels_and_known_numbers_win():
    toned = RATER % 3 == 0
    known = np.where(RATER < 3, ~toned, -1)
    model = MixtureClassifier(**BRIEF).fit(X, np.where(toned, TONE, SIZE), known_domains=known)
    assert [set(own) for own in model.domain_classes_] == [set(TONE), set(SIZE)]
    assert np.mean(model.predict_all(X) == np.column_stack([TONE, SIZE])) > 0.95
    assert_allclose(model.predict_proba(X, domain=0)[:, np.isin(model.classes_, TONE)].sum(axis=1), 1)


def test_raters_who_swap_labels_are_told_apart_by_a_users_module():
    def factory(n_outputs):
        return torch.nn.Sequential(torch.nn.Linear(3, 32), torch.nn.ReLU(), torch.nn.Linear(32, n_outputs))

    swaps, swapped = RATER % 2 == 0, np.where(SIZE == "medium", SIZE, np.where(X[:, 0] > 0, "small", "large"))
    y = np.where(swaps, swapped, SIZE)
    model = MixtureClassifier(**BRIEF | {"expert": factory}).fit(X, y, RATER)
    assert model.n_domains_ == 2
    assert subjective_error(swaps, model.labels_).max() < 0.03
    assert model_error(swaps, y, model.predict_all(X), "zero_one").max() < 0.05


def test_one_noisy_task_is_one_domain_and_its_errors_are_listed_first():
    wrong = np.arange(len(X)) % 10 == 0
    y = np.where(wrong, np.roll(SIZE, 1), SIZE)
    model = MixtureClassifier(**BRIEF, training=Training(hidden=(32,))).fit(X, y)
    assert model.n_domains_ == 1
    worst = model.misfits(X, y, top=20)["row"]
    assert (y != SIZE)[worst].mean() > 0.9


def test_large_data_hold_out_a_sample_that_has_the_rare_known_domain(monkeypatch):
    monkeypatch.setattr(holdout, "ENOUGH_ROWS", 80)
    rows = Rows(X, X[:, :1], RATER, known=np.where(RATER == 7, 1, -1))
    fold = holdout.deal(rows, Options().recipe(1, None, None))
    assert (fold >= 0).sum() == 80
    assert (fold[RATER == 7] == 0).all()
    assert not np.ptp(fold.reshape(-1, 8), axis=1).any()


@pytest.mark.parametrize("shape", [(128, 128), (2, 8192)])
def test_a_thumbnail_of_the_largest_white_image_keeps_all_its_light(shape):
    white = np.full((1, *shape, 3), 255, np.uint8)
    assert _thumbnails(white).sum(dtype=float) == 255 * white.size
