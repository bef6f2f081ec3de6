"""Networks of one blueprint, with all their weights in one matrix: a row for each network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from deconfuse.experts.networks.blueprint import Blueprint

# Layers that treat each number alone, and so do not mind an axis of networks.
ELEMENTWISE = (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Softplus, nn.Tanh, nn.Sigmoid)
# Networks that start equal would learn alike. They are moved apart by this share of their weights' spread.
JITTER = 0.05


@dataclass(frozen=True, eq=False)
class Stack:
    template: nn.Module  # lends its structure only
    weights: Tensor  # (networks, trainable numbers)
    fixed: dict[str, Tensor]  # (networks, ...) buffers and frozen parameters

    @classmethod
    def new(cls, blueprint: Blueprint, count: int) -> Self:
        modules = [blueprint.build() for _ in range(count)]
        parts = [dict([*module.named_parameters(), *module.named_buffers()]) for module in modules]
        fixed = {n: torch.stack([p[n] for p in parts]) for n, t in parts[0].items() if not t.requires_grad}
        with torch.no_grad():
            weights = torch.stack([torch.cat([t.ravel() for t in _trainable(m).values()]) for m in modules])
        if count > 1 and torch.equal(weights[0], weights[1]):
            weights[1:] += JITTER * (weights.std() or 1) * torch.randn_like(weights[1:])
        return cls(modules[0], weights, fixed)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def shapes(self) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in _trainable(self.template).items()}

    @cached_property
    def is_dense(self) -> bool:
        """Whether this is a plain MLP, whose copies are much faster as one batched product."""
        if type(self.template) is not nn.Sequential or self.fixed:
            return False
        others = [layer for layer in self.template if type(layer) not in ELEMENTWISE]
        return all(type(layer) is nn.Linear for layer in others) and len(self.shapes) == 2 * len(others)

    def gradient(self, total: Tensor) -> Tensor:
        """(networks, trainable numbers) of a total that was computed from their outputs."""
        if not self.is_dense:
            return torch.autograd.grad(total, self.weights)[0]
        return torch.cat([part.flatten(1) for part in torch.autograd.grad(total, self._layers)], dim=1)

    def to(self, device: torch.device) -> Self:
        fixed = {name: tensor.to(device) for name, tensor in self.fixed.items()}
        return replace(self, weights=self.weights.to(device), fixed=fixed)

    def take(self, which: list[int]) -> Self:
        fixed = {name: tensor[which] for name, tensor in self.fixed.items()}
        return replace(self, weights=self.weights.detach()[which], fixed=fixed)

    def __call__(self, x: Tensor, training: bool = False, reads: Tensor | None = None) -> Tensor:
        """(networks, rows, outputs)

        `reads` (networks, rows) marks the outputs that are needed. The others may be left at 0, which saves
        work and keeps other networks' rows out of a network's batch statistics.
        """
        if self.template.training != training:
            self.template.train(training)
        if self.is_dense:
            return self._together(x)
        if reads is None:
            return torch.stack([self._alone(i, weights, x) for i, weights in enumerate(self.weights)])
        outputs = {}
        for i, weights in enumerate(self.weights):
            if len(rows := reads[i].nonzero()[:, 0]):
                outputs[i] = rows, self._alone(i, weights, x[rows])
        whole = x.new_zeros(len(self), len(x), next(iter(outputs.values()))[1].shape[1])
        for i, (rows, output) in outputs.items():
            whole[i, rows] = output
        return whole

    def _alone(self, i: int, weights: Tensor, x: Tensor) -> Tensor:
        own = dict(zip(self.shapes, self._unpacked(weights), strict=True))
        own |= {name: tensor[i].clone() for name, tensor in self.fixed.items()}
        # Batch normalisation refuses to learn from a single row, so such a row is given twice.
        twice = self.template.training and len(x) == 1 and bool(self.fixed)
        output = functional_call(self.template, own, (torch.cat([x, x]) if twice else x,))
        if self.template.training:
            for name, tensor in self.fixed.items():
                tensor[i] = own[name].detach()
        return output[: len(x)].float()

    def _together(self, x: Tensor) -> Tensor:
        assert isinstance(self.template, nn.Sequential)
        parts, x = iter(self._layers), x.T.expand(len(self), -1, -1)
        for layer in self.template:
            if isinstance(layer, nn.Linear):
                matrix, bias = next(parts), next(parts)
                x = torch.baddbmm(bias, matrix, x)
            else:
                x = layer(x)
        return x.mT

    @cached_property
    def _layers(self) -> list[Tensor]:
        """Views of a dense stack's matrices and biases. Cutting them anew would take a fifth of each step."""
        return [torch.atleast_3d(part).requires_grad_() for part in self._unpacked(self.weights.detach())]

    def _unpacked(self, weights: Tensor) -> Sequence[Tensor]:
        parts = weights.split([shape.numel() for shape in self.shapes.values()], dim=-1)
        pairs = zip(parts, self.shapes.values(), strict=True)
        return [part.reshape((*weights.shape[:-1], *shape)) for part, shape in pairs]


def _trainable(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
