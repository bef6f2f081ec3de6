"""A fitted model, from named columns to answers: all that the estimators and the command wrap."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from deconfuse.core.checks import probability
from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice, Notices
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.settings import Settings
from deconfuse.experts.mixture import Mixture
from deconfuse.model import serving
from deconfuse.model.assignment import Assignment, Prediction, assign
from deconfuse.model.context import forecast, predict_in_context
from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.exposure import check_targets
from deconfuse.model.options import Options
from deconfuse.model.reading import encode, read, read_to_fit
from deconfuse.model.solving import settings_of
from deconfuse.model.storage import Location, read_tree, write_tree
from deconfuse.tables.classes import Classes
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.observations import Mask, Observations, group_codes, observe
from deconfuse.tables.roles import Roles
from deconfuse.tables.wide_choices import WideChoices
from deconfuse.training import Factory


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
    typed: bool = True  # false if it knows the cells of Parquet and xlsx files by their text
    runner_up: Mixture | None = None  # a rough fit with another number of domains that is plausible
    wide_choices: WideChoices | None = None  # how a ranker's table had a row for each item

    @property
    def n_domains(self) -> int:
        return self.mixture.n_domains

    @property
    def kind(self) -> str:
        """As `options.kind`, with "auto" resolved."""
        return self.options.resolved_kind(self.classes is not None)

    @property
    def expert_inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.roles.features if name not in self.options.gate_only)

    @property
    def settings(self) -> Settings:
        return settings_of(self.options, self.encoder, self.roles)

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
        """The encoded inputs of a table with targets, and its observations with all notices."""
        return read(self.encoder, self.roles, columns, self._observe_in_groups(columns))[1:]

    def read_to_fit(self, columns: Columns) -> tuple["Model", Floats, Observations]:
        """As `read`, and first a model whose encoder has learned the sentinels and ranges of these rows."""
        encoder, x, seen = read_to_fit(self.encoder, self.roles, columns, self._observe_in_groups(columns))
        return replace(self, encoder=encoder), x, seen

    def _observe_in_groups(self, columns: Columns) -> Observations:
        require(columns, self.roles.features, "the data")
        seen = self.observe(columns)
        if self.roles.group is None or seen.group is not None:
            return seen
        alone = Notice("There is no column {!r}, so each row stands alone.", (self.roles.group,))
        return replace(seen, notices=(alone, *seen.notices))

    def observe(self, columns: Columns, where: str = "the data") -> Observations:
        require(columns, self.roles.target, where)
        seen = observe(columns, self.roles, self.classes)
        check_targets(self.options.family, columns, self.roles, seen)
        if seen.known is not None:
            self.checked_domains(seen.known.clip(0), len(seen.known))
        return seen

    def encode(self, columns: Columns) -> tuple[Floats, Notices]:
        return encode(self.encoder, self.roles, columns)

    def checked_domains(self, domain: ArrayLike, n: int) -> Ints:
        """(n,) from one domain for all rows or one for each. A number that the model lacks is an error."""
        given = np.asarray(domain)
        if given.shape not in {(), (n,)}:
            raise InputError(f"domain has shape {given.shape} for {n} rows. Give one number, or one per row.")
        wrong = given[~np.isin(given, np.arange(self.n_domains))]
        if wrong.size:
            raise InputError(
                f"There is no domain {wrong.tolist()[0]!r}. Give a number from 0 to {self.n_domains - 1}."
            )
        return np.broadcast_to(given, n).astype(np.intp)

    def numbers(self, x: Floats) -> dict[str, Floats]:
        return numbers_of(self.encoder, x, self.roles.features)

    def gate_proba(self, columns: Columns) -> tuple[Floats, Notices]:
        """(rows, K): each domain's probability before the target is seen."""
        x, notices = self.encode(columns)
        return self.mixture.gate_proba(x, self._groups(columns)), notices

    def predict_all(self, columns: Columns) -> tuple[Floats, Notices]:
        """(rows, K, outputs or classes): every domain's answer, or each class's probability."""
        x, notices = self.encode(columns)
        return self.mixture.predict_all(x), notices

    def predict(
        self, columns: Columns, domain: ArrayLike | None = None, context: Columns | None = None
    ) -> Prediction:
        """One domain's answer for each row: `domain` (one, or one per row), or else the likeliest.

        The rows of `context` have targets, and tell the domain and the level of the rows in their group.
        Where neither table has groups, all rows are one group. The target of `columns` is never read.
        """
        x, notices = self.encode(columns)
        chosen = None if domain is None else self.checked_domains(domain, len(x))
        if context is None or self.mixture.chain is not None:
            proba, more = forecast(self, columns, context, self.mixture.gate_proba(x, self._groups(columns)))
            if self.classes and chosen is None and context is None:
                more += self.unused_groups(columns)
            found = Prediction.of(proba, self.mixture.predict_all(x), chosen, more)
        elif serving.is_table_of_raters(context):
            found = self._serve(columns, x, chosen, context)
        else:
            found = predict_in_context(self, columns, x, chosen, context)
        return replace(found, notices=tuple(dict.fromkeys(notices + found.notices)))

    def predict_encoded(self, x: Floats) -> Prediction:
        """As `predict`, for rows that are already encoded and have no groups."""
        return Prediction.of(self.mixture.gate_proba(x), self.mixture.predict_all(x))

    def unused_groups(self, columns: Columns) -> Notices:
        """The notice that groups have no effect without a context, where a user might expect one."""
        differ = self.n_domains > 1 or getattr(self.mixture.experts, "leaning", None) is not None
        kind = (
            "The groups ({!r}) have no effect: the model remembers no ids, and there is no context. "
            "Give rows of these groups with their targets as the context{}."
        )
        notice = Notice(kind, (self.roles.group, ", or their table of raters" * (self.classes is not None)))
        return (notice,) * (differ and self.roles.group in columns and self.mixture.gate.constant)

    def intervals(self, columns: Columns, level: float) -> Floats:
        """(rows, K, targets, 2): the bounds of the target of a row from a new group, under each domain."""
        if self.mixture.uncertainty is None or self.classes is not None:
            raise InputError(
                "This model has no intervals: they come with a finished fit of a regressor. "
                "Use fit, with expert='smooth' or 'linear'."
            )
        x, level = self.encode(columns)[0], probability("level", level)
        ends = np.tile([[-np.inf], [np.inf]], (self.n_domains, 1, x.shape[1]))
        if self.options.expert != "linear":  # the intervals of curves widen beyond the training range
            for k, own in enumerate(self.diagnostics.ranges):
                for name, pair in (self.encoder.screen.ends | own).items():
                    if name in self.encoder.places:
                        ends[k, :, self.encoder.places[name]] = pair
        return self.mixture.intervals(x, level, ends)

    def outside_range(self, columns: Columns, domain: Ints) -> Mask:
        """The rows with an input beyond all those that their domain had in training."""
        outside = np.zeros(len(domain), bool)
        for name, values in self.numbers(self.encode(columns)[0]).items():
            ends = np.array([own.get(name, [np.inf, -np.inf]) for own in self.diagnostics.ranges])[domain]
            outside |= (values < ends[:, 0]) | (values > ends[:, 1])
        return outside

    def save(self, path: Location) -> None:
        if self.options.estimator is not None:
            raise InputError(
                f"A model file holds no code, so it cannot hold a {type(self.options.estimator).__name__}. "
                "Use joblib.dump(model, path), and load only files that you trust."
            )
        diagnostics = asdict(self.diagnostics)
        state = {
            "roles": asdict(self.roles),
            "options": self.options.state(),
            "encoder": self.encoder.state(),
            "mixture": self.mixture.state(),
            "interrupted": diagnostics.pop("interrupted"),
            "diagnostics": diagnostics,
            "classes": self.classes and self.classes.labels,
            "front": self.front,
            "typed": self.typed,
            "runner_up": self.runner_up and self.runner_up.state(),
            "wide_choices": self.wide_choices and asdict(self.wide_choices),
        }
        write_tree(path, state)

    def _groups(self, columns: Columns) -> Ints | None:
        return group_codes(columns[self.roles.group]) if self.roles.group in columns else None

    def _serve(self, columns: Columns, x: Floats, domain: Ints | None, raters: Columns) -> Prediction:
        if self.roles.group is None or self.roles.group not in columns:
            raise InputError(
                "The context is a table of raters, and the rows have no groups. Give their groups."
            )
        prior = self.mixture.gate_proba(x, self._groups(columns))
        return serving.serve(self.mixture, x, columns[self.roles.group], prior, domain, raters)


def numbers_of(encoder: Encoder, x: Floats, names: Iterable[str]) -> dict[str, Floats]:
    """The encoded values of the named inputs that are numbers, with NaN where they were missing."""
    found, wanted = {}, set(names)
    for item in encoder.inputs:
        if item.kind == "number" and item.coder.name in wanted:
            start = encoder.places[item.coder.name]
            values = x[:, start]
            found[item.coder.name] = np.where(x[:, start + 1], np.nan, values) if item.marked else values
    return found


def load(path: Location, expert: Factory | None = None, device: str = "auto") -> Model:
    state = read_tree(path)
    options = Options.from_state(state["options"], expert, device)
    mixture, diagnostics = state["mixture"], state["diagnostics"]
    if options.uses_networks:
        for part in filter(None, (mixture["experts"], mixture["assigner"])):
            part["state"] |= {"factory": expert, "device": options.device}
    # Format version 1 records an interruption only as a notice.
    stopped = state.get("interrupted", any(text.startswith("Interrupted") for text in diagnostics["notices"]))
    return Model(
        roles=Roles(**state["roles"]),
        options=options,
        encoder=replace(Encoder.from_state(state["encoder"]), device=options.device),
        mixture=Mixture.from_state(mixture),
        diagnostics=Diagnostics(**diagnostics, interrupted=stopped),
        classes=state["classes"] and Classes(state["classes"]),
        front=state["front"],
        # Under format version 1 the command, which saves no front, read typed files as text.
        typed=state.get("typed", bool(state["front"])),
        runner_up=state.get("runner_up") and Mixture.from_state(state["runner_up"]),
        wide_choices=state.get("wide_choices") and WideChoices(**state["wide_choices"]),
    )
