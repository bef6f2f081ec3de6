"""The options of a fit, as users give them, and their checks."""

import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike, fspath
from typing import Any, Self

from deconfuse.checks import check_choice, number, whole
from deconfuse.errors import InputError
from deconfuse.settings import MAX_DOMAINS, Settings
from deconfuse.training import Factory, Recipe, Training

CHOICES: dict[str, tuple[str | None, ...]] = {
    "kind": ("auto", "regression", "classification"),
    "expert": ("auto", "linear", "smooth", "network"),
    "family": ("auto", "gaussian", "student"),
    "gate": ("auto", "constant"),
    "random_effects": ("auto", "intercept", None),
    "solver": ("search", "osl", "csl"),
}
# What networks have no place for.
NOT_FOR_NETWORKS = {"expert": "smooth", "family": "student", "random_effects": "intercept"}
# In a model file, in place of a user's factory, which is code.
FACTORY = "factory"


@dataclass(frozen=True)
class Options:
    """Checked when made, and then plain Python values. None leaves a choice to the solver."""

    n_domains: str | int | Sequence[int] = "auto"
    expert: str | Factory = "auto"
    family: str = "auto"
    gate: str = "auto"
    random_effects: str | None = "auto"
    solver: str = "search"
    n_init: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    random_state: int = Settings.seed
    kind: str = "auto"
    backbone: str | None = None
    device: str = "auto"
    training: Training | None = None

    def __post_init__(self) -> None:
        if hasattr(self.expert, "state_dict"):
            raise InputError(
                "expert is a torch module, but each domain needs its own. "
                "Give a function that builds one from the number of outputs."
            )
        for name, choices in CHOICES.items():
            if name != "expert" or self.factory is None:
                check_choice(name, getattr(self, name), choices)
        plain = {
            "n_domains": _n_domains(self.n_domains),
            "n_init": None if self.n_init is None else whole("n_init", self.n_init),
            "max_iter": None if self.max_iter is None else whole("max_iter", self.max_iter),
            "tol": None if self.tol is None else number("tol", self.tol),
            "random_state": whole("random_state", self.random_state, least=0),
            "backbone": _backbone(self.backbone),
            "device": _device(self.device),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        self._check_solver()

    @property
    def factory(self) -> Factory | None:
        return self.expert if callable(self.expert) else None

    @property
    def uses_networks(self) -> bool:
        return self.solver != "search" or self.expert == "network" or self.factory is not None

    @property
    def candidates(self) -> tuple[int, ...] | None:
        """The numbers of domains to choose from, rising, or None for automatic."""
        if isinstance(self.n_domains, str):
            return None
        return (self.n_domains,) if isinstance(self.n_domains, int) else tuple(self.n_domains)

    def settings(self, highest_known: int = -1) -> Settings:
        """What the search takes. Beside networks, the limits on starts and iterations are theirs alone."""
        n_domains = self._with_room(highest_known)
        if self.uses_networks:
            return Settings(n_domains, gate=self.gate, seed=self.random_state)
        return Settings(
            n_domains=n_domains,
            expert=Settings.expert if self.expert == "auto" else str(self.expert),
            family=self.family,
            gate=self.gate,
            random_effects=self.random_effects,
            n_init=self.n_init or Settings.n_init,
            max_iter=self.max_iter or Settings.max_iter,
            tol=self.tol,
            seed=self.random_state,
        )

    def recipe(self, highest_known: int, n_classes: int | None, image_shape: Sequence[int] | None) -> Recipe:
        """How networks are trained. The search puts in each number of domains that it tries."""
        n_domains, *_ = self._with_room(highest_known) or (1,)
        training = self.training or Training()
        return Recipe(
            n_domains=n_domains,
            n_classes=n_classes,
            image_shape=image_shape,
            factory=self.factory,
            training=replace(training, hidden=()) if self.expert == "linear" else training,
            device=self.device,
            n_init=self.n_init,
            epochs=self.max_iter,
            tol=self.tol,
            seed=self.random_state,
            published=self.solver != "search",
        )

    def state(self) -> dict[str, Any]:
        """The device belongs to a machine, and is left out."""
        state = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "device"}
        expert = self.expert if self.factory is None else FACTORY
        return state | {"expert": expert, "training": self.training and asdict(self.training)}

    @classmethod
    def from_state(cls, state: dict[str, Any], factory: Factory | None, device: str) -> Self:
        if state["expert"] == FACTORY and not callable(factory):
            raise InputError(
                "The experts of this model are a user's torch module, whose code is not in the file. "
                "Load it in Python with load(path, expert=factory)."
            )
        if state["expert"] != FACTORY and factory is not None:
            raise InputError(f"This model has expert={state['expert']!r}. Load it without expert=.")
        training = state["training"] and Training(**state["training"])
        given: dict[str, Any] = {"expert": factory or state["expert"], "training": training, "device": device}
        return cls(**state | given)

    def _with_room(self, highest_known: int) -> tuple[int, ...] | None:
        """The candidates that hold every known domain."""
        candidates = self.candidates and tuple(k for k in self.candidates if k > highest_known)
        if candidates == ():
            raise InputError(
                f"Domain {highest_known} is among the known domains, but n_domains={self.n_domains} has no "
                f"room for it. Domains count from 0: renumber them, or allow {highest_known + 1}."
            )
        return candidates

    def _check_solver(self) -> None:
        if not isinstance(self.training, Training | None):
            raise InputError(f"training cannot be {self.training!r}. Give a deconfuse.Training, or None.")
        if not self.uses_networks:
            if self.training is not None:
                raise InputError(
                    f"Training settings are for networks, and expert is {self.expert!r}. "
                    "Give expert='network', or leave the settings out."
                )
            return
        if self.solver != "search" and len(self.candidates or ()) != 1:
            raise InputError(
                f"solver={self.solver!r} cannot choose the number of domains, and n_domains is "
                f"{self.n_domains!r}. Give one number, or use solver='search'."
            )
        for name, value in NOT_FOR_NETWORKS.items():
            if getattr(self, name) == value:
                raise InputError(
                    f"solver={self.solver!r} with networks cannot fit {name}={value!r}. "
                    "Use 'auto', or solver='search' with expert='smooth'."
                )


def _device(value: Any) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(value)):
        raise InputError(f"device cannot be {value!r}. Give 'auto', 'cpu', 'mps', 'cuda' or 'cuda:N'.")
    return str(value)


def _backbone(value: Any) -> str | None:
    if not isinstance(value, str | PathLike | None):
        raise InputError(f"backbone cannot be {value!r}. Give a Hugging Face name, a folder, 'auto' or None.")
    return None if value is None else fspath(value)


def _n_domains(value: Any) -> str | int | tuple[int, ...]:
    if isinstance(value, str) and value == "auto":
        return value
    several = isinstance(value, Collection) and not isinstance(value, str)
    given = value if several else [value]
    if not all(k in range(1, MAX_DOMAINS + 1) for k in given) or not len(given):
        raise InputError(
            f"n_domains cannot be {value!r}. Give 'auto', a whole number from 1 to {MAX_DOMAINS}, "
            "or a range of such numbers."
        )
    return tuple(sorted({int(k) for k in given})) if several else int(value)
