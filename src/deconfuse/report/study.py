"""The rows that a report draws on. They are a sample, so its size and time do not grow with the table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfuse.analysis.subsample import sample_of
from deconfuse.core.rows import Floats, Ints, first_rows
from deconfuse.model.assignment import Assignment
from deconfuse.model.exposure import divisor, exposures
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns
from deconfuse.tables.encoding.coders import CategoryCoder, DateCoder, NumberCoder
from deconfuse.tables.observations import Mask, observe

SAMPLE_ROWS = 6_000  # more points only overprint
ROWS_OF_A_DOMAIN = 300  # added for each, so that a rare one still shows
TRACED_GROUPS = 60  # more lines hide each other
ROWS_OF_A_TRACE = 100  # a panel is too narrow to show more turns
RANKING_BINS = 12  # enough to see a curve rise and fall, with hundreds of rows in each
SURE = 0.9  # a row whose domain is less likely than this is uncertain


@dataclass(frozen=True)
class Axis:
    """One input as positions, with NaN gaps: numbers, days since 1970, or the codes of `levels`."""

    name: str
    x: Floats
    levels: list[str] | None = None
    dated: bool = False


@dataclass(frozen=True)
class Sample:
    """Some of the rows that have a target."""

    rows: Ints
    y: Floats  # (rows, targets): numbers, or the codes of labels
    expected: Floats
    domain: Ints
    stray: Mask
    axes: dict[str, Axis]  # the inputs that can be drawn


@dataclass(frozen=True)
class Study:
    """A model with a table, and what it found there."""

    model: Model
    columns: Columns
    found: Assignment
    places: Ints | None = None  # where the table is a sample, those of its rows in the whole

    def number(self, row: int) -> int:
        """A row as the user counts it."""
        return 1 + (row if self.places is None else int(self.places[row]))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.found.domain[self.found.has_target], minlength=self.model.n_domains)

    @cached_property
    def exposure(self) -> Floats | None:
        return divisor(
            self.model.options.family, self.model.roles, exposures(self.columns, self.model.roles)[0]
        )

    @cached_property
    def certainty(self) -> Floats:
        return self.found.domain_probability

    @cached_property
    def random_rows(self) -> Ints:
        return sample_of(np.flatnonzero(self.found.has_target), SAMPLE_ROWS)

    @cached_property
    def sample(self) -> Sample:
        found, parts = self.found, [self.random_rows]
        for k in np.flatnonzero(self.counts * SAMPLE_ROWS < ROWS_OF_A_DOMAIN * self.counts.sum()):
            parts.append(sample_of(np.flatnonzero(found.has_target & (found.domain == k)), ROWS_OF_A_DOMAIN))
        return self._take(np.unique(np.concatenate(parts)))

    @cached_property
    def traces(self) -> Sample | None:
        """A few groups of each domain, if any are long enough to show a trajectory."""
        group, found = self.found.group, self.found
        if group is None:
            return None
        rows = self.sample.rows[np.bincount(group, found.has_target)[group[self.sample.rows]] > 2]
        if not len(rows):
            return None
        domains = np.unique(found.domain[rows])
        each = TRACED_GROUPS // len(domains)
        chosen = np.concatenate(
            [sample_of(np.unique(group[rows[found.domain[rows] == k]]), each) for k in domains]
        )
        rows = np.flatnonzero(np.isin(group, chosen) & found.has_target)
        return self._take(
            np.concatenate([sample_of(rows[group[rows] == g], ROWS_OF_A_TRACE) for g in chosen])
        )

    def inputs(self, target: int = 0) -> list[Axis]:
        """The inputs that vary, first those along which the domains' answers move most."""
        sample = self.sample
        varied = [axis for axis in sample.axes.values() if len(np.unique(axis.x[~np.isnan(axis.x)])) > 1]
        answer = sample.expected[:, target]

        def importance(axis: Axis) -> tuple[bool, float]:
            edges = np.unique(np.nanquantile(axis.x, np.linspace(0, 1, RANKING_BINS + 1)))
            cell = np.searchsorted(edges, axis.x) * self.model.n_domains + sample.domain
            between = np.bincount(cell, answer - answer.mean()) ** 2 / np.bincount(cell).clip(1)
            # A curve needs more than a few places to show its shape.
            return axis.levels is None and len(edges) > RANKING_BINS / 2, between.sum()

        return sorted(varied, key=importance, reverse=True)

    @cached_property
    def unsure(self) -> Mask:
        return self.found.has_target & (self.certainty < SURE)

    def worst(self, most: int) -> Ints:
        """The rows that fit no domain, the worst first."""
        rows = np.flatnonzero(self.found.fits_no_domain)
        return rows[np.argsort(-self.found.outlier_score[rows], kind="stable")[:most]]

    def least_sure(self, most: int) -> Ints:
        """The most uncertain rows. All rows of a group are equally uncertain, so only its first is listed."""
        rows = np.flatnonzero(self.unsure)
        if self.found.group is not None:
            rows = rows[first_rows(self.found.group[rows])]
        if len(rows) > most:
            rows = np.sort(rows[np.argpartition(self.certainty[rows], most)[:most]])
        return rows[np.argsort(self.certainty[rows], kind="stable")]

    def _take(self, rows: Ints) -> Sample:
        model, found = self.model, self.found
        targets = {name: self.columns[name][rows] for name in model.roles.target}
        axes = {}
        for coder in (item.coder for item in model.encoder.inputs if item.coder.name in model.expert_inputs):
            if isinstance(coder, CategoryCoder):
                block = coder.encode(self.columns[coder.name][rows])
                codes = np.where(block.gaps, np.nan, block.x @ np.arange(1, len(coder.levels)))
                axes[coder.name] = Axis(coder.name, codes, coder.levels)
            elif isinstance(coder, NumberCoder | DateCoder):
                x = coder.encode(self.columns[coder.name][rows]).x[:, 0]
                axes[coder.name] = Axis(coder.name, x, dated=isinstance(coder, DateCoder))
        y, expected = observe(targets, model.roles, model.classes).y, found.expected[rows]
        if self.exposure is not None:
            y, expected = y / self.exposure[rows], expected / self.exposure[rows]
        return Sample(rows, y, expected, found.domain[rows], found.fits_no_domain[rows], axes)
