"""Offsets, numbers of trials and marks of censoring, and the targets that each family can have."""

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats
from deconfuse.experts.families import FAMILIES, FARTHEST
from deconfuse.model.options import Options
from deconfuse.tables.choices import check_choices
from deconfuse.tables.columns import Columns, n_rows
from deconfuse.tables.encoding import as_numbers
from deconfuse.tables.observations import Observations, refuse
from deconfuse.tables.roles import Roles

# The values that are assumed where a table lacks the column, which is allowed only for predictions.
NEUTRAL = {"offset": 0.0, "trials": 1.0, "censored": 0.0}


def check_family(options: Options, roles: Roles, penalised: bool) -> None:
    """`penalised` says whether the experts are linear or smooth regressors."""
    family, bounded = options.family, options.bounds not in ("auto", None, (None, None))
    asked = {
        "censored rows": roles.censored is not None,
        f"bounds={options.bounds}": bounded,
        "noise='shared'": options.noise == "shared" and options.estimator is not None,
        "covariance='separate'": options.covariance == "separate" and options.estimator is not None,
    }
    if not penalised and any(asked.values()):
        raise InputError(
            f"Only a regressor with linear or smooth experts can fit {max(asked, key=asked.__getitem__)}. "
            "Leave that out, or use expert='smooth'."
        )
    if family == "ordinal" and (bounded or roles.censored is not None):
        raise InputError(
            "The end levels of family='ordinal' are open already. Leave out bounds and censoring."
        )
    if roles.censored is not None and len(roles.target) > 1:
        raise InputError(
            f"Column {roles.censored!r} marks the censored rows of one target, and there are "
            f"{len(roles.target)}. Fit one at a time, or give bounds."
        )
    if roles.offset is not None and family not in FAMILIES:
        raise InputError(
            f"An offset needs a family with a link, and family is {family!r}. Choose from "
            f"{', '.join(map(repr, FAMILIES))}, or subtract the offset from the target."
        )
    if roles.trials is not None and family != "binomial":
        raise InputError(f"Trials are for family='binomial', and family is {family!r}. Change one of them.")


def exposures(columns: Columns, roles: Roles) -> tuple[Columns, list[Notice]]:
    """The offset and the trials as finite numbers, under their names, whether or not the table has them."""
    n, found, notices = n_rows(columns), {}, []
    for role, name in roles.exposures.items():
        neutral = NEUTRAL[role]
        if name not in columns:
            found[name] = np.full(n, neutral)
            continue
        numbers, _ = as_numbers(name, columns[name])
        gaps = np.isnan(numbers)
        found[name] = numbers = np.where(gaps, neutral, numbers)
        if gaps.any():
            notices.append(Notice("Column {!r}: {count} gap{s} read as {:g}.", (name, neutral), gaps.sum()))
        if role == "trials":
            refuse(name, columns[name], (numbers < 1) | (numbers % 1 > 0), "Trials are whole numbers from 1.")
        elif role == "censored":
            rule = "Give 1 where the true target is above the given one, -1 where it is below, and else 0."
            refuse(name, columns[name], ~np.isin(numbers, (-1, 0, 1)), rule)
        else:
            rule = "An offset is added on the scale of the link: for counts, give the log of the exposure."
            refuse(name, columns[name], np.abs(numbers) > FARTHEST, rule)
    return found, notices


def divisor(family: str, roles: Roles, given: Columns) -> Floats | None:
    """(rows, 1) what to divide targets by to get rates: per trial, or at an offset of 0."""
    if family == "binomial":
        return None if roles.trials is None else given[roles.trials][:, None]
    return None if roles.offset is None else np.exp(given[roles.offset])[:, None]


def rate_in_words(family: str, roles: Roles) -> str:
    if family == "binomial":
        return " per trial" * (roles.trials is not None)
    return " at offset 0" * (roles.offset is not None)


def check_bounds(options: Options, columns: Columns, roles: Roles, seen: Observations) -> None:
    if isinstance(options.bounds, tuple):
        low, high = options.bounds
        for name, y in zip(roles.target, seen.y.T, strict=True):
            beyond = (y < (-np.inf if low is None else low)) | (y > (np.inf if high is None else high))
            rule = (
                f"With bounds={options.bounds} no target lies beyond them. Correct it, or change the bounds."
            )
            refuse(name, columns[name], beyond & seen.used, rule)


def check_targets(family: str, columns: Columns, roles: Roles, seen: Observations) -> None:
    """Refuse a target that its family cannot have, or that lacks its offset, trials or mark."""
    if roles.item is not None and seen.n_classes is None:
        check_choices(columns, roles, seen.y, seen.fit_weight)
    for role, name in roles.exposures.items():
        what = "mark of censoring" if role == "censored" else role
        if name not in columns:
            raise InputError(
                f"The model was fitted with {what} ({name!r}), and a target cannot be judged without. "
                f"Give {'' if role == 'censored' else f'{role}=, or '}that column."
            )
        gaps = np.isnan(as_numbers(name, columns[name])[0]) & seen.used
        refuse(
            name, columns[name], gaps, f"A row with a target needs its {what}. Fill it in, or drop the row."
        )
    if family not in FAMILIES:
        return
    distribution, rule, trials = FAMILIES[family], FAMILIES[family].support, np.ones(1)
    if roles.trials is not None:
        trials, rule = exposures(columns, roles)[0][roles.trials], f"{rule} ({roles.trials!r})"
    elif distribution.has_trials:
        rule = "0 or 1, unless the trials are given"
    for name, y in zip(roles.target, seen.y.T, strict=True):
        bad = ~distribution.allows(y, trials) & ~np.isnan(y)
        way_out = "Correct it, or choose another family."
        refuse(name, columns[name], bad & seen.used, f"With family={family!r} it takes {rule}. {way_out}")
