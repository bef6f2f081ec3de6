"""A fitted model, from named columns to answers: all that the estimators and the command wrap."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.assignment import Assignment, Prediction, assign, of_domain
from deconfuse.checks import probability
from deconfuse.chunks import Source
from deconfuse.classes import Classes
from deconfuse.columns import Columns, counted, require
from deconfuse.diagnostics import Diagnostics, diagnose
from deconfuse.encoding import Encoder
from deconfuse.encoding.album import Album
from deconfuse.encoding.kinds import kind_of
from deconfuse.encoding.media import medium_of
from deconfuse.errors import InputError
from deconfuse.exposure import check_family, check_targets, divisor, exposures
from deconfuse.mixture import Mixture, Solution
from deconfuse.observations import Mask, Observations, group_codes, observe
from deconfuse.options import Options
from deconfuse.roles import Roles
from deconfuse.rows import Floats, Ints, Rows
from deconfuse.settings import Progress
from deconfuse.solving import check_columns, ends_on_all_rows, solve
from deconfuse.storage import Location, read_tree, write_tree
from deconfuse.summary import Summary, summarise
from deconfuse.switches import switching_column
from deconfuse.training import Factory

__all__ = ["Assignment", "Fit", "Model", "Options", "Prediction", "Roles", "fit", "load"]

Notices = tuple[str, ...]

# Images with fewer pixels than this are glyphs and thumbnails, unlike the photos that backbones know. A
# network learns them from scratch in less time than a backbone takes to read them.
FEW_PIXELS = 32 * 32


@dataclass(frozen=True)
class Model:
    """It holds no rows and no group ids. Methods find columns by name and ignore the others."""

    roles: Roles
    options: Options
    encoder: Encoder
    mixture: Mixture
    diagnostics: Diagnostics
    classes: Classes | None = None  # None for regression
    front: dict[str, Any] = field(default_factory=dict)  # JSON that a front saves for itself

    @property
    def n_domains(self) -> int:
        return self.mixture.n_domains

    @property
    def expert_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.roles.features if name not in self.options.gate_only)

    def grouped_by(self, column: str | None) -> "Model":
        """The same model, reading its groups from another column, or from none."""
        return self if column == self.roles.group else replace(self, roles=replace(self.roles, group=column))

    def answers(self, values: Floats) -> np.ndarray:
        """(..., targets) from what the experts give: numbers as they are, or the likeliest labels."""
        return values if self.classes is None else self.classes.array[values.argmax(axis=-1, keepdims=True)]

    def assign(self, columns: Columns) -> Assignment:
        """Each row's domain from its inputs and target.

        Groups, weights and known domains count where the table has their columns. Rows with a target are
        context for the rest of their group.
        """
        return assign(self.mixture, *self.read(columns))

    def read(self, columns: Columns) -> tuple[Floats, Observations]:
        """A table with targets as the encoded inputs and the rest, which holds the notices of both."""
        x, notices = self._encode(columns)
        seen = self.observe(columns)
        if self.roles.group is not None and seen.group is None:
            notices += (f"There is no column {self.roles.group!r}, so each row stands alone.",)
        return x, replace(seen, notices=notices + seen.notices)

    def observe(self, columns: Columns, where: str = "the data") -> Observations:
        require(columns, self.roles.target, where)
        seen = observe(columns, self.roles, self.classes)
        check_targets(self.options.family, columns, self.roles, seen)
        if seen.known is not None:
            self._domains(seen.known.clip(0), len(seen.known))
        return seen

    def numbers(self, x: Floats) -> dict[str, Floats]:
        return _numbers(self.encoder, x, self.roles.features)

    def gate_proba(self, columns: Columns) -> tuple[Floats, Notices]:
        """(rows, K): each domain's probability before the target is seen."""
        x, notices = self._encode(columns)
        return self.mixture.gate_proba(x, self._groups(columns)), notices

    def predict_all(self, columns: Columns) -> tuple[Floats, Notices]:
        """(rows, K, outputs or classes): every domain's answer, or each class's probability."""
        x, notices = self._encode(columns)
        return self.mixture.predict_all(x), notices

    def predict(
        self, columns: Columns, domain: ArrayLike | None = None, context: Columns | None = None
    ) -> Prediction:
        """One domain's answer for each row: `domain` (one, or one per row), or else the likeliest.

        The rows of `context` have targets, and tell the domain and the level of the rows in their group.
        Where neither table has groups, all rows are one group. The target of `columns` is never read.
        """
        x, notices = self._encode(columns)
        chosen = None if domain is None else self._domains(domain, len(x))
        if context is not None:
            found = self._predict_in_context(columns, x, chosen, context)
            return replace(found, notices=tuple(dict.fromkeys(notices + found.notices)))
        proba = self.mixture.gate_proba(x, self._groups(columns))
        chosen = proba.argmax(axis=1) if chosen is None else chosen
        return Prediction(chosen, proba, of_domain(self.mixture.predict_all(x), chosen), notices)

    def intervals(self, columns: Columns, level: float) -> Floats:
        """(rows, K, targets, 2): the bounds of the target of a row from a new group, under each domain."""
        if self.mixture.uncertainty is None:
            raise InputError(
                "This model has no intervals: they come with a finished fit of a regressor. "
                "Use fit, with expert='smooth' or 'linear'."
            )
        return self.mixture.intervals(self._encode(columns)[0], probability("level", level))

    def outside_range(self, columns: Columns, domain: Ints) -> Mask:
        """The rows with an input beyond all those that their domain had in training."""
        outside = np.zeros(len(domain), bool)
        for name, values in self.numbers(self._encode(columns)[0]).items():
            ends = np.array([own.get(name, [np.inf, -np.inf]) for own in self.diagnostics.ranges])[domain]
            outside |= (values < ends[:, 0]) | (values > ends[:, 1])
        return outside

    def summary(self) -> Summary:
        return summarise(self.roles, self.options, self.encoder, self.mixture, self.diagnostics, self.classes)

    def save(self, path: Location) -> None:
        if self.options.estimator is not None:
            raise InputError(
                f"A model file holds no code, so it cannot hold a {type(self.options.estimator).__name__}. "
                "Use joblib.dump(model, path), and load only files that you trust."
            )
        state = {
            "roles": asdict(self.roles),
            "options": self.options.state(),
            "encoder": self.encoder.state(),
            "mixture": self.mixture.state(),
            "diagnostics": asdict(self.diagnostics),
            "classes": self.classes and self.classes.labels,
            "front": self.front,
        }
        write_tree(path, state)

    def _encode(self, columns: Columns) -> tuple[Floats, Notices]:
        return _encode(self.encoder, self.roles, columns)

    def _groups(self, columns: Columns) -> Ints | None:
        return group_codes(columns[self.roles.group]) if self.roles.group in columns else None

    def _domains(self, domain: ArrayLike, n: int) -> Ints:
        given = np.asarray(domain)
        if given.shape not in {(), (n,)}:
            raise InputError(f"domain has shape {given.shape} for {n} rows. Give one number, or one per row.")
        wrong = given[~np.isin(given, np.arange(self.n_domains))]
        if wrong.size:
            raise InputError(
                f"There is no domain {wrong.tolist()[0]!r}. Give a number from 0 to {self.n_domains - 1}."
            )
        return np.broadcast_to(given, n).astype(np.intp)

    def _predict_in_context(
        self, columns: Columns, x: Floats, domain: Ints | None, context: Columns
    ) -> Prediction:
        require(context, self.roles.features, "the context")
        context_x, notices = self._encode(context)
        seen, n = self.observe(context, "the context"), len(x)
        group = self._joint_groups(columns, context, n + len(context_x))
        both = Observations(
            y=np.concatenate([np.full((n, seen.y.shape[1]), np.nan), seen.y]),
            group=group,
            weight=None if seen.weight is None else np.concatenate([np.ones(n), seen.weight]),
            n_classes=seen.n_classes,
        )
        if domain is not None:
            domain = np.pad(domain, (0, len(context_x)))
        found = assign(self.mixture, np.concatenate([x, context_x]), both, domain)
        notices += seen.notices
        if uninformed := int((~np.isin(group[:n], group[both.has_target])).sum()):
            notices += (f"The context has no target for the group of {counted(uninformed, 'row')}.",)
        return Prediction(found.domain[:n], found.probabilities[:n], found.expected[:n], notices)

    def _joint_groups(self, columns: Columns, context: Columns, n: int) -> Ints:
        name = self.roles.group
        if name is None or (name not in columns and name not in context):
            return np.zeros(n, dtype=np.intp)
        if name not in columns or name not in context:
            raise InputError(
                f"The groups ({name!r}) are in only one of the data and the context. Give both or neither."
            )
        ids = columns[name], context[name]
        return group_codes(
            np.concatenate(ids, dtype=None if ids[0].dtype.kind == ids[1].dtype.kind else object)
        )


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

    Where `columns` are a sample, `everything` gives all rows, from a way to encode them and the sample's own.
    """
    require(columns, [name for name, _ in roles.listed()], "the data")
    features = {name: columns[name] for name in roles.features}
    options = _with_expert(options, features)
    check_family(options.family, roles)
    check_columns(options, roles)
    if options.uses_networks:
        import_module("deconfuse.networks")  # a missing extra is reported before any work
    classes = _classes(columns, roles, options)
    seen = observe(columns, roles, classes)
    check_fittable(seen, roles, classes)
    check_targets(options.family, columns, roles, seen)
    pixels = options.uses_networks and options.expert != "linear"
    inputs = features | exposures(columns, roles)[0]
    encoder = Encoder.fit(inputs, seen.fit_weight, options.backbone, options.device, pixels)
    x, notices = _encode(encoder, roles, columns)
    rows, source = seen.rows(x), None
    if everything is not None and ends_on_all_rows(options, classes is not None):
        source = everything(partial(_rows, encoder, roles, options.family), rows)
    solution = solve(rows, encoder, roles, options, seen.n_classes, progress, source)
    seen = replace(seen, notices=notices + seen.notices)
    model, assignment = conclude(roles, options, encoder, classes, solution, x, seen)
    diagnostics = replace(model.diagnostics, switching_column=switching_column(model, columns))
    return Fit(replace(model, diagnostics=diagnostics), assignment)


def conclude(
    roles: Roles,
    options: Options,
    encoder: Encoder,
    classes: Classes | None,
    solution: Solution,
    x: Floats,
    seen: Observations,
) -> Fit:
    notices = seen.notices + solution.notices + left_out(int((~seen.has_target).sum()))
    assignment = assign(solution.mixture, x, replace(seen, notices=notices))
    per = divisor(options.family, roles, _numbers(encoder, x, roles.exposures.values()))
    rates = assignment if per is None else replace(assignment, expected=assignment.expected / per)
    diagnostics = diagnose(solution, seen, rates, _numbers(encoder, x, roles.features))
    return Fit(Model(roles, options, encoder, solution.mixture, diagnostics, classes), assignment)


def left_out(n_rows: int) -> Notices:
    return (f"Left out of the fit: {counted(n_rows, 'row')} without a target.",) if n_rows else ()


def _encode(encoder: Encoder, roles: Roles, columns: Columns) -> tuple[Floats, Notices]:
    given, gaps = exposures(columns, roles)
    x, notices = encoder.transform(columns | given)
    return x, (*notices, *gaps)


def _rows(encoder: Encoder, roles: Roles, family: str, columns: Columns) -> Rows:
    seen = observe(columns, roles)
    check_targets(family, columns, roles, seen)
    return seen.rows(_encode(encoder, roles, columns)[0])


def _numbers(encoder: Encoder, x: Floats, names: Iterable[str]) -> dict[str, Floats]:
    """Those of the named inputs that are numbers, with their gaps back."""
    found, start, wanted = {}, 0, set(names)
    for item in encoder.inputs:
        if item.kind == "number" and item.coder.name in wanted:
            values = x[:, start]
            found[item.coder.name] = np.where(x[:, start + 1], np.nan, values) if item.marked else values
        start += sum(map(len, item.terms()))
    return found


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
    options.refuse_statistics("A classifier", "use regression", noise=("auto",))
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
        if (values == values[0]).all():
            value = f"{values[0]:g}" if classes is None else f"one class, {classes.labels[int(values[0])]!r},"
            raise InputError(f"The target {name!r} is {value} in every row. Choose a column that varies.")


def load(path: Location, expert: Factory | None = None, device: str = "auto") -> Model:
    state = read_tree(path)
    options = Options.from_state(state["options"], expert, device)
    mixture = state["mixture"]
    if options.uses_networks:
        for part in filter(None, (mixture["experts"], mixture["assigner"])):
            part["state"] |= {"factory": expert, "device": options.device}
    return Model(
        roles=Roles(**state["roles"]),
        options=options,
        encoder=replace(Encoder.from_state(state["encoder"]), device=options.device),
        mixture=Mixture.from_state(mixture),
        diagnostics=Diagnostics(**state["diagnostics"]),
        classes=state["classes"] and Classes(state["classes"]),
        front=state["front"],
    )
