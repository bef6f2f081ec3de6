from itertools import product

import numpy as np
import pytest

from deconfuse.core.rows import Rows
from deconfuse.core.timelines import timeline
from deconfuse.experts.chain.markov import Chain, Lattice

MOVES = np.array([[0.8, 0.15, 0.05], [0.1, 0.6, 0.3], [0.25, 0.05, 0.7]])
FIRST = np.array([0.5, 0.2, 0.3])


def line(time, group=None):
    return timeline(
        Rows(np.empty((len(time), 0)), np.zeros((len(time), 1)), group, order=np.array(time, float))
    )


@pytest.mark.parametrize("n", [1, 2, 5, 7])
def test_the_scan_equals_a_sum_over_all_paths_with_ties_gaps_and_two_sequences(n):
    time, group = [0, 1, 1, 4, 5, 2, 4][:n], np.array([0, 0, 0, 0, 0, 1, 1][:n])
    fresh, staying = np.random.default_rng(n).normal(size=(2, 3, n))
    lattice = Lattice(Chain(1.0, MOVES, FIRST), line(time, group), fresh, staying)
    expected = np.zeros((3, n))
    for path in product(range(3), repeat=n):
        chance = 1.0
        for t, state in enumerate(path):
            if t == 0 or group[t] != group[t - 1]:
                chance *= FIRST[state] * np.exp(fresh[state, t])
            else:
                move = np.linalg.matrix_power(MOVES, time[t] - time[t - 1])[path[t - 1], state]
                chance *= move * np.exp((staying if path[t - 1] == state else fresh)[state, t])
        expected[path, range(n)] += chance
    assert lattice.log_likelihood.sum() == pytest.approx(np.log(expected[:, 0].sum()))
    assert lattice.smoothed == pytest.approx(expected / expected.sum(axis=0))


def test_the_transitions_of_one_step_are_recovered_from_uneven_steps():
    rng, states = np.random.default_rng(0), [0]
    for lot in rng.random(30_000):
        states.append(int(MOVES[states[-1]].cumsum().searchsorted(lot)))
    time = np.flatnonzero(rng.random(len(states)) < 0.4)
    scores, rows = np.where(np.arange(3)[:, None] == np.array(states)[time], 0.0, -50), line(time)
    chain = Chain.staying(1.0, FIRST, 0.9)
    for _ in range(25):
        chain = chain.refitted(Lattice(chain, rows, scores, None).counts(), FIRST)
    assert chain.transitions == pytest.approx(MOVES, abs=0.025)


def test_scores_far_beyond_the_range_of_a_double_do_not_underflow():
    states = np.arange(3000) // 7 % 3
    scores = np.where(np.arange(3)[:, None] == states, -1e4, -1e6)
    lattice = Lattice(Chain(1.0, MOVES, FIRST), line(np.arange(3000)), scores, None)
    assert (lattice.smoothed.argmax(axis=0) == states).all()
    assert np.isfinite(lattice.log_likelihood).all()
