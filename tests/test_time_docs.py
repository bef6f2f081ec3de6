"""The pages on time."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter


def test_the_guide_finds_two_domains_that_persist(follow):
    names = follow("docs/time.md")
    assert names["model"].transitions_.diagonal() == pytest.approx([0.98, 0.98], abs=0.03)
    assert names["monitor"].n_domains_ == 2


def test_the_tutorial_finds_the_stops_and_forecasts_that_one_goes_on(follow, tmp_path):
    rng, t = np.random.default_rng(0), np.arange(1000)
    wind = 11 + 3 * lfilter([0.44], [1, -0.9], rng.normal(size=1000))
    running = 3600 / (1 + np.exp(8 - wind)) + 15 * rng.normal(size=1000)
    power = np.select([t % 200 > 160, (t // 200 == 2) & (running > 3100)], [0, 3000], running)
    times = pd.date_range("2018-03-03", periods=1000, freq="10min").strftime("%d %m %Y %H:%M")
    log = {"Date/Time": times, "Power": power + 0.1 * rng.normal(size=1000), "Wind": wind}
    pd.DataFrame(log).to_csv(tmp_path / "T1.csv", index=False)
    names = follow("docs/tutorials/turbine.md", {"--out run": "--out run --no-report"})
    assert names["model"].n_domains_ == 3
    assert names["model"].summary().domains[1].shape == "constant"
    assert (names["domain"] == 1).sum() == (t % 200 > 160).sum()
    assert names["forecast"] == pytest.approx([0], abs=1)
