import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Rows
from deconfuse.experts.categorical.heads import Heads
from deconfuse.experts.categorical.lbfgs import fit_heads


def test_one_domain_is_penalised_logistic_regression_on_the_kept_rows():
    rng = np.random.default_rng(0)
    x, weight, kept = rng.normal(size=(400, 3)), rng.uniform(1, 3, 400), np.arange(400) < 300
    y = (x + rng.gumbel(size=x.shape)).argmax(axis=1)
    design = np.column_stack([np.ones(400), x]).astype(np.float32)
    data = Chunk.of(Rows(design, y[:, None], weight=weight), slice(None))
    heads = fit_heads(Heads.blank(np.ones((1, 3), bool), np.array([20.0]), 4), data, kept, 200, 1e-9)
    reference = LogisticRegression(C=1 / 20, tol=1e-8).fit(x[kept], y[kept], weight[kept])
    assert pytest.approx(reference.predict_proba(x), abs=2e-3) == heads.proba(design)[0].T
