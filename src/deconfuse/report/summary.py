"""The finding of a fit and its tables, for a terminal, a notebook and summary.json."""

from dataclasses import asdict, dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np

from deconfuse.analysis.significance import errors_apart
from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.fitted import Model
from deconfuse.report import verdict, wording
from deconfuse.report.advice import advice
from deconfuse.report.facts import Domain, domains_of, form_of
from deconfuse.report.persistence import time_remarks
from deconfuse.report.text import numbers
from deconfuse.tables.columns import listing
from deconfuse.tables.roles import Roles

Table = list[list[str]]  # the first row is the header

_WIDTH = 100  # fits a usual terminal, and keeps paragraphs readable in a wide one
_TOLD_ELSEWHERE = ("counts", "interrupted", "means", "notices", "ranges")
_OF_SEVERAL = ("conflicting", "entropy", "smallest_share", "mean_probabilities")  # they compare domains
_HEADINGS = {
    "n_domains": "domains",
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "conflicting": "all conflict",
    "probability": "chance",
    "smallest_share": "smallest",
    "mean_probabilities": "mean probabilities",
    **verdict.CRITERIA,
}


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, show it in a notebook, or read its fields."""

    finding: str
    remarks: list[str]
    reason: str  # why there are this many domains
    domains: list[Domain]
    form: dict[str, Any]  # the scale, noise, gate and random effects, as the fit chose them
    roles: Roles
    diagnostics: Diagnostics
    advice: str = ""  # what to do next
    criteria: bool = False  # whether the table of the numbers that were tried is printed

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as summary.json holds them."""
        totals = {k: v for k, v in asdict(self.diagnostics).items() if k not in _TOLD_ELSEWHERE}
        return {
            "finding": self.finding,
            "remarks": self.remarks,
            "reason": self.reason,
            "n_domains": len(self.domains),
            "confidence": None if np.isnan(self.diagnostics.confidence) else self.diagnostics.confidence,
            **totals,
            "target": list(self.roles.target),
            "features": list(self.roles.features),
            "group": self.roles.group,
            **self.form,
            "domains": [asdict(domain) for domain in self.domains],
        }

    def __repr__(self) -> str:
        _, *blocks = self._blocks()  # the finding stays on one line, for scripts that look for it
        return f"{self.finding}\n\n" + "\n\n".join(
            fill(b, _WIDTH, break_long_words=False, break_on_hyphens=False)
            if isinstance(b, str)
            else _aligned(b)
            for b in blocks
        )

    def _repr_html_(self) -> str:
        return "\n".join(f"<p>{escape(b)}</p>" if isinstance(b, str) else _html(b) for b in self._blocks())

    def _blocks(self) -> list[str | Table]:
        tried = [self.selection_table()] if self.criteria and self.diagnostics.selection else []
        form = wording.form_in_words(self.form, self.roles, self.diagnostics)
        return [
            self.finding,
            self.domain_table(),
            *filter(None, [self.advice]),
            *self.remarks,
            form,
            self.reason,
            *tried,
        ]

    def domain_table(self) -> Table:
        shares = ["share"] if self.domains[0].share_of_groups is None else ["of groups", "of rows"]
        return [["domain", *shares, "rows", "shape", *_details(self.domains[0])], *map(_row, self.domains)]

    def selection_table(self) -> Table:
        rows, hidden = self.diagnostics.selection, {"doubt", "least_mean_probability"}
        if self.diagnostics.n_groups is None:
            hidden.add("bic_groups")
        if not any(row.get("n_parameters", 1) for row in rows):  # held-out rows need no penalty
            hidden |= {"evidence", "n_parameters", *verdict.CRITERIA}
        tried = [{key: row[key] for key in row if key not in hidden} for row in rows]
        return [[*(_HEADINGS.get(key, key.replace("_", " ")) for key in tried[0]), ""]] + [
            [
                *(_cell(key, row.get(key), row["n_domains"]) for key in tried[0]),
                "chosen" if row["n_domains"] == len(self.domains) else "",
            ]
            for row in tried
        ]


def summarise(model: Model, criteria: bool = False) -> Summary:
    roles, options, diagnostics = model.roles, model.options, model.diagnostics
    form, domains = form_of(model), domains_of(model)
    apart = [errors_apart(model, a, b) for a, b in diagnostics.duplicates]
    remarks = [
        *time_remarks(form, diagnostics.history),
        *wording.remarks(domains, form, roles, options, diagnostics, apart),
    ]
    finding, reason = verdict.finding(roles, options, diagnostics), verdict.reason(options, diagnostics)
    return Summary(finding, remarks, reason, domains, form, roles, diagnostics, advice(model), criteria)


def _row(domain: Domain) -> list[str]:
    shares = (f"{share:.1%}" for share in (domain.share_of_groups, domain.share) if share is not None)
    details = (text if domain.n_rows else "" for text in _details(domain).values())
    return [str(domain.domain), *shares, f"{domain.n_rows:,}", domain.shape, *details]


def _details(domain: Domain) -> dict[str, str]:
    """The cells that depend on the kind of model, by their headings."""
    if domain.prefers is not None:
        return {"prefers": ", ".join(domain.prefers)}
    if domain.classes is not None:
        return {"labels": listing(domain.classes)}
    return {
        "mean": wording.mean(domain),
        "noise": numbers(domain.spread or []),
        "depends on": ", ".join(domain.inputs),
    }


def _cell(key: str, value: Any, n_domains: int) -> str:
    if value is None or (n_domains == 1 and key in _OF_SEVERAL):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    formats = {"entropy": ".2f", "n_parameters": "g", "probability": ".0%", "smallest_share": ".1%"}
    return format(value, formats.get(key, ",.1f")) if isinstance(value, float) else str(value)


def _aligned(table: Table) -> str:
    """Columns to the right, but for the last, which is words."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in table)


def _html(table: Table) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return f"<table>{line(table[0], 'th')}{''.join(line(row, 'td') for row in table[1:])}</table>"
