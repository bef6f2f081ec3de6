"""Meta-learners for the curves. They train on episodes of 2 support and 2 query rows.

They cannot find domains, so afterwards each is told some rows of each domain, and adapts to those.
Networks this small are slower on a GPU, so they stay on the processor.
"""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from deconfuse.core.devices import seeded
from deconfuse.experiments.description import Arrays, Fitted
from deconfuse.experiments.splits import Part, Split
from deconfuse.experts.networks.blueprint import REGRESSION_WIDTHS, Blueprint, mlp
from deconfuse.experts.networks.optimiser import Optimiser
from deconfuse.experts.networks.stack import Stack
from deconfuse.training import Training

Weights = dict[str, Tensor]

# From appendix D.3.1 of the OSL paper.
SUPPORT, EPISODE_ROWS, LABELLED_ROWS = 2, 4, 100
INNER_RATE, INNER_STEPS, ADAPTING_STEPS = 0.015, 2, 50
MODULES, MODULE_WIDTHS, MODULE_RATE = 5, (16, 16), 0.003
# Ours. With the published outer rate of 0.05, MAML had ten times the error.
OUTER_RATE = 0.005
STEP_EPISODES = 25
# The squared error that makes a choice of modules e times less likely, at the first step and at the last.
TEMPERATURES = (3.0, 0.01)


def maml(split: Split, seed: int, steps: int) -> Fitted:
    """Finn et al. (2017), with second derivatives: first weights from which a few steps fit an episode."""

    def loss(weights: Weights, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.mse_loss(functional_call(net, weights, x), y)

    def adapted(weights: Weights, x: Tensor, y: Tensor, n_steps: int) -> Weights:
        for _ in range(n_steps):
            slopes = grad(loss)(weights, x, y)
            weights = {name: weight - INNER_RATE * slopes[name] for name, weight in weights.items()}
        return weights

    def query_loss(x: Tensor, y: Tensor) -> Tensor:
        return loss(adapted(first, x[:SUPPORT], y[:SUPPORT], INNER_STEPS), x[SUPPORT:], y[SUPPORT:])

    with seeded(seed, "cpu"):
        net = mlp([1, *REGRESSION_WIDTHS, 1])
        first: Weights = dict(net.named_parameters())
        optimiser = torch.optim.Adam(net.parameters(), OUTER_RATE)
        for _ in range(steps):
            optimiser.zero_grad()
            vmap(query_loss)(*_episodes(split.train)).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1)  # an inner step that overshoots would throw it off
            optimiser.step()
    with torch.no_grad():
        each = [adapted(first, x, y, ADAPTING_STEPS) for x, y in _labelled_rows(split)]

    def answer(test: Part) -> Arrays:
        return {"answers": np.hstack([functional_call(net, own, _column(test.x)).detach() for own in each])}

    return Fitted(answer)


def modular(split: Split, seed: int, steps: int) -> Fitted:
    """After Alet et al. (2018): support rows choose a sum of two modules, which the query rows train.

    There are few enough pairs to try them all, where the original takes one step of a random walk.
    """
    pairs = torch.tensor(list(combinations_with_replacement(range(MODULES), 2)))
    counts = nn.functional.one_hot(pairs).sum(dim=1).float()  # (pairs, modules)

    def sums(x: Tensor) -> Tensor:
        return counts @ modules.forward(x)[..., 0]

    with seeded(seed, "cpu"):
        modules = Optimiser(Stack.new(Blueprint((1,), 1, MODULE_WIDTHS), MODULES), Training())
        for temperature in np.geomspace(*TEMPERATURES, steps):
            x, y = (part.reshape(-1, 1) for part in _episodes(split.train))
            errors = (sums(x) - y.T).square().reshape(len(pairs), -1, EPISODE_ROWS)
            support = errors[..., :SUPPORT].mean(dim=2).T
            chosen = torch.multinomial((-support / temperature).softmax(dim=1), 1)[:, 0]
            used = counts[chosen].repeat_interleave(EPISODE_ROWS, dim=0).T[..., None]
            query = (torch.arange(EPISODE_ROWS) >= SUPPORT).tile(MODULES, STEP_EPISODES) / len(x)
            modules.learn(x, partial(_error_of_sum, used, y), query, MODULE_RATE)

    best = [int((sums(x) - y.T).square().sum(dim=1).argmin()) for x, y in _labelled_rows(split)]
    return Fitted(lambda test: {"answers": sums(_column(test.x))[best].T.numpy()})


def _error_of_sum(used: Tensor, y: Tensor, outputs: Tensor) -> Tensor:
    return ((used * outputs).sum(dim=0) - y).square().T


def _column(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).reshape(-1, 1)


def _episodes(train: Part) -> tuple[Tensor, Tensor]:
    """x and y (episodes, rows, 1) of a random batch, with each episode's rows in a new order."""
    starts = EPISODE_ROWS * torch.randint(len(train.x) // EPISODE_ROWS, (STEP_EPISODES, 1))
    rows = starts + torch.rand(STEP_EPISODES, EPISODE_ROWS).argsort()
    return _column(train.x)[rows], _column(train.y)[rows]


def _labelled_rows(split: Split) -> list[tuple[Tensor, Tensor]]:
    train = split.train
    rows = [np.flatnonzero(train.domains == k)[:LABELLED_ROWS] for k in range(len(split.tasks))]
    return [(_column(train.x[own]), _column(train.y[own])) for own in rows]
