"""Every file under saved_models/ was written by a release, and must give the same answers ever after.

Never rewrite one. For a new kind of model or a new format version, add it to `kinds` and run this file as a
script, which writes only what is missing.
"""

import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import deconfuse
from deconfuse import MixtureClassifier, MixtureRanker, MixtureRegressor
from deconfuse.model.storage import FORMAT_VERSION

FOLDER = Path(__file__).with_name("saved_models")

# Built without random numbers, whose streams may change between NumPy's releases.
ROW = np.arange(480)
GROUPS = ROW // 4
SECOND = GROUPS % 3 == 0
X = 4 * (ROW * 0.6180339887 % 1) - 2
WOBBLE = np.sin(ROW**2.0)
TABLE = pd.DataFrame(
    {
        "x": X,
        "gappy": np.where(ROW % 17, np.cos(ROW), np.nan),
        "site": np.array(["north", "south", "east"])[ROW % 7 % 3],
        "day": np.datetime64("2020-01-01") + ROW % 90,
    }
)
NUMBERS = np.where(SECOND, 3 - X, np.sin(2 * X)) + 0.1 * WOBBLE + 0.3 * np.sin(GROUPS**2.0)
COUNTS = np.round(np.exp(1.5 + NUMBERS / 2))
LABELS = np.where(SECOND, np.where(X > 0, "up", "down"), np.where(np.cos(ROW) > 0, "on", "off"))
PIXELS = (120 + 50 * X[:, None, None, None] * np.cos(np.arange(192)).reshape(8, 8, 3)).astype(np.uint8)
SPELLS = ROW // 40 % 2 == 0
TIMED = TABLE[["x"]].assign(when=np.datetime64("2020-01-01") + ROW)
DRIFT = np.convolve(WOBBLE, 0.8 ** np.arange(20))[:480]
LEANING = np.where(X + 2 * np.sin(GROUPS**2.0) + WOBBLE > 0, "yes", "no")
OPTIONS = TABLE[["x", "site"]].assign(item=ROW // 2)
CHOSEN = (np.where(SECOND, -X, X) + WOBBLE / 2).reshape(-1, 2).argsort(axis=1).ravel()
WIDE = pd.DataFrame({"price.A": X, "price.B": 0.1 * WOBBLE})
RATINGS = np.array(["low", "medium", "high"])[np.digitize(NUMBERS + WOBBLE, [0, 2])]


def kinds():
    """The name of each kind of model, with its estimator, inputs and target."""
    small = {"training": deconfuse.Training(hidden=(4,)), "max_iter": 3}
    lines = {"expert": "linear"}
    return {
        "smooth": (MixtureRegressor(), TABLE, NUMBERS),
        "smooth-log": (MixtureRegressor(), TABLE, np.exp(NUMBERS)),
        "linear": (
            MixtureRegressor(2, expert="linear", family="student", gate=["gappy"], random_effects=["x"]),
            TABLE,
            NUMBERS,
        ),
        "two-targets": (MixtureRegressor(2, expert="linear"), TABLE, np.c_[NUMBERS, X + WOBBLE]),
        "counts": (MixtureRegressor(2, family="negative_binomial", shared=["site"]), TABLE, COUNTS),
        "classifier": (MixtureClassifier(expert="linear"), TABLE, LABELS),
        "zero-inflated": (
            MixtureRegressor(2, family="zero_inflated_poisson", **lines),
            TABLE,
            COUNTS * (ROW % 5 > 0),
        ),
        "ordinal": (MixtureRegressor(1, family="ordinal", **lines), TABLE, RATINGS),
        "weibull": (
            MixtureRegressor(2, family="weibull", censored_column="alive", **lines),
            TABLE.assign(alive=ROW % 5 == 0),
            np.exp(NUMBERS),
        ),
        "floor": (
            MixtureRegressor(
                2,
                bounds=(0, None),
                noise="shared",
                covariance="separate",
                random_effects="intercept",
                **lines,
            ),
            TABLE,
            NUMBERS.clip(0),
        ),
        "quadrature": (
            MixtureRegressor(1, family="binomial", random_effects="intercept", **lines),
            TABLE,
            1 * (LEANING == "yes"),
        ),
        "some-targets": (
            MixtureRegressor(2, **lines),
            TABLE,
            np.c_[NUMBERS, np.where(ROW % 3, X + WOBBLE, np.nan)],
        ),
        "ordered": (MixtureRegressor(order_column="when"), TIMED, np.where(SPELLS, X, -X) + DRIFT / 5),
        "ordered-labels": (MixtureClassifier(order_column="when", **lines), TIMED, 1 * ((X > 0) ^ SPELLS)),
        "raters": (MixtureClassifier(1, random_effects="intercept", **lines), TABLE, LEANING),
        "ranker": (MixtureRanker(2, item_column="item", **lines), OPTIONS, CHOSEN),
        "ranker-wide": (MixtureRanker(), WIDE, np.where(np.where(SECOND, -X, X) + WOBBLE / 2 > 0, "A", "B")),
        "ranker-smooth": (MixtureRanker(item_column="item"), OPTIONS, CHOSEN),
        "torch-ranker": (MixtureRanker(2, item_column="item", expert="network", **small), OPTIONS, CHOSEN),
        "torch-search": (MixtureRegressor(2, expert="network", **small), TABLE, NUMBERS),
        "torch-classifier": (MixtureClassifier(2, expert="network", **small), TABLE, LABELS),
        "torch-images": (MixtureClassifier(2, expert="network", **small), PIXELS, LABELS),
        "torch-osl": (MixtureRegressor(2, solver="osl", **small), TABLE, NUMBERS),
        "torch-csl": (MixtureClassifier(2, solver="csl", **small), TABLE, LABELS),
    }


def answers(model, inputs, target):
    inputs, target, groups = inputs[:12], target[:12], GROUPS[:12]
    predict = model.predict_all
    if isinstance(model, MixtureClassifier):
        predict = partial(model.predict_proba, domain=model.gate_proba(inputs).argmax(axis=1))
    return {
        "predictions": predict(inputs).tolist(),
        "domains": model.assign_proba(inputs, target, groups).tolist(),
        "scores": model.score_samples(inputs, target, groups).tolist(),
    }


@pytest.mark.filterwarnings("ignore:Column 'gappy'")
@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.safetensors")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_a_saved_model_gives_the_answers_that_it_gave(path):
    if path.stem.startswith("torch"):
        pytest.importorskip("torch")
    model, (_, inputs, target) = deconfuse.load(path), kinds()[path.stem]
    expected = json.loads(path.with_suffix(".json").read_text())
    for name, values in answers(model, inputs, target).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
    assert str(model.summary())


def test_the_present_format_has_a_file_of_each_kind():
    assert {path.stem for path in FOLDER.glob(f"v{FORMAT_VERSION}/*.safetensors")} == set(kinds())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for kind, (model, inputs, target) in kinds().items():
        path = FOLDER / f"v{FORMAT_VERSION}/{kind}.safetensors"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            model.fit(inputs, target, None if "ordered" in kind else GROUPS).save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(model, inputs, target)) + "\n")
