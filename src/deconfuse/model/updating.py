"""Refits of a model on other rows, or of its gate on other columns. The domains keep their numbers."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from deconfuse.core.errors import InputError
from deconfuse.core.numbering import matching
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.settings import Progress
from deconfuse.experts.mixture import Solution
from deconfuse.experts.penalised.experts import Experts
from deconfuse.model import spells
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit, check_fittable, conclude
from deconfuse.model.options import Options
from deconfuse.model.sequences import with_end
from deconfuse.model.solving import encoded, solve, solver
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.encoding.dates import read_days
from deconfuse.tables.observations import Observations

# The options that say how hard to work. The others say what the model is, and a refit keeps them.
EFFORT = ("n_init", "max_iter", "tol", "random_state", "device")


def with_effort(model: Model, asked: dict[str, Any]) -> Model:
    """The model with the `EFFORT` options of `asked`. A change to any other option is an error."""
    options = replace(model.options, **asked)
    for name in (field.name for field in fields(Options) if field.name not in EFFORT):
        old, new = getattr(model.options, name), getattr(options, name)
        if old != new and (name, new) not in (("expert", "auto"), ("n_domains", model.n_domains)):
            raise InputError(
                f"A refit keeps the model's {name}={old!r}, and {new!r} is asked for. "
                "Leave it as it was, or fit afresh."
            )
    return replace(model, options=replace(model.options, **{n: getattr(options, n) for n in EFFORT}))


def refit(model: Model, columns: Columns, progress: Progress | None = None) -> Fit:
    """The same domains, fitted to these rows alone."""
    model, x, seen = _read(model, columns)
    solution = solve_again(model, seen.rows(x), progress)
    fit = conclude(model.roles, model.options, model.encoder, model.classes, solution, x, seen)
    return _continued(with_history(fit, columns))


def solve_again(model: Model, rows: Rows, progress: Progress | None = None) -> Solution:
    """Lines and curves start from where they are. Other experts start afresh, and are matched afterwards."""
    if (chain := model.mixture.chain) and rows.order is None:
        raise InputError(
            f"This model was fitted along {model.roles.order!r}. Give that column, or fit afresh."
        )
    if isinstance(model.mixture.experts, Experts):
        if model.mixture.persistent:
            return solver("search.sequences.finish").refit(rows, model.mixture, model.settings)
        rows = replace(rows, group=None) if chain else rows
        found = solver("solvers.refit").refit(rows, model.mixture, model.settings)
        return replace(found, mixture=replace(found.mixture, chain=chain))
    options = replace(model.options, n_domains=model.n_domains)
    found = solve(rows, model.encoder, model.roles, options, model.classes and len(model.classes), progress)
    before, after = (mixture.posterior(rows).proba for mixture in (model.mixture, found.mixture))
    return replace(found, selection=[], duplicates=[], runner_up=None).numbered(matching(before.T @ after))


def fit_gate(model: Model, columns: Columns, names: Sequence[str]) -> Fit:
    """A new gate on these columns, with the experts frozen. Those that are new become inputs of the gate."""
    if not isinstance(model.mixture.experts, Experts):
        raise InputError(
            "A gate on chosen columns needs a regressor with linear or smooth experts, and this model has "
            f"{'labels' if model.classes else f'expert={model.options.expert!r}'}. Use fit."
        )
    if model.roles.order is not None:
        raise InputError("A gate on chosen columns cannot go with an order. Fit again without the order.")
    names = Options(gate=list(names)).gate
    require(columns, names, "the data")
    new = tuple(name for name in names if name not in model.roles.features)
    roles = replace(model.roles, features=model.roles.features + new)
    options = replace(model.options, gate=names, gate_only=model.options.gate_only + new)
    encoder = model.encoder
    if new:
        added = Encoder.fit({name: columns[name] for name in new}, model.observe(columns).fit_weight)
        encoder = replace(encoder, inputs=encoder.inputs + added.inputs)
    model = replace(model, roles=roles, options=options, encoder=encoder)
    model, x, seen = _read(model, columns)
    encoder = model.encoder
    settings = replace(model.settings, gate=encoded(encoder, names))
    solution = solver("solvers.refit").fit_gate(seen.rows(x), encoder.sources, model.mixture, settings)
    return _continued(conclude(roles, options, encoder, None, solution, x, seen))


def with_history(fit: Fit, columns: Columns) -> Fit:
    """Record the spells and the state at the last row, where the rows have an order."""
    model, found = fit
    if (name := model.roles.order) is None:
        return fit
    history = spells.history(spells.spells_of(model.roles, columns, found))
    date_order = (
        read_days(name, columns[name])[1] if history["dated"] and not model.roles.date_order else None
    )
    roles = replace(model.roles, date_order=model.roles.date_order or date_order)
    mixture, diagnostics = with_end(model.mixture, found.end), replace(model.diagnostics, history=history)
    return Fit(replace(model, roles=roles, mixture=mixture, diagnostics=diagnostics), found)


def _read(model: Model, columns: Columns) -> tuple[Model, Floats, Observations]:
    model, x, seen = model.read_to_fit(columns)
    check_fittable(seen, model.roles, model.classes)
    return model, x, seen


def _continued(fit: Fit) -> Fit:
    diagnostics = replace(fit.model.diagnostics, continued=True)
    return fit._replace(model=replace(fit.model, diagnostics=diagnostics))
