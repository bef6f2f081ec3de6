"""From named columns to encoded inputs and observations, with the rows that hold a sentinel set aside."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.notices import Notices
from deconfuse.core.rows import Floats
from deconfuse.model.exposure import exposures
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding import Encoder
from deconfuse.tables.encoding.sentinels import sentinels
from deconfuse.tables.observations import Observations
from deconfuse.tables.roles import Roles


class Reading(NamedTuple):
    encoder: Encoder
    x: Floats
    seen: Observations  # with the notices of the inputs too


def encode(encoder: Encoder, roles: Roles, columns: Columns) -> tuple[Floats, Notices]:
    given, gaps = exposures(columns, roles)
    x, notices = encoder.transform(columns | given)
    return x, (*notices, *gaps)


def read(encoder: Encoder, roles: Roles, columns: Columns, seen: Observations) -> Reading:
    """Set aside only the sentinels that the encoder already knows, so that no row depends on the others."""
    given, exposure_notices = exposures(columns, roles)
    x, notices, gaps = encoder.read(columns | given)
    seen = replace(seen, notices=(*notices, *exposure_notices, *seen.notices), gaps=gaps)
    if strays := encoder.screen.strays:
        numbers = encoder.as_given(columns, strays) | dict(zip(roles.target, seen.y.T, strict=True))
        stray = np.any([np.isin(numbers[name], values) for name, values in strays.items()], axis=0)
        seen = replace(seen, stray=stray & seen.has_target)
    return Reading(encoder, x, seen)


def read_to_fit(encoder: Encoder, roles: Roles, columns: Columns, seen: Observations) -> Reading:
    """As `read`, with an encoder that has learned the sentinels and the ranges of these rows."""
    _, x, first = read(encoder, roles, columns, seen)
    used = slice(None) if first.used.all() else first.used
    values = {name: x[:, place] for name, place in encoder.places.items() if name in roles.features}
    for gap in first.gaps:
        if gap.name in values:
            values[gap.name] = np.where(gap.rows, np.nan, values[gap.name])
    if seen.n_classes is None:
        values |= dict(zip(roles.target, seen.y.T, strict=True))
    values, weight = {name: own[used] for name, own in values.items()}, first.fit_weight[used]
    dates = {item.coder.name for item in encoder.inputs if item.kind == "date"}
    found = {
        name: odd
        for name, own in values.items()
        if name not in dates
        and (odd := sentinels(own, weight, name in roles.target, encoder.screen.ends.get(name, ())))
    }
    encoder = replace(encoder, screen=encoder.screen.after(values, found))
    if found:
        return read(encoder.blanking(found), roles, columns, seen)
    gaps = tuple(replace(gap, ends=encoder.screen.ends.get(gap.name, ())) for gap in first.gaps)
    return Reading(encoder, x, replace(first, gaps=gaps))
