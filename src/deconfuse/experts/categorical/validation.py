"""Judging domains on rows that their experts have not seen, and tuning their penalties on the way."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import FOLDS, random_folds
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.heads import Heads, infer, labels_of, stray_share
from deconfuse.experts.categorical.lbfgs import fit_heads

# Folds are held out until they hold this many rows, which compare penalties and models well enough.
ENOUGH_ROWS = 3_000
# Up to this many rows of a group are held out together. Larger groups are cut up, so that with a handful
# of raters every fold still sees them all.
BLOCK_ROWS = 8
# Penalties are tried from strong to weak in steps of this factor, for as long as some domain gains.
PENALTY_STEP = 4.0
STRONGEST, WEAKEST = 1.0, 1e-5
LEAST_GAIN = 1e-3  # in log-likelihood for each row
# In a sample, a label this many times rarer than another starts with lower odds. From equal ones, the first
# steps can push it below the strays, where nothing pulls it back.
RARE = 10
SETTLED = 0.99  # a group this sure of its domain has no label that speaks for another
# Fits that are only compared stop sooner than the last one.
TRIAL_ITERATIONS, TRIAL_TOL = 60, 1e-4
# Above this many multiplications in a pass, as with embeddings and a hundred labels, fewer fits are tried.
COSTLY = 10**8


@dataclass(frozen=True, eq=False)
class Trial:
    """Domains, and how they did on the held-out rows."""

    uses: np.ndarray  # (domains, classes)
    penalty: Floats  # (domains,)
    members: Floats  # (domains, groups) the probability of each domain
    shares: Floats  # (domains,)
    proba: Floats  # (domains, classes, held-out rows)
    scores: Floats  # (groups,) the log-likelihood of a group's held-out rows, given its others
    heads: Heads  # of the first fold

    @property
    def n_domains(self) -> int:
        return len(self.uses)


@dataclass(frozen=True, eq=False)
class CrossValidation:
    data: Chunk
    max_iter: int
    seed: int
    sampled: bool = False  # whether the data are a sample of the table, and so one fold is enough
    every_fold: bool = False
    tol: float = TRIAL_TOL

    @cached_property
    def fold(self) -> Ints:
        return random_folds(self.data, BLOCK_ROWS, self.seed)

    @cached_property
    def n_folds(self) -> int:
        if self.every_fold:
            return min(FOLDS, len(self.data))
        return 1 if self.sampled else min(FOLDS, len(self.data), -(-ENOUGH_ROWS * FOLDS // len(self.data)))

    @cached_property
    def held(self) -> Ints:
        """The rows that are held out."""
        return np.flatnonzero(self.fold < self.n_folds)

    @cached_property
    def labels(self) -> Ints:
        """Of the rows that are held out."""
        return labels_of(self.data)[self.held]

    def costly(self, uses: np.ndarray) -> bool:
        return self.data.x.size * uses.sum(axis=1).max() > COSTLY

    def blind(self) -> Self:
        """Without the known domains."""
        return replace(self, data=replace(self.data, known=None))

    def score(self, trial: Trial) -> float:
        """The log-likelihood for each held-out row."""
        return float(trial.scores @ self.data.weight / self.data.copies[self.held].sum())

    def fit(
        self,
        uses: np.ndarray,
        members: Floats,
        penalty: Floats | None = None,
        tune: bool = True,
        start: Floats | None = None,
    ) -> Trial:
        """Fit domains that start from these members, with the best penalties from `penalty` down.

        `start` (domains, classes, columns) are coefficients of the leading axes to go on from.
        """
        penalty = np.full(len(uses), STRONGEST) if penalty is None else penalty
        penalty = penalty.clip(max=STRONGEST) if tune else penalty
        first = self._blank(uses, members, penalty)
        if start is not None and self.n_folds == 1:  # another fold's would have seen the held-out rows
            first.coef[..., : start.shape[2]] = start * uses[..., None]
        folds = self._fit_folds([first] * self.n_folds, members)
        # Members that the labels settle need no inference, and others are inferred once the experts differ.
        held = members if uses.sum(axis=0).max() == 1 and members.max(axis=0).min() > SETTLED else None
        if held is None:
            folds = self._fit_folds(folds, None)
        trial = self._trial(folds)
        going = np.full(len(uses), tune)
        while going.any():
            penalty = trial.penalty / np.where(going, PENALTY_STEP, 1)
            weaker = self._fit_folds([replace(heads, penalty=penalty) for heads in folds], held)
            tried = self._trial(weaker)
            gains = (self._fits(tried, tried) - self._fits(trial, tried)) * going
            if (gains <= 0).all():
                break
            folds = [_mixed(gains > 0, new, old) for new, old in zip(weaker, folds, strict=True)]
            trial = tried if (gains[going] > 0).all() else self._trial(folds)
            going = (gains > LEAST_GAIN) & (penalty > WEAKEST)
        return trial

    def on_every_fold(self, trial: Trial) -> tuple[Self, Trial]:
        """This and the trial, with each row held out once."""
        cv = replace(self, every_fold=True)
        if len(cv.held) > trial.proba.shape[2]:
            trial = cv.fit(trial.uses, trial.members, trial.penalty, tune=False)
        return cv, trial

    def refit(self, trial: Trial, kept: np.ndarray | None = None) -> Heads:
        """The trial's experts on the kept rows, or on all."""
        blank = self._blank(trial.uses, trial.members, trial.penalty)
        return self._fit_one(blank, np.ones(len(self.data), bool) if kept is None else kept, trial.members)

    def weights(self, trial: Trial) -> Floats:
        """(domains, held-out rows): how much of each row belongs to each domain."""
        return (self.data.to_rows(trial.members) * self.data.copies)[:, self.held]

    def _blank(self, uses: np.ndarray, members: Floats, penalty: Floats) -> Heads:
        heads = Heads.blank(uses, penalty, self.data.x.shape[1], stray_share(self.data, uses, members))
        if self.sampled:
            counts = np.bincount(labels_of(self.data), self.data.copies, uses.shape[1]) + 1
            heads.coef[..., 0] = np.log(RARE * counts / counts.max()).clip(max=0)
        return heads

    def _fit_one(self, heads: Heads, kept: np.ndarray, members: Floats | None) -> Heads:
        return fit_heads(heads, self.data, kept, min(self.max_iter, TRIAL_ITERATIONS), self.tol, members)

    def _fit_folds(self, folds: list[Heads], members: Floats | None) -> list[Heads]:
        return [self._fit_one(heads, self.fold != i, members) for i, heads in enumerate(folds)]

    def _trial(self, folds: list[Heads]) -> Trial:
        data, first = self.data, folds[0]
        proba = np.empty((*first.uses.shape, len(self.held)), np.float32)
        scores, members = np.zeros(len(data.weight)), np.zeros((len(first.uses), len(data.weight)))
        for i, heads in enumerate(folds):
            answers = heads.proba(data.x)
            proba[..., self.fold[self.held] == i] = answers[..., self.fold == i]
            log_proba = np.log(answers[:, labels_of(data), np.arange(len(data))], dtype=float)
            inferred, total = infer(data, log_proba, heads.shares)
            # A group that is held out whole has no other rows, and a known domain is no achievement.
            scores += total - infer(data, log_proba * (self.fold != i), heads.shares)[1]
            members += inferred / len(folds)
        shares = np.mean([heads.shares for heads in folds], axis=0)
        return Trial(first.uses, first.penalty, members, shares, proba, scores, first)

    def _fits(self, trial: Trial, judge: Trial) -> Floats:
        """(domains,) each expert's mean log-likelihood on the held-out rows that `judge` gives it."""
        weight = self.weights(judge)
        given = trial.proba[:, self.labels, np.arange(len(self.held))]
        return (weight * np.log(given)).sum(axis=1) / weight.sum(axis=1).clip(1e-9)


def _mixed(chosen: np.ndarray, new: Heads, old: Heads) -> Heads:
    """The new heads for the chosen domains, and the old ones for the rest."""
    coef = np.where(chosen[:, None, None], new.coef, old.coef)
    return replace(new, coef=coef, penalty=np.where(chosen, new.penalty, old.penalty))
