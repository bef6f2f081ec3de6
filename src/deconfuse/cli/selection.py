"""Give each column its role. Unless the features are named, leave out those that would spoil the fit."""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.model.fitting import classifies
from deconfuse.model.options import Options
from deconfuse.model.solving import barring_order
from deconfuse.tables.columns import Columns, listing
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.encoding.kinds import SAMPLE_TEXTS, kind_of
from deconfuse.tables.encoding.media import medium_of
from deconfuse.tables.encoding.parsing import parsed_if_clean
from deconfuse.tables.leaks import leaks, renamings
from deconfuse.tables.profiles import Profile
from deconfuse.tables.reading import Table
from deconfuse.tables.roles import COLUMN_ROLES, Roles
from deconfuse.tables.usefulness import says_nothing

MIN_GROUPS = 10  # a column with fewer values is more likely a category
MIN_TIMES = 20  # fewer can show no persistence

_TIME_NAME = re.compile(r"(?i)\W*(date|(date[\W_]?)?time([\W_]?stamp)?|year)\W*")


@dataclass(frozen=True)
class Request:
    """The columns that the user named. Each entry of a tuple is a name, or names between commas."""

    target: tuple[str, ...]
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    group: str | None = None
    weight: str | None = None
    known: str | None = None
    kind: str = "auto"
    family: str = "auto"
    backbone: str | None = None
    offset: str | None = None
    trials: str | None = None
    item: str | None = None
    order: str | None = None
    censored: str | None = None
    group_weight: str | None = None

    @property
    def others(self) -> tuple[str | None, ...]:
        """The columns with a role of their own that follow the group in `Roles`."""
        named = replace(self, order=None) if (self.order or "").lower() == "none" else self
        return self.weight, self.known, self.offset, self.trials, *(getattr(named, r) for r in COLUMN_ROLES)


@dataclass(frozen=True)
class Selection:
    roles: Roles
    kinds: dict[str, str]  # of the features
    left_out: dict[str, str]  # with the reason
    advice: list[str]
    gate_only: tuple[str, ...] = ()
    parsed: Columns = field(default_factory=dict)  # features and targets, as far as choosing them took them


def select(
    table: Table, request: Request, needed: tuple[str, ...] = (), options: Options | None = None
) -> Selection:
    """The `needed` columns are features in any case. With the `options` of a fit, an order may be found."""
    target, named, ignored = (names(table, e) for e in (request.target, request.features, request.ignore))
    single = request.group, *request.others
    group, *rest = (table.resolve([name])[0] if name else None for name in single)
    named, taken = named and tuple(dict.fromkeys(named + needed)), {*target, group, *rest}
    if both := [name for name in ignored if name in taken or name in named + needed]:
        raise InputError(f"Column {both[0]!r} has a role, and is also in --ignore. Take it out of one.")
    others = [name for name in table.columns if name not in taken and name not in ignored]
    inputs = {name: parsed_if_clean(name, table.columns[name]) for name in named or others}
    media = {name: medium for name, values in inputs.items() if (medium := medium_of(values))}
    profiles = {name: Profile(name, values) for name, values in inputs.items() if name not in media}
    targets = {name: table.columns[name] for name in target}
    if request.kind != "classification":
        targets = {name: _numbers_if_clean(name, values) for name, values in targets.items()}
    labelled = classifies(request.kind, targets)
    numbers = {
        n: Profile(n, v).numbers if labelled or request.family == "ordinal" else as_numbers(n, v)[0]
        for n, v in targets.items()
    }

    unfit = {} if named else _unfit(profiles, numbers, labelled)
    if not (named or request.backbone) and len(unfit) < len(profiles):
        unfit |= {name: "free text; see --backbone" for name in media if media[name] == "text"}
    unfit = {name: reason for name, reason in unfit.items() if name not in needed}
    features = named or tuple(name for name in others if name not in unfit)
    if unfit and not features:
        reasons = listing(f"{name}: {reason}" for name, reason in unfit.items())
        raise InputError(f"No column is left to predict from ({reasons}). Name the inputs with --features.")
    named_roles: list[Any] = rest
    roles = Roles(target, features, group, *named_roles)
    left_out = unfit | dict.fromkeys(ignored, "--ignore")
    left_out |= {name: "not in --features" for name in others if named and name not in named}

    advice = ["To use a column that was left out, name the inputs with --features."] if unfit else []
    if not group and (likely := _likely_group(profiles.values())):
        advice.append(
            f"{likely.name} splits the rows into {likely.n_distinct:,} groups. If each group follows one "
            f"function, pass --group {shlex.quote(likely.name)}"
        )
    free = options and not (
        request.order or group or "image" in media.values() or barring_order(options, roles)
    )
    if free and (order := _order({name: inputs.get(name, table.columns[name]) for name in others})):
        roles, left_out = replace(roles, order=order), {n: why for n, why in left_out.items() if n != order}
        advice.append(
            f"{order} puts the rows in order, so domains may persist along it. Otherwise pass --order none"
        )
    kinds: dict[str, str] = {name: media.get(name) or profiles[name].kind for name in features}
    return Selection(
        roles, kinds, left_out, advice, parsed={name: inputs[name] for name in features} | targets
    )


def _order(columns: Columns) -> str | None:
    """The column of dates or times by which the rows are sorted, if there is just one."""
    found = []
    for name, values in columns.items():
        kind = kind_of(values[:: len(values) // SAMPLE_TEXTS + 1])
        if kind == "date" or (kind == "number" and _TIME_NAME.fullmatch(name)):
            with suppress(InputError):  # a column that is not otherwise used must not stop the fit
                moves = np.diff(Profile(name, values).numbers)
                if ((moves >= 0).all() or (moves <= 0).all()) and np.count_nonzero(moves) >= MIN_TIMES:
                    found.append(name)
    return found[0] if len(found) == 1 else None


def _numbers_if_clean(name: str, values: np.ndarray) -> np.ndarray:
    parsed = parsed_if_clean(name, values)
    return values if parsed.dtype.kind == "M" else parsed


def names(table: Table, entries: Iterable[str]) -> tuple[str, ...]:
    parts = (part for entry in entries for part in ([entry] if table.find(entry) else entry.split(",")))
    return tuple(dict.fromkeys(table.resolve(part for part in parts if part.strip())))


def _unfit(profiles: dict[str, Profile], targets: dict[str, np.ndarray], labelled: bool) -> dict[str, str]:
    """The columns that should not be features, with the reasons."""
    unfit = {name: reason for name, profile in profiles.items() if (reason := says_nothing(profile))}
    doubtful = {name: "row number or id" for name, p in profiles.items() if name not in unfit and p.is_serial}
    numeric = {n: p.numbers for n, p in profiles.items() if p.kind == "number" and n not in unfit | doubtful}
    for target, y in targets.items():
        if labelled:
            others = {name: p.numbers for name, p in profiles.items() if name not in unfit | doubtful}
            doubtful |= dict.fromkeys(renamings(others, y), f"copy of {target}")
            continue
        copies, summands = leaks({name: v for name, v in numeric.items() if name not in doubtful}, y)
        doubtful |= dict.fromkeys(copies, f"copy of {target}")
        unfit |= dict.fromkeys(summands, f"add up to {target}")
    # A lone input that counts 1, 2, 3, or that the target follows exactly, is what the user came to study.
    is_lone = len(doubtful) == 1 and len(unfit) + 1 == len(profiles)
    return unfit if is_lone else doubtful | unfit


def _likely_group(profiles: Iterable[Profile]) -> Profile | None:
    candidates = [
        p
        for p in profiles
        if MIN_GROUPS <= p.n_distinct <= len(p.values) / 2 <= len(p.present)
        and (p.kind != "number" or p.is_named_id or (p.is_whole and p.in_runs))
    ]
    return max(candidates, key=lambda p: (p.is_named_id, p.in_runs, p.n_distinct), default=None)
