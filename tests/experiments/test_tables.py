from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from deconfuse.core.errors import DivergenceError
from deconfuse.experiments import claims, measures, splits
from deconfuse.experiments.description import Experiment, Fitted, Row, Run
from deconfuse.experiments.runs import run_all
from deconfuse.experiments.splits import Part, Split
from deconfuse.experiments.tables import page


def off_by(split, seed, error, calls):
    calls(seed)
    if error == np.inf:
        raise DivergenceError("Training diverged: the loss was inf.")
    return Fitted(lambda test: {"answers": test.truths + error})


class Calls(list):
    """The seeds that were trained, and Ctrl-C after `most` of them."""

    most = np.inf

    def __call__(self, seed):
        if len(self) >= self.most:
            raise KeyboardInterrupt
        self.append(seed)

    def __repr__(self):
        return "calls"


def experiment(calls, split=splits.curves, **errors):
    rows = [Row(label, split, partial(off_by, error=error, calls=calls)) for label, error in errors.items()]
    error, first, *_ = measures.SQUARED_ERROR, *errors
    judged = [claims.beats(f"It beats {other}", error, first, [other]) for other in list(errors)[1:]]
    return Experiment("Title", rows, [error], {error.name: {first: (0.5, 1)}}, judged)


def test_a_stopped_experiment_goes_on_where_it_was(tmp_path):
    calls = Calls()
    calls.most = 3
    with pytest.raises(KeyboardInterrupt):
        run_all(experiment(calls, a=0.1, b=0.2), 2, tmp_path, print)
    calls.most = np.inf
    results = run_all(experiment(calls, a=0.1, b=0.2), 2, tmp_path, print)
    assert calls == [1000, 1000, 1001, 1001]
    assert_allclose(measures.SQUARED_ERROR(results["b"]), 0.04)


def test_a_run_is_made_again_if_its_file_its_settings_or_its_data_differ(tmp_path):
    calls = Calls()
    run_all(experiment(calls, a=0.1), 1, tmp_path, print)
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    for changed in ({"a": 0.1}, {"a": 0.2}, {"a": 0.1, "split": partial(splits.curves, n_groups=9)}):
        run_all(experiment(calls, **changed), 1, tmp_path, print)
    assert len(calls) == 4


def test_the_page_has_our_figures_the_papers_and_each_verdict(tmp_path):
    described = experiment(Calls(), ours=0.1, worse=0.2, better=0.05, broken=np.inf)
    results = run_all(described, 2, tmp_path, print)
    text = page(described, results, quick=False)
    assert "0.0100, 0.0100, 0.0100 [0.5, 1]" in text
    assert "**Holds:** It beats worse" in text
    assert "**Does not hold:** It beats better" in text
    assert "broken (diverged on 2)" in text
    assert "It beats" not in page(described, results, quick=True)


def test_a_ranking_is_right_where_it_lists_the_label_and_an_expert_only_in_its_own_column():
    truths = np.array([[0, 2], [1, 3], [0, 3], [1, 2]])
    part = Part(truths, np.array([0, 1, 3, 2]), np.array([0, 0, 1, 1]), None, truths)
    split, answers = Split(part, part, ["p", "q"], list("abcd")), np.array([[0, 2], [3, 1], [0, 3], [1, 0]])
    ranking = Run(split, {"answers": answers, "scores": np.eye(4)[answers].sum(axis=1)}, 0, 0)
    assert_allclose(measures.MODEL_ERROR([ranking]), [0, 25])
    assert_allclose(measures.SUBJECTIVE_ERROR([ranking]), [0, 50])
    assert_allclose(measures.MODEL_ERROR([Run(split, {"answers": answers}, 0, 0)]), [25, 50])
