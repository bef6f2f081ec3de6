"""What a domain is: the recorded columns that tell the domains apart."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from deconfuse.analysis.memberships import Memberships, check_same_rows
from deconfuse.analysis.subsample import sample_of
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Floats, Ints
from deconfuse.model.assignment import Assignment
from deconfuse.tables.columns import Columns, hinted, listing
from deconfuse.tables.encoding import medium_of
from deconfuse.tables.encoding.coders import WEEKDAYS
from deconfuse.tables.encoding.dates import weekdays
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.leaks import leaks
from deconfuse.tables.observations import Mask, from_zero
from deconfuse.tables.profiles import Profile

SAMPLE_ROWS = 20_000  # a skill is then known to about 0.01
MAX_VALUES = 32  # numbers with no more values than this, such as hours, are taken one by one
BINS = (4, 12)  # coarse for few rows, fine for many; the better is kept
# A column tells something if it removes this share of the domains' entropy, and if it gains more
# log-likelihood than the best of a few hundred random columns would.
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
class Binned:
    """A column, or a part of it such as the weekday of a date, as a few levels."""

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
    rows = sample_of(rows, SAMPLE_ROWS)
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
        max((cross_validated(binned, domain, group) for binned in _binnings(p)), key=lambda e: e.skill)
        for p in profiles
        if len(p.present) and not p.is_serial
    ]
    return sorted(found, key=lambda e: (-e.skill, e.column))


def explain_others(others: Columns, targets: Columns, found: Assignment | Memberships) -> list[Explanation]:
    """`explain` for a table that a user gives beside rows that were assigned."""
    check_same_rows(others, found.domain)
    return explain(others, found.domain, found.group, targets, found.has_target)


def readable(name: str, values: np.ndarray) -> Profile:
    """Profile a column. One that cannot be read as numbers is read as labels, and raises no error."""
    profile = Profile(name, values)
    try:
        _ = profile.numbers
    except InputError:
        return Profile(name, hinted(values.astype(object), category=True))
    return profile


def _binnings(profile: Profile) -> Iterator[Binned]:
    name, numbers = profile.name, profile.numbers
    if profile.kind == "category":
        labels, codes, _ = coded_labels(name, profile.values)
        places = np.append(from_zero(np.array(labels, object)), len(labels))
        yield Binned(name, places[codes], sorted(labels), quoted=True)
        return
    yield from _by_value(name, numbers, dated=profile.kind == "date")
    if profile.kind == "date":
        yield Binned(
            f"{name} (weekday)", np.nan_to_num(weekdays(numbers), nan=7).astype(np.intp), list(WEEKDAYS)
        )
        yield from _by_value(f"{name} (hour of day)", np.floor((numbers % 1 * 24).round(6)))


def _by_value(name: str, numbers: Floats, dated: bool = False) -> Iterator[Binned]:
    def texts(values: Floats) -> list[str]:
        return [str(np.datetime64(int(v // 1), "D")) if dated else f"{v:.6g}" for v in values]

    present = numbers[~np.isnan(numbers)]
    distinct = np.unique(present)
    # NaN sorts last, which gives the gaps the code after the last level.
    if len(distinct) <= MAX_VALUES:
        yield Binned(name, np.searchsorted(distinct, numbers), texts(distinct))
    for n_bins in (n for n in BINS if n < len(distinct)):
        highs = np.unique(np.quantile(present, np.arange(1, n_bins + 1) / n_bins, method="lower"))
        lows = distinct[np.r_[0, np.searchsorted(distinct, highs[:-1]) + 1]]
        yield Binned(name, np.searchsorted(highs, numbers), texts(lows), texts(highs))


def cross_validated(binned: Binned, domain: Ints, group: Ints) -> Explanation:
    """Predict each group's domain from the other groups at its level (leave-one-group-out)."""
    k, n_levels = int(domain.max()) + 1, len(binned.levels) + 1
    weight = 1 / np.bincount(group)[group]

    def tally(codes: Ints, by: Floats | None = weight) -> np.ndarray:
        return np.bincount(codes * k + domain, by, max(codes.max() + 1, n_levels) * k).reshape(-1, k)

    # Leaving out one group is a subtraction of counts, so no random folds are needed.
    own = from_zero(group * n_levels + binned.codes)
    seen = (tally(binned.codes)[binned.codes] - tally(own)[own]).clip(0)
    prior = np.bincount(domain, weight, k) / weight.sum()
    proba = (seen + prior) / (seen.sum(axis=1, keepdims=True) + 1)
    gain = weight @ np.log(proba[np.arange(len(domain)), domain] / prior[domain])
    skill = max(float(gain / -(weight @ np.log(prior[domain]))), 0.0)
    counts = tally(binned.codes, None)
    levels = [*(_span(binned, i, i) for i in range(len(binned.levels))), "missing"]
    filled = np.flatnonzero(counts.sum(axis=1))
    return Explanation(
        column=binned.name,
        skill=skill,
        accuracy=float(np.average(proba.argmax(axis=1) == domain, weights=weight)),
        baseline=float(prior.max()),
        telling=bool(skill >= LEAST_SKILL and gain >= LEAST_GAIN),
        rule=_rule(binned, counts),
        levels=[levels[i] for i in filled],
        counts=counts[filled].tolist(),
    )


def _span(binned: Binned, first: int, last: int) -> str:
    low, high = binned.levels[first], (binned.ends or binned.levels)[last]
    return low if low == high else f"{low} to {high}"


def _rule(binned: Binned, counts: Ints) -> str:
    likeliest = np.where(counts.any(axis=1), counts.argmax(axis=1), -1).tolist()
    values: dict[int, list[str]] = {}
    for domain, run in groupby(range(len(binned.levels)), likeliest.__getitem__):
        codes = list(run)
        spans = [_span(binned, codes[0], codes[-1])] if binned.ends else [binned.levels[i] for i in codes]
        values.setdefault(domain, []).extend(spans)
    values.setdefault(likeliest[-1], []).append("missing")
    values.pop(-1, None)
    # Quotation marks would make numbers look like labels.
    shown = {k: listing(own) if binned.quoted else listing(own).replace("'", "") for k, own in values.items()}
    return f"Expect {'; '.join(f'domain {k} where it is {shown[k]}' for k in sorted(shown))}."


def explain_codes(codes: Ints, domain: Ints) -> Explanation:
    """How well some codes predict the domains of rows that stand alone."""
    return cross_validated(Binned("", codes, [""] * (int(codes.max()) + 1)), domain, np.arange(len(codes)))
