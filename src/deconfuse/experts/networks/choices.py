"""A network for each domain that scores options: a mixture of reward models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import device_for, seeded, send
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.choices.experts import Scorers, softmax_within
from deconfuse.experts.choices.likelihood import Comparisons, groups_of, items_of
from deconfuse.experts.membership import bayes
from deconfuse.experts.networks.blueprint import Blueprint, default_widths
from deconfuse.experts.networks.coding import Coding
from deconfuse.experts.networks.experts import Networks
from deconfuse.experts.networks.optimiser import Optimiser
from deconfuse.experts.networks.stack import Stack
from deconfuse.experts.protocol import Description
from deconfuse.training import Recipe

# Training stops once this many epochs in a row have not predicted this share of the items, held out, better.
PATIENCE, HELD_OUT = 8, 0.15
EPOCHS, BATCH_ITEMS = 200, 64
# A choice tells about one bit, so a network that learns fast learns the noise. Wide inputs learn faster.
RATE, RATE_WIDTH = 0.01, 8


@dataclass(frozen=True, eq=False)
class ChoiceNetworks(Scorers):
    networks: Networks
    inputs: list[int]  # the encoded columns in which the options of an item differ

    def scores(self, chunk: Chunk) -> tuple[Floats, Floats]:
        return self.networks.outputs(chunk)[:, 0].T, np.empty((len(chunk), 0))

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        return replace(self, networks=self.networks.map(change))

    def describe(self) -> Description:
        count = self.networks.weights.shape[1]
        return Description(["network"] * count, [self.inputs] * count)

    def state(self) -> dict[str, Any]:
        return self.networks.state() | {"inputs": self.inputs}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Networks.from_state(state), state["inputs"])


class Trained(NamedTuple):
    experts: ChoiceNetworks
    epochs: int
    converged: bool


def train(
    data: Chunk, members: Floats, log_prior: Floats, recipe: Recipe, report: Callable[[float], None]
) -> Trained:
    """EM from these responsibilities (domains, groups), with an epoch for each M-step."""
    coding, rng, training = Coding.fit(data, recipe), np.random.default_rng(recipe.seed), recipe.training
    shape = tuple(coding.inputs(data.x[:1]).shape[1:])
    hidden = default_widths(shape, True, False) if training.hidden is None else training.hidden
    blueprint, pairs = Blueprint(shape, 1, hidden, recipe.factory), Comparisons.of(data)
    inputs = np.flatnonzero(pairs.diffs(data.x).any(axis=0)).tolist()
    options, group = _options(pairs), groups_of(data)[pairs.answers]
    order, copies = rng.permutation(len(options)), data.copies[pairs.answers]
    held, kept = np.split(order, [max(int(HELD_OUT * len(order)), 1)])
    rate = training.learning_rate or RATE * min(1, (RATE_WIDTH / data.x.shape[1]) ** 0.5)
    with seeded(recipe.seed, recipe.device):
        stack = Stack.new(blueprint, len(members))
        device = device_for(recipe.device, shape, stack.weights.numel())
        optimiser, epochs = Optimiser(stack.to(device), training), int(recipe.epochs or EPOCHS)
        best, best_epoch, experts = -np.inf, 0, None
        for epoch in range(epochs):
            report(epoch / epochs)
            for batch in np.array_split(rng.permutation(kept), -(-len(kept) // BATCH_ITEMS) or 1):
                weight = members[:, group[batch]] * copies[batch] / copies[batch].sum()
                _step(optimiser, coding.inputs, data.x, options[batch], weight, rate)
            now = ChoiceNetworks(_frozen(optimiser.stack, blueprint, coding, recipe.device), inputs)
            proba = softmax_within(now.scores(replace(data))[0], items_of(data))[pairs.answers].clip(1e-300)
            # Judged under the responsibilities that it learned from, which held-out items have not moved.
            score = copies[held] @ np.log((members[:, group[held]].T * proba[held]).sum(axis=1))
            if score > best or experts is None:
                best, best_epoch, experts = score, epoch, now
            elif epoch - best_epoch >= PATIENCE:
                break
            if epoch >= PATIENCE:  # until then the networks know less than the lines that they follow
                members = bayes((pairs.by_group(np.log(proba)).T + log_prior)[None], data)[0][0]
    assert experts is not None
    return Trained(experts, epoch + 1, epoch + 1 < epochs)


def _options(pairs: Comparisons) -> Ints:
    """(items, most options): their rows, the chosen one first, and then -1."""
    order = np.argsort(pairs.item, kind="stable")
    item = pairs.item[order]
    place = 1 + np.arange(len(item)) - np.searchsorted(item, item)
    options = np.full((len(pairs.answers), place.max(initial=0) + 1), -1)
    options[:, 0], options[item, place] = pairs.answers, pairs.rejected[order]
    return options


def _step(
    optimiser: Optimiser, encode: Callable[..., Tensor], x: Floats, options: Ints, weight: Floats, rate: float
) -> None:
    device, there = optimiser.stack.weights.device, options >= 0
    item, places = np.nonzero(there)[0], send(np.cumsum(there).reshape(there.shape) - 1, device).long()
    absent, of_rows = send(~there, device).bool(), send(item, device).long()

    def loss(outputs: Tensor) -> Tensor:
        """Each item's loss, spread over its rows."""
        scores = outputs[..., 0][:, places].masked_fill(absent, -torch.inf)
        return (-scores.log_softmax(dim=-1)[..., 0] / (~absent).sum(dim=1))[:, of_rows]

    optimiser.learn(encode(x[options[there]], device), loss, send(weight[:, item], device), rate)


def _frozen(stack: Stack, blueprint: Blueprint, coding: Coding, device: str) -> Networks:
    def copy(tensor: Tensor) -> np.ndarray:
        return tensor.detach().cpu().numpy()[None].copy()

    return Networks(
        blueprint, coding, copy(stack.weights), {n: copy(t) for n, t in stack.fixed.items()}, device
    )
