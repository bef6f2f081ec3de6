"""The options of a fit, as users give them, and their checks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from deconfuse.errors import InputError
from deconfuse.settings import MAX_DOMAINS, Settings

CHOICES: dict[str, tuple[str | None, ...]] = {
    "expert": ("auto", "linear", "smooth"),
    "family": ("auto", "gaussian", "student"),
    "gate": ("auto", "constant"),
    "random_effects": ("auto", "intercept", None),
    "solver": ("search",),
}


@dataclass(frozen=True)
class Options:
    """Checked when made, and then plain Python values that a model file can hold."""

    n_domains: str | int | Sequence[int] = "auto"
    expert: str = "auto"
    family: str = "auto"
    gate: str = "auto"
    random_effects: str | None = "auto"
    solver: str = "search"
    n_init: int = Settings.n_init
    max_iter: int = Settings.max_iter
    tol: float = Settings.tol
    random_state: int = Settings.seed

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            _check_choice(name, getattr(self, name), choices)
        plain = {
            "n_domains": _n_domains(self.n_domains),
            "n_init": _whole("n_init", self.n_init, least=1),
            "max_iter": _whole("max_iter", self.max_iter, least=1),
            "tol": _tolerance(self.tol),
            "random_state": _whole("random_state", self.random_state, least=0),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def candidates(self) -> tuple[int, ...] | None:
        """The numbers of domains to choose from, rising, or None for automatic."""
        if isinstance(self.n_domains, str):
            return None
        return (self.n_domains,) if isinstance(self.n_domains, int) else tuple(self.n_domains)

    def settings(self, highest_known: int = -1) -> Settings:
        """What a solver takes, with only those numbers of domains that hold every known domain."""
        candidates = self.candidates and tuple(k for k in self.candidates if k > highest_known)
        if candidates == ():
            raise InputError(
                f"Domain {highest_known} is among the known domains, but n_domains={self.n_domains} has no "
                f"room for it. Domains count from 0: renumber them, or allow {highest_known + 1}."
            )
        return Settings(
            n_domains=candidates,
            expert=Settings.expert if self.expert == "auto" else self.expert,
            family=self.family,
            gate=self.gate,
            random_effects=self.random_effects,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            seed=self.random_state,
        )


def _check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if isinstance(value, str | None) and value in choices:
        return
    close = get_close_matches(str(value).lower(), [c for c in choices if c], n=1, cutoff=0.7)
    way_out = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(map(repr, choices))}."
    raise InputError(f"{name} cannot be {value!r}. {way_out}")


def _whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} cannot be {value!r}. Give a whole number, {least} or more.")
    return int(value)


def _tolerance(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise InputError(f"tol cannot be {value!r}. Give a number, 0 or more.")
    return float(value)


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
