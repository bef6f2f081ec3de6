"""What a domain is: the recorded columns that tell the domains apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns, hinted, listing, n_rows
from deconfuse.tables.encoding import as_numbers, medium_of
from deconfuse.tables.encoding.coders import WEEKDAYS
from deconfuse.tables.encoding.dates import weekdays
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.leaks import leaks
from deconfuse.tables.observations import Mask, from_zero
from deconfuse.tables.profiles import Profile

SAMPLE_ROWS = 20_000  # a skill is then known to about 0.01
MAX_VALUES = 32  # numbers with no more values than this, such as hours, are taken one by one
BINS = (4, 12)  # coarse for few rows, fine for many; the better is kept
# A column tells something if it removes this share of the doubt, and gains more nats than chance gives
# the best of a few hundred columns.
LEAST_SKILL = 0.05
LEAST_GAIN = 6.0


@dataclass(frozen=True)
class Explanation:
    """How well one column predicts the domain of groups that it has not seen."""

    column: str
    skill: float  # the share of the domains' entropy that it removes, from 0 to 1
    accuracy: float
    baseline: float  # the accuracy of always naming the largest domain
    telling: bool  # whether the skill is beyond chance and worth a mention
    rule: str  # the values at which each domain is the likeliest
    levels: list[str]
    counts: list[list[int]]  # (levels, K) rows

    @property
    def decides(self) -> bool:
        """Whether it changes which domain to expect, and not only the odds."""
        return self.telling and self.accuracy - self.baseline > LEAST_SKILL * (1 - self.baseline)

    def __str__(self) -> str:
        if not self.decides:
            verdict = "only shifts the shares of" if self.telling else "says nothing about"
            return f"{self.column!r} {verdict} the domains (skill {self.skill:.2f})."
        return (
            f"{self.column!r} predicts the domain with {self.accuracy:.0%} accuracy, against "
            f"{self.baseline:.0%} without it (skill {self.skill:.2f}). {self.rule}"
        )


@dataclass(frozen=True)
class Labels:
    """What `explain` and `compare` need of an assignment."""

    domain: Ints
    group: Ints | None
    has_target: Mask | None
    probabilities: Floats | None = None
    weight: Floats | None = None  # of each row's group

    @classmethod
    def of(cls, found: Assignment, model: Model, columns: Columns) -> "Labels":
        """In a sequence, each row has a domain of its own."""
        name, group = (
            model.roles.group_weight or model.roles.weight,
            None if model.roles.order else found.group,
        )
        weight = as_numbers(name, columns[name])[0] if name and name in columns else None
        return cls(found.domain, group, found.has_target, found.probabilities.astype(np.float32), weight)


@dataclass(frozen=True)
class View:
    """A column, or an aspect of it, cut into levels."""

    name: str
    codes: Ints  # len(levels) for a gap
    levels: list[str]
    ends: list[str] | None = None  # where the levels are ranges, their highest values
    quoted: bool = False


def explain(
    columns: Columns,
    domain: Ints,
    group: Ints | None = None,
    targets: Columns | None = None,
    where: Mask | None = None,
) -> list[Explanation]:
    """Rank columns by how well each predicts the rows' domains, the best first.

    Each group is predicted from all the others and counts once, so an id gains nothing by memorising.
    Row numbers, images and free text are left out. So are columns that copy or add up to one of `targets`,
    since the domains were inferred from it. `group` holds codes, and `where` marks the rows that count.
    """
    rows = np.arange(len(domain)) if where is None else np.flatnonzero(where)
    rows = rows[spread_rows(len(rows), SAMPLE_ROWS)]
    domain, group = np.asarray(domain)[rows], from_zero(rows if group is None else group[rows])
    if len(np.unique(domain)) < 2:
        return []
    profiles = [readable(name, values[rows]) for name, values in columns.items() if not medium_of(values)]
    numeric = {p.name: p.numbers for p in profiles if p.kind == "number"}
    for target in (readable(name, values[rows]) for name, values in (targets or {}).items()):
        if target.kind == "number":
            copies, summands = leaks(numeric, target.numbers)
            profiles = [p for p in profiles if p.name not in copies + summands]
    found = [
        max((score(view, domain, group) for view in _views(p)), key=lambda e: e.skill)
        for p in profiles
        if len(p.present) and not p.is_serial
    ]
    return sorted(found, key=lambda e: (-e.skill, e.column))


def explain_others(others: Columns, targets: Columns, found: Assignment | Labels) -> list[Explanation]:
    """`explain` for a table that a user gives beside rows that were assigned."""
    if (n := n_rows(others)) != len(found.domain):
        raise InputError(f"other_columns has {n:,} rows, but X has {len(found.domain):,}. Give the same.")
    return explain(others, found.domain, found.group, targets, found.has_target)


def spread_rows(n: int, most: int) -> Ints:
    """All rows, or the same random ones each time, in order. Every nth row would fall in step with cycles."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))


def readable(name: str, values: np.ndarray) -> Profile:
    """A column that was not needed for the fit must not stop it: if in doubt, it is read as labels."""
    profile = Profile(name, values)
    try:
        _ = profile.numbers
    except InputError:
        return Profile(name, hinted(values.astype(object), category=True))
    return profile


def _views(profile: Profile) -> Iterator[View]:
    name, numbers = profile.name, profile.numbers
    if profile.kind == "category":
        labels, codes, _ = coded_labels(name, profile.values)
        places = np.append(from_zero(np.array(labels, object)), len(labels))
        yield View(name, places[codes], sorted(labels), quoted=True)
        return
    yield from _cuts(name, numbers, dated=profile.kind == "date")
    if profile.kind == "date":
        yield View(
            f"{name} (weekday)", np.nan_to_num(weekdays(numbers), nan=7).astype(np.intp), list(WEEKDAYS)
        )
        yield from _cuts(f"{name} (hour of day)", np.floor((numbers % 1 * 24).round(6)))


def _cuts(name: str, numbers: Floats, dated: bool = False) -> Iterator[View]:
    def texts(values: Floats) -> list[str]:
        return [str(np.datetime64(int(v // 1), "D")) if dated else f"{v:.6g}" for v in values]

    present = numbers[~np.isnan(numbers)]
    distinct = np.unique(present)
    # NaN sorts last, which gives the gaps the code after the last level.
    if len(distinct) <= MAX_VALUES:
        yield View(name, np.searchsorted(distinct, numbers), texts(distinct))
    for n_bins in (n for n in BINS if n < len(distinct)):
        highs = np.unique(np.quantile(present, np.arange(1, n_bins + 1) / n_bins, method="lower"))
        lows = distinct[np.r_[0, np.searchsorted(distinct, highs[:-1]) + 1]]
        yield View(name, np.searchsorted(highs, numbers), texts(lows), texts(highs))


def score(view: View, domain: Ints, group: Ints) -> Explanation:
    k, n_levels = int(domain.max()) + 1, len(view.levels) + 1
    weight = 1 / np.bincount(group)[group]

    def tally(codes: Ints, by: Floats | None = weight) -> np.ndarray:
        return np.bincount(codes * k + domain, by, max(codes.max() + 1, n_levels) * k).reshape(-1, k)

    # Leaving out one group is a subtraction, so every group is a fold and no seed has a say.
    own = from_zero(group * n_levels + view.codes)
    seen = (tally(view.codes)[view.codes] - tally(own)[own]).clip(0)
    prior = np.bincount(domain, weight, k) / weight.sum()
    proba = (seen + prior) / (seen.sum(axis=1, keepdims=True) + 1)
    gain = weight @ np.log(proba[np.arange(len(domain)), domain] / prior[domain])
    skill = max(float(gain / -(weight @ np.log(prior[domain]))), 0.0)
    counts = tally(view.codes, None)
    levels = [*(_span(view, i, i) for i in range(len(view.levels))), "missing"]
    filled = np.flatnonzero(counts.sum(axis=1))
    return Explanation(
        column=view.name,
        skill=skill,
        accuracy=float(np.average(proba.argmax(axis=1) == domain, weights=weight)),
        baseline=float(prior.max()),
        telling=bool(skill >= LEAST_SKILL and gain >= LEAST_GAIN),
        rule=_rule(view, counts),
        levels=[levels[i] for i in filled],
        counts=counts[filled].tolist(),
    )


def _span(view: View, first: int, last: int) -> str:
    low, high = view.levels[first], (view.ends or view.levels)[last]
    return low if low == high else f"{low} to {high}"


def _rule(view: View, counts: Ints) -> str:
    likeliest = np.where(counts.any(axis=1), counts.argmax(axis=1), -1).tolist()
    values: dict[int, list[str]] = {}
    for domain, run in groupby(range(len(view.levels)), likeliest.__getitem__):
        codes = list(run)
        spans = [_span(view, codes[0], codes[-1])] if view.ends else [view.levels[i] for i in codes]
        values.setdefault(domain, []).extend(spans)
    values.setdefault(likeliest[-1], []).append("missing")
    values.pop(-1, None)
    # Quotation marks would make numbers look like labels.
    shown = {k: listing(own) if view.quoted else listing(own).replace("'", "") for k, own in values.items()}
    return f"Expect {'; '.join(f'domain {k} where it is {shown[k]}' for k in sorted(shown))}."
