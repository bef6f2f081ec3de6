"""The scan of a table, from its columns to its findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from deconfuse.analysis.explain import readable
from deconfuse.analysis.scanning.findings import Finding, are_alike, follow, ranked
from deconfuse.analysis.scanning.inputs import FEW_VALUES, Column
from deconfuse.analysis.scanning.screen import Lead, joint_leads, leads, right_way_round
from deconfuse.core.errors import InputError
from deconfuse.core.rows import Ints
from deconfuse.core.settings import Progress
from deconfuse.tables.columns import Columns, listing, n_rows, require
from deconfuse.tables.encoding import medium_of
from deconfuse.tables.encoding.parsing import parsed_if_clean
from deconfuse.tables.observations import group_codes
from deconfuse.tables.profiles import Profile
from deconfuse.tables.usefulness import says_nothing

SAMPLE_ROWS = 3_000  # a domain of 1% then has 30
ROWS_OF_A_GROUP = 50  # in a sample, so that it has many groups
LEAST_ROWS = 30
LEAST_LABELS = 4  # two tasks need two labels each, where no groups tell them apart
# Splits are searched in rounds of this many, the most promising first, until fewer than half of a round are
# confirmed. A small table gets larger rounds, since its searches are short and its screen is noisy.
ROUND = 5
TRIES = 3  # of the leads that split the rows alike
# With fewer columns than this, the screen takes less time than starting other processes would.
MANY_COLUMNS = 100
SHARES = (0.3, 0.9)  # of the time that has passed after the screen and after the searches, for progress


@dataclass(frozen=True)
class Scan:
    findings: list[Finding]  # the best first
    tried: list[str]
    left_out: dict[str, str]  # not tried as targets, with the reason
    sample: Columns
    n_rows: int


def scan(
    columns: Columns,
    group: str | None = None,
    ignore: Sequence[str] = (),
    seed: int = 0,
    n_jobs: int = -1,
    progress: Progress | None = None,
) -> Scan:
    """Ignored columns are neither targets nor inputs, but may explain a finding."""
    require(columns, [*filter(None, [group]), *ignore], "the data")
    report = progress or (lambda stage, done: None)
    sample, usable, left_out = _sampled_columns(columns, group, ignore, seed)
    if not (targets := [column for column in usable if column.name not in left_out]):
        reasons = listing(f"{name}: {why}" for name, why in left_out.items())
        raise InputError(
            f"No column can be a target ({reasons}). Give {LEAST_ROWS} rows or more of some measurement."
        )

    codes, found = group_codes(sample[group]) if group else None, list[Lead]()
    screens = (delayed(leads)(t, [c for c in usable if c is not t], codes) for t in targets)
    parallel = Parallel(n_jobs if len(usable) >= MANY_COLUMNS else 1, return_as="generator")
    for done, own in enumerate(parallel(screens)):
        report("Screening the columns", SHARES[0] * (done + 1) / len(targets))
        found += own
    # Two modes in a column that has inputs mostly come from those inputs, so they count only as a hint.
    likely = [lead for lead in found if lead.chance(len(targets)) > 0.5 and (lead.inputs or not lead.omitted)]
    search = partial(_follow_all, sample, group, seed, len(targets), n_jobs)
    queues = [right_way_round(queue, list(columns)) for queue in _by_split(likely)]
    findings = search(
        queues, lambda done: report("Searching the promising ones", np.interp(done, [0, 1], SHARES))
    )
    settled = {name for own in findings if own.is_settled for name in (own.target, *own.alike)}
    joint = joint_leads([lead for lead in found if lead.target not in settled], usable)
    queues = [[lead] for lead in joint if lead.chance(len(targets)) > 0.5]
    findings += search(
        queues, lambda done: report("Fitting several together", np.interp(done, [0, 1], [SHARES[1], 1]))
    )
    return Scan(ranked(findings, sample), [t.name for t in targets], left_out, sample, n_rows(columns))


def _sampled_columns(
    columns: Columns, group: str | None, ignore: Sequence[str], seed: int
) -> tuple[Columns, list[Column], dict[str, str]]:
    """A sample of the table, its columns that can be inputs, and why each that cannot be a target is not."""
    codes = group_codes(columns[group]) if group else None
    rows = _sample(n_rows(columns), codes, np.random.default_rng(seed))
    sample = {
        name: values[rows] for name, values in columns.items() if name == group or not medium_of(values[rows])
    }
    left_out = {name: "images or free text" for name in columns if name not in sample}
    left_out |= dict.fromkeys(ignore, "ignored")
    sample |= {name: _parsed(name, values) for name, values in sample.items() if name != group}
    profiles = [
        readable(name, values) for name, values in sample.items() if name != group and name not in ignore
    ]
    left_out |= {p.name: why for p in profiles if (why := says_nothing(p) or _unusable(p))}
    usable = [Column.of(p) for p in profiles if p.name not in left_out]
    left_out |= {p.name: why for p in profiles if p.name not in left_out and (why := _no_target(p))}
    return sample, usable, left_out


def _follow_all(
    sample: Columns,
    group: str | None,
    seed: int,
    n_tried: int,
    n_jobs: int,
    queues: list[list[Lead]],
    report: Callable[[float], None],
) -> list[Finding]:
    size, findings = max(ROUND, n_tried // 5, ROUND * SAMPLE_ROWS // n_rows(sample)), list[Finding]()
    jobs = (delayed(_first_found)(queue, sample, group, seed, n_tried) for queue in queues)
    # One or two searches end before other processes would have started.
    with Parallel(min(effective_n_jobs(n_jobs), len(queues) // 3 + 1), return_as="generator") as parallel:
        for start in range(0, len(queues), size):
            before = len(findings)
            for done, finding in enumerate(parallel(list(islice(jobs, size))), start + 1):
                report(done / len(queues))
                findings += [finding] if finding else []
            if len(findings) - before < size / 2:
                break
    return findings


def _first_found(
    queue: list[Lead], sample: Columns, group: str | None, seed: int, n_tried: int
) -> Finding | None:
    for lead in queue[:TRIES]:
        if finding := follow(lead, sample, group, seed, n_tried):
            return finding.like([other.target for other in queue if not other.other_targets])
    return None


def _by_split(found: list[Lead]) -> list[list[Lead]]:
    """Leads that split the rows alike, the most promising first. Those of labels come last."""
    queues: list[list[Lead]] = []
    for lead in sorted(found, key=lambda lead: -lead.screen_gain):
        if same := next((queue for queue in queues if are_alike(queue[0], lead)), None):
            same.append(lead)
        else:
            queues.append([lead])
    return sorted(queues, key=lambda queue: np.isinf(queue[0].screen_gain))


def _sample(n: int, group: Ints | None, rng: np.random.Generator) -> Ints:
    """Rows in random order, with those of a group together."""
    rows = rng.permutation(n)
    if group is not None:
        rows = rows[np.argsort(rng.permutation(n)[group[rows]], kind="stable")]
        first = np.flatnonzero(np.diff(group[rows], prepend=-1))
        place = np.arange(n) - first.repeat(np.diff(first, append=n))
        rows = rows[place < max(ROWS_OF_A_GROUP, SAMPLE_ROWS // max(len(first), 1))]
    return rows[:SAMPLE_ROWS]


def _parsed(name: str, values: np.ndarray) -> np.ndarray:
    """A column that cannot be read must not stop the scan of the others."""
    try:
        return parsed_if_clean(name, values)
    except InputError:
        return readable(name, values).values


def _unusable(profile: Profile) -> str | None:
    """Why a column can be neither a target nor an input, if so."""
    if profile.n_distinct == 1:
        return "constant"
    if profile.is_serial:
        return "row number or id"
    return "too few values" if len(profile.present) < LEAST_ROWS else None


def _no_target(profile: Profile) -> str | None:
    """Why a column can be an input but not a target, if so."""
    if profile.kind == "date":
        return "dates"
    counts = np.unique(profile.present, return_counts=True)[1]
    even = counts.std() < 2 * np.sqrt(counts.mean()) < counts.mean() / 2
    # Rows may also be numbered afresh in each of a few batches.
    even |= counts.max() < FEW_VALUES and profile.present.max() == len(counts)
    if profile.kind == "number" and profile.n_distinct >= FEW_VALUES and profile.is_whole and even:
        return "a numbering or a calendar"  # set by a calendar or a design, and not measured
    least = FEW_VALUES if profile.kind == "number" else LEAST_LABELS
    return "few distinct values" if profile.n_distinct < least else None
