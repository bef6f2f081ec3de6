"""Learning from one batch after another, in bounded memory."""

from types import ModuleType
from typing import Any

from deconfuse.core.errors import InputError
from deconfuse.experts.categorical.experts import CategoricalExperts
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit
from deconfuse.model.streams import labels, numbers, ordered
from deconfuse.tables.columns import Columns


def begin(model: Model, columns: Columns) -> Any:
    """The state of a stream whose first rows are those that the model was fitted on."""
    step = _for_experts(model).begin
    return ordered.begin(model, columns, step) if model.mixture.chain else step(model, columns)


def update(model: Model, stream: Any, columns: Columns) -> tuple[Fit, Any]:
    """The model after one more batch, and the stream's new state. With no state, it starts from the model."""
    step = _for_experts(model).update
    return (
        ordered.update(model, stream, columns, step) if model.mixture.chain else step(model, stream, columns)
    )


def _for_experts(model: Model) -> ModuleType:
    if isinstance(model.mixture.experts, Experts):
        return numbers
    if isinstance(model.mixture.experts, CategoricalExperts):
        return labels
    raise InputError(
        f"partial_fit needs linear or smooth experts, and expert is {model.options.expert!r}. Use fit."
    )
