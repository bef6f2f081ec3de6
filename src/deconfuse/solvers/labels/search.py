"""Find the tasks in mixed labels: divide the labels by their graph, then split what groups show to differ."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from deconfuse.chunks import Chunk
from deconfuse.experts.categorical import Features
from deconfuse.mixture import Mixture, Solution, constant_gate
from deconfuse.rows import Floats, Ints, Rows
from deconfuse.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.solvers.labels import splits
from deconfuse.solvers.labels.axes import Axes
from deconfuse.solvers.labels.calibration import calibrate
from deconfuse.solvers.labels.graph import LabelGraph, label_graph
from deconfuse.solvers.labels.heads import LEAST_STRAY, Heads, climb, infer, labels_of
from deconfuse.solvers.labels.trials import PENALTY_STEP, Jury, Trial
from deconfuse.solvers.sample import canonical

WAVES = 768  # more gain little on tables, and their principal axes take long to find
# The search sees only this many leading axes, which is enough to tell tasks apart. The last fit sees all.
SEARCH_AXES = 192
# A domain is cut by its labels alone, by the broad shape of its answers, and by all that the search sees.
CUT_WIDTHS = (1, 16, SEARCH_AXES + 1)
# One more domain must gain this many standard errors on held-out rows, being the best of several tries.
LEAST_DEVIATIONS = 3.0
DOUBT = 0.5  # the share of each row that is spread over all domains, so that a misplaced label can move
TOL = 1e-6  # of the last fit, in log-likelihood for each row
# Two tasks of equal share that always disagree leave one model half right. Above this there is no such pair.
DOUBTFUL_ACCURACY = 0.6


def fit(
    rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None, *, n_classes: int
) -> Solution:
    report = progress or (lambda stage, done: None)
    data, rng = canonical(rows), np.random.default_rng(settings.seed)
    n_known = 0 if data.known is None else int(data.known.max()) + 1
    allowed = settings.n_domains or tuple(range(max(n_known, 1), MAX_DOMAINS + 1))

    report("Fitting one classifier", 0.0)
    features = Features.fit(data, sources, WAVES if settings.expert == "smooth" else 0, rng)
    choices = [
        Axes.fit(f, data) for f in ([features.straight(), features] if len(features.phase) else [features])
    ]
    seen = choices[-1].leading(SEARCH_AXES).data
    blind = Jury(replace(seen, known=None), settings.max_iter, settings.seed)
    single = blind.hear(
        np.bincount(labels_of(data), minlength=n_classes)[None] > 0, np.ones((1, len(data.weight)))
    )

    report("Finding the tasks", 0.25)
    jury = replace(blind, data=seen)
    trial = single
    graph = _graph(blind, single, data)
    uses, grouped = _label_sets(graph, allowed), graph.grouped and data.sizes is not None
    if len(uses) > 1 or n_known:
        uses = _with_known(data, uses, n_known, max(allowed))
        trial = jury.hear(uses, _members(data, uses), np.repeat(single.penalty, len(uses)) * PENALTY_STEP)
    if len(graph.uses) > 1 and graph.uses.sum(axis=0).max() > 1:
        trial = max(trial, _relabelled(jury, trial), key=jury.score)
    trial, tried = _grow(
        jury, trial, single, allowed if grouped else (max(min(allowed), trial.n_domains),), rng
    )

    report("Fitting all rows", 0.6)
    mixture, heads = _finish(choices, jury, trial, settings)
    rank = np.r_[:n_known, n_known + _by_falling_share(data, trial)[n_known:].argsort().argsort()]
    duplicates = sorted(
        (int(min(rank[[a, b]])), int(max(rank[[a, b]]))) for a, b in splits.agreeing(jury, trial)
    )
    selection = _selection(jury, [single, *tried] if n_known < 2 else tried)
    notices = () if grouped or n_known or max(allowed) == 1 else _notices(jury, trial, single)
    return Solution(
        mixture.domains(rank.argsort()), heads.converged, heads.n_iter, selection, duplicates, notices
    )


def _graph(jury: Jury, single: Trial, data: Chunk) -> LabelGraph:
    """The label graph of all rows. Those of one known domain are as good as a group."""
    everyone = replace(jury, enough=len(data))
    if everyone.n_folds > jury.n_folds:
        single = everyone.hear(single.uses, single.members, single.penalty, tune=False)
    groups = np.arange(len(data.weight))
    if data.known is not None:
        groups = np.where(data.known < 0, groups, -1 - data.known)
    proba = single.proba[0].T * single.uses
    return label_graph(proba, labels_of(data), data.to_rows(groups), data.copies)


def _label_sets(graph: LabelGraph, allowed: tuple[int, ...]) -> np.ndarray:
    """The graph's own finding where that is allowed, or else the nearest that it has."""
    uses = graph.uses
    if len(uses) < min(allowed):
        asked = [
            p
            for p in graph.proposals
            if len(p.uses) == min(allowed) and p.skill > p.foretold and len(uses) == 1
        ]
        return min(asked, key=lambda p: p.foretold - p.skill).uses if asked else uses
    kept = max(count for count in allowed if count <= len(uses))
    return np.vstack([uses[: kept - 1], uses[kept - 1 :].any(axis=0)])


def _with_known(data: Chunk, uses: np.ndarray, n_known: int, most: int) -> np.ndarray:
    """Label sets whose first are those of the known domains, in their order."""
    if data.known is None:
        return uses
    known, labels = data.to_rows(data.known), labels_of(data)
    counts = np.array(
        [np.bincount(labels, data.copies * (known == k), uses.shape[1]) for k in range(n_known)]
    )
    cover = (counts + LEAST_STRAY) @ uses.T
    sets = cover.argmax(axis=1)
    # Where they fit equally, known domains take different sets.
    domains, matched = linear_sum_assignment(cover, maximize=True)
    fits = (2 * cover[domains, matched] > cover[domains].max(axis=1)) | ~counts[domains].any(axis=1)
    sets[domains[fits]] = matched[fits]
    joined = np.vstack([uses[sets] | (counts > 0), np.delete(uses, sets, axis=0)])
    return joined[:most] | joined[most:].any(axis=0)


def _members(data: Chunk, uses: np.ndarray) -> Floats:
    """(domains, groups) by the labels alone."""
    return infer(data, np.log(np.where(uses, 1, LEAST_STRAY))[:, labels_of(data)], np.ones(len(uses)))[0]


def _relabelled(jury: Jury, trial: Trial) -> Trial:
    """Let every domain try every label. The graph is unsure of its edges where tasks share some."""
    everything = np.broadcast_to(trial.uses.any(axis=0), trial.uses.shape)
    members = (1 - DOUBT) * trial.members + DOUBT / trial.n_domains
    return _trimmed(jury, jury.hear(everything, members, trial.penalty, tune=False))


def _trimmed(jury: Jury, trial: Trial) -> Trial:
    return jury.hear(splits.labels_in_use(jury.data, trial), trial.members, trial.penalty * PENALTY_STEP)


def _grow(
    jury: Jury, trial: Trial, single: Trial, allowed: tuple[int, ...], rng: np.random.Generator
) -> tuple[Trial, list[Trial]]:
    """Split domains while that finds a conflict, or while more are asked for. Also returns what was tried."""
    tried, chosen = [trial], trial
    while trial.n_domains < max(allowed):
        forced = trial.n_domains not in allowed
        candidates = sorted(_splits(jury, trial, rng), key=jury.score, reverse=True)
        sound = next((c for c in candidates if _is_better(jury, c, trial, single)), None)
        tried.append(sound or candidates[0])
        if sound is None and not forced:
            break
        trial = tried[-1]
        if trial.n_domains in allowed and (sound or trial.n_domains == min(allowed)):
            chosen = trial
    return chosen, tried


def _splits(jury: Jury, trial: Trial, rng: np.random.Generator) -> Iterator[Trial]:
    """For each domain, the best way found to cut it in two."""
    data = jury.data
    proba = jury.refit(trial).proba(data.x)
    for k, members in enumerate(trial.members):
        both = np.r_[: trial.n_domains, k]
        starts = []
        for width in sorted({min(width, data.x.shape[1]) for width in CUT_WIDTHS}):
            side = splits.halves(data, members, proba[k], width, rng)
            if data.known is not None:  # known rows stay, and so does the side that has more of them
                stay = data.known == k
                side = np.where(stay, 0, 1 - side if stay.any() and side[stay].mean() > 0.5 else side)
            parts = trial.members[both]
            parts[[k, -1]] *= [1 - side, side]
            starts.append(jury.hear(trial.uses[both], parts, trial.penalty[both], tune=False))
        yield _trimmed(jury, max(starts, key=jury.score))


def _is_better(jury: Jury, more: Trial, fewer: Trial, single: Trial) -> bool:
    gains = (more.scores - fewer.scores) * jury.data.weight
    if gains.sum() <= LEAST_DEVIATIONS * gains.std() * np.sqrt(len(gains)):
        return False
    return len(splits.agreeing(jury, more)) <= len(
        splits.agreeing(jury, fewer)
    ) and not splits.follows_inputs(jury, more, single)


def _finish(choices: list[Axes], jury: Jury, trial: Trial, settings: Settings) -> tuple[Mixture[Any], Heads]:
    """Choose between lines and curves on all their axes, and fit the better to all rows."""
    penalty = trial.penalty * PENALTY_STEP
    trials = [replace(jury, data=axes.data).hear(trial.uses, trial.members, penalty) for axes in choices]
    axes, trial = max(zip(choices, trials, strict=True), key=lambda pair: jury.score(pair[1]))
    jury = replace(jury, data=axes.data)
    everyone = np.ones(len(axes.data), bool)
    heads = climb(jury.refit(trial), axes.data, everyone, settings.max_iter, settings.tol or TOL)
    return Mixture(axes.experts(heads, *calibrate(jury, trial)), constant_gate(heads.shares)), heads


def _by_falling_share(data: Chunk, trial: Trial) -> Ints:
    """A sort key for each domain. Ties go to the domain with the first label."""
    rows = data.to_rows(trial.members) @ data.copies / data.copies.sum()
    return np.lexsort((trial.uses.argmax(axis=1), -rows.round(6))).argsort()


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
