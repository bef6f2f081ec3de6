"""The product's own solvers as methods of an experiment, with the oracles that they give when told more."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import seeded
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.estimators import MixtureClassifier, MixtureRegressor
from deconfuse.experiments.description import Arrays, Fitted
from deconfuse.experiments.splits import GRID, Part, Split
from deconfuse.experts.networks.assigners import DeconfusingNet, LeastLoss
from deconfuse.experts.networks.experts import Networks
from deconfuse.experts.networks.trainer import Trainer
from deconfuse.solvers import csl, osl
from deconfuse.training import Recipe, Training

VIEWED = 900  # test rows in a scatter plot
PASS_ROWS = 1_000  # bounds the memory of a CNN's layers
# The shares of the training after which figure 6 shows the networks: most happens early.
STAGES = (0.0, 0.05, 0.15, 0.3, 1.0)


@dataclass(frozen=True)
class Budget:
    """How networks train. None leaves the epochs to the solver."""

    training: Training = field(default_factory=Training)
    epochs: float | None = None

    def recipe(self, split: Split, n_domains: int, seed: int) -> Recipe:
        n_classes = len(split.classes) or None
        image_shape = split.train.x.shape[1:] if split.train.x.ndim > 2 else None
        return Recipe(n_domains, n_classes, image_shape, self.training, self.epochs, seed, published=True)


def as_rows(part: Part, known: Ints | None = None) -> Rows:
    n = len(part.x)
    return Rows(part.x.reshape(n, -1), part.y.reshape(n, -1).astype(float), part.groups, known=known)


def as_chunk(part: Part, rows: slice = slice(None)) -> Chunk:
    return Chunk.of(as_rows(part), rows)


def last_hidden(networks: Networks, x: np.ndarray, which: int = 0) -> Floats:
    """(rows, units): what one of the built-in networks gives its last layer."""
    module = networks.blueprint.build()
    assert isinstance(module, torch.nn.Sequential)
    torch.nn.utils.vector_to_parameters(torch.tensor(networks.weights[0, which]), module.parameters())
    passes = np.array_split(x.reshape(len(x), -1), len(x) // PASS_ROWS + 1)
    with torch.no_grad():
        return np.vstack([module[:-1](networks.coding.inputs(rows)) for rows in passes])


def default(split: Split, seed: int, epochs: int | None = None) -> Fitted:
    """The default solver, called as a user would, and not told K."""
    estimator = MixtureClassifier if split.classes else MixtureRegressor
    model = estimator(random_state=seed, max_iter=epochs)
    with warnings.catch_warnings(action="ignore"):  # the table shows how it did
        model.fit(split.train.x, split.train.y, split.train.groups)
    if model.model_.diagnostics.interrupted:  # or it would be kept as a finished run
        raise KeyboardInterrupt

    def answer(test: Part) -> Arrays:
        known = np.isin(test.y, model.classes_).all() if split.classes else True
        assigned = {"assigned": model.assign(test.x, test.y)} if known else {}
        return {"answers": model.predict_all(test.x), "live": model.shares_ > 0, **assigned}

    return Fitted(answer)


def published(
    split: Split, seed: int, budget: Budget, solver: str = "osl", n_domains: int | None = None, shots: int = 0
) -> Fitted:
    """OSL or CSL, told K and the domain of `shots` rows of each."""
    known = np.full(len(split.train.y), -1)
    for k in range(len(split.tasks)):
        known[np.flatnonzero(split.train.domains == k)[:shots]] = k
    return _networks(split, seed, budget, solver, n_domains or len(split.tasks), known if shots else None)


def vanilla(split: Split, seed: int, budget: Budget) -> Fitted:
    """One network for all rows."""
    fitted = _networks(split, seed, budget, "osl", 1, None)
    return Fitted(lambda test: {"answers": fitted.answer(test)["answers"]})


def full_tasks(split: Split, seed: int, budget: Budget) -> Fitted:
    """Full-T: a network for each domain, told every training row's."""
    return Fitted(_networks(split, seed, budget, "osl", len(split.tasks), split.train.domains).answer)


def csl_on_all_labels(split: Split, seed: int, budget: Budget) -> Fitted:
    """CSL on multi-label data: a row for each label of each input."""
    x, truths, k = split.train.x, split.train.truths, len(split.tasks)
    assert truths is not None
    train = Part(x.repeat(k, axis=0), truths.ravel(), np.tile(np.arange(k), len(x)))
    return published(replace(split, train=train), seed, budget, "csl")


def osl_in_stages(split: Split, seed: int, budget: Budget) -> Fitted:
    """One start of OSL on the curves, with its networks' answers at each of `STAGES`."""
    recipe, stages = replace(budget.recipe(split, len(split.tasks), seed), n_init=1), list[torch.Tensor]()
    with seeded(seed, recipe.device):
        trainer = Trainer(as_rows(split.train), recipe, None, osl.SCHEDULE)
        coding, grid = trainer.coding, trainer.coding.inputs(GRID, trainer.device)
        for step in trainer.steps():
            if trainer.done >= STAGES[len(stages)]:
                stages.append(trainer.experts.forward(grid))
            trainer.train_on(step, trainer.choose(step))
        stages.append(trainer.experts.forward(grid))
    curves = coding.y_center + coding.y_unit * torch.stack(stages)[..., 0].mT.cpu().numpy()
    return Fitted(lambda test: {"answers": np.tile(curves[-1], (len(split.tasks), 1)), "stages": curves})


def _networks(split: Split, seed: int, budget: Budget, solver: str, k: int, known: Ints | None) -> Fitted:
    # Below the estimators, like the baselines, so that no method's time includes reading a table.
    fit = {"osl": osl.fit, "csl": csl.fit}[solver]
    mixture = fit(as_rows(split.train, known), budget.recipe(split, k, seed)).uninterrupted().mixture
    experts, assigner = mixture.experts, mixture.assigner
    assert isinstance(assigner, LeastLoss | DeconfusingNet)

    def answer(test: Part) -> Arrays:
        chunk = as_chunk(test)
        outputs = experts.predict(chunk)[0].transpose(2, 0, 1)
        answers = outputs.argmax(axis=2) if split.classes else outputs.reshape(-1, k, *test.y.shape[1:])
        assigned = assigner.log_odds(experts, chunk).argmax(axis=0)
        return {"answers": answers, "assigned": assigned, "live": ~np.isin(range(k), assigner.idle)}

    def view(test: Part) -> Arrays:
        if not split.classes:
            return {}
        if solver == "csl":
            return {"log_odds": assigner.log_odds(experts, as_chunk(test, slice(VIEWED))).T}
        return {"hidden": np.array([last_hidden(experts.networks, test.x[:VIEWED], j) for j in range(k)])}

    return Fitted(answer, view)
