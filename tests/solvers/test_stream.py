import pickle
from dataclasses import replace

import numpy as np
import pytest

from deconfuse import MixtureRegressor, load
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Rows
from deconfuse.core.settings import Settings
from deconfuse.experts.mixture import Mixture
from deconfuse.search.penalised import learner
from deconfuse.solvers import stream
from deconfuse.solvers.stream.alarm import onset

LINES = Settings(expert="linear", family="gaussian")


def curves(t):
    return np.array([np.sin(2 * t), 1.5 * t + 1, 0.3 * t * t - 3, 3 - t * t])


def lines(t):
    return np.array([t, 3 - t, 0.5 * t - 3, 6 + 2 * t])


def draw(rng, n, among=3, functions=curves, size=3, top=2.0, noise=None):
    group, t = np.arange(n) // size, rng.uniform(-2, top, n)
    mean = functions(t)[rng.choice(among, n)[group], np.arange(n)]
    y = mean + 0.1 * rng.normal(size=n) if noise is None else noise(mean)
    return Rows(t[:, None], y[:, None].astype(float), group if size > 1 else None)


def started(rows, settings):
    return stream.begin(rows, learner.fit(rows, np.arange(1), settings), settings)


def errors(flow, functions=curves):
    """(functions, domains)"""
    t = np.linspace(-2, 2, 101)
    return ((functions(t)[..., None] - flow.solution.mixture.predict_all(t[:, None])[..., 0]) ** 2).mean(
        axis=1
    )


@pytest.mark.parametrize("resumed", [False, True])
def test_a_fourth_function_opens_soon_and_spares_a_precise_fit(resumed):
    rng = np.random.default_rng(0)
    flow = started(draw(rng, 9000), Settings())
    before = errors(flow)[:3]
    if resumed:
        saved = Mixture.from_state(flow.solution.mixture.state())
        flow = stream.resume(saved, np.full(3, 1 / 3), 9000, Settings())
    for _ in range(4):
        flow = flow.update(draw(rng, 120, among=4))
    after = errors(flow)
    assert after.argmin(axis=1).tolist() == [*before.argmin(axis=1), 3]
    assert after[:3].min(axis=1).sum() < 1.3 * before.min(axis=1).sum()
    assert after[3, 3] < 0.005


@pytest.mark.parametrize("kind", ["outliers", "skewed"])
def test_awkward_noise_opens_nothing(kind):
    rng = np.random.default_rng(1)

    def noise(mean):
        if kind == "skewed":
            return mean + rng.exponential(0.15, len(mean))
        return mean + rng.normal(size=len(mean)) * np.where(rng.random(len(mean)) < 0.04, 5, 0.1)

    flow = started(draw(rng, 400, noise=noise), Settings())
    for _ in range(6):
        flow = flow.update(draw(rng, 200, noise=noise))
    assert flow.solution.mixture.n_domains == 3


def test_a_small_and_narrow_start_is_outgrown():
    rng = np.random.default_rng(2)
    flow = started(draw(rng, 15, top=0), Settings())
    for top in (0, 1, 2, 2):
        flow = flow.update(draw(rng, 200, top=top))
    assert flow.solution.mixture.n_domains == 3
    assert errors(flow)[:3].min(axis=1).max() < 0.005


def test_memory_is_bounded_and_an_absent_domain_is_kept():
    rng = np.random.default_rng(3)
    flow, sizes = started(draw(rng, 600, functions=lines), LINES), []
    numbers = errors(flow, lines)[:3].argmin(axis=1)
    for _ in range(4):
        flow = flow.update(draw(rng, 5000, [1, 2], lines))
        sizes.append(len(pickle.dumps(flow)))
    assert max(sizes) < 1.05 * sizes[0]
    assert errors(flow, lines)[range(3), numbers].max() < 1e-3
    shares = flow.solution.mixture.gate_proba(np.zeros((1, 1)))[0, numbers]
    assert shares == pytest.approx([0.01, 0.495, 0.495], abs=0.015)


def test_lines_and_their_errors_match_one_fit_to_all_rows():
    rows = draw(np.random.default_rng(4), 8000, functions=lines, size=1)
    flow = started(Rows(rows.x[:200], rows.y[:200]), LINES).update(Rows(rows.x[200:], rows.y[200:]))
    ours, batch = flow.solution.mixture, learner.fit(rows, np.arange(1), LINES).mixture
    ours, batch = (
        m.intervals(np.array([[-2.0], [2.0]]), 0.95)[:, np.argsort(m.lines()[0][:, 0])] for m in (ours, batch)
    )
    assert ours.mean(axis=-1) == pytest.approx(batch.mean(axis=-1), abs=0.002)
    assert np.diff(ours) == pytest.approx(np.diff(batch), rel=0.1)


def test_counts_come_one_row_at_a_time_after_resuming():
    rng, settings = np.random.default_rng(5), Settings(expert="linear", family="poisson")

    def counts(n, among):
        return draw(
            rng, n, among, lambda t: np.exp([1 + t / 4, 3.5 - t / 4, 5 + 0 * t]), 1, noise=rng.poisson
        )

    mixture = learner.fit(counts(300, 2), np.arange(1), settings).mixture
    first = flow = stream.resume(mixture, np.full(2, 0.5), 300, settings)
    for _ in range(200):
        flow = flow.update(counts(1, 3))
    assert (first.solution.mixture.n_domains, flow.solution.mixture.n_domains) == (2, 3)
    assert flow.solution.mixture.predict_all(np.zeros((1, 1)))[0, 2, 0] == pytest.approx(np.exp(5), rel=0.05)


def test_a_given_number_of_domains_stays():
    rng = np.random.default_rng(6)
    flow = started(draw(rng, 300, functions=lines), replace(LINES, n_domains=(3,)))
    assert flow.update(draw(rng, 600, 4, lines)).solution.mixture.n_domains == 3


def test_a_known_domain_must_exist():
    rows = draw(np.random.default_rng(7), 90, functions=lines)
    with pytest.raises(InputError, match="no domain 5 yet"):
        started(rows, LINES).update(replace(rows, known=np.full(90, 5)))


def test_the_alarm_dates_a_change_and_is_otherwise_quiet():
    rng = np.random.default_rng(8)
    earlier, later = rng.normal(size=(2, 500))
    assert onset(earlier, later) is None
    later[400::3] -= 10
    assert onset(earlier, later) == pytest.approx(400, abs=15)


def test_partial_fit_goes_on_from_a_saved_file(tmp_path):
    rng, model = np.random.default_rng(9), MixtureRegressor(expert="linear")
    for among in (3, 3, 4):
        rows = draw(rng, 300, among, lines)
        model.partial_fit(rows.x, rows.y[:, 0], groups=rows.group).save(tmp_path / "model.safetensors")
        model = load(tmp_path / "model.safetensors")
        assert model.n_domains_ == among
    assert model.predict([[1.0]], domain=3) == pytest.approx([8], abs=0.1)
