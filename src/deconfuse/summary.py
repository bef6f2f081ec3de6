"""The finding of a fit in words and tables, for a terminal, a notebook and summary.json."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from html import escape
from textwrap import fill
from typing import Any

import numpy as np

from deconfuse.classes import Classes
from deconfuse.columns import counted, listing
from deconfuse.diagnostics import Diagnostics, Ranges, interrupted
from deconfuse.encoding import Encoder
from deconfuse.experts.penalised import Experts
from deconfuse.explain import switch_in_words
from deconfuse.exposure import rate_in_words
from deconfuse.mixture import Mixture
from deconfuse.options import Options
from deconfuse.roles import Roles
from deconfuse.settings import MAX_DOMAINS
from deconfuse.solving import origins

Table = list[list[str]]  # the first row is the header

_WIDTH = 100  # fits a usual terminal, and keeps paragraphs readable in a wide one
_NEGLIGIBLE = 0.01  # of the noise: a smaller mean is rounding error, and is shown as 0
_TOLD_ELSEWHERE = ("counts", "means", "notices", "ranges")
_HEADINGS = {
    "n_domains": "domains",
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "conflicting": "all conflict",
    **{name: name.upper() for name in ("aic", "bic", "icl")},
}
_SCALES = {"identity": "", "root": "the root of ", "log": "the log of "}
_NOISES = {"gaussian": "Gaussian", "student": "heavy-tailed (Student)"}


@dataclass(frozen=True)
class Domain:
    domain: int
    share: float
    n_rows: int
    shape: str  # "constant", "line", "curve", "network", or "empty" if it has no rows
    inputs: list[str]
    ranges: Ranges
    mean: list[float] | None = None  # for each target of a regressor
    spread: list[float] | None = None
    classes: list[Any] | None = None  # the labels that a classifier's domain uses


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

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as summary.json holds them."""
        totals = {k: v for k, v in asdict(self.diagnostics).items() if k not in _TOLD_ELSEWHERE}
        return {
            "finding": self.finding,
            "remarks": self.remarks,
            "reason": self.reason,
            "n_domains": len(self.domains),
            **totals,
            "target": list(self.roles.target),
            "features": list(self.roles.features),
            "group": self.roles.group,
            **self.form,
            "domains": [asdict(domain) for domain in self.domains],
        }

    def __repr__(self) -> str:
        return "\n\n".join(fill(b, _WIDTH) if isinstance(b, str) else _aligned(b) for b in self._blocks())

    def _repr_html_(self) -> str:
        return "\n".join(f"<p>{escape(b)}</p>" if isinstance(b, str) else _html(b) for b in self._blocks())

    def _blocks(self) -> list[str | Table]:
        tried = [self.selection_table()] if len(self.diagnostics.selection) > 1 else []
        return [self.finding, self.domain_table(), *self.remarks, self._form_in_words(), self.reason, *tried]

    def domain_table(self) -> Table:
        labelled = self.domains[0].classes is not None
        header = ["labels"] if labelled else ["mean", "noise", "depends on"]

        def details(d: Domain) -> list[str]:
            if not d.n_rows:
                return [""] * len(header)
            return (
                [listing(d.classes or [])]
                if labelled
                else [_mean(d), _numbers(d.spread or []), ", ".join(d.inputs)]
            )

        return [["domain", "share", "rows", "shape", *header]] + [
            [str(d.domain), f"{d.share:.1%}", f"{d.n_rows:,}", d.shape, *details(d)] for d in self.domains
        ]

    def selection_table(self) -> Table:
        tried = self.diagnostics.selection
        return [[*(_HEADINGS.get(key, key.replace("_", " ")) for key in tried[0]), ""]] + [
            [
                *(_cell(key, row.get(key), row["n_domains"]) for key in tried[0]),
                "chosen" if row["n_domains"] == len(self.domains) else "",
            ]
            for row in tried
        ]

    def _form_in_words(self) -> str:
        form, sentences = self.form, []
        target = _listed(self.roles.target)
        if form.get("noise") in _NOISES:
            sentences.append(f"The noise on {_SCALES[form['scale']]}{target} is {_NOISES[form['noise']]}.")
        elif "noise" in form:
            given = "".join(f", {role} {name!r}" for role, name in self.roles.exposures.items())
            sentences.append(f"The family of {target} is {form['noise']} ({form['scale']} link{given}).")
            if per := rate_in_words(form["noise"], self.roles):
                sentences.append(f"Means and noise are given{per}.")
        if form.get("shared"):
            sentences.append(f"All domains share the effect of {_listed(form['shared'])}.")
        extras = {
            "varying_spread": "Its spread varies with the inputs.",
            "gate": f"The shares depend on {_listed(form['gate_inputs'] or ['the inputs'])}.",
        }
        sentences += [sentence for key, sentence in extras.items() if form.get(key)]
        return " ".join([*sentences, f"The log-likelihood is {self.diagnostics.log_likelihood:,.2f}."])


def summarise(
    roles: Roles,
    options: Options,
    encoder: Encoder,
    mixture: Mixture,
    diagnostics: Diagnostics,
    classes: Classes | None,
) -> Summary:
    sources, form, gate = origins(encoder), mixture.describe(), mixture.gate.basis
    read = {i for term in gate.terms for source, _ in term for i in gate.inputs.columns[source]}
    form |= {
        "gate_inputs": list(dict.fromkeys(sources[i] for i in sorted(read))),
        "shared": [*options.shared],
    }
    if "random_slopes" in form:
        form["random_slopes"] = [encoder.names[i] for i in form["random_slopes"]]
    if form.get("random_intercept"):  # experts of other kinds keep their effects with their noise
        form["group_spread"] = _group_spread(getattr(mixture.experts, "noise", mixture.experts))
    inputs, shapes = form.pop("inputs"), form.pop("shape")
    details: list[dict[str, Any]]
    if classes is None:
        details = [
            {"mean": m, "spread": s} for m, s in zip(diagnostics.means, form.pop("spread"), strict=True)
        ]
    else:
        details = [{"classes": [classes.labels[code] for code in codes]} for codes in form.pop("classes")]
    domains = [
        Domain(
            domain=k,
            share=diagnostics.shares[k],
            n_rows=count,
            shape=shapes[k] if count else "empty",
            inputs=list(dict.fromkeys(sources[i] for i in inputs[k])),
            ranges=diagnostics.ranges[k],
            **details[k],
        )
        for k, count in enumerate(diagnostics.counts)
    ]
    remarks = [
        *_domain_remarks(domains, roles, options, diagnostics),
        *_continuum(form),
        *diagnostics.notices,
        *_fit_remarks(options, diagnostics),
    ]
    finding, reason = _finding(roles, options, diagnostics), _reason(options, diagnostics)
    return Summary(finding, remarks, reason, domains, form, roles, diagnostics)


def _group_spread(experts: Experts) -> list[list[float]]:
    """For each target, the standard deviation of the groups' levels, then of each of their slopes."""
    assert experts.between is not None
    units = np.r_[1, experts.mean.basis.inputs.unit[list(experts.slopes)]]
    return (np.sqrt(experts.between[0, 0].diagonal(0, 1, 2)) * experts.scale.unit / units).tolist()


def _continuum(form: dict[str, Any]) -> Iterator[str]:
    if "group_spread" in form:
        effects = ["level", *(f"the slope of {name}" for name in form["random_slopes"])]
        spreads = zip(effects, np.transpose(form["group_spread"]).tolist(), strict=True)
        scale = "" if form["scale"] == "identity" else f", on the {form['scale']} scale"
        ways = _listed(f"in {effect} (standard deviation {_numbers(s, 2)})" for effect, s in spreads)
        yield f"Within a domain the groups are a continuum, not classes: they vary {ways}{scale}."


def _reason(options: Options, diagnostics: Diagnostics) -> str:
    k, (agreed, made) = len(diagnostics.shares), diagnostics.starts
    if diagnostics.continued:
        return "The domains and their numbers continue those of an earlier fit."
    if options.candidates == (k,):
        why = "The number of domains was asked for, not found."
    elif interrupted(diagnostics.notices):
        why = "The search stopped early, so the number of domains is not final."
    elif options.criterion != "conflict":
        why = f"K = {k} has the lowest {options.criterion.upper()} of the numbers tried."
    else:
        why = _conflict_reason(k, diagnostics.selection)
    if k == 1 or not made:
        return why
    if made == 1:
        return f"{why} The search made one start; another seed would show whether others agree."
    if not agreed:
        return f"{why} The fit came from merging and splitting the domains of {counted(made, 'start')}."
    return f"{why} {agreed} of {counted(made, 'start')} agreed on the best fit with {k} domains."


def _conflict_reason(k: int, tried: list[dict[str, Any]]) -> str:
    why = f"K = {k}: domains count as different only if they conflict, giving clearly different answers "
    why += f"for the same inputs. {'No two were found that do.' if k == 1 else f'These {k} do.'}"
    if more := next((row for row in tried if row["n_domains"] == k + 1), None):
        fault = "some do not conflict" if more.get("conflicting") is False else "the gain is too small"
        why += f" With {k + 1}, {fault}."
    scored = [row for row in tried if row.get("bic") is not None]
    if scored and (best := min(scored, key=lambda row: row["bic"])["n_domains"]) != k:
        why += f" BIC alone would take {best}; criterion='bic' follows it."
    return why


def _finding(roles: Roles, options: Options, diagnostics: Diagnostics) -> str:
    k, target = len(diagnostics.shares), _listed(roles.target)
    rows = counted(diagnostics.n_rows, "row")
    if diagnostics.n_groups is not None:
        rows += f" in {counted(diagnostics.n_groups, 'group')}"
    shares = f", with shares of {_listed(f'{share:.0%}' for share in diagnostics.shares)}" if k > 1 else ""
    if diagnostics.continued:
        return f"The {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    if options.candidates == (k,):
        return f"As asked, the {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    if k == 1:
        why = ": no conflicting domains were found" * (options.criterion == "conflict")
        return f"The {rows} follow one function for {target}{why}."
    return f"The {rows} follow {k} different functions for {target}{shares}."


def _domain_remarks(
    domains: list[Domain], roles: Roles, options: Options, diagnostics: Diagnostics
) -> Iterator[str]:
    for d in domains:
        if not d.n_rows:
            yield f"Domain {d.domain} is empty: no row is assigned to it."
        elif d.shape == "constant" and d.mean:
            yield (
                f"Domain {d.domain} is constant: it gives about {_mean(d)} for "
                f"{_listed(roles.target)}{rate_in_words(options.family, roles)}, whatever the inputs."
            )
    if diagnostics.switching_column is not None:
        yield switch_in_words(diagnostics.switching_column)
    pairs = [f"{a} and {b}" for a, b in diagnostics.duplicates if domains[a].n_rows and domains[b].n_rows]
    if options.criterion == "conflict":
        yield from (
            f"Domains {p} are duplicates: they do not conflict, and could be one function." for p in pairs
        )
    elif pairs:
        yield (
            f"Domains {'; '.join(pairs)} do not clearly conflict. {options.criterion.upper()} keeps them "
            "apart because they fit better, which slices of a continuum also do."
        )


def _fit_remarks(options: Options, diagnostics: Diagnostics) -> Iterator[str]:
    k, tried = len(diagnostics.shares), () if diagnostics.continued else options.candidates or ()
    if options.criterion != "conflict":
        tried = tuple(row["n_domains"] for row in diagnostics.selection)
    if not diagnostics.converged and not interrupted(diagnostics.notices):
        limit = options.max_iter or diagnostics.n_iter
        yield f"The fit did not converge in {counted(limit, 'iteration')}. Raise max_iter."
    if len(tried) > 1 and k in {tried[0], tried[-1]} - {1, MAX_DOMAINS}:
        yield (
            f"The best number of domains, {k}, is at the edge of the range {tried[0]} to {tried[-1]}. "
            f"Widen the range: {'fewer' if k == tried[0] else 'more'} may be better."
        )
    counts = {
        "Fitting no domain: {}.": diagnostics.n_rows_fitting_no_domain,
        "Left out of the fit: {} without a target.": diagnostics.n_rows_without_target,
        "Left out of the fit: {} of weight 0.": diagnostics.n_rows_without_weight,
    }
    yield from (sentence.format(counted(n, "row")) for sentence, n in counts.items() if n)


def _listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def _mean(domain: Domain) -> str:
    pairs = zip(domain.mean or [], domain.spread or [], strict=True)
    return _numbers([0 if abs(mean) < _NEGLIGIBLE * spread else mean for mean, spread in pairs])


def _cell(key: str, value: Any, n_domains: int) -> str:
    if value is None or (n_domains == 1 and key in ("conflicting", "entropy")):  # both compare domains
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    formats = {"entropy": ".2f", "n_parameters": "g"}
    return format(value, formats.get(key, ",.1f")) if isinstance(value, float) else str(value)


def _numbers(values: list[float], digits: int = 4) -> str:
    return ", ".join(
        f"{v:,.0f}" if 10 ** (digits - 1) <= abs(v) < 1e15 else f"{v:.{digits}g}" for v in values
    )


def _aligned(table: Table) -> str:
    """Columns to the right, but for the last, which is words."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in table)


def _html(table: Table) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return f"<table>{line(table[0], 'th')}{''.join(line(row, 'td') for row in table[1:])}</table>"
