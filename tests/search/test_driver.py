"""A new kind of expert, or a new family, gets an automatic number of domains from the shared search."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

from deconfuse.core.numbering import numbering
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.experts.families import FAMILIES, Poisson
from deconfuse.search.driver import search
from deconfuse.search.penalised import learner as penalised
from deconfuse.search.stacking import StackedLearner

RNG = np.random.default_rng(0)
X, GROUP = RNG.uniform(-2, 2, (720, 1)), np.arange(720) // 12


@dataclass(frozen=True)
class Waves:
    """A level and one sine wave for each domain: too few coefficients to learn a row by heart."""

    coef: np.ndarray
    columns = np.arange(1)

    def average(self, x):
        return (self.coef @ np.c_[x**0, np.sin(x), np.cos(x)].T)[:, None]

    def held_out(self, chunk):
        return self.average(chunk.x)


class WaveLearner(StackedLearner):
    def train(self, data, responsibilities, usable):
        basis, roots = (
            Waves(np.eye(3)).average(data.x)[:, 0],
            np.sqrt(data.to_rows(responsibilities) * usable),
        )
        waves = Waves(np.array([np.linalg.lstsq((basis * r).T, data.y[0] * r)[0] for r in roots]))
        return waves, waves.held_out(data)


class Geometric(Poisson):
    def information(self, mean, n, d):
        return mean / (1 + mean)

    def slopes(self, y, mean, n, d):
        return (y - mean) / (1 + mean), mean * (1 + y) / (1 + mean) ** 2

    def fall(self, y, mean, n, d):
        return self.peak(y, n, d) - y * np.log(mean) + (1 + y) * np.log1p(mean)

    def peak(self, y, n, d):
        return y * np.log(np.maximum(y, 1)) - (1 + y) * np.log1p(y)

    def distribution(self, mean, n, d):
        return stats.geom(1 / (1 + mean), -1)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_toy_expert_gets_its_number_of_domains(count):
    domain = np.minimum(np.array([0, 0, 0, 1, 1, 2])[GROUP % 6], count - 1)
    noise = 0.2 * np.random.default_rng(count).normal(size=len(X))
    rows = Rows(X, (np.sin(X[:, 0] + 2 * domain) + domain + noise)[:, None], GROUP)
    mixture = search(WaveLearner(rows, np.arange(1), Settings())).mixture
    assert mixture.n_domains == count
    assert len(set(zip(mixture.posterior(rows).domain, domain, strict=True))) == count


@pytest.mark.parametrize("count", [1, 2])
def test_a_toy_family_gets_its_number_of_domains(count, monkeypatch):
    monkeypatch.setitem(FAMILIES, "geometric", Geometric())
    domain = (GROUP % 3 == 0) * (count - 1)
    y = np.random.default_rng(count).geometric(1 / (1 + np.exp(1 + X[:, 0] / 2 + 3 * domain))) - 1.0
    rows = Rows(X, y[:, None], GROUP)
    mixture = penalised.fit(rows, np.arange(1), Settings(family="geometric")).mixture
    assert mixture.n_domains == count
    assert (mixture.posterior(rows).domain == domain).all()


def test_known_domains_keep_their_numbers_and_the_others_go_by_share_and_then_by_ties():
    rows, ties = np.array([1.0, 5, 9, 5]), np.array([0, 2, 0, 1])
    assert numbering(rows, ties, None).tolist() == [2, 3, 1, 0]
    assert numbering(rows, ties, np.array([-1, 2])).tolist() == [3, 1, 2, 0]
