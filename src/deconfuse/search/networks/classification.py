"""Find the tasks in mixed labels with one shared network.

A classifier of all labels is trained first. Its held-out probabilities go to the search for labels, which
finds the tasks. Then a network with a softmax for each task learns from all rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import seeded
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.categorical.validation import Trial
from deconfuse.experts.mixture import Solution
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.experts import FOREIGN, STRAY, NetworkExperts, Networks, log_softmax
from deconfuse.experts.networks.holdout import deal, long_enough, part
from deconfuse.experts.networks.online_em import OnlineEM
from deconfuse.experts.networks.trainer import LEAST_EPOCHS, Schedule, Trainer, epochs_for
from deconfuse.search.driver import search
from deconfuse.search.labels.learner import LabelLearner
from deconfuse.search.learner import Candidate, Final
from deconfuse.training import Recipe

SCHEDULE = Schedule(steps=1_000, rate=0.01)
# Finding the tasks takes at most this many steps for each fold, and this many epochs of images.
SURVEY_STEPS, SURVEY_EPOCHS = 600, 12
# Images get at most this many steps, which take a few minutes on a CPU, and this many epochs.
IMAGE_STEPS, IMAGE_EPOCHS = 10_000, 40
# The search for labels also sees each image, on a grid of this side: enough to tell which label a rater
# swaps for which, where the classifier of all labels has had no reason to tell the two apart.
GRID = 7
# Probabilities are cut here, so that a few confident answers do not set the scale of their logarithms.
LEAST_LOG_PROBA = -12.0


class Survey(NamedTuple):
    networks: Networks  # one for each fold
    log_proba: Floats  # (held-out rows, classes)
    score: float


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None, recipe: Recipe) -> Solution:
    with seeded(recipe.seed, recipe.device):
        return search(ClassifierLearner(rows, sources, settings, recipe), progress)


class ClassifierLearner(LabelLearner):
    search_share = 0.2

    def __init__(self, rows: Rows, sources: Ints, settings: Settings, recipe: Recipe) -> None:
        assert recipe.n_classes is not None
        fold, brief, full = deal(rows, recipe), epochs_for(SURVEY_STEPS, rows), _full_epochs(rows, recipe)
        brief = min(brief, SURVEY_EPOCHS if recipe.image_shape else brief, recipe.epochs or brief)
        survey, length = long_enough(
            lambda length: _survey(rows, fold, replace(recipe, epochs=length * brief)), lambda s: s.score
        )
        held = fold >= 0
        log_proba = np.empty((len(fold), recipe.n_classes))
        log_proba[held], log_proba[~held] = survey.log_proba, _log_proba(survey.networks, rows, ~held, 0)
        inputs = rows.x
        if recipe.image_shape:
            # From single rows only the label graph finds tasks, and pixels would only blur its probabilities.
            alone = rows.group is None and rows.known is None
            inputs = rows.x[:, :0] if alone else _thumbnails(rows.x.reshape(-1, *recipe.image_shape))
            sources = np.zeros(inputs.shape[1], np.intp)
            settings = replace(settings, expert="linear") if alone else settings
        self.view = replace(rows, x=np.hstack([inputs, log_proba]))
        sources = np.r_[sources, np.full(recipe.n_classes, sources.max(initial=-1) + 1)]
        super().__init__(part(self.view, held), sources, settings, recipe.n_classes)
        self.rows, self.recipe = (
            rows,
            _plain(recipe, 1, recipe.epochs or (full if length == 1 else length * brief)),
        )
        self.training: tuple[OnlineEM, np.ndarray] | None = None

    def finish(self, candidate: Candidate[Trial], report: Progress) -> Final:
        found, rows = super().finish(candidate, report), self.rows
        members, uses = found.mixture.posterior(self.view).proba, found.mixture.experts.uses[0].copy()
        # A label too rare to be held out goes where its rows do.
        counts = np.array([np.bincount(rows.y[:, 0].astype(int), m, self.n_classes) for m in members.T])
        uses[counts.argmax(axis=0), np.arange(self.n_classes)] |= ~uses.any(axis=0) & counts.any(axis=0)
        trainer = Trainer(rows, self.recipe, report, SCHEDULE, int(uses.sum()))
        self.training = OnlineEM(trainer, len(uses), members), uses
        _train(*self.training)
        return replace(_final(*self.training), notices=found.notices)

    def so_far(self, candidate: Candidate[Trial] | None) -> Final | None:
        return self.training and _final(*self.training)


def _heads(uses: np.ndarray) -> Ints:
    return (np.cumsum(uses).reshape(uses.shape) - 1).clip(0)


def _train(em: OnlineEM, uses: np.ndarray) -> None:
    trainer, heads = em.trainer, _heads(uses)
    own, outputs_of = torch.tensor(uses, device=trainer.device), torch.tensor(heads, device=trainer.device)
    stray = torch.tensor(np.log(STRAY / uses.shape[1]).item(), device=trainer.device)

    def train_on(step: Batch) -> None:
        def loss(outputs: Tensor) -> Tensor:
            logits = outputs[0][:, outputs_of].masked_fill(~own, FOREIGN).transpose(0, 1)
            losses, mine = trainer.coding.loss(logits, step.y), own[:, step.y.argmax(dim=1)]
            trainer.watch(own_losses := losses * mine)
            log_proba = torch.logaddexp(np.log1p(-STRAY).item() - losses.detach(), stray)
            members = step.to_rows(em.infer(step, step.total(log_proba)))
            return (own_losses * members.float()).sum(dim=0, keepdim=True)

        trainer.experts.learn(step.x, loss, step.row_weight[None], step.rate)

    for step in trainer.steps():
        train_on(step)


def _final(em: OnlineEM, uses: np.ndarray) -> Final:
    experts = NetworkExperts(
        em.trainer.trained(), np.empty((1, len(uses), 0)), uses[None], _heads(uses)[None]
    )
    return Final(*em.conclude(experts), em.trainer.epochs_done)


def _full_epochs(rows: Rows, recipe: Recipe) -> float:
    if recipe.image_shape:
        return float(np.clip(epochs_for(IMAGE_STEPS, rows), LEAST_EPOCHS, IMAGE_EPOCHS))
    return max(epochs_for(SCHEDULE.steps, rows), LEAST_EPOCHS)


def _plain(recipe: Recipe, n_networks: int, epochs: float | None) -> Recipe:
    """For networks that do not compete for rows."""
    training = replace(recipe.training, anneal=0)
    return replace(recipe, n_domains=n_networks, n_init=1, epochs=epochs, training=training)


def _survey(rows: Rows, fold: Ints, recipe: Recipe) -> Survey:
    """For each fold, a classifier of all labels that learns from the other rows."""
    folds = np.unique(fold[fold >= 0])
    trainer = Trainer(replace(rows, group=None), _plain(recipe, len(folds), recipe.epochs), None, SCHEDULE)
    for step in trainer.steps():
        if (learns := fold[step.index] != folds[:, None]).any():
            trainer.train_on(step, step.send(learns))
    networks = trainer.at_rest()
    log_proba = np.empty((len(fold), trainer.coding.n_outputs))
    for i, number in enumerate(folds):
        log_proba[fold == number] = _log_proba(networks, rows, fold == number, i)
    held = np.flatnonzero(fold >= 0)
    trainer.check(log_proba[held])
    return Survey(networks, log_proba[held], log_proba[held, rows.y[held, 0].astype(int)].mean())


def _log_proba(networks: Networks, rows: Rows, kept: np.ndarray, which: int) -> Floats:
    """(kept rows, classes) from one of the networks."""
    outputs = networks.map(lambda a: a[:, [which]]).outputs(
        Chunk.of(Rows(rows.x, rows.y), np.flatnonzero(kept))
    )
    return log_softmax(outputs)[0].T.clip(LEAST_LOG_PROBA)


def _thumbnails(images: np.ndarray) -> Floats:
    """Each image's sums on a grid, as one row."""
    rows, columns = (np.unique(np.arange(GRID) * side // GRID) for side in images.shape[1:3])
    # One image at a time, since `reduceat` copies its whole input into the wider type.
    sums = [np.add.reduceat(np.add.reduceat(image, rows, 0, np.float32), columns, 1) for image in images]
    return np.reshape(sums, (len(images), -1))
