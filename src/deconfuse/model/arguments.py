"""scikit-learn's separate arguments (X, y, groups and so on) as the one table that a model takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Protocol

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError

from deconfuse.core.errors import InputError
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, as_columns, counted, free_name, n_rows, require
from deconfuse.tables.encoding.media import medium_of
from deconfuse.tables.roles import Roles

# The column that holds the number of rows, where X has no other.
NO_INPUTS = "\0rows"


@dataclass(frozen=True)
class Layout:
    """How X came in training, which says how to read the next X."""

    columns: list[str]
    named: bool
    group_column: str | int | None
    role_columns: dict[str, str | int] = field(default_factory=dict)  # as the user named them, by role


class Estimator(Protocol):
    """A fitted estimator, as the layers below `estimators` see it."""

    model_: Model


def model_of(estimator: Estimator) -> Model:
    # check_is_fitted builds the tags on each call, which shows in the time to predict one row.
    if not hasattr(estimator, "model_"):
        raise NotFittedError(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
    return estimator.model_


def training_table(
    X: Any,
    y: Any,
    groups: Any,
    sample_weight: Any,
    known_domains: Any,
    group_column: str | int | None,
    offset: Any,
    trials: Any,
    role_columns: Mapping[str, Any],
) -> tuple[Columns, Roles, Layout]:
    X = _or_no_inputs(X, y)
    inputs = _inputs(X)
    n, table = n_rows(inputs), dict(inputs)
    given = {role: _python_int(column) for role, column in role_columns.items() if column is not None}
    layout = Layout([c for c in inputs if c != NO_INPUTS], _is_named(X), _python_int(group_column), given)
    named: dict[str, Any] = {role: _column_of(column, layout) for role, column in given.items()}

    def add(name: str, values: np.ndarray) -> str:
        name = free_name(name, table)
        table[name] = values
        return name

    def add_given(name: str, values: Any) -> str | None:
        return None if values is None else add(name, one_column(name, values, n))

    targets = _aligned("y", y, n)
    names = (
        list(targets) if _is_named(y) else [f"y{i}" if len(targets) > 1 else "y" for i in range(len(targets))]
    )
    target = [
        # A table's copy of the target keeps its name, so that Roles refuses it as a feature.
        next((c for c in inputs if layout.named and _same_values(inputs[c], values)), None)
        or add(name, values)
        for name, values in zip(names, targets.values(), strict=True)
    ]
    id_columns = _id_columns(inputs, groups, layout)
    group = id_columns[0] if id_columns else add_given(_name(groups) or "groups", groups)
    weight, known = add_given("sample_weight", sample_weight), add_given("known_domains", known_domains)
    exposures: list[Any] = [
        _own_column(role, values, inputs) or add_given(role, _for_each_row(values, n))
        for role, values in (("offset", offset), ("trials", trials))
    ]
    features = tuple(c for c in layout.columns if c not in (*id_columns, *exposures, *named.values()))
    return table, Roles(tuple(target), features, group, weight, known, *exposures, **named), layout


def by_name(value: Any, columns: list[str]) -> Any:
    """An option that lists columns, with names in place of any positions in X."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        value = [value]
    if isinstance(value, str) or not isinstance(value, Collection):
        return value
    return [_name_at(column, columns) if isinstance(column, int | np.integer) else column for column in value]


def wider_inputs(X: Any, layout: Layout) -> tuple[Columns, Layout]:
    """A table with more columns than in training. Without names, the new ones come last."""
    inputs = _inputs(X)
    if layout.named and _is_named(X):
        return inputs, layout
    names = [*layout.columns, *(free_name(n, layout.columns) for n in list(inputs)[len(layout.columns) :])]
    return dict(zip(names, inputs.values(), strict=False)), replace(layout, columns=names)


def input_table(
    estimator: Estimator, X: Any, groups: Any = None, offset: Any = None, trials: Any = None
) -> tuple[Model, Columns]:
    """The fitted model, set to read these groups, and the arguments as its columns."""
    model = model_of(estimator)
    roles, layout = model.roles, Layout(**model.front)
    columns = _new_inputs(X, layout, roles, type(estimator).__name__)
    columns |= _new_exposures(X, roles, n_rows(columns), offset, trials)
    if groups is None:
        return model.grouped_by(roles.group if _holds_groups(layout, roles) else None), columns
    name = roles.group or free_name("groups", dict(roles.listed()))
    return model.grouped_by(name), columns | {name: one_column("groups", groups, n_rows(columns))}


def plain_inputs(estimator: Estimator, X: Any) -> np.ndarray | None:
    """X itself, if it is an array of finite floats that needs no encoding.

    This is the fast path of `predict`: splitting one wide row into columns takes longer than its answer.
    """
    model = model_of(estimator)
    if type(X) is not np.ndarray or X.dtype.kind != "f" or X.ndim != 2 or model.roles.order:
        return None
    only_features = X.shape[1] == len(model.front["columns"]) == len(model.roles.features)
    if not only_features or model.roles.exposures or model.options.gate_only:
        return None
    return X.astype(float) if model.encoder.only_numbers and np.isfinite(X).all() else None


def target_table(
    estimator: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    offset: Any = None,
    trials: Any = None,
    sample_weight: Any = None,
    known_domains: Any = None,
) -> tuple[Model, Columns]:
    """As `input_table`, for rows that have targets."""
    model, columns = input_table(estimator, _or_no_inputs(X, y), groups, offset, trials)
    columns |= new_targets(y, model.roles, n_rows(columns))
    given = {"weight": ("sample_weight", sample_weight), "known": ("known_domains", known_domains)}
    for role, (argument, values) in given.items():
        if values is not None:
            name = getattr(model.roles, role) or free_name(argument, dict(model.roles.listed()))
            named: dict[str, Any] = {role: name}
            model = replace(model, roles=replace(model.roles, **named))
            columns[name] = one_column(argument, values, n_rows(columns))
    return model, columns


def _new_inputs(X: Any, layout: Layout, roles: Roles, estimator: str) -> Columns:
    """The features, and the group column where X holds it: by name, or by place where names are lacking."""
    inputs = _inputs(X)
    if not (layout.named and _is_named(X)):
        if len(inputs) != len(layout.columns):
            raise InputError(
                f"X has {len(inputs)} features, but {estimator} is expecting {len(layout.columns)} features "
                "as input. Give the columns that it was fitted on, in the same order."
            )
        inputs = dict(zip(layout.columns, inputs.values(), strict=True))
    require(inputs, roles.features, "X")
    own = [name for name in roles.exposures.values() if name in layout.columns]
    own += [getattr(roles, role) for role in layout.role_columns]
    wanted = (*roles.features, *own, roles.group if _holds_groups(layout, roles) else None)
    found = {name: inputs[name] for name in wanted if name is not None and name in inputs}
    return found or {NO_INPUTS: np.zeros(n_rows(inputs))}


def _new_exposures(X: Any, roles: Roles, n: int, offset: Any, trials: Any) -> Columns:
    """Each is a value for every row, one for all, or the name of a column of X."""
    columns = {}
    for role, values in (("offset", offset), ("trials", trials)):
        if values is None:
            continue
        if role not in roles.exposures:
            raise InputError(f"The model was fitted without {role}. Leave it out, or fit with {role}=.")
        if isinstance(values, str):
            require(inputs := _inputs(X), [values], "X")
            values = inputs[values]
        columns[roles.exposures[role]] = one_column(role, _for_each_row(values, n), n)
    return columns


def _for_each_row(values: Any, n: int) -> Any:
    return np.full(n, values) if isinstance(values, Real) else values


def new_targets(y: Any, roles: Roles, n: int) -> Columns:
    targets = _aligned("y", y, n)
    if set(roles.target) <= set(targets) and _is_named(y):
        return {name: targets[name] for name in roles.target}
    if len(targets) != len(roles.target):
        raise InputError(
            f"y has {counted(len(targets), 'column')}, but the model has "
            f"{counted(len(roles.target), 'target')}. Give one column for each."
        )
    return dict(zip(roles.target, targets.values(), strict=True))


def _holds_groups(layout: Layout, roles: Roles) -> bool:
    """Whether the groups came as a column of X."""
    return layout.group_column is not None or roles.group in layout.columns


def one_column(argument: str, values: Any, n: int) -> np.ndarray:
    """An argument with one value for each of the `n` rows of X."""
    first, *others = _aligned(argument, values, n).values()
    if others:
        raise InputError(f"{argument} has {len(others) + 1} columns. Give one value for each row.")
    return first


def _inputs(X: Any) -> Columns:
    if X is None:
        raise InputError(
            "X is None. For a model without inputs, give a frame with no columns: pd.DataFrame(index=[0])."
        )
    if issparse(X):
        raise InputError("X is sparse, and sparse data are not supported. Pass X.toarray().")
    inputs = as_columns(X)
    if not inputs and hasattr(type(X), "columns"):
        return {NO_INPUTS: np.zeros(len(X))}
    if not inputs:
        raise InputError(
            f"X has 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is required. Give it a column."
        )
    first, *others = inputs.values()
    # A flat list of texts or images is a column, but one of numbers may as well be a row.
    if not others and not _is_named(X) and not medium_of(first) and np.asarray(X).ndim == 1:
        raise InputError(
            "X is flat, so it could be one row or one column. Reshape your data: X.reshape(-1, 1) for one "
            "column, X.reshape(1, -1) for one row."
        )
    return inputs


def _aligned(argument: str, values: Any, n: int) -> Columns:
    """The columns of an argument that has an entry for each of the `n` rows of X."""
    if values is None:
        raise InputError(f"This method requires {argument} to be passed, but the target {argument} is None.")
    if np.isscalar(values):
        raise InputError(f"{argument} is the single value {values!r}. Give one value for each row.")
    columns = as_columns(values)
    if n_rows(columns) != n or not columns:
        raise InputError(
            f"{argument} has {counted(n_rows(columns), 'row')}, but X has {n:,}. Give one value for each row."
        )
    return columns


def _id_columns(inputs: Columns, groups: Any, layout: Layout) -> list[str]:
    """The columns of X that hold group ids. As features, they would put the ids into the model."""
    column = layout.group_column
    if column is not None and groups is not None:
        raise InputError(f"Both groups= and group_column={column!r} are given. Give only one.")
    if groups is not None:
        ids = one_column("groups", groups, n_rows(inputs))
        return [
            c for c in inputs if (c == _name(groups) or ids.dtype == object) and _same_values(inputs[c], ids)
        ]
    return [] if column is None else [_column_of(column, layout)]


def _column_of(column: str | int, layout: Layout) -> str:
    name = _name_at(column, layout.columns) if isinstance(column, int) else str(column)
    require(layout.columns, [name], "X")
    return name


def _python_int(column: Any) -> Any:
    return int(column) if isinstance(column, np.integer) else column


def _or_no_inputs(X: Any, y: Any) -> Any:
    return {NO_INPUTS: np.zeros(n_rows(as_columns(y)))} if X is None and y is not None else X


def _name_at(position: int | np.integer, columns: list[str]) -> str:
    """The column at a position, unless one is called by that number."""
    placed = str(position) not in columns and -len(columns) <= position < len(columns)
    return columns[position] if placed else str(position)


def _own_column(role: str, values: Any, inputs: Columns) -> str | None:
    """The column of X that an argument names or repeats. It is then no feature."""
    if isinstance(values, str):
        require(inputs, [values], "X")
        return values
    name = _name(values)
    return (
        name
        if name in inputs and _same_values(inputs[name], one_column(role, values, n_rows(inputs)))
        else None
    )


def _name(values: Any) -> str | None:
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else None


def _is_named(values: Any) -> bool:
    return isinstance(values, Mapping) or hasattr(type(values), "columns") or _name(values) is not None


def _same_values(a: np.ndarray, b: np.ndarray) -> bool:
    comparable = len(a) > 1 and not isinstance(a[0], np.ndarray)  # a cell may be an image
    return comparable and bool(((a == b) | ((a != a) & (b != b))).all())
