"""What the user asks of a fit, checked and with column names resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_DOMAINS = 32
# The names of `experts.families.FAMILIES`, here so that the command's help does not load NumPy.
LINKED_FAMILIES = (
    "poisson",
    "negative_binomial",
    "gamma",
    "binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "weibull",
    "ordinal",
)

# Called with the stage of the work and the fraction of the whole that is done.
Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Settings:
    """Columns are those of the encoded x, by number."""

    n_domains: tuple[int, ...] | None = None  # None is automatic; one value is exactly that many
    expert: str = "smooth"  # or "linear"
    family: str = "auto"  # or "gaussian", "student", or one of `experts.families.FAMILIES`
    gate: str | tuple[int, ...] = "auto"  # or "constant", or the columns that predict membership
    random_effects: str | tuple[int, ...] | None = "auto"  # or "intercept", None, or columns with slopes too
    n_init: int = 8
    max_iter: int = 500
    tol: float | None = None  # None leaves it to the solver
    seed: int = 0
    criterion: str = "conflict"  # or "aic", "bic", "icl"
    shared: tuple[int, ...] = ()  # the columns whose effect is the same in all domains
    gate_only: tuple[int, ...] = ()  # the columns that experts do not see
    offset: int | None = None  # the column that is added to a family's raw output
    trials: int | None = None  # the column that holds a binomial's trials
    least_domains: int = 1  # of an automatic number
    censored: int | None = None  # the column that says on which side of y the true value lies
    bounds: str | tuple[Any, ...] | None = "auto"  # the floor and cap that censor y, for all targets or each
    noise: str = "auto"  # or "shared" by all domains
    covariance: str = "shared"  # of the random effects; or "separate" for each domain

    def allowed(self, n_known: int) -> tuple[int, ...]:
        """The numbers of domains to choose from, rising."""
        return self.n_domains or tuple(range(max(n_known, self.least_domains), MAX_DOMAINS + 1))
