"""Columns that are of no use to a model, whatever its target."""

from deconfuse.tables.profiles import Profile

MAX_AUTO_LEVELS = 60  # room for states or weeks; more labels are usually names, ids or free text


def says_nothing(profile: Profile) -> str | None:
    """The reason, if there is one."""
    n_distinct, n = profile.n_distinct, len(profile.values)
    if n_distinct == 0:
        return "empty"
    if n_distinct == 1 and len(profile.present) == n:
        return "constant"
    if profile.is_named_id:
        return "id"
    if profile.kind == "category" and n_distinct > min(MAX_AUTO_LEVELS, max(n / 2, 2)):
        return "id or free text"
    return None
