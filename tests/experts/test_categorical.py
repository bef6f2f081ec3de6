import numpy as np
import pytest

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Rows
from deconfuse.experts.categorical.experts import CategoricalExperts, Features
from deconfuse.experts.mixture import OUTLYING
from deconfuse.experts.protocol import Description, from_named_state, named_state
from deconfuse.model.storage import read_tree, write_tree

# Domain 0 has labels 0 and 1, with log odds of x for label 1. Domain 1 always says 2.
EXPERTS = CategoricalExperts(
    Features(np.zeros(1), np.ones(1), np.empty((1, 0), np.float32), np.empty(0, np.float32)),
    foreign=0.01,
    slopes=np.array([[[[0.0], [1], [0]], [[0], [0], [0]]]]),
    intercepts=np.zeros((1, 2, 3)),
    uses=np.array([[[True, True, False], [False, False, True]]]),
    stray=np.array([[0.2, 0.0]]),
)


def chunk(x, y):
    return Chunk.of(Rows(np.array(x, float)[:, None], np.array(y, float)[:, None]), slice(None))


def test_a_domain_answers_with_its_own_labels_and_their_strays():
    proba = EXPERTS.predict(chunk([np.log(3)], [0]))[0, ..., 0]
    assert proba == pytest.approx(np.array([[0.3, 0.7, 0], [0, 0, 1]]))
    assert EXPERTS.describe() == Description(["line", "constant"], [[0], []], [[0, 1], [2]])


def test_the_fall_is_the_surprise_at_the_label():
    verdict = EXPERTS.evaluate(chunk([2, 2, 1e300], [1, 0, 0]))
    assert verdict.fall[0, :2] == pytest.approx(np.logaddexp(0, [-2, 2]))
    assert np.sqrt(2 * verdict.fall[:, 2].min()) > OUTLYING
    assert verdict.log_likelihood[:, 2] == pytest.approx(np.log([0.099, 0.01]))


def test_experts_come_back_from_a_file(tmp_path):
    write_tree(tmp_path / "experts", named_state(EXPERTS))
    rows = chunk([-1, 3], [0, 1])
    assert (from_named_state(read_tree(tmp_path / "experts")).predict(rows) == EXPERTS.predict(rows)).all()


def test_an_embedding_weighs_as_much_as_one_number():
    x = np.random.default_rng(0).normal(size=(500, 41)) * np.arange(1, 42)
    features = Features.fit(
        Chunk.of(Rows(x, x[:, :1]), slice(None)), np.r_[0, [1] * 40], 0, np.random.default_rng(0)
    )
    variances = features.design(x)[:, 1:].var(axis=0)
    assert [variances[0], variances[1:].sum()] == pytest.approx([0.5, 0.5], rel=1e-3)
