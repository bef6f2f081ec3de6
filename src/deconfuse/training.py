"""How networks are built and trained. Nothing here imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from deconfuse.core.checks import check_choice, number, whole
from deconfuse.core.errors import InputError

# From a number of outputs, a new torch module.
Factory = Callable[[int], Any]

OPTIMIZERS = ("adam", "sgd")


@dataclass(frozen=True)
class Training:
    """How networks are built and trained. None leaves a choice to the solver.

    Parameters
    ----------
    episodes_per_step : int, optional
        By default, about 64 rows' worth. 1 is OSL's Algorithm 1 as published.
    episode_rows : int
        Longer groups are cut into episodes of at most this many rows.
    anneal : float, optional
        The share of the steps, at the start, in which episodes are shared among networks by their likelihood.
        0 is as published, and is the default with one episode per step.
    optimizer : "adam" or "sgd"
    learning_rate : float, optional
    momentum : float
        SGD's momentum, or Adam's first beta.
    weight_decay : float
        The factor of the weights that is added to the gradient.
    cool_down : float
        The share of the steps, at the end, over which the learning rate falls to 0.
    hidden : sequence of int, optional
        The widths of the built-in network's hidden layers: dense for tables, convolutional for images.
    standardise : bool
        Whether networks see inputs and targets with mean 0 and spread 1, or as given (pixels from 0 to 1).
    deconfusing_loss : "cross_entropy" or "squared"
        CSL publishes "squared", which hardly corrects the deconfusing net where it is sure and wrong.
    mixed_precision : bool, optional
        Whether training computes in bfloat16, on devices that have instructions for it. By default, only a
        module of your own on images does, and only on CUDA.
    """

    episodes_per_step: int | None = None
    episode_rows: int = 16
    anneal: float | None = None
    optimizer: str = "adam"
    learning_rate: float | None = None
    momentum: float = 0.9
    weight_decay: float = 0.0
    cool_down: float = 0.3
    hidden: Sequence[int] | None = None
    standardise: bool = True
    deconfusing_loss: str = "cross_entropy"
    mixed_precision: bool | None = None

    def __post_init__(self) -> None:
        check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("deconfusing_loss", self.deconfusing_loss, ("cross_entropy", "squared"))
        if not isinstance(self.hidden, Sequence | None):
            raise InputError(
                f"hidden cannot be {self.hidden!r}. Give a width for each layer, as in (64, 64)."
            )
        checks: dict[str, Callable[[str, Any], Any]] = {
            "episodes_per_step": whole,
            "episode_rows": whole,
            "learning_rate": number,
            "weight_decay": number,
            **dict.fromkeys(("anneal", "momentum", "cool_down"), lambda name, v: number(name, v, below=1)),
            "hidden": lambda name, widths: tuple(whole("A hidden width", width) for width in widths),
            **dict.fromkeys(("standardise", "mixed_precision"), lambda name, value: bool(value)),
        }
        for name, check in checks.items():
            if (value := getattr(self, name)) is not None or getattr(Training, name) is not None:
                object.__setattr__(self, name, check(name, value))
        if self.learning_rate == 0:
            raise InputError("learning_rate cannot be 0. Give a number above 0, or None.")


_AS_PUBLISHED: dict[str, Any] = {
    "episodes_per_step": 1,
    "cool_down": 0,
    "standardise": False,
    "deconfusing_loss": "squared",
}

# From appendix D of the OSL paper.
PUBLISHED = {
    "curves": Training(optimizer="sgd", learning_rate=0.05, weight_decay=1e-4, **_AS_PUBLISHED),
    "images": Training(learning_rate=0.002, momentum=0.5, **_AS_PUBLISHED),
    "embeddings": Training(optimizer="sgd", learning_rate=0.1, hidden=(128,), **_AS_PUBLISHED),
}


@dataclass(frozen=True)
class Recipe:
    """What a solver of networks takes."""

    n_domains: int
    n_classes: int | None  # None for regression
    image_shape: Sequence[int] | None  # (height, width, channels) where the inputs are pixels
    training: Training
    epochs: float | None
    seed: int
    published: bool  # whether the CNN and the loss are those of the papers, or the search's own
    factory: Factory | None = None  # None for the built-in networks
    device: str = "auto"
    n_init: int | None = None
    tol: float | None = None
