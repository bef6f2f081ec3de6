"""Stacking: any regressors' held-out answers as the inputs of linear experts, which model the noise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.penalised.experts import Experts
from deconfuse.experts.penalised.scale import Scale
from deconfuse.experts.protocol import Description, Scores


class Regressors(Protocol):
    """One for each domain. Answers are (domains, outputs, rows)."""

    @property
    def columns(self) -> Ints:
        """Of x, that they read."""

    def average(self, x: Floats) -> Floats: ...

    def held_out(self, chunk: Chunk) -> Floats: ...


class Unstored:
    def state(self) -> NoReturn:
        raise InputError(
            "A model whose expert is a scikit-learn estimator cannot be saved as safetensors. "
            "Use joblib.dump(model, path), and load such files only from sources that you trust."
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> NoReturn:
        raise InputError("A model file cannot hold a scikit-learn estimator. Use joblib.load(path).")


def with_answers(chunk: Chunk, answers: Floats, scale: Scale) -> Chunk:
    """The chunk with a further input for each of the answers (domains, outputs, rows), on the given scale."""
    return replace(chunk, x=np.hstack([chunk.x, np.concatenate([scale.target(a).z for a in answers]).T]))


@dataclass(frozen=True, eq=False)
class StackedExperts(Unstored):
    """The noise around the answers is that of linear experts which have the answers as their inputs."""

    regressors: Regressors
    noise: Experts
    order: Ints  # (starts, domains) which of the regressors' domains each is; `noise` reads them all

    def map(self, change: Callable[[Any], Any], shared: bool) -> Self:
        return replace(self, noise=self.noise.map(change, shared), order=change(self.order))

    def predict(self, chunk: Chunk, offset: Floats | None = None) -> Floats:
        answers, scale = self.regressors.average(chunk.x), self.noise.scale
        own = answers[self.order[0]]
        if offset is None or self.noise.between is None:
            return own[None]
        rich = with_answers(chunk, answers, scale)
        shift = self.noise.raw(rich, offset)[0] - self.noise.raw(rich, None)[0]
        return scale.mean(np.array([scale.target(a).z for a in own]) + shift, np.zeros(1))

    def evaluate(self, chunk: Chunk) -> Scores:
        return self.noise.evaluate(with_answers(chunk, self.regressors.held_out(chunk), self.noise.scale))

    def describe(self) -> Description:
        k, columns = self.order.shape[1], self.regressors.columns.tolist()
        return replace(self.noise.describe(), shape=["curve"] * k, inputs=[columns] * k)
