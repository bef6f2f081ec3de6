"""What the user asks of a fit, checked and with column names resolved."""

from collections.abc import Callable
from dataclasses import dataclass

MAX_DOMAINS = 32

# Called with the stage of the work and the fraction of the whole that is done.
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Settings:
    n_domains: tuple[int, ...] | None = None  # None is automatic; one value is exactly that many
    expert: str = "smooth"  # or "linear"
    family: str = "auto"  # or "gaussian", "student"
    gate: str = "auto"  # or "constant"
    random_effects: str | None = "auto"  # or "intercept", None
    n_init: int = 8
    max_iter: int = 500
    tol: float | None = None  # None leaves it to the solver
    seed: int = 0
