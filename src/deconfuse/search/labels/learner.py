"""Find the tasks in mixed labels: divide the labels by their graph, then split what groups show to differ."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.numbering import by_share, pairs_in
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.sampling import canonical, ranked
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.categorical import subsampling
from deconfuse.experts.categorical.axes import Axes
from deconfuse.experts.categorical.experts import Features
from deconfuse.experts.categorical.finish import finish, mixture_of, rough_mixture
from deconfuse.experts.categorical.validation import CrossValidation, Trial
from deconfuse.experts.mixture import INTERRUPTED, Solution
from deconfuse.search.labels import splits, starts

WAVES = 768  # more gain little on tables, and their principal axes take long to find
# Two tasks of equal share that always disagree leave one model half right. Above this there is no such pair.
DOUBTFUL_ACCURACY = 0.6


def fit(
    rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None, *, n_classes: int
) -> Solution:
    report = progress or (lambda stage, done: None)
    table, rng = canonical(rows), np.random.default_rng(settings.seed)
    n_known = table.n_known
    allowed = settings.allowed(n_known)

    report("Fitting one classifier", 0.0)
    features = Features.fit(table, ranked(table, sources), WAVES if settings.expert == "smooth" else 0, rng)
    size = subsampling.search_rows(table, n_classes)
    sampled = size < len(table)
    data = subsampling.fair(table, subsampling.survey_rows(table, n_classes), rng)
    choices = [Axes.fit(kind, data) for kind in features.choices()]
    cv = CrossValidation(choices[-1].leading(n_classes), settings.max_iter, settings.seed, sampled=sampled)
    single, graph = starts.survey(cv, n_classes)

    trial = single
    try:
        report("Finding the tasks", 0.25)
        trial = starts.first_domains(cv, single, graph, allowed)
        grouped = graph.grouped and table.sizes is not None
        if sampled and (grouped or len(data) > subsampling.LONG * size):
            choices, cv, single, trial = _look_again(table, choices, cv, single, trial, rng)
        reachable = allowed if grouped else (max(min(allowed), trial.n_domains),)
        trial, tried = _grow(cv, trial, single, reachable, rng)

        report("Fitting all rows", 0.6)
        features, heads = finish(table, choices, cv, trial, settings, rng)
    except KeyboardInterrupt:
        if trial.n_domains < n_known:
            raise
        mixture, order = rough_mixture(choices[-1], cv, trial), by_share(cv.data, trial.members, trial.uses)
        return Solution(mixture.domains(order), False, 0, notices=(INTERRUPTED,))
    mixture = mixture_of(features, heads)
    order = by_share(table, subsampling.inferred(table, mixture)[0] if sampled else trial.members, trial.uses)
    return Solution(
        mixture.domains(order),
        heads.converged,
        heads.n_iter,
        selection=_selection(cv, tried if n_known else [single, *tried], table.copies.sum()),
        duplicates=pairs_in(order, splits.agreeing(cv, trial)),
        notices=() if grouped or n_known or max(allowed) == 1 else _notices(cv, trial, single),
    )


def _look_again(
    table: Chunk,
    choices: list[Axes],
    cv: CrossValidation,
    single: Trial,
    trial: Trial,
    rng: np.random.Generator,
) -> tuple[list[Axes], CrossValidation, Trial, Trial]:
    """All four on a new sample, with more of the groups that fit badly: a rare domain is among these."""
    n_classes = single.uses.shape[1]
    size = subsampling.search_rows(table, n_classes)
    data, members = subsampling.telling(table, rough_mixture(choices[-1], cv, trial), size, rng)
    choices = [axes.on(data) for axes in choices]
    cv = replace(cv, data=choices[-1].leading(n_classes))
    single = cv.blind().fit(single.uses, np.ones((1, len(data.weight))), single.penalty)
    trial = single if trial.n_domains == 1 else cv.fit(trial.uses, members, trial.penalty)
    return choices, cv, single, trial


def _grow(
    cv: CrossValidation, trial: Trial, single: Trial, allowed: tuple[int, ...], rng: np.random.Generator
) -> tuple[Trial, list[Trial]]:
    """Split domains while that finds a conflict, or while more are asked for. Also returns what was tried."""
    tried, chosen = [trial], trial
    while trial.n_domains < max(allowed):
        forced = trial.n_domains not in allowed
        candidates = sorted(splits.splits(cv, trial, forced, rng), key=cv.score, reverse=True)
        sound = next((c for c in candidates if splits.is_sound(cv, c, trial, single)), None)
        tried.append(sound or candidates[0])
        if sound is None and not forced:
            break
        trial = tried[-1]
        if trial.n_domains in allowed and (sound or trial.n_domains == min(allowed)):
            chosen = trial
    return chosen, tried


def _selection(cv: CrossValidation, tried: list[Trial], n_rows: float) -> list[dict[str, Any]]:
    by_count = {trial.n_domains: trial for trial in tried}
    return [
        {
            "n_domains": count,
            "held_out_log_likelihood": cv.score(trial) * float(n_rows),
            "conflicting": not splits.agreeing(cv, trial),
        }
        for count, trial in sorted(by_count.items())
    ]


def _notices(cv: CrossValidation, trial: Trial, single: Trial) -> tuple[str, ...]:
    """What single rows cannot show."""
    data = cv.data
    way_out = "Give groups whose rows share a task but not a label, such as raters, or some known domains."
    if single.uses.sum() == 2:
        return (
            f"With two labels and no groups, tasks that disagree look just like one noisy task. {way_out}",
        )
    if trial.n_domains > 1 and trial.uses.all(axis=0).sum() == single.uses.sum():
        return (f"These domains have the same labels, and single rows barely tell them apart. {way_out}",)
    right = np.average(single.proba[0].argmax(axis=0) == cv.labels, weights=data.copies[cv.held])
    if trial.n_domains == 1 and right < DOUBTFUL_ACCURACY:
        return (
            f"One classifier gets {right:.0%} of held-out labels right. The task may be hard, or it may mix "
            f"tasks that share labels or are nested, which single rows cannot show. {way_out}",
        )
    return ()
