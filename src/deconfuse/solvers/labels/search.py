"""Find the tasks in mixed labels: divide the labels by their graph, then split what groups show to differ."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.experts.categorical import Features
from deconfuse.mixture import INTERRUPTED, Mixture, Solution, constant_gate
from deconfuse.rows import Ints, Rows
from deconfuse.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.solvers.labels import splits, starts
from deconfuse.solvers.labels.axes import Axes
from deconfuse.solvers.labels.calibration import calibrate, credible
from deconfuse.solvers.labels.heads import Heads, climb
from deconfuse.solvers.labels.trials import PENALTY_STEP, Jury, Trial
from deconfuse.solvers.sample import canonical, ranked

WAVES = 768  # more gain little on tables, and their principal axes take long to find
TOL = 1e-6  # of the last fit, in log-likelihood for each row
# Two tasks of equal share that always disagree leave one model half right. Above this there is no such pair.
DOUBTFUL_ACCURACY = 0.6
HASTY_ITERATIONS = 20  # of the last fit after an interruption, when the user is waiting


def fit(
    rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None, *, n_classes: int
) -> Solution:
    report = progress or (lambda stage, done: None)
    data, rng = canonical(rows), np.random.default_rng(settings.seed)
    n_known = data.n_known
    allowed = settings.n_domains or tuple(range(max(n_known, 1), MAX_DOMAINS + 1))

    report("Fitting one classifier", 0.0)
    features = Features.fit(data, ranked(data, sources), WAVES if settings.expert == "smooth" else 0, rng)
    choices = [Axes.fit(features.straight(), data)]
    if len(features.phase):
        choices.append(Axes.fit(features, data))
    jury = Jury(choices[-1].leading(n_classes), settings.max_iter, settings.seed)
    single, graph = starts.survey(jury, n_classes)

    trial = single
    try:
        report("Finding the tasks", 0.25)
        trial = first = starts.first_domains(jury, single, graph, allowed)
        grouped = graph.grouped and data.sizes is not None
        reachable = allowed if grouped else (max(min(allowed), first.n_domains),)
        trial, tried = _grow(jury, first, single, reachable, rng)

        report("Fitting all rows", 0.6)
        mixture, heads = _finish(choices, jury, trial, settings)
    except KeyboardInterrupt:
        if trial.n_domains < n_known:
            raise
        heads = replace(jury, data=choices[-1].data, max_iter=HASTY_ITERATIONS).refit(trial)
        mixture = Mixture(choices[-1].experts(heads, *calibrate(jury, trial)), constant_gate(heads.shares))
        return Solution(mixture.domains(_numbering(data, trial, n_known)), False, 0, notices=(INTERRUPTED,))
    order = _numbering(data, trial, n_known)
    pairs = np.sort(order.argsort()[np.array(splits.agreeing(jury, trial), int).reshape(-1, 2)])
    return Solution(
        mixture.domains(order),
        heads.converged,
        heads.n_iter,
        selection=_selection(jury, tried if n_known else [single, *tried]),
        duplicates=sorted((a, b) for a, b in pairs.tolist()),
        notices=() if grouped or n_known or max(allowed) == 1 else _notices(jury, trial, single),
    )


def _grow(
    jury: Jury, trial: Trial, single: Trial, allowed: tuple[int, ...], rng: np.random.Generator
) -> tuple[Trial, list[Trial]]:
    """Split domains while that finds a conflict, or while more are asked for. Also returns what was tried."""
    tried, chosen = [trial], trial
    while trial.n_domains < max(allowed):
        forced = trial.n_domains not in allowed
        candidates = sorted(splits.splits(jury, trial, rng), key=jury.score, reverse=True)
        sound = next((c for c in candidates if splits.is_sound(jury, c, trial, single)), None)
        tried.append(sound or candidates[0])
        if sound is None and not forced:
            break
        trial = tried[-1]
        if trial.n_domains in allowed and (sound or trial.n_domains == min(allowed)):
            chosen = trial
    return chosen, tried


def _finish(choices: list[Axes], jury: Jury, trial: Trial, settings: Settings) -> tuple[Mixture[Any], Heads]:
    """Choose between lines and curves on all their axes, and fit the better to all credible rows."""
    penalty = trial.penalty * PENALTY_STEP
    trials = [replace(jury, data=axes.data).hear(trial.uses, trial.members, penalty) for axes in choices]
    axes, trial = max(zip(choices, trials, strict=True), key=lambda pair: jury.score(pair[1]))
    jury = replace(jury, data=axes.data)
    factors, strays = calibrate(jury, trial)
    # With many columns an expert would learn a wrong label by heart, and then see nothing wrong with it.
    kept = credible(jury, trial, factors, strays)
    heads = climb(jury.refit(trial, kept), axes.data, kept, settings.max_iter, settings.tol or TOL)
    return Mixture(axes.experts(heads, factors, strays), constant_gate(heads.shares)), heads


def _numbering(data: Chunk, trial: Trial, n_known: int) -> Ints:
    """The known domains, then the others by falling share. Ties go to the one with the first label."""
    shares = data.to_rows(trial.members) @ data.copies / data.copies.sum()
    order = np.lexsort((trial.uses.argmax(axis=1), -shares.round(6)))
    return np.r_[:n_known, order[order >= n_known]]


def _selection(jury: Jury, tried: list[Trial]) -> list[dict[str, Any]]:
    by_count = {trial.n_domains: trial for trial in tried}
    return [
        {
            "n_domains": count,
            "held_out_log_likelihood": jury.score(trial) * float(jury.data.copies.sum()),
            "conflicting": not splits.agreeing(jury, trial),
        }
        for count, trial in sorted(by_count.items())
    ]


def _notices(jury: Jury, trial: Trial, single: Trial) -> tuple[str, ...]:
    """What single rows cannot show."""
    data = jury.data
    way_out = "Give groups whose rows share a task but not a label, such as raters, or some known domains."
    if single.uses.sum() == 2:
        return (
            f"With two labels and no groups, tasks that disagree look just like one noisy task. {way_out}",
        )
    if trial.n_domains > 1 and trial.uses.all(axis=0).sum() == single.uses.sum():
        return (f"These domains have the same labels, and single rows barely tell them apart. {way_out}",)
    right = np.average(single.proba[0].argmax(axis=0) == jury.labels, weights=data.copies[jury.held])
    if trial.n_domains == 1 and right < DOUBTFUL_ACCURACY:
        return (
            f"One classifier gets {right:.0%} of held-out labels right. The task may be hard, or it may mix "
            f"tasks that share labels or are nested, which single rows cannot show. {way_out}",
        )
    return ()
