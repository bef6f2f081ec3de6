"""What `deconfuse fit` is to do with a table: start afresh, or go on from a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from deconfuse.analysis.fitting import fit
from deconfuse.cli.choices import find_wide
from deconfuse.cli.inputs import model_columns, model_file, typed_labels
from deconfuse.cli.selection import Request, Selection, names, select
from deconfuse.core.errors import InputError
from deconfuse.model import updating
from deconfuse.model.choices import check_ranker
from deconfuse.model.fitted import Model, load
from deconfuse.model.fitting import Fit, classifies
from deconfuse.model.options import NAMING, Options
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading import Table
from deconfuse.tables.wide_choices import WideChoices

# The roles that a refit may read from other columns. The others are what the model is.
MOVABLE = ("group", "weight", "known", "item", "order", "censored", "group_weight")


class Prepared(NamedTuple):
    selection: Selection
    columns: Columns
    work: Callable[..., Fit]  # from the progress and, for a fresh fit, all rows of a large table


@dataclass(frozen=True)
class Afresh:
    request: Request
    options: Options
    files: tuple[Path, ...] = ()  # that it reads, beside the data
    needed: tuple[str, ...] = ()  # features, whatever they look like
    place: str | None = None  # the column that only says where an option stood in a wide table

    @property
    def ranks(self) -> bool:
        return self.options.kind == "ranking"

    def for_choices(self, table: Table) -> tuple[Self, WideChoices | None]:
        """The plan for the long form of a wide table, and its layout."""
        check_ranker(self.options)
        if self.request.item:
            return self, None
        wide, request = find_wide(table, self.request)
        needed = () if request.features else (*wide.attributes, *[wide.label] * wide.named)
        needed = tuple(name for name in needed if name not in request.ignore)
        return replace(self, request=request, needed=needed, place=None if wide.named else wide.label), wide

    def prepare(self, table: Table) -> Prepared:
        named: dict[str, Any] = {
            option: names(table, given) for option, given in self.options.columns.items()
        }
        if features := names(table, self.request.features):
            hidden = (name for name in named.get("gate", ()) if name not in features)
            named["gate_only"] = (*named.get("gate_only", ()), *hidden)
        options = replace(self.options, **named)
        selection = select(table, self.request, sum(options.columns.values(), self.needed), options)
        roles = selection.roles
        selection.left_out.pop(self.place or "", None)
        if roles.item and not (
            self.ranks or classifies(options.kind, {n: table.columns[n] for n in roles.target})
        ):
            raise InputError(
                "--item is for labels or choices, and the target holds numbers. "
                "Give --kind classification or --kind ranking."
            )
        columns = model_columns(table, roles) | selection.parsed
        if options.kind == "classification":
            columns |= {name: typed_labels(columns[name]) for name in roles.target}
        work = partial(fit, columns, roles, options)
        return Prepared(replace(selection, gate_only=options.gate_only), columns, work)


@dataclass(frozen=True)
class FromModel:
    model: Model
    request: Request
    asked: dict[str, Any]  # the options that were typed
    frozen: bool
    files: tuple[Path, ...]

    @classmethod
    def of(cls, path: Path, request: Request, asked: dict[str, Any], frozen: bool) -> Self:
        if frozen and not isinstance(asked.get("gate"), tuple):
            raise InputError("With the experts frozen, only a gate is left to fit. Give --gate A,B.")
        model = load(model_file(path), device=asked.get("device", Options.device))
        return cls(model, request, asked, frozen, (model_file(path),))

    @property
    def ranks(self) -> bool:
        return self.model.options.kind == "ranking"

    def for_choices(self, table: Table) -> tuple[Self, WideChoices | None]:
        wide = self.model.wide_choices
        return replace(self, request=replace(self.request, target=())) if wide else self, wide

    def prepare(self, table: Table) -> Prepared:
        named = {n: names(table, v) for n, v in self.asked.items() if n in NAMING and isinstance(v, tuple)}
        gate = named["gate"] if self.frozen else ()
        asked = {name: value for name, value in (self.asked | named).items() if not (gate and name == "gate")}
        model = self._on(table, updating.with_effort(self.model, asked))
        roles = model.roles
        own = {table.find(name): name for name, _ in roles.listed()}
        gate = tuple(own.get(name, name) for name in gate)
        new = tuple(name for name in gate if name not in roles.features)
        roles = replace(roles, features=roles.features + new)
        columns = model_columns(table, roles)
        kinds = {
            item.coder.name: item.kind for item in model.encoder.inputs if item.coder.name in roles.features
        }
        left_out = {name: "not in the model" for name in table.columns if name not in own and name not in new}
        selection = Selection(roles, kinds, left_out, [], model.options.gate_only + new)
        if gate:
            return Prepared(selection, columns, lambda progress: updating.fit_gate(model, columns, gate))
        return Prepared(selection, columns, partial(updating.refit, model, columns))

    def _on(self, table: Table, model: Model) -> Model:
        """With the roles that it has in this table."""
        roles, request = model.roles, self.request
        kept = {"target": roles.target, "features": model.expert_inputs}
        kept |= {role: (name,) if (name := getattr(roles, role)) else () for role in ("offset", "trials")}
        for role, own in kept.items():
            given, own = getattr(request, role), tuple(table.resolve(own))
            if given and set(names(table, [given] if isinstance(given, str) else given)) != set(own):
                raise InputError(
                    f"With --init, --{role} is the model's: {', '.join(own) or 'none'}. "
                    "Leave it out, or fit afresh."
                )
        moved: dict[str, Any] = {}
        for role in MOVABLE:
            # New data may well lack known domains. Without its groups or weights, it is another model.
            name = getattr(request, role) or (getattr(roles, role) if role != "known" else None)
            moved[role] = name and table.resolve([name])[0]
        return replace(model, roles=replace(roles, **moved))
