"""The finding of a fit and its tables, for a terminal, a notebook and summary.json."""

import math
from dataclasses import asdict, dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np

from deconfuse.analysis.significance import errors_apart, idle_gate_inputs, shown_inputs
from deconfuse.analysis.tastes import preferences
from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.fitted import Model
from deconfuse.model.solving import origins
from deconfuse.report import wording
from deconfuse.report.advice import advice
from deconfuse.report.label_wording import raters_form
from deconfuse.report.persistence import time_form, time_remarks
from deconfuse.report.wording import Domain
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
    **wording.CRITERIA,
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
        labelled = self.domains[0].classes is not None
        header = ["labels"] if labelled else ["mean", "noise", "depends on"]
        header = header if self.domains[0].prefers is None else ["prefers"]

        def details(d: Domain) -> list[str]:
            if not d.n_rows:
                return [""] * len(header)
            if d.prefers is not None:
                return [", ".join(d.prefers)]
            return (
                [listing(d.classes or [])]
                if labelled
                else [wording.mean(d), wording.numbers(d.spread or []), ", ".join(d.inputs)]
            )

        grouped = self.domains[0].share_of_groups is not None
        return [
            ["domain", *(["of groups", "of rows"] if grouped else ["share"]), "rows", "shape", *header]
        ] + [
            [
                str(d.domain),
                *(f"{share:.1%}" for share in (d.share_of_groups, d.share) if share is not None),
                f"{d.n_rows:,}",
                d.shape,
                *details(d),
            ]
            for d in self.domains
        ]

    def selection_table(self) -> Table:
        rows, hidden = self.diagnostics.selection, {"doubt", "least_mean_probability"}
        if self.diagnostics.n_groups is None:
            hidden.add("bic_groups")
        if not any(row.get("n_parameters", 1) for row in rows):  # held-out rows need no penalty
            hidden |= {"evidence", "n_parameters", *wording.CRITERIA}
        tried = [{key: row[key] for key in row if key not in hidden} for row in rows]
        return [[*(_HEADINGS.get(key, key.replace("_", " ")) for key in tried[0]), ""]] + [
            [
                *(_cell(key, row.get(key), row["n_domains"]) for key in tried[0]),
                "chosen" if row["n_domains"] == len(self.domains) else "",
            ]
            for row in tried
        ]


def summarise(model: Model, criteria: bool = False) -> Summary:
    roles, options, encoder, mixture = model.roles, model.options, model.encoder, model.mixture
    diagnostics, classes = model.diagnostics, model.classes
    sources, experts, gate = origins(encoder), mixture.experts.describe(), mixture.gate.basis
    read = {i for term in gate.terms for source, _ in term for i in gate.inputs.columns[source]}
    form: dict[str, Any] = {
        "gate": not mixture.gate.constant,
        "gate_inputs": list(dict.fromkeys(sources[i] for i in sorted(read))),
        "shared": [*options.shared],
    }
    idle, inputs = idle_gate_inputs(model), shown_inputs(model, experts.inputs)
    form |= {"idle_gate_inputs": idle} if idle else {}
    details: list[dict[str, Any]]
    if noise := experts.noise:
        form |= {
            "scale": noise.scale,
            "noise": noise.family,
            "varying_spread": noise.varying_spread,
            "random_intercept": noise.group_spread is not None,
            "random_slopes": [encoder.names[i] for i in noise.random_slopes],
        } | ({"group_spread": noise.group_spread} if noise.group_spread else {})
        if (bounds := getattr(mixture.experts, "bounds", None)) is not None:
            form["bounds"] = [
                [end if abs(end) < math.inf else None for end in own] for own in bounds.T.tolist()
            ]
        details = [{"mean": m, "spread": s} for m, s in zip(diagnostics.means, noise.spread, strict=True)]
    elif classes and experts.classes:
        form |= raters_form(model)
        details = [{"classes": [classes.labels[code] for code in codes]} for codes in experts.classes]
    else:
        form["random_factors"] = experts.random_factors
        details = [{"prefers": own} for own in preferences(model)]
    domains = [
        Domain(
            domain=k,
            share=diagnostics.shares[k],
            n_rows=count,
            share_of_groups=diagnostics.group_shares[k]
            if wording.counts_groups(roles, diagnostics)
            else None,
            shape=("line" if inputs[k] and experts.shape[k] == "constant" else experts.shape[k])
            if count
            else "empty",
            inputs=list(dict.fromkeys(sources[i] for i in inputs[k])),
            ranges=diagnostics.ranges[k],
            **details[k],
        )
        for k, count in enumerate(diagnostics.counts)
    ]
    apart = [errors_apart(model, a, b) for a, b in diagnostics.duplicates]
    form |= time_form(model)
    remarks = wording.remarks(domains, form, roles, options, diagnostics, apart)
    remarks[:0] = time_remarks(form, diagnostics.history)
    finding, reason = wording.finding(roles, options, diagnostics), wording.reason(options, diagnostics)
    return Summary(finding, remarks, reason, domains, form, roles, diagnostics, advice(model), criteria)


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
