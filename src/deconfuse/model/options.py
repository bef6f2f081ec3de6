"""The options of a fit, as users give them, and their checks."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields, replace
from difflib import get_close_matches
from numbers import Real
from os import PathLike, fspath
from typing import Any, Self

from deconfuse.core.checks import check_choice, number, whole
from deconfuse.core.errors import InputError
from deconfuse.core.settings import LINKED_FAMILIES, MAX_DOMAINS, Settings
from deconfuse.training import Factory, Recipe, Training

CHOICES: dict[str, tuple[str | None, ...]] = {
    "kind": ("auto", "regression", "classification", "ranking"),
    "expert": ("auto", "linear", "smooth", "network"),
    "family": ("auto", "gaussian", "student", *LINKED_FAMILIES),
    "gate": ("auto", "constant"),
    "random_effects": ("auto", "intercept", None),
    "solver": ("search", "osl", "csl"),
    "criterion": ("conflict", "aic", "bic", "bic_groups", "adjusted_bic", "icl"),
    "noise": ("auto", "shared"),
    "covariance": ("shared", "separate"),
}
# These take the names of columns, besides any choices.
NAMING = ("gate", "random_effects", "shared", "gate_only")
# In a model file, in place of a user's factory, which is code.
FACTORY = "factory"


@dataclass(frozen=True)
class Options:
    """Checked when made, and then plain Python values. None leaves a choice to the solver."""

    n_domains: str | int | Sequence[int] = "auto"
    expert: Any = "auto"  # a choice, a factory of torch modules, or a scikit-learn estimator
    family: str = "auto"
    gate: str | Sequence[str] = "auto"
    random_effects: str | Sequence[str] | None = "auto"
    solver: str = "search"
    n_init: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    random_state: int = Settings.seed
    kind: str = "auto"
    backbone: str | None = None
    device: str = "auto"
    training: Training | None = None
    criterion: str = Settings.criterion
    shared: tuple[str, ...] = ()
    gate_only: tuple[str, ...] = ()
    bounds: Any = Settings.bounds
    noise: str = Settings.noise
    covariance: str = Settings.covariance

    def __post_init__(self) -> None:
        if hasattr(self.expert, "state_dict"):
            raise InputError(
                "expert is a torch module, but each domain needs its own. "
                "Give a function that builds one from the number of outputs."
            )
        if isinstance(self.expert, type) and hasattr(self.expert, "fit"):
            raise InputError(f"expert is a class. Give an instance: {self.expert.__name__}().")
        for name, choices in CHOICES.items():
            if name not in NAMING and (name != "expert" or (self.factory is None and self.estimator is None)):
                check_choice(name, getattr(self, name), choices)
        checked = {
            **{name: _choice_or_columns(name, getattr(self, name)) for name in NAMING},
            "n_domains": _n_domains(self.n_domains),
            "n_init": None if self.n_init is None else whole("n_init", self.n_init),
            "max_iter": None if self.max_iter is None else whole("max_iter", self.max_iter),
            "tol": None if self.tol is None else number("tol", self.tol),
            "random_state": whole("random_state", self.random_state, least=0),
            "backbone": _backbone(self.backbone),
            "device": _device(self.device),
            "bounds": _bounds(self.bounds),
            "kind": "regression" if (self.kind, self.family) == ("auto", "ordinal") else self.kind,
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.gate_only and self.gate == "constant":
            raise InputError(
                "gate='constant' reads no columns, so gate_only has no use. Leave out one of them."
            )
        self._check_solver()

    @property
    def factory(self) -> Factory | None:
        return self.expert if callable(self.expert) and self.estimator is None else None

    @property
    def estimator(self) -> Any:
        """The scikit-learn estimator that each domain gets a copy of, or None."""
        return self.expert if hasattr(self.expert, "fit") and hasattr(self.expert, "get_params") else None

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The options that name columns, with the names."""
        given = {name: getattr(self, name) for name in NAMING}
        return {name: value for name, value in given.items() if isinstance(value, tuple) and value}

    @property
    def uses_networks(self) -> bool:
        return self.solver != "search" or self.expert == "network" or self.factory is not None

    @property
    def candidates(self) -> tuple[int, ...] | None:
        """The numbers of domains to choose from, rising, or None for automatic."""
        if isinstance(self.n_domains, str):
            return None
        return (self.n_domains,) if isinstance(self.n_domains, int) else tuple(self.n_domains)

    def resolved_kind(self, labelled: bool) -> str:
        """`kind` with "auto" resolved, given whether the targets are labels."""
        return "classification" if labelled else "ranking" if self.kind == "ranking" else "regression"

    def settings(self, highest_known: int = -1) -> Settings:
        """What the search takes, less the named columns, which `solving.settings_of` adds.

        With networks, `n_init`, `max_iter` and `tol` go to the `recipe` instead.
        """
        n_domains = self._candidates_above(highest_known)
        choices: dict[str, Any] = {
            name: getattr(self, name) for name in ("gate", "random_effects") if name not in self.columns
        }
        if self.uses_networks:
            return Settings(n_domains, gate=choices["gate"], seed=self.random_state)
        return Settings(
            n_domains=n_domains,
            expert="linear" if self.expert == "linear" else Settings.expert,
            family=self.family,
            criterion=self.criterion,
            bounds=self.bounds,
            noise=self.noise,
            covariance=self.covariance,
            **choices,
            n_init=self.n_init or Settings.n_init,
            max_iter=self.max_iter or Settings.max_iter,
            tol=self.tol,
            seed=self.random_state,
        )

    def recipe(self, highest_known: int, n_classes: int | None, image_shape: Sequence[int] | None) -> Recipe:
        """How networks are trained. The search puts in each number of domains that it tries."""
        n_domains, *_ = self._candidates_above(highest_known) or (1,)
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

    def refuse_regression_options(
        self,
        what: str,
        way_out: str,
        families: Sequence[str] = ("auto", "gaussian"),
        allowed: Sequence[str] = (),
    ) -> None:
        """Refuse the options that only linear and smooth regressors have, except those in `allowed`.

        The message names `what` cannot fit them, and the `way_out`.
        """
        neutral: dict[str, Any] = {
            name: [getattr(Settings, name)] for name in ("criterion", "noise", "covariance")
        }
        neutral |= {"family": families, "random_effects": ("auto", None), "bounds": ("auto", None)}
        for name in [*self.columns, *(name for name in neutral if getattr(self, name) not in neutral[name])]:
            if name not in allowed:
                raise InputError(
                    f"{what} cannot fit {name}={getattr(self, name)!r}. Leave it out, or {way_out}."
                )

    def _candidates_above(self, highest_known: int) -> tuple[int, ...] | None:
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
        if self.estimator is not None and self.solver != "search":
            raise InputError(
                f"solver={self.solver!r} trains networks, and expert is a scikit-learn estimator. "
                "Use solver='search'."
            )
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
        networks = f"solver={self.solver!r} with networks"
        way_out = "use solver='search' with expert='smooth'"
        if self.expert == "smooth":
            raise InputError(f"{networks} cannot fit expert='smooth'. Leave it out, or {way_out}.")
        self.refuse_regression_options(networks, way_out)


def _choice_or_columns(name: str, value: Any) -> str | tuple[str, ...] | None:
    choices = CHOICES.get(name, ())
    if isinstance(value, str):
        if value not in choices and not get_close_matches(value.lower(), filter(None, choices), cutoff=0.8):
            return (value,)
        check_choice(name, value, choices)
        return value
    if value is None and name != "gate":
        return None if choices else ()
    if not isinstance(value, Collection) or not all(isinstance(column, str) for column in value):
        way_out = "".join(f"{choice!r}, " for choice in choices) + "or " * bool(choices)
        raise InputError(f"{name} cannot be {value!r}. Give {way_out}a list of columns.")
    # An empty list means a constant gate, or a random intercept without slopes.
    return tuple(dict.fromkeys(map(str, value))) or (choices[1] if choices else ())


def _bounds(value: Any) -> str | tuple[float | None, ...] | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    pair = list(value) if isinstance(value, Collection) and not isinstance(value, str) else []
    if len(pair) == 2 and all(end is None or (isinstance(end, Real) and end == end) for end in pair):
        low, high = (None if end is None or math.isinf(end) else float(end) for end in pair)
        if low is None or high is None or low < high:
            return low, high
    raise InputError(f"bounds cannot be {value!r}. Give (floor, cap), such as (0, None), 'auto' or None.")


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
