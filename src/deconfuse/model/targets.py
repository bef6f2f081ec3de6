"""What a fit learns of its targets and weights before it reads them."""

from dataclasses import replace

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.rows import first_rows
from deconfuse.experts.families.ordinal import MOST_LEVELS
from deconfuse.model.options import Options
from deconfuse.tables.columns import Columns, hint
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.observations import group_codes, observe, varies_by_group, weights
from deconfuse.tables.roles import Roles
from deconfuse.tables.scales import ordered_levels


def with_targets(columns: Columns, roles: Roles, options: Options) -> tuple[Roles, Options]:
    """Roles and options for linear and smooth regressors, which take ordinal and partly missing targets."""
    roles, name = replace(roles, partial=len(roles.target) > 1), roles.target[0]
    if options.family == "auto" and all(hint(columns[own], "levels") for own in roles.target):
        options = replace(options, family="ordinal")
    if options.family != "ordinal":
        return roles, options
    texts = [n for n in roles.target if columns[n].dtype == object and kind_of(columns[n]) != "number"]
    if texts:
        together = np.concatenate([columns[name] for name in texts])
        declared = next((columns[name] for name in texts if hint(columns[name], "levels")), together)
        roles = replace(roles, levels=ordered_levels(texts[0], declared))
    y = observe(columns, roles).y
    if (count := len(np.unique(y[~np.isnan(y)]))) > MOST_LEVELS:
        raise InputError(
            f"The target {name!r} has {count:,} different values, and family='ordinal' takes up to "
            f"{MOST_LEVELS} levels. Merge some, or choose another family."
        )
    return roles, options


def with_group_weights(columns: Columns, roles: Roles) -> Roles:
    """Row weights that differ only between groups are the groups' own, as in a survey."""
    if roles.group_weight is None and (
        roles.weight is None or roles.group is None or roles.order is not None
    ):
        return roles
    group = None if roles.group is None else group_codes(columns[roles.group])
    name = str(roles.group_weight or roles.weight)
    weight = weights(name, columns[name])
    if roles.group_weight is None:
        if not varies_by_group(weight, group):
            return roles
        roles = replace(roles, weight=None, group_weight=roles.weight)
    weight = weight if group is None else weight[first_rows(group)]
    return replace(roles, weight_unit=float(weight[weight > 0].mean())) if weight.any() else roles
