"""The tables of a classifier's raters and items."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from deconfuse.analysis.consensus import MaceFit, Votes, across_domains, fit_mace
from deconfuse.analysis.subsample import sample_rows
from deconfuse.core.errors import InputError
from deconfuse.core.items import expert_sources, items_of
from deconfuse.core.notices import Notices
from deconfuse.core.rows import Floats, Ints, Rows, first_rows
from deconfuse.experts.mixture import Posterior
from deconfuse.model import serving
from deconfuse.model.fitted import Model
from deconfuse.model.solving import encoded
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.observations import Observations, from_zero

# A row with less probability of a domain than this has no vote in it.
LEAST_MEMBERSHIP = 0.01
COMPARED_ROWS = 2_000  # on which the domains' answers are compared
# A domain ignores the inputs if its answers have under this share of the largest variance among the domains.
CONSTANT = 0.01


def item_codes(model: Model, x: Floats, given: Ints | None) -> Ints:
    """From the item column, or else from equal inputs, or else each row is its own."""
    sources = expert_sources(model.encoder.sources, encoded(model.encoder, model.options.gate_only))
    items = items_of(x, sources) if given is None else from_zero(given)
    return np.arange(len(x)) if items is None else items


@dataclass(frozen=True, eq=False)
class Labelling:
    """A classifier with some labelled rows."""

    model: Model
    columns: Columns

    @property
    def notices(self) -> Notices:
        return self._read[1].notices

    @property
    def repeats(self) -> bool:
        """Whether some item has several labels."""
        return len(self._firsts) < len(self._items)

    def consensus(self) -> Columns:
        """A row for each item and domain, in the order in which the items first appear."""
        assert self.model.classes is not None
        counts = np.array([np.bincount(v.item, v.weight, len(self._firsts)) for v in self._votes])
        order = np.argsort(self._firsts)
        proba = across_domains(self._mace_fits, counts > 0.5)[..., order]
        rows, name = self._places[self._firsts[order]].repeat(len(proba)), self.model.roles.item
        item = self.columns[name][rows] if name in self.columns else np.arange(len(order)).repeat(len(proba))
        return {
            "item": item,
            "row": rows,
            "domain": np.tile(np.arange(len(proba)), len(order)),
            "label": self.model.classes.array[proba.argmax(axis=1).T.ravel()],
            "probability": proba.max(axis=1).T.ravel(),
            "n_labels": counts[:, order].T.ravel().round().astype(int),
        }

    def raters(self) -> Columns:
        """A row for each group, in the order in which they first appear."""
        model, group, found = self.model, self._rows.group, self._posterior
        assert model.classes is not None
        if group is None or model.roles.group is None:
            raise InputError(
                "There are no groups, so there are no raters. Give each row's rater as its group."
            )
        firsts = np.sort(first_rows(group))
        domain, own, effects = found.domain[firsts], group[firsts], found.offset[firsts]
        leaning = self._strictness[domain]
        if effects.size:
            leaning = leaning + effects[np.arange(len(firsts)), domain, 2:]
        top, count = leaning.argmax(axis=1), max(leaning.shape[1] - 1, 1)
        # With two labels the leaning has a sign. With more, it is the lead of the favourite over the mean of
        # the others.
        size = (
            np.diff(leaning)[:, 0]
            if count == 1
            else (leaning.max(axis=1) - leaning.mean(axis=1)) * (1 + 1 / count)
        )
        return {
            serving.GROUP: self.columns[model.roles.group][self._places[firsts]],
            "n_labels": np.bincount(group)[own],
            "domain": domain,
            "domain_probability": found.proba[firsts, domain],
            "leaning": size,
            "leans_to": np.where(size == 0, None, model.classes.array[top]),
            "error_rate": np.array([one.error_rate for one in self._mace_fits])[domain, own],
            "spammer": np.array([one.spammer for one in self._mace_fits])[domain, own]
            | self._constant[domain],
            serving.STATE: serving.packed(model.mixture, found.proba[firsts], effects),
        }

    @cached_property
    def _read(self) -> tuple[Floats, Observations]:
        if self.model.roles.order is not None:
            raise InputError(
                "With an order, a group has no one domain to be judged by. Fit without order_column."
            )
        require(self.columns, filter(None, [self.model.roles.item]), "the data")
        x, seen = self.model.read(self.columns)
        if not seen.used.any():
            raise InputError("No row has a label. Give rows with their labels.")
        return x, seen

    @cached_property
    def _rows(self) -> Rows:
        return self._read[1].rows(self._read[0])

    @cached_property
    def _places(self) -> Ints:
        return np.flatnonzero(self._read[1].used)

    @cached_property
    def _posterior(self) -> Posterior:
        return self.model.mixture.posterior(self._rows)

    @cached_property
    def _items(self) -> Ints:
        return item_codes(self.model, self._rows.x, self._rows.item)

    @cached_property
    def _firsts(self) -> Ints:
        return first_rows(self._items)

    @cached_property
    def _votes(self) -> list[Votes]:
        """Without groups, all labels are one rater's."""
        rows, votes = self._rows, []
        rater = np.zeros(len(rows.x), np.intp) if rows.group is None else rows.group
        for proba in self._posterior.proba.T:
            own = np.flatnonzero(proba > LEAST_MEMBERSHIP)
            weight = proba if rows.weight is None else proba * rows.weight
            labels = rows.y[own, 0].astype(np.intp)
            votes.append(Votes(self._items[own], rater[own], labels, weight[own], int(rater.max()) + 1))
        return votes

    @cached_property
    def _mace_fits(self) -> list[MaceFit]:
        """For each domain. The expert's prior allows for stray labels where several votes can overrule it.

        A lone vote cannot show that the inputs mislead, so it is judged by the sharp prior.
        """
        mixture, x = self.model.mixture, self._rows.x[self._firsts]
        experts: Any = mixture.experts
        tempered = sharp = mixture.predict_all(x)
        if hasattr(experts, "stray"):
            sharp = replace(mixture, experts=replace(experts, stray=experts.stray / 100)).predict_all(x)
        return [
            fit_mace(
                votes,
                np.where(np.bincount(votes.item, minlength=len(x)) > 1, tempered[:, k].T, sharp[:, k].T),
            )
            for k, votes in enumerate(self._votes)
        ]

    @cached_property
    def _answers(self) -> Floats:
        return self.model.mixture.predict_all(self._rows.x[sample_rows(len(self._rows.x), COMPARED_ROWS)])

    @cached_property
    def _constant(self) -> np.ndarray:
        """(domains,) whether its labels ignore the inputs, as when some raters always say the same."""
        variance = self._answers.var(axis=0).sum(axis=1)
        return variance < CONSTANT * variance.max()

    @cached_property
    def _strictness(self) -> Floats:
        """(domains, classes): how each domain leans against the average, where all use the same labels."""
        proba = self._answers
        if len({tuple(labels) for labels in self.model.mixture.experts.describe().classes or []}) > 1:
            return np.zeros(proba.shape[1:])
        logits = np.log(proba + 1e-9).mean(axis=0)
        return logits - np.array(self.model.diagnostics.group_shares) @ logits
