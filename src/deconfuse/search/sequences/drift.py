"""The alternative to two overlapping domains: one function that drifts between them and beyond."""

from dataclasses import replace

import numpy as np
from scipy.special import comb

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.chain.markov import Chain, Lattice
from deconfuse.experts.irls.em import Run
from deconfuse.experts.penalised.experts import design

# The drift is a Gaussian autoregression, discretised on this many points.
POINTS = 7
# The drift is tried with these multiples of the switching model's variance and rate. Two domains that were
# fitted to a drift have about two thirds of its variance.
TRIED = ((1.0, 1.0), (1.5, 1.0), (1.5, 0.5))
# More rows would not change the answer.
ENOUGH_ROWS = 4000


def switching_gain(run: Run, line: Chunk, a: int, b: int) -> float:
    """The log-likelihood by which switches between two experts beat a drift, with one noise for both."""
    chain, both = run.mixture.chain, [a, b]
    assert chain is not None
    own = replace(line.take(np.flatnonzero(run.proba[0, both].sum(axis=0) > 0.5)[:ENOUGH_ROWS]), known=None)
    if not len(own):
        return 0.0
    experts = run.mixture.experts
    low, high = experts.mean.at(design(experts.mean, own))[0, both]
    noise = run.mixture.domains([both[int(run.rows[0, both].argmax())]]).experts

    def log_likelihood(places: Floats, moves: Floats, first: Floats) -> float:
        raw = (low + places[:, None, None] * (high - low)).astype(own.dtype)
        scores = noise.at(own, raw[None], None).log_likelihood[0].sum(axis=1)
        return float(Lattice(Chain(chain.step, moves, first), own, scores, None).log_likelihood.sum())

    shares = run.rows[0, both] / run.rows[0, both].sum()
    rate = min(2 - chain.transitions.diagonal()[both].sum(), 1)
    switching = log_likelihood(
        np.arange(2.0), Chain.staying(chain.step, shares, 1 - rate).transitions, shares
    )
    standard = np.linspace(-1, 1, POINTS) * np.sqrt(POINTS - 1)
    drifts = (
        log_likelihood(
            shares[1] + standard * np.sqrt(wider * shares.prod()), *_autoregression(1 - faster * rate)
        )
        for wider, faster in TRIED
    )
    return switching - max(drifts)


def _autoregression(correlation: float) -> tuple[Floats, Floats]:
    """Rouwenhorst's chain, and its shares: the number of heads among coins that each keep their side."""
    keep, coins = (1 + correlation) / 2, POINTS - 1

    def heads(count: int, chance: float) -> Floats:
        some = np.arange(count + 1)
        return comb(count, some) * chance**some * (1 - chance) ** (count - some)

    moves = [np.convolve(heads(now, keep), heads(coins - now, 1 - keep)) for now in range(POINTS)]
    return np.array(moves), heads(coins, 0.5)
