"""Trained networks as experts. They are kept as NumPy arrays, so a model is the same on every device."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import device_for, is_present, seeded
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.networks.blueprint import Blueprint
from deconfuse.experts.networks.coding import Coding
from deconfuse.experts.networks.stack import Stack
from deconfuse.experts.protocol import Description, Noise, Scores, codes_of

# The logit of a label that is not a task's own: its probability is 0, and its loss is finite.
FOREIGN = -1e6
# The share of targets that may be anything at all, so that one wrong one does not overrule a whole group.
STRAY = 1e-4


@dataclass(frozen=True, eq=False)
class Networks:
    """A trained stack, as NumPy arrays."""

    blueprint: Blueprint
    coding: Coding
    weights: Floats  # (starts, networks, trainable numbers)
    fixed: dict[str, np.ndarray]  # (starts, networks, ...)
    device: str = "auto"  # not saved

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        fixed = {name: change(array) for name, array in self.fixed.items()}
        return replace(self, weights=change(self.weights), fixed=fixed)

    def outputs(self, chunk: Chunk) -> Floats:
        """(networks, outputs, rows) of the first start."""
        if not len(chunk):
            return np.empty((self.weights.shape[1], self.blueprint.n_outputs, 0))

        def run() -> Floats:
            stack = self._stack
            # Chunks run in threads, and a module that is not dense holds a network's weights while it runs.
            stack = stack if stack.is_dense else replace(stack, template=deepcopy(stack.template))
            device = device_for(self.device, self.blueprint.shape, stack.weights.numel())
            return self.coding.in_passes(stack.to(device), chunk.x, lambda outputs, rows: outputs)

        return chunk.remember(self, run).swapaxes(1, 2)

    def state(self) -> dict[str, Any]:
        blueprint = {name: value for name, value in vars(self.blueprint).items() if name != "factory"}
        return {
            "blueprint": blueprint,
            "coding": vars(self.coding),
            "weights": self.weights,
            "fixed": self.fixed,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """`state` may also hold the `factory` and the `device`, which are not saved."""
        blueprint = Blueprint(**state["blueprint"], factory=state.get("factory"))
        coding, device = Coding(**state["coding"]), state.get("device", "auto")
        networks = cls(blueprint, coding, state["weights"], state["fixed"], device)
        networks._stack  # noqa: B018 - a module of another shape is refused now, and not at the first prediction
        return networks

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_stack"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle may be opened on a machine that lacks the device."""
        vars(self).update(state if is_present(state["device"]) else state | {"device": "auto"})

    @cached_property
    def _stack(self) -> Stack:
        with seeded(0, "cpu"):
            blank = Stack.new(self.blueprint, 1)
        fixed = {name: torch.tensor(array[0]) for name, array in self.fixed.items()}
        stack = replace(blank, weights=torch.tensor(self.weights[0]), fixed=fixed)
        if _sizes(stack) != _sizes(blank):
            raise InputError(
                "The module from expert differs from the saved one. Give the factory used in fit."
            )
        return stack


@dataclass(frozen=True, eq=False)
class NetworkExperts:
    """One network for each domain, with Gaussian noise around a regressor's answer.

    With `heads`, a classifier's tasks share one network, and each has a softmax over some of its outputs.
    """

    networks: Networks
    spread: Floats  # (starts, domains, outputs) in the units of y; classifiers have no outputs here
    uses: np.ndarray  # (starts, domains, classes) the labels of each domain; regressors have no classes
    heads: Ints | None = None  # (starts, domains, classes) the output for each label that a domain uses

    @classmethod
    def of(cls, networks: Networks) -> Self:
        """One network for each domain, whose noise or labels are yet to be measured."""
        nothing = np.empty((*networks.weights.shape[:2], 0))
        return cls(networks, nothing, nothing.astype(bool))

    def map(self, change: Callable[[np.ndarray], np.ndarray], shared: bool) -> Self:
        if self.heads is not None:
            return type(self)(self.networks, change(self.spread), change(self.uses), change(self.heads))
        return type(self)(self.networks.map(change), change(self.spread), change(self.uses))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        coding = self.networks.coding
        if coding.n_classes is None:
            return (coding.y_center + coding.y_unit * self.networks.outputs(chunk))[None]
        return np.exp(self._log_proba(chunk))[None]

    def losses(self, chunk: Chunk) -> Floats:
        """(domains, rows): the squared error or the cross-entropy."""
        if self.networks.coding.n_classes is None:
            return ((chunk.y - self.predict(chunk)[0]) ** 2).mean(axis=1)
        return -self._log_proba(chunk)[:, chunk.y[0].astype(int), np.arange(len(chunk))]

    def evaluate(self, chunk: Chunk) -> Scores:
        coding = self.networks.coding
        if (n_classes := coding.n_classes) is not None:
            losses = self.losses(chunk)
            return Scores(chunk.total(or_stray(-losses, -np.log(n_classes))), losses, by_group=True)
        spread = self.spread[0, ..., None]
        fall = 0.5 * ((chunk.y - self.predict(chunk)[0]) / spread) ** 2
        log_density = -(fall + np.log(np.sqrt(2 * np.pi) * spread)).sum(axis=1)
        cauchy = -np.log(np.pi * coding.y_unit * (1 + ((chunk.y - coding.y_center) / coding.y_unit) ** 2))
        return Scores(chunk.total(or_stray(log_density, cauchy.sum(axis=0))), fall.max(axis=1))

    def lines(self) -> tuple[Floats, Floats]:
        """Of networks without hidden layers: intercepts (domains, outputs) and slopes (..., columns)."""
        coding, weights = self.networks.coding, self.networks.weights[0].astype(float)
        matrix, bias = np.split(weights * coding.y_unit, [-coding.n_outputs], axis=1)
        slopes = matrix.reshape(*bias.shape, -1) / coding.x_unit
        return bias + coding.y_center[:, 0] - slopes @ coding.x_center, slopes

    def describe(self) -> Description:
        blueprint, k = self.networks.blueprint, self.spread.shape[1]
        shape = "network" if blueprint.hidden or blueprint.factory else "line"
        inputs = list(range(blueprint.shape[0] if len(blueprint.shape) == 1 else 1))
        if self.networks.coding.n_classes is not None:
            return Description([shape] * k, [inputs] * k, codes_of(self.uses[0]))
        return Description([shape] * k, [inputs] * k, noise=Noise(self.spread[0].tolist()))

    def state(self) -> dict[str, Any]:
        return {**self.networks.state(), "spread": self.spread, "uses": self.uses, "heads": self.heads}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(Networks.from_state(state), state["spread"], state["uses"], state.get("heads"))

    def _log_proba(self, chunk: Chunk) -> Floats:
        """(domains, classes, rows)"""
        logits = self.networks.outputs(chunk)
        if self.heads is not None:
            logits = np.where(self.uses[0, ..., None], logits[0, self.heads[0]], FOREIGN)
        return log_softmax(logits)


def or_stray(log_density: Floats, log_background: Floats | float) -> Floats:
    return np.logaddexp(log_density + np.log1p(-STRAY), log_background + np.log(STRAY))


def log_softmax(logits: Floats) -> Floats:
    """Along axis 1."""
    logits = logits - logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _sizes(stack: Stack) -> tuple[int, dict[str, torch.Size]]:
    return stack.weights.shape[1], {name: tensor.shape[1:] for name, tensor in stack.fixed.items()}
