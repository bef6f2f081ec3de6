"""What the solvers of networks share: K networks for each start, and the steps on which they learn."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import CPU, device_for, send
from deconfuse.core.errors import DivergenceError
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import cut
from deconfuse.core.settings import Progress
from deconfuse.experts.membership import pinned
from deconfuse.experts.networks.batches import Batch, Loader
from deconfuse.experts.networks.blueprint import Blueprint, default_widths
from deconfuse.experts.networks.coding import Coding
from deconfuse.experts.networks.experts import Networks
from deconfuse.experts.networks.optimiser import Optimiser
from deconfuse.experts.networks.stack import Stack
from deconfuse.training import Recipe

# The defaults were chosen on the three curves and on coloured digits: see docs/published-methods.md.
STEP_ROWS = 64  # larger steps cost more, and recovered the curves no more often
OTHER_STEPS = 1_000  # at least, for labels and for networks other than MLPs, which learn more slowly
LEAST_EPOCHS = 3  # large data get more steps than the schedule asks for
ANNEAL = 0.5
STARTS = 4  # one start in five tangles the curves, and four cost little more than one in a batched product
NARROW = 16  # with more inputs than this, a step moves each unit further, so the rate falls
OTHER_RATE = 0.002  # the OSL paper's, for images
# The inverse temperature (the log odds of a unit of loss) as the annealing begins and ends. At the first all
# networks learn the same blend. Above it they part, along the split that is most alike at all inputs.
SHARPNESS = {"numbers": (1.0, 30.0), "labels": (0.8, 2.0)}
NEGLIGIBLE = 1e-6  # a smaller share of an episode is not worth a pass through the network
# Starts are compared as the annealing ends, or without one after this share of the steps, on a sample.
TRIAL = 0.5
TRIAL_EPISODES = 2_000
# A network is spare if the loss rises without it by less than this share of the loss of one network alone.
REDUNDANT = 0.002
WARM_UP_STEPS = 100  # enough to fit a few rows
REPORTS = 20  # of progress
# A loss has diverged at this many times the worst that an answer of 0 could have.
DIVERGED = 1e6
# Reading a loss makes the host wait for a GPU, so they are read this many at a time.
UNREAD_LOSSES = 200


@dataclass(frozen=True)
class Schedule:
    """A solver's defaults for an MLP."""

    steps: int
    rate: float


def epochs_for(steps: float, rows: Rows) -> float:
    return steps * min(STEP_ROWS / len(rows.x), 1)


class Trainer:
    """The experts of all starts, and the steps on which they learn."""

    def __init__(
        self,
        rows: Rows,
        recipe: Recipe,
        progress: Progress | None,
        schedule: Schedule,
        n_outputs: int | None = None,
    ) -> None:
        self.recipe, self.progress, training = recipe, progress, recipe.training
        self.rng = np.random.default_rng(recipe.seed)
        self.episodes, _, order = cut(Chunk.grouped(rows), training.episode_rows, self.rng)
        self.order = np.arange(len(order))[rows.order_by_group()][order]  # each row's place among those given
        self.coding = Coding.fit(self.episodes, recipe)
        shape = tuple(self.coding.inputs(rows.x[:1]).shape[1:])
        deep = not recipe.published
        widths = default_widths(shape, bool(recipe.n_classes), deep)
        self.built_in = Blueprint(shape, n_outputs or self.coding.n_outputs, widths, deep=deep)
        hidden = self.built_in.hidden if training.hidden is None else training.hidden
        self.blueprint = replace(self.built_in, hidden=hidden, factory=recipe.factory)

        stack, published = Stack.new(self.blueprint, recipe.n_domains), training.episodes_per_step == 1
        quick = stack.is_dense and recipe.n_classes is None and not published
        self.n_starts = recipe.n_init or (STARTS if quick and recipe.n_domains > 1 else 1)
        if self.n_starts > 1:
            stack = Stack.new(self.blueprint, self.n_starts * recipe.n_domains)
        self.device = device_for(recipe.device, shape, stack.weights.numel())
        self.loader = Loader(self.episodes, self.coding, self.device)
        self.optimisers: list[Optimiser] = []
        self.experts = self.add(stack, heavy=recipe.factory is not None and recipe.image_shape is not None)

        m = len(self.episodes.weight)
        self.per_step = training.episodes_per_step or math.ceil(STEP_ROWS * m / len(rows.x))
        steps = max(schedule.steps, 0 if quick else OTHER_STEPS)
        self.n_epochs = recipe.epochs or max(LEAST_EPOCHS, math.ceil(epochs_for(steps, rows)))
        self.anneal = (0 if published else ANNEAL) if training.anneal is None else training.anneal
        dense_rate = schedule.rate * min(1, math.sqrt(NARROW / shape[0]))
        self.rate = training.learning_rate or (dense_rate if stack.is_dense and not published else OTHER_RATE)
        # The network that last had each episode to itself.
        self.choices = torch.full((self.n_starts, m), -1, device=self.device)
        self.retired: list[int] = []
        self.n_steps, self.done = 0, 0.0  # the steps taken, and their share of all
        self.interrupted = False
        self._limit = DIVERGED * (1 + float(self.coding.targets(self.episodes.y).square().max()))
        self._unread: list[tuple[int, Tensor]] = []  # steps, and the worst loss of each

    @property
    def epochs_done(self) -> int:
        return math.ceil(self.done * self.n_epochs)

    def add(self, stack: Stack, heavy: bool = False) -> Optimiser:
        """Train these networks too. They are in the order of the starts, and are dropped with them."""
        training = self.recipe.training
        if training.mixed_precision is None:
            training = replace(training, mixed_precision=heavy and self.device.type == "cuda")
        self.optimisers.append(Optimiser(stack.to(self.device), training))
        return self.optimisers[-1]

    @contextmanager
    def until_interrupted(self) -> Iterator[None]:
        """Ctrl-C ends the steps taken in here, and leaves the best start as it is by then."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True
            if self.n_starts > 1:
                self._keep_best_start()

    def warm_up(self) -> Iterator[Batch]:
        """Steps on the episodes of known domains alone."""
        known = self.episodes.known
        if known is not None and len(shots := np.flatnonzero(known >= 0)):
            for _ in range(WARM_UP_STEPS):
                yield self._step(self.rng.permutation(shots)[: self.per_step], self.rate, None)

    def steps(self) -> Iterator[Batch]:
        m, cool_down = len(self.episodes.weight), self.recipe.training.cool_down
        per_epoch = math.ceil(m / self.per_step)
        total = math.ceil(self.n_epochs * per_epoch)
        first, last = SHARPNESS["labels" if self.recipe.n_classes else "numbers"]
        batches = (b for _ in count() for b in np.array_split(self.rng.permutation(m), per_epoch))
        for taken, index in enumerate(islice(batches, total)):
            self.done = done = taken / total
            if self.progress and taken % math.ceil(total / REPORTS) == 0:
                self.progress(f"Epoch {taken // per_epoch + 1} of {math.ceil(self.n_epochs)}", done)
            rate = self.rate * (min(1, (1 - done) / cool_down) if cool_down else 1)
            sharpness = first * (last / first) ** (done / self.anneal) if done < self.anneal else None
            yield self._step(index, rate, sharpness)
            if taken + 1 == math.ceil(total * (self.anneal or TRIAL)):
                self._keep_best_start()
        self.done = 1.0

    def choose(self, step: Batch) -> Tensor:
        """(starts, domains, episodes): each episode's share for each network, by the network's loss on it."""
        return self.share(self.losses(step) * -(step.sharpness or 1), step)

    def losses(self, step: Batch) -> Tensor:
        """(starts, domains, episodes)"""
        losses = self.coding.loss(self.experts.forward(step.x), step.y)
        self.watch(losses)
        return step.total(losses).view(self.n_starts, self.recipe.n_domains, -1)

    def share(self, log_odds: Tensor, step: Batch) -> Tensor:
        """Probabilities along the domains, or after the annealing 1 for the likeliest."""
        for k in self.retired:
            log_odds[:, k].fill_(-torch.inf)
        log_odds = step.pinned(log_odds)
        if step.sharpness is not None:
            return without_negligible(log_odds.softmax(dim=1))
        chosen = log_odds.argmax(dim=1)
        self.choices.index_copy_(1, step.send(step.index), chosen)
        return torch.zeros_like(log_odds).scatter_(1, chosen[:, None], 1)

    def train_on(self, step: Batch, shares: Tensor) -> None:
        """One step for each expert, on its share (starts, domains, episodes) of the episodes."""
        weight = step.to_rows(shares.reshape(-1, len(step.index))) * step.row_weight
        self.experts.learn(step.x, lambda outputs: self.coding.loss(outputs, step.y), weight, step.rate)

    def watch(self, values: Tensor) -> None:
        """Stop if a step's losses have diverged: at once on a processor, and on a GPU some steps later."""
        self._unread.append((self.n_steps, values.detach().abs().max()))
        if self.device == CPU or len(self._unread) >= UNREAD_LOSSES:
            self._read_losses()

    def check(self, values: Floats) -> None:
        """Stop if these results have diverged, or any step before them."""
        self._read_losses()
        self._refuse_diverged(self.n_steps, np.abs(values).max())

    def at_rest(self, optimiser: Optimiser | None = None, blueprint: Blueprint | None = None) -> Networks:
        """The experts, or other networks of the trainer, as they are now."""
        stack = (optimiser or self.experts).stack
        weights = stack.weights.detach().cpu().numpy()[None]
        fixed = {name: tensor.cpu().numpy()[None] for name, tensor in stack.fixed.items()}
        return Networks(blueprint or self.blueprint, self.coding, weights, fixed, self.recipe.device)

    def trained(self, optimiser: Optimiser | None = None, blueprint: Blueprint | None = None) -> Networks:
        """The same, if their answers are finite on all rows."""
        networks = self.at_rest(optimiser, blueprint)
        self.check(networks.outputs(self.episodes))
        return networks

    def _read_losses(self) -> None:
        unread, self._unread = self._unread, []
        if unread:
            steps, losses = zip(*unread, strict=True)
            for step, worst in zip(steps, torch.stack(losses).tolist(), strict=True):
                self._refuse_diverged(step, worst)

    def _refuse_diverged(self, step: int, worst: float) -> None:
        if not worst < self._limit:
            cause = (
                f"The learning rate, {self.rate:g}, is too high for this network: lower it with "
                "training=Training(learning_rate=...), or --learning-rate."
                if step > 1
                else "Nothing had been learned yet, so check the module and the scale of the inputs."
            )
            raise DivergenceError(f"Training diverged: the loss was {worst:.3g} at step {step}. {cause}")

    def _step(self, index: Ints, rate: float, sharpness: float | None) -> Batch:
        self.n_steps += 1
        return self.loader.step(index, rate, sharpness)

    def _keep_best_start(self) -> None:
        if self.n_starts == 1 and not self.anneal:
            return
        coding = self.coding
        sample = self.episodes.take(self.rng.permutation(len(self.episodes.weight))[:TRIAL_EPISODES])
        y = send(coding.targets(sample.y), self.device)
        rows = coding.in_passes(self.experts.stack, sample.x, lambda outputs, i: coding.loss(outputs, y[i]))
        self.check(rows)
        totals = sample.total(rows).reshape(self.n_starts, self.recipe.n_domains, -1)
        losses = -pinned(-totals, sample) * sample.weight
        best = int(losses.min(axis=1).sum(axis=1).argmin())
        for optimiser in self.optimisers:
            optimiser.keep(np.arange(len(optimiser.stack)).reshape(self.n_starts, -1)[best].tolist())
        self.n_starts, self.choices = 1, self.choices[[best]]
        if self.anneal:
            known = set() if self.episodes.known is None else set(self.episodes.known.tolist())
            self.retired = _redundant(losses[best], known)


def without_negligible(shares: Tensor) -> Tensor:
    return torch.threshold(shares, NEGLIGIBLE, 0)


def _redundant(losses: Floats, known: set[int]) -> list[int]:
    """The networks that the others can stand in for, from their losses (domains, episodes).

    Shared episodes make a spare network the copy of another, where the published algorithm never trains it.
    """
    live = list(range(len(losses)))
    one_network = np.where(np.isfinite(losses), losses, losses.min(axis=0)).sum(axis=1).min()
    bearable = losses.min(axis=0).sum() + REDUNDANT * one_network
    while len(live) > 1:
        without = {k: losses[[j for j in live if j != k]].min(axis=0).sum() for k in live if k not in known}
        if not without or min(without.values()) > bearable:
            break
        live.remove(min(without, key=without.__getitem__))
    return [k for k in range(len(losses)) if k not in live]
