"""From named columns to a fitted model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Source
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice, Notices
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.settings import Progress
from deconfuse.experts.mixture import Solution
from deconfuse.model.assignment import Assignment, assign
from deconfuse.model.diagnostics import diagnose
from deconfuse.model.exposure import check_bounds, check_family, check_targets, divisor, exposures
from deconfuse.model.fitted import Model, numbers_of
from deconfuse.model.options import Options
from deconfuse.model.rare_labels import rare_labels
from deconfuse.model.reading import Reading, read, read_to_fit
from deconfuse.model.solving import check_columns, ends_on_all_rows, solve
from deconfuse.model.sources import with_mean_weight_one
from deconfuse.model.support import support_of
from deconfuse.model.targets import with_group_weights, with_targets
from deconfuse.tables.classes import Classes
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.encoding.album import Album
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.media import medium_of
from deconfuse.tables.encoding.sentinels import RARE
from deconfuse.tables.observations import Observations, observe
from deconfuse.tables.roles import Roles

# Images with fewer pixels than this are glyphs and thumbnails, unlike the photos that backbones know. A
# network learns them from scratch in less time than a backbone takes to read them.
FEW_PIXELS = 32 * 32
# Time and memory grow in step with the targets, each of which has its own coefficients in every domain.
MAX_TARGETS = 200


class Fit(NamedTuple):
    model: Model
    assignment: Assignment  # of every row given, with the notices of the fit


def fit(
    columns: Columns,
    roles: Roles,
    options: Options,
    progress: Progress | None = None,
    everything: Callable[[Callable[[Columns], Rows], Rows], Source] | None = None,
) -> Fit:
    """Fit on the rows that have a target and some weight, and assign every row.

    Where `columns` are a sample of a large table, `everything` makes the source of all its rows. It is called
    with a function that encodes columns, and with the sample's encoded rows.
    """
    require(columns, [name for name, _ in roles.listed()], "the data")
    if len(roles.target) > MAX_TARGETS:
        raise InputError(
            f"There are {len(roles.target):,} targets, and the limit is {MAX_TARGETS}. "
            "Choose fewer, or fit their leading principal components."
        )
    features = {name: columns[name] for name in roles.features}
    options = _with_expert(options, features)
    check_columns(options, roles)
    if options.uses_networks:
        import_module("deconfuse.experts.networks")  # a missing extra is reported before any work
    classes = _classes(columns, roles, options)
    if penalised := ends_on_all_rows(options, classes is not None):
        roles, options = with_targets(columns, roles, options)
    check_family(options, roles, penalised)
    roles = with_group_weights(columns, roles)
    seen = observe(columns, roles, classes)
    check_fittable(seen, roles, classes)
    check_targets(options.family, columns, roles, seen)
    check_bounds(options, columns, roles, seen)
    pixels = options.uses_networks and options.expert != "linear"
    inputs = features | exposures(columns, roles)[0]
    encoder = Encoder.fit(inputs, seen.fit_weight, options.backbone, options.device, pixels)
    encoder, x, seen = _read_first(encoder, roles, inputs, columns, seen)
    if seen.stray is not None:
        check_fittable(seen, roles, classes)
    marks = inputs.get(roles.censored or "")
    if marks is not None and marks[seen.used].all() and np.ptp(marks) == 0:
        raise InputError(f"Column {roles.censored!r} marks every row as censored. Give 0 where y was seen.")
    rows, source = seen.rows(x), None
    if everything is not None and penalised:
        source = everything(partial(_rows, encoder, roles, options), rows)
        if seen.group_weight is not None and roles.order is None and (roles.group or not roles.weight):
            source, unit = with_mean_weight_one(source)
            roles = replace(roles, weight_unit=roles.weight_unit * unit)
            seen = replace(seen, group_weight=seen.group_weight / unit)
            rows = seen.rows(x)
    solution = solve(rows, encoder, roles, options, seen.n_classes, progress, source)
    return conclude(roles, options, encoder, classes, solution, x, seen)


def _read_first(
    encoder: Encoder, roles: Roles, inputs: Columns, columns: Columns, seen: Observations
) -> Reading:
    """Read the training rows, and take the encoder's averages without those that hold a sentinel.

    If many rows have a sentinel in an input, they are kept, and the sentinel is read as a missing value.
    """
    encoder, _, screened = first = read_to_fit(encoder, roles, columns, seen)
    if not (strays := encoder.screen.strays):
        return first
    given = encoder.as_given(columns, strays)
    has_sentinel = np.any([np.isin(values, strays[name]) for name, values in given.items()], axis=0)
    if (seen.fit_weight * has_sentinel).sum() > RARE * seen.fit_weight.sum():
        strays = {name: values for name, values in strays.items() if name not in given}
        encoder = replace(encoder, screen=replace(encoder.screen, strays=strays))
        screened = read(encoder, roles, columns, seen).seen
    return read(encoder.averaged(inputs, screened.fit_weight), roles, columns, seen)


def conclude(
    roles: Roles,
    options: Options,
    encoder: Encoder,
    classes: Classes | None,
    solution: Solution,
    x: Floats,
    seen: Observations,
) -> Fit:
    """From a solver's solution to a model: assign the rows, bound the answers, and keep the totals."""
    remarks, mixture = tuple(map(str, encoder.remarks())), solution.mixture
    texts = solution.notices + remarks * (seen.stray is not None and bool(seen.stray.any()))
    notices = (*seen.notices, *map(Notice.plain, texts), *left_out(seen))
    assignment = assign(mixture, x, replace(seen, notices=notices))
    regression = options.resolved_kind(classes is not None) == "regression"
    if mixture.support is None and regression and (options.family, options.solver) == ("auto", "search"):
        used = slice(None) if seen.used.all() else seen.used
        support = support_of(mixture, seen.y[used], assignment.expected[used], seen.fit_weight[used])
        mixture = replace(mixture, support=support)
        assignment = replace(assignment, expected=mixture.within_support(assignment.expected))
    if mixture.rare is None and classes is not None:
        mixture = replace(mixture, rare=(rare := rare_labels(assignment, seen)))
        assignment = assign(mixture, x, replace(seen, notices=notices)) if rare.any() else assignment
    solution = replace(solution, notices=solution.notices + remarks)
    exposure = divisor(options.family, roles, numbers_of(encoder, x, roles.exposures.values()))
    rates = assignment if exposure is None else replace(assignment, expected=assignment.expected / exposure)
    diagnostics = diagnose(solution, seen, rates, numbers_of(encoder, x, roles.features))
    runner_up = solution.runner_up and solution.runner_up.mixture
    return Fit(Model(roles, options, encoder, mixture, diagnostics, classes, runner_up=runner_up), assignment)


def left_out(seen: Observations) -> Notices:
    count = int((~seen.has_target).sum())
    return (Notice("Left out of the fit: {count} row{s} without a target.", count=count),) if count else ()


def _rows(encoder: Encoder, roles: Roles, options: Options, columns: Columns) -> Rows:
    seen = observe(columns, roles)
    check_targets(options.family, columns, roles, seen)
    check_bounds(options, columns, roles, seen)
    _, x, seen = read_to_fit(encoder, roles, columns, seen)
    return seen.rows(x)


def classifies(kind: str, targets: Columns) -> bool:
    """Whether the targets are labels. Unless `kind` says so, numbers are not."""
    if kind == "auto":
        return len(targets) == 1 and all(kind_of(values) == "category" for values in targets.values())
    return kind == "classification"


def _with_expert(options: Options, features: Columns) -> Options:
    """Tiny images alone get a network, unless the options say otherwise."""
    if options.expert != "auto" or options.backbone or len(features) != 1:
        return options
    [(name, values)] = features.items()
    tiny = medium_of(values) == "image" and np.prod(Album(name, values).typical_size()) < FEW_PIXELS
    return replace(options, expert="network") if tiny else options


def _classes(columns: Columns, roles: Roles, options: Options) -> Classes | None:
    if not classifies(options.kind, {name: columns[name] for name in roles.target}):
        return None
    name, *others = roles.target
    if others:
        raise InputError(
            f"A classifier has one target, and {len(roles.target)} are given. Where an input has several "
            "labels, give it one row for each."
        )
    allowed = ("gate", "gate_only", "criterion") + ("random_effects",) * (
        options.random_effects == "intercept"
    )
    options.refuse_regression_options(
        "A classifier", "use regression", ("auto",), allowed if options.estimator is None else ()
    )
    return Classes.fit(name, columns[name])


def check_fittable(seen: Observations, roles: Roles, classes: Classes | None) -> None:
    target = ", ".join(map(repr, roles.target))
    if not len(seen.y):
        raise InputError("The data have no rows. Give a table with at least two.")
    if not seen.has_target.any():
        what = "number" if classes is None else "label"
        raise InputError(f"No row has a {what} for the target {target}. Choose a column of {what}s.")
    if not seen.used.any():
        raise InputError("Every row with a target has a weight of zero. Give some rows a weight above 0.")
    y = seen.y[seen.used]
    if len(y) == 1:
        raise InputError("Only one row can be used, and one sample shows no function. Give more rows.")
    for name, values in zip(roles.target, y.T, strict=True):
        if not len(values := values[~np.isnan(values)]):
            raise InputError(f"No row has a number for the target {name!r}. Leave it out.")
        if (values == values[0]).all():
            value = f"{values[0]:g}" if classes is None else f"one class, {classes.labels[int(values[0])]!r},"
            raise InputError(f"The target {name!r} is {value} in every row. Choose a column that varies.")
