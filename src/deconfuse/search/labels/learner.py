"""Softmax experts: divide the labels by their graph, then split what groups show to differ."""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from deconfuse.core.chunks import Chunk
from deconfuse.core.items import expert_sources
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import canonical, ranked, sample
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.categorical import information, subsampling
from deconfuse.experts.categorical.axes import Axes
from deconfuse.experts.categorical.experts import Features
from deconfuse.experts.categorical.finish import RATER_ROWS, finish, rough_mixture
from deconfuse.experts.categorical.hidden_layer import is_wide
from deconfuse.experts.categorical.populations import may_vary
from deconfuse.experts.categorical.validation import CrossValidation, Trial
from deconfuse.experts.gating import gated
from deconfuse.experts.membership import bayes
from deconfuse.experts.mixture import Solution
from deconfuse.search import verdict
from deconfuse.search.driver import search
from deconfuse.search.labels import splits, starts
from deconfuse.search.labels.schools import schools
from deconfuse.search.learner import SUREST, Candidate, Final, Learner, Moves, Statistics

WAVES = 768  # more gain little on tables, and their principal axes take long to find
FEW_WAVES = 256  # on wide inputs, where the last fit adds waves that it learns
# Two tasks of equal share that always disagree leave one model half right. Above this there is no such pair.
DOUBTFUL_ACCURACY = 0.6


def fit(
    rows: Rows, sources: Ints, settings: Settings, progress: Progress | None = None, *, n_classes: int
) -> Solution:
    return search(LabelLearner(rows, sources, settings, n_classes), progress)


class LabelLearner(Learner[Trial]):
    def __init__(self, rows: Rows, sources: Ints, settings: Settings, n_classes: int) -> None:
        super().__init__(rows, settings)
        self.rng, self.n_classes = np.random.default_rng(settings.seed), n_classes
        self.table = table = canonical(rows)
        n_waves = 0 if settings.expert != "smooth" else FEW_WAVES if is_wide(table) else WAVES
        if table.item is not None and np.bincount(table.item).max() == 1:  # its repeats were equal rows
            self.table = table = replace(table, item=None)
        self.sources, self.leanings = ranked(table, sources), may_vary(table, settings.random_effects)
        self.features = Features.fit(
            table, expert_sources(self.sources, settings.gate_only), n_waves, self.rng
        )
        self.tabulates = settings.criterion != "conflict"
        self.size = subsampling.search_rows(table, n_classes)

    def explore(self, search: Moves[Trial]) -> None:
        table, settings = subsampling.pool(self.table, self.rng), self.settings
        data = subsampling.fair(table, self.size, self.rng)
        self.choices = [Axes.fit(kind, data) for kind in self.features.choices()]
        self.data = self.choices[-1].leading(self.n_classes)
        self.cv = CrossValidation(
            self.data, settings.max_iter, settings.seed, sampled=self.size < len(self.table)
        )
        more = None
        if (wanted := subsampling.survey_rows(table, self.n_classes)) > subsampling.LONG * self.size:
            more = self.choices[-1].placed(subsampling.fair(table, wanted, self.rng), self.data.x.shape[1])
        self.single, graph = starts.survey(self.cv, self.n_classes, more)
        self.margins = {len(p.uses): p.margin for p in sorted(graph.proposals, key=lambda p: p.margin)}
        self._offer(search, self.single)
        self._offer(search, first := starts.first_domains(self.cv, self.single, graph, self.allowed))
        self.grouped = graph.grouped and table.sizes is not None
        if self.cv.sampled and self.grouped:
            self._offer(search, self._look_again(table, first))
        if self.grouped and self.leanings and max(self.allowed) > 1:
            search.grow(search.lead()[0], max(self.allowed))
            self._schools(search, search.lead()[0])
        if not self.grouped:
            self.most = first.n_domains
            if self.single.uses.sum() == 2:  # opposed tasks would look the same
                self.surest = 0.5
            rivals = [p for p in graph.proposals if len(p.uses) > self.most and len(p.uses) in self.allowed]
            near = max(rivals, key=lambda p: p.margin, default=None)
            if (
                near
                and not self.n_known
                and (log_odds := verdict.STEEPNESS * near.margin) > logit(1 - SUREST)
            ):
                trial = self.cv.fit(near.uses, starts.members_of(self.data, near.uses), tune=False)
                search.offer(replace(self._candidate(trial), log_odds=log_odds))

    def fit(self, responsibilities: Floats) -> Candidate[Trial]:
        uses = self.single.uses.repeat(len(responsibilities), axis=0)
        return self._candidate(splits.trimmed(self.cv, self.cv.fit(uses, responsibilities)))

    def split(self, candidate: Candidate[Trial]) -> Candidate[Trial]:
        trials = splits.splits(self.cv, candidate.fit, candidate.n_domains not in self.allowed, self.rng)
        found = sorted(map(self._candidate, trials), key=lambda more: -more.evidence)
        sound = (more for more in found if verdict.weakest(more.pairs, self.gain(more, candidate))[0] > 0)
        return next(sound, found[0]) if len(found) > 1 else found[0]

    def gain(self, more: Candidate[Trial], fewer: Candidate[Trial]) -> Statistics:
        return splits.gain(self.cv, more.fit, fewer.fit, self.single)

    def finish(self, candidate: Candidate[Trial], report: Progress) -> Final:
        cv, table, trial = self.cv, self.table, candidate.fit
        plain, heads = finish(table, self.choices, cv, trial, self.single, self.settings, self.rng)
        told = self.grouped or self.n_known or max(self.allowed) == 1
        notices = () if told else _notices(cv, trial, self.single)
        some = replace(sample(table, RATER_ROWS, np.random.default_rng(self.settings.seed)), dtype=np.float64)
        mixture, totals = gated(plain, some, self.sources, self.settings), None
        factor, lines = table.copies.sum() / some.copies.sum(), self.settings.expert == "linear"
        if lines or not mixture.gate.constant:
            known = information.uncertainty(mixture, some, factor, heads.penalty if lines else None)
            mixture = replace(mixture, uncertainty=known)
        if self.tabulates:
            joint = mixture.experts.evaluate(some).log_likelihood + mixture.log_prior(some)
            height = factor * bayes(joint, some)[1][0] @ some.weight
            totals = height, information.n_parameters(mixture, some, factor, heads.penalty)
        if not cv.sampled:
            members = trial.members
        elif trial.n_domains > 1:
            members = subsampling.inferred(table, plain)[0]
        else:
            members = np.ones((1, len(table.weight)))
        rows = table.to_rows(members) @ table.copies
        return Final(mixture, rows, heads.converged, heads.n_iter, notices, totals)

    def so_far(self, candidate: Candidate[Trial] | None) -> Final | None:
        if candidate is None or candidate.n_domains < self.n_known:
            return None
        rows = self.data.to_rows(candidate.responsibilities) @ self.data.copies
        return Final(rough_mixture(self.choices[-1], self.cv, candidate.fit), rows)

    def _offer(self, search: Moves[Trial], first: Trial) -> None:
        """Start afresh from these domains, beside one classifier where that is a possible finding."""
        rival = [self._candidate(self.single)] if first is not self.single and not self.n_known else []
        # The graph has no say on domains that were known or asked for.
        margin = self.margins.get(first.n_domains, 0) if rival else 0
        log_odds = verdict.STEEPNESS * margin if margin > 0 else np.inf
        search.candidates[:] = [*rival, replace(self._candidate(first), log_odds=log_odds)]

    def _schools(self, search: Moves[Trial], lead: Candidate[Trial]) -> None:
        """Divide each domain whose raters' leanings bunch."""
        cv, trial = self.cv.on_every_fold(lead.fit)
        origins, members, log_odds = list(range(trial.n_domains)), list(trial.members), np.inf
        for k, used in list(enumerate(trial.uses))[self.n_known :]:
            given = np.flatnonzero(used)[:, None] == cv.labels
            found = schools(np.log(trial.proba[k, used]), given, self.data, trial.members[k])
            if found and found.log_odds > (0 if trial.n_domains > 1 else logit(1 - SUREST)):
                members[k], *others = found.members * trial.members[k]
                origins, members = origins + [k] * len(others), members + others
                log_odds = min(log_odds, found.log_odds)
        if trial.n_domains < len(origins) <= max(self.allowed):
            trial = self.cv.fit(trial.uses[origins], np.array(members), trial.penalty[origins], tune=False)
            search.offer(replace(self._candidate(trial), log_odds=log_odds))

    def _look_again(self, table: Chunk, first: Trial) -> Trial:
        """Move to a new sample, with more of the groups that fit badly: a rare domain is among these."""
        rough, single = rough_mixture(self.choices[-1], self.cv, first), self.single
        data, members = subsampling.telling(table, rough, self.size, self.rng)
        choices = [axes.on(data) for axes in self.choices]
        cv = replace(self.cv, data=choices[-1].leading(self.n_classes))
        single = cv.blind().fit(single.uses, np.ones((1, len(data.weight))), single.penalty)
        first = single if first.n_domains == 1 else cv.fit(first.uses, members, first.penalty)
        self.choices, self.cv, self.data, self.single = choices, cv, cv.data, single
        return first

    def _candidate(self, trial: Trial) -> Candidate[Trial]:
        score = self.cv.score(trial) * float(self.data.copies.sum())
        return Candidate(trial, trial.members, score, score, 0, splits.pairs(self.cv, trial, self.leanings))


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
