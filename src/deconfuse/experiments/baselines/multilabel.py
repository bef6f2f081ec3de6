"""Classifiers with one score for each label, which answer with as many labels as there are domains.

All but SMiLE train one of OSL's networks towards a distribution over each row's labels.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import StandardScaler, normalize
from torch import Tensor

from deconfuse.core.devices import seeded
from deconfuse.core.rows import Floats
from deconfuse.experiments.description import Arrays, Fitted
from deconfuse.experiments.methods import Budget, as_chunk, as_rows, last_hidden
from deconfuse.experiments.splits import Part, Split
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.experts import Networks
from deconfuse.experts.networks.trainer import Trainer
from deconfuse.solvers import osl

# Guessed labels are used from these shares of the training on, and the graph is built anew at each. Earlier
# guesses are noise, which the network then confirms.
GUESSING = (0.4, 0.7)
# Neighbours are sought along this many principal axes, which keeps 60,000 rows to seconds.
GRAPH_AXES = 32
NEIGHBOURS = 30
# Labels spread over so many edges, and keep this share of their weight at each.
HOPS, CARRIED = 10, 0.8
# SMiLE: the pseudo-count of two labels' meeting, and the weights of the graph and of a ridge, for each row.
PSEUDO_COUNT, SMOOTHNESS, RIDGE = 0.5, 0.1, 0.1

# The weight (rows, classes) of each label on a step's rows.
Targets = Callable[[Trainer, Batch], Tensor]


def prob_con(split: Split, seed: int, budget: Budget) -> Fitted:
    """p(label | x), from the one label of each row."""
    return _of_network(split, _train(split, seed, budget, lambda trainer, step: step.y))


def full_labels(split: Split, seed: int, budget: Budget) -> Fitted:
    """Full-L: the oracle that is given every label of every row."""
    labels = np.eye(len(split.classes), dtype=np.float32)[split.train.truths].sum(axis=1)
    return _of_network(split, _train(split, seed, budget, lambda _, step: step.send(labels[step.index])))


def pseudo_label(split: Split, seed: int, budget: Budget) -> Fitted:
    """After Lee (2013): the network's own likeliest labels stand in for the missing ones."""

    def targets(trainer: Trainer, step: Batch) -> Tensor:
        if trainer.done < GUESSING[0]:
            return step.y
        return _completed(step.y, trainer.experts.forward(step.x)[0], len(split.tasks), trainer.done)

    return _of_network(split, _train(split, seed, budget, targets))


def label_propagation(split: Split, seed: int, budget: Budget) -> Fitted:
    """After Iscen et al. (2019): the missing labels come from neighbours in the network's hidden layer."""
    given, rounds = np.eye(len(split.classes), dtype=np.float32)[split.train.y], list[Floats]()

    def targets(trainer: Trainer, step: Batch) -> Tensor:
        if len(rounds) < sum(trainer.done >= share for share in GUESSING):
            edges, spread = _graph(last_hidden(trainer.at_rest(), split.train.x), seed), given
            for _ in range(HOPS):
                spread = given + CARRIED * (edges @ spread)
            rounds.append(spread)
        if not rounds:
            return step.y
        scores = step.send(rounds[-1][step.index])
        return _completed(step.y, scores, len(split.tasks), trainer.done)

    return _of_network(split, _train(split, seed, budget, targets))


def smile(split: Split, seed: int, budget: Budget) -> Fitted:
    """After Tan et al. (2017): a linear model of labels completed by their correlation, smooth on a graph.

    A linear model of pixels would stand no chance, so there it reads the hidden layer of ProbCon's network.
    """
    trunk = _train(split, seed, budget, lambda trainer, step: step.y) if split.train.x.ndim > 2 else None

    def features(part: Part) -> Floats:
        return part.x if trunk is None else last_hidden(trunk, part.x)

    scaler = StandardScaler()
    x = scaler.fit_transform(features(split.train))
    given = np.eye(len(split.classes), dtype=np.float32)[split.train.y]
    correlation = (given.T @ given + PSEUDO_COUNT) / (given.sum(axis=0)[:, None] + 2 * PSEUDO_COUNT)
    labels = normalize(np.maximum(given, given @ correlation), "l1")
    rough = x - _graph(x, seed) @ x
    gram = x.T @ (x + SMOOTHNESS * rough) + RIDGE * len(x) * np.eye(x.shape[1])
    slopes = np.linalg.solve(gram, x.T @ labels)
    return _ranking(split, lambda test: scaler.transform(features(test)) @ slopes + labels.mean(axis=0))


def _train(split: Split, seed: int, budget: Budget, targets: Targets) -> Networks:
    # One model has no use for groups, so a step takes as many single rows as it would take in episodes.
    train, training = split.train, budget.training
    if train.groups is not None and training.episodes_per_step:
        group_size = len(train.x) // (train.groups.max() + 1)
        training = replace(training, episodes_per_step=training.episodes_per_step * group_size)
    recipe = replace(budget, training=replace(training, anneal=0)).recipe(split, 1, seed)
    with seeded(seed, recipe.device):
        trainer = Trainer(as_rows(replace(train, groups=None)), recipe, None, osl.SCHEDULE)
        for step in trainer.steps():
            wanted = targets(trainer, step)
            trainer.train_on(
                replace(step, y=wanted / wanted.sum(dim=1, keepdim=True)), wanted.new_ones(len(wanted))
            )
    return trainer.trained()


def _completed(given: Tensor, scores: Tensor, n_labels: int, done: float) -> Tensor:
    """The given label, and the best of the others with a weight that rises to the same."""
    others = scores.masked_fill(given > 0, -torch.inf).topk(n_labels - 1).indices
    return given.scatter(1, others, (done - GUESSING[0]) / (1 - GUESSING[0]))


def _graph(x: Floats, seed: int) -> sparse.csr_array:
    """(rows, rows) edges between near rows, over the root of both ends' degrees."""
    axes = PCA(min(GRAPH_AXES, *x.shape), random_state=seed).fit_transform(x)
    near = kneighbors_graph(normalize(axes), min(NEIGHBOURS, len(x) - 1)).astype(np.float32)
    return sparse.csr_array(sparse.eye(len(x), dtype=np.float32) - laplacian(near + near.T, normed=True))


def _of_network(split: Split, network: Networks) -> Fitted:
    return _ranking(split, lambda test: network.outputs(as_chunk(test))[0].T)


def _ranking(split: Split, score: Callable[[Part], Floats]) -> Fitted:
    def answer(test: Part) -> Arrays:
        scores = score(test).astype(np.float32)
        return {"answers": np.argsort(-scores, axis=1)[:, : len(split.tasks)], "scores": scores}

    return Fitted(answer)
