"""Classifiers, networks and scikit-learn experts along time, by their own search without an order.

A classifier's search takes blocks of consecutive rows as its groups, and then the spells that the chain
finds. A regressor takes its rows' domains as known from smooth experts, whose verdict allows for correlated
noise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import drawn
from deconfuse.core.settings import Settings
from deconfuse.core.timelines import block_numbers, gaps, time_order, timeline, unit_of, usual_step
from deconfuse.experts.chain.markov import FIRST_STAY, Chain, Lattice
from deconfuse.experts.irls.fitter import CLEAR
from deconfuse.experts.mixture import Mixture, Solution, constant_gate
from deconfuse.search.sequences.em import moves_cost

# Blocks of this many times: enough labels to tell a rule by, and mostly pure where spells last 50.
BLOCK = 16
# With the experts frozen, EM stops at this change of log-likelihood per row, or after this many steps.
TOLERANCE, STEPS = 1e-6, 50

# The experts' own search, on rows without an order.
Unordered = Callable[[Settings, Rows], Solution]


def fit_labels(rows: Rows, settings: Settings, unordered: Unordered) -> Solution:
    rows, line = _sorted(rows)
    settings, waits, step = replace(settings, random_effects=None), gaps(line), usual_step(line)
    found = independent = unordered(settings, rows)
    if independent.interrupted or max(settings.allowed(0)) == 1:
        return independent

    def in_blocks(settings: Settings, *labels: Ints | None) -> Solution:
        breaks = np.any([np.diff(own, prepend=own[0]) for own in labels if own is not None], axis=0)
        group = block_numbers(np.where(breaks, np.nan, waits), BLOCK, BLOCK * step)
        return unordered(replace(settings, gate="constant"), replace(rows, group=group))

    blocks = in_blocks(settings, rows.known)
    chained, gain, proba = with_chain(independent.mixture, line)
    if (count := blocks.mixture.n_domains) >= max(independent.mixture.n_domains, 2):
        guide, block_gain, block_proba = with_chain(blocks.mixture, line)
        if block_gain > CLEAR and not blocks.interrupted:
            # Blocks that straddle a switch blur the experts, or pass for a domain. So whole spells follow.
            fewer = tuple(k for k in settings.allowed(0) if k <= count) if count > 2 else (count,)
            again = in_blocks(replace(settings, n_domains=fewer), rows.known, block_proba.argmax(axis=0))
            guide, block_gain, block_proba = with_chain(again.mixture, line)
            same = guide.n_domains == count  # the first verdict is the fairer, since the fit chose the spells
            blocks = replace(again, selection=blocks.selection, runner_up=blocks.runner_up) if same else again
        if block_gain > max(gain, CLEAR):
            found, chained, gain, proba = blocks, guide, block_gain, block_proba
    if gain <= CLEAR:
        return independent
    found = replace(found, mixture=chained)
    return (
        found if rows.known is not None else found.numbered(np.argsort(-proba @ line.weight, kind="stable"))
    )


def fit_numbers(rows: Rows, settings: Settings, unordered: Unordered, guide: Solution) -> Solution:
    rows, line = _sorted(rows)
    if not guide.uninterrupted().mixture.persistent:
        return unordered(settings, rows)
    settings = replace(settings, n_domains=(guide.mixture.n_domains,), gate="constant")
    uniforms = np.random.default_rng(settings.seed).random(len(line))
    found = unordered(settings, replace(rows, known=drawn(guide.mixture.lattice(line).smoothed, uniforms)))
    verdict: dict[str, Any] = {"selection": guide.selection, "duplicates": guide.duplicates}
    return replace(found, mixture=with_chain(found.mixture, line)[0], **verdict)


def with_chain(mixture: Mixture[Any], line: Chunk) -> tuple[Mixture[Any], float, Floats]:
    """The same experts under a chain, the log evidence that this gains, and the responsibilities."""
    parts = [
        (mixture.experts.evaluate(part).log_likelihood, mixture.log_prior(part)[0]) for part in line.split()
    ]
    scores = np.concatenate([own for own, _ in parts], axis=1)
    independent = np.concatenate([np.logaddexp.reduce(own + prior) for own, prior in parts]) @ line.weight
    size, log_likelihood = len(scores), -np.inf
    chain = Chain.staying(usual_step(line), np.full(size, 1 / size), FIRST_STAY)
    for _ in range(STEPS):
        lattice, before = Lattice(chain, line, scores, None), log_likelihood
        log_likelihood = lattice.log_likelihood.sum()
        shares = lattice.smoothed @ line.weight / line.weight.sum()
        chain = chain.refitted(counts := lattice.counts(), shares)
        if log_likelihood - before < TOLERANCE * len(line):
            break
    gain = log_likelihood - independent - moves_cost(counts) + 0.5 * (size - 1) * np.log(len(line))
    return replace(mixture, gate=constant_gate(shares + 1e-9), chain=chain), float(gain), lattice.smoothed


def _sorted(rows: Rows) -> tuple[Rows, Chunk]:
    """In time order: as rows that stand alone, and as a timeline."""
    rows = rows.take(np.arange(len(rows.x))[time_order(rows)])
    return replace(rows, group=None, order=None), timeline(rows, slice(None), unit_of(rows))
