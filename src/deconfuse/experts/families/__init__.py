"""Targets that are not Gaussian: each family in terms of an expert's raw output.

SciPy is imported where it is used, so that predicting loads no more of it than it needs.
"""

from deconfuse.experts.families.exponential import Binomial, Gamma, NegativeBinomial, Poisson
from deconfuse.experts.families.family import FARTHEST, Family
from deconfuse.experts.families.inflated import ZeroInflatedNegativeBinomial, ZeroInflatedPoisson
from deconfuse.experts.families.ordinal import Ordinal
from deconfuse.experts.families.weibull import Weibull

__all__ = ["FAMILIES", "FARTHEST", "Family", "Poisson"]

FAMILIES: dict[str, Family] = {
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Gamma(),
    "binomial": Binomial(),
    "zero_inflated_poisson": ZeroInflatedPoisson(),
    "zero_inflated_negative_binomial": ZeroInflatedNegativeBinomial(),
    "weibull": Weibull(),
    "ordinal": Ordinal(),
}
