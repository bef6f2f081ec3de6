"""The shape of one network: an MLP, a small CNN or the user's module."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import nn

from deconfuse.errors import InputError
from deconfuse.training import Factory

# The OSL paper's network for curves: five dense layers of 32 units.
REGRESSION_WIDTHS = (32, 32, 32, 32)
# Classes need width more than depth.
CLASSIFICATION_WIDTHS = (128,)
# Three convolutions, as in the OSL paper. The widths are ours.
CHANNELS = (16, 32, 64)


@dataclass(frozen=True)
class Blueprint:
    shape: Sequence[int]  # of one row as the network gets it: (columns,) or (channels, height, width)
    n_outputs: int
    hidden: Sequence[int]
    factory: Factory | None = None

    def build(self) -> nn.Module:
        """A new network, on the CPU."""
        if self.factory is not None:
            return self._users(self.factory)
        if len(self.shape) == 1:
            return mlp([*self.shape, *self.hidden, self.n_outputs])
        return cnn(self.shape, self.hidden, self.n_outputs)

    def _users(self, factory: Factory) -> nn.Module:
        # Copied, since a factory may give the same pretrained layers every time.
        module, rows = deepcopy(factory(self.n_outputs)), torch.zeros(2, *self.shape)
        if not isinstance(module, nn.Module):
            raise InputError(f"expert returned a {type(module).__name__}. It must return a torch.nn.Module.")
        need = f"It must map {('rows', *self.shape)} to {('rows', self.n_outputs)}.".replace("'", "")
        try:
            with torch.no_grad():  # this first pass also gives lazy layers their weights
                shape = getattr(module.to("cpu", torch.float32).eval()(rows), "shape", None)
        except RuntimeError as error:
            raise InputError(f"The module from expert cannot read the inputs: {error}. {need}") from error
        if shape != (2, self.n_outputs):
            raise InputError(f"The module from expert gave the shape {shape} for 2 rows. {need}")
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError("The module from expert has no weights to train. Unfreeze a layer.")
        return module


def default_widths(shape: Sequence[int], classifies: bool) -> tuple[int, ...]:
    return CHANNELS if len(shape) > 1 else CLASSIFICATION_WIDTHS if classifies else REGRESSION_WIDTHS


def mlp(widths: Sequence[int]) -> nn.Sequential:
    layers = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def cnn(shape: Sequence[int], channels: Sequence[int], n_outputs: int) -> nn.Sequential:
    """Each convolution halves the image. All but the last layer can serve as a trunk."""
    depth, height, width = shape
    layers: list[nn.Module] = []
    for wider in channels:
        layers += [nn.Conv2d(depth, wider, 3, stride=2, padding=1), nn.ReLU()]
        depth, height, width = wider, (height + 1) // 2, (width + 1) // 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(depth * height * width, n_outputs))
