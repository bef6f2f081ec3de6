"""From options that name columns to the solver that they ask for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from deconfuse.core.chunks import Source
from deconfuse.core.errors import InputError
from deconfuse.core.items import expert_sources, with_items
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.core.timelines import timeline, unit_of, usual_step
from deconfuse.experts.chain.markov import Chain
from deconfuse.experts.mixture import Solution
from deconfuse.model.options import Options
from deconfuse.model.sources import Mapped
from deconfuse.tables.columns import require
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.roles import Roles
from deconfuse.training import Recipe

NETWORK_SEARCHES = {
    "regression": "search.networks.regression",
    "classification": "search.networks.classification",
    "ranking": "search.networks.choices",
}


def solver(name: str) -> Any:
    # Imported on use, so that loading a model and predicting never pay for the solvers.
    return import_module(f"deconfuse.{name}")


def _fit(name: str, *arguments: Any, **named: Any) -> Solution:
    fit = solver(name).fit
    with one_blas_thread(only_scipy=True):
        return fit(*arguments, **named)


def solve(
    rows: Rows,
    encoder: Encoder,
    roles: Roles,
    options: Options,
    n_classes: int | None,
    progress: Progress | None = None,
    everything: Source | None = None,
) -> Solution:
    highest_known = -1 if rows.known is None else int(rows.known.max())
    recipe = options.recipe(highest_known, n_classes, encoder.image_shape)
    if options.solver != "search":
        return _fit(f"solvers.{options.solver}", rows, recipe, progress)
    if progress:
        progress("Making a first fit", 0.0)
    settings = replace(
        settings_of(options, encoder, roles, highest_known), least_domains=max(highest_known + 1, 1)
    )
    if n_classes:
        rows = with_items(rows, expert_sources(encoder.sources, settings.gate_only))
    searches = _Searches(encoder.sources, options, recipe, progress)
    search = partial(searches.unordered if rows.order is None else searches.ordered, settings)
    numbers = np.setdiff1d([] if rows.known is None else rows.known, -1).astype(np.intp)
    if len(numbers) > highest_known:
        return search(rows, everything)
    # The search takes the known domains to be the first ones.
    found = search(_compact(numbers, rows), everything and Mapped(everything, partial(_compact, numbers)))
    others = np.setdiff1d(np.arange(found.mixture.n_domains), numbers)
    return found.numbered(np.concatenate([numbers, others]).argsort())


def _compact(numbers: Ints, data: Any) -> Any:
    """Renumber the known domains of rows or a chunk from 0, without gaps."""
    return replace(data, known=np.where(data.known < 0, -1, numbers.searchsorted(data.known)))


@dataclass(frozen=True)
class _Searches:
    """The searches for each kind of target and experts, with the arguments that they share."""

    sources: Ints
    options: Options
    recipe: Recipe
    progress: Progress | None

    def unordered(self, settings: Settings, rows: Rows, everything: Source | None = None) -> Solution:
        options, n_classes = self.options, self.recipe.n_classes
        if options.estimator is not None:
            return _fit(
                "search.scikit", rows, options.estimator, settings, self.progress, n_classes, self.sources
            )
        kind, given = options.resolved_kind(bool(n_classes)), (rows, self.sources, settings, self.progress)
        if options.uses_networks:
            return _fit(NETWORK_SEARCHES[kind], *given, recipe=self.recipe)
        if kind == "ranking":
            return _fit("search.choices", *given)
        if kind == "classification":
            return _fit("search.labels.learner", *given, n_classes=n_classes)
        return solver("search.penalised.learner").fit(*given, everything)

    def ordered(self, settings: Settings, rows: Rows, everything: Source | None) -> Solution:
        if self.recipe.n_classes:
            found = solver("search.sequences.any_experts").fit_labels(rows, settings, self.unordered)
        elif self.recipe.image_shape:
            raise InputError(
                "A network on pixels cannot fit numbers along an order. Give a backbone, or no order."
            )
        else:
            found = solver("search.sequences.learner").fit(
                rows, self.sources, settings, self.progress, everything
            )
            if not ends_on_all_rows(self.options, labelled=False):
                found = solver("search.sequences.any_experts").fit_numbers(
                    rows, settings, self.unordered, found
                )
        chain = replace(found.mixture.chain or Chain(usual_step(timeline(rows))), unit=unit_of(rows))
        return replace(found, mixture=replace(found.mixture, chain=chain))


def ends_on_all_rows(options: Options, labelled: bool) -> bool:
    """Whether the experts are linear or smooth regressors, whose statistics add up over a `Source`."""
    regression = options.resolved_kind(labelled) == "regression"
    return regression and not options.uses_networks and options.estimator is None


def check_columns(options: Options, roles: Roles) -> None:
    """Before any work: the options name features, and leave the experts some."""
    for option, names in options.columns.items():
        require(roles.features, names, f"the features, where {option} looks for it")
        if option in ("shared", "random_effects") and (hidden := set(names) & set(options.gate_only)):
            raise InputError(
                f"Column {min(hidden)!r} is in {option} and in gate_only, which hides it from the experts. "
                "Take it out of one."
            )
    if options.gate_only and set(options.gate_only) == set(roles.features):
        raise InputError("Every feature is in gate_only, so the experts see none. Give them at least one.")
    if roles.order is not None and (barred := barring_order(options, roles)):
        raise InputError(f"The order {roles.order!r} cannot go with {barred}. Leave out one of the two.")
    if "random_effects" in options.columns and roles.group is None:
        raise InputError("random_effects lets slopes vary by group, and there are no groups. Give them.")


def barring_order(options: Options, roles: Roles) -> str | None:
    """What is asked for that cannot be fitted along an order, if anything is."""
    asked = {
        f"solver={options.solver!r}": options.solver != "search",
        "a gate on chosen columns": bool(options.gate_only) or "gate" in options.columns,
        "random effects": options.random_effects not in ("auto", None),
        "weights of groups": roles.group_weight is not None,
        "a ranking": options.kind == "ranking",
    }
    return next((what for what, given in asked.items() if given), None)


def settings_of(options: Options, encoder: Encoder, roles: Roles, highest_known: int = -1) -> Settings:
    settings, named = options.settings(highest_known), options.columns
    if not named and not roles.exposures:
        return settings
    changes: dict[str, Any] = {option: encoded(encoder, names) for option, names in named.items()}
    changes |= {role: encoded(encoder, [name])[0] for role, name in roles.exposures.items()}
    if options.gate_only:
        changes["gate"] = tuple(sorted({*changes.get("gate", ()), *changes["gate_only"]}))
    if "random_effects" in named:  # not the marks of gaps, nor a date's calendar
        main = len(encoder.inputs)
        changes["random_effects"] = tuple(i for i in changes["random_effects"] if encoder.sources[i] < main)
    return replace(settings, **changes)


def origins(encoder: Encoder) -> list[str]:
    """For each encoded column, the user's column that it comes from."""
    return [item.coder.name for item in encoder.inputs for term in item.terms() for _ in term]


def encoded(encoder: Encoder, names: Iterable[str]) -> tuple[int, ...]:
    """The encoded columns that come from these."""
    wanted = set(names)
    return tuple(i for i, name in enumerate(origins(encoder)) if name in wanted)
