"""Networks that score options, trained from the domains that smooth experts find."""

from dataclasses import replace

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.mixture import Solution
from deconfuse.experts.networks.choices import train
from deconfuse.search import choices
from deconfuse.training import Recipe

# The search reads this many of an image's numbers, evenly spaced.
PIXELS = 300
SEARCH_SHARE = 0.3  # of the time, for progress


def fit(
    rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None, *, recipe: Recipe
) -> Solution:
    report, seen = progress or (lambda stage, done: None), rows
    if recipe.image_shape is not None:
        some = slice(None, None, len(sources) // PIXELS * 3 + 1)  # in turn from each of the three colours
        seen, sources = replace(rows, x=rows.x[:, some].astype(float)), sources[some]
    found = choices.fit(seen, sources, settings, lambda stage, done: report(stage, SEARCH_SHARE * done))
    order = choices.canonical_order(seen)
    smooth, data = found.uninterrupted().mixture, Chunk.of(seen, order)
    trained = train(
        Chunk.of(rows, order),
        smooth.responsibilities(data),
        smooth.log_prior(data)[0],
        recipe,
        lambda done: report("Training the networks", SEARCH_SHARE + (1 - SEARCH_SHARE) * done),
    )
    mixture = replace(smooth, experts=trained.experts, uncertainty=None)
    return replace(found, mixture=mixture, converged=trained.converged, n_iter=trained.epochs)
