"""What a mixture asks of any kind of experts, and of an assigner, and how both are named in a model file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats

# The module and class of each kind. A file names only the kind, so it cannot choose what is imported, and a
# module is imported only when its kind is read, so tables never pay for torch.
KINDS = {
    "penalised": ("deconfuse.experts.penalised.experts", "Experts"),
    "generalised": ("deconfuse.experts.penalised.generalised", "GeneralisedExperts"),
    "categorical": ("deconfuse.experts.categorical.experts", "CategoricalExperts"),
    "networks": ("deconfuse.experts.networks.experts", "NetworkExperts"),
    "choices": ("deconfuse.experts.choices.experts", "ChoiceExperts"),
    "choice_networks": ("deconfuse.experts.networks.choices", "ChoiceNetworks"),
    "least_loss": ("deconfuse.experts.networks.assigners", "LeastLoss"),
    "deconfusing_net": ("deconfuse.experts.networks.assigners", "DeconfusingNet"),
}


class Scores(NamedTuple):
    """How the rows of a chunk sit under each expert of the first start."""

    log_likelihood: Floats  # (domains, groups) finite, in the units of y: `chunk.total` of the rows' own
    fall: Floats  # (domains, rows) how far the row's log-density lies below that of the likeliest answer
    offset: Floats | None = None  # (domains, outputs x effects, rows) the random effects of the row's group
    misfit: Floats | None = None  # as `fall`, where the eye would judge the rows otherwise than the density
    by_group: bool = False  # whether a row is judged under its group's domain, and not under the nearest


@dataclass(frozen=True)
class Noise:
    """Of a regressor."""

    spread: list[list[float]]  # (domains, outputs) in the units of y
    scale: str = "identity"
    family: str = "gaussian"
    varying_spread: bool = False
    random_slopes: Sequence[int] = ()  # encoded columns
    group_spread: list[list[float]] | None = None  # (outputs, effects) of groups' levels, then of slopes


@dataclass(frozen=True)
class Description:
    """Lists have an entry for each domain."""

    shape: list[str]  # "constant", "line", "curve" or "network"
    inputs: list[list[int]]  # the encoded columns that it uses
    classes: list[list[int]] | None = None  # the codes that a classifier's domain uses
    noise: Noise | None = None
    random_factors: int = 0  # along which a ranker's coefficients vary between groups


def codes_of(uses: np.ndarray) -> list[list[int]]:
    return [np.flatnonzero(used).tolist() for used in uses]


class Stored(Protocol):
    def state(self) -> dict[str, Any]:
        """JSON values and NumPy arrays, nested freely."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self: ...


class AnyExperts(Stored, Protocol):
    """The experts of all domains. For classifiers, `chunk.y` is (1, rows) class codes."""

    def map(self, change: Callable[[Floats], Floats], shared: bool) -> Self:
        """Change the arrays (starts, domains, ...) and, with `shared`, those (starts, 1, ...) too."""

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        """(starts, domains, outputs, rows): the mean of y, or each class's probability."""

    def describe(self) -> Description: ...

    def evaluate(self, chunk: Chunk) -> Scores: ...


class Assigner(Stored, Protocol):
    """A rule that takes the place of Bayes' rule in assigning groups to domains."""

    def log_odds(self, experts: Any, chunk: Chunk) -> Floats:
        """(domains, groups), up to a constant for each group."""

    def renumbered(self, order: list[int]) -> Self: ...


def named_state(part: Stored) -> dict[str, Any]:
    kinds = {home: kind for kind, home in KINDS.items()}
    return {"kind": kinds[type(part).__module__, type(part).__name__], "state": part.state()}


def from_named_state(named: dict[str, Any]) -> Any:
    if named["kind"] not in KINDS:
        raise InputError(
            f"The model has a part of unknown kind {named['kind']!r}. Install a newer deconfuse."
        )
    module, name = KINDS[named["kind"]]
    return getattr(import_module(module), name).from_state(named["state"])
