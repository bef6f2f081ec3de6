"""`family="auto"` and `bounds="auto"`: what the target allows, and which of it fits best."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.settings import Settings
from deconfuse.experts.penalised.censoring import piles
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.generalised import GeneralisedExperts

# Counts are small if this share of them is at most this much. Larger ones suit Gaussian noise on a root or
# a log, which can also have strays and a spread that varies.
SMALL_SHARE, SMALL = 0.1, 2


def rivals(data: Chunk, settings: Settings) -> Iterator[Settings]:
    """Settings that leave nothing to the target. Under "auto" the noise is Gaussian or Student."""
    if settings.family != "auto":
        yield settings
        return
    present = ~np.isnan(data.y)
    y, weight = data.y[present], np.broadcast_to(data.copies, present.shape)[present]
    free = settings.censored is None and not isinstance(settings.bounds, tuple)
    if free and ((y == 0) | (y == 1)).all():
        yield replace(settings, family="binomial")
        return
    found = piles(data.y, data.copies) if settings.bounds == "auto" else None
    yield settings if found is None else replace(settings, bounds=tuple(found))
    if settings.censored is not None and y.min() > 0:
        yield replace(settings, family="weibull")
    if free and y.min() >= 0 and weight @ (y <= SMALL) >= SMALL_SHARE * weight.sum() and not (y % 1).any():
        yield replace(settings, family="counts")


def like(experts: Experts, settings: Settings) -> Settings:
    """With the family and the bounds that these experts have."""
    family = experts.family if isinstance(experts, GeneralisedExperts) else settings.family
    return replace(settings, family=family, bounds=None if experts.bounds is None else tuple(experts.bounds))
