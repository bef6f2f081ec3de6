"""The finding of a fit in words and tables, for a terminal, a notebook and summary.json."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from html import escape
from textwrap import fill
from typing import Any

from deconfuse.classes import Classes
from deconfuse.columns import counted, listing
from deconfuse.diagnostics import Diagnostics
from deconfuse.encoding import Encoder
from deconfuse.mixture import Mixture
from deconfuse.options import Options
from deconfuse.roles import Roles
from deconfuse.settings import MAX_DOMAINS

Table = list[list[str]]  # the first row is the header

_WIDTH = 100  # fits a usual terminal, and keeps paragraphs readable in a wide one
_NEGLIGIBLE = 0.01  # of the noise: a smaller mean is rounding error, and is shown as 0
_TOLD_ELSEWHERE = ("counts", "means", "notices")
_HEADINGS = {"n_domains": "domains", "log_likelihood": "log-likelihood", "conflicting": "all conflict"}


@dataclass(frozen=True)
class Domain:
    domain: int
    share: float
    n_rows: int
    shape: str  # "constant", "line", "curve", "network", or "empty" if it has no rows
    inputs: list[str]
    mean: list[float] | None = None  # for each target of a regressor
    spread: list[float] | None = None
    classes: list[Any] | None = None  # the labels that a classifier's domain uses


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it, show it in a notebook, or read its fields."""

    finding: str
    remarks: list[str]
    domains: list[Domain]
    form: dict[str, Any]  # scale, noise, varying_spread, gate and random_intercept, as the fit chose them
    roles: Roles
    diagnostics: Diagnostics

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as summary.json holds them."""
        totals = {k: v for k, v in asdict(self.diagnostics).items() if k not in _TOLD_ELSEWHERE}
        return {
            "finding": self.finding,
            "remarks": self.remarks,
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
        tried = [self._selection_table()] if len(self.diagnostics.selection) > 1 else []
        return [self.finding, self._domain_table(), *self.remarks, self._form_in_words(), *tried]

    def _domain_table(self) -> Table:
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

    def _selection_table(self) -> Table:
        tried = self.diagnostics.selection
        return [[*(_HEADINGS.get(key, key.replace("_", " ")) for key in tried[0]), ""]] + [
            [
                *(_cell(row.get(key), row["n_domains"]) for key in tried[0]),
                "chosen" if row["n_domains"] == len(self.domains) else "",
            ]
            for row in tried
        ]

    def _form_in_words(self) -> str:
        form, sentences = self.form, []
        if "noise" in form:
            scale = {"identity": "", "root": "the root of ", "log": "the log of "}[form["scale"]]
            noise = {"gaussian": "Gaussian", "student": "heavy-tailed (Student)"}[form["noise"]]
            sentences.append(f"The noise on {scale}{_listed(self.roles.target)} is {noise}.")
        extras = {
            "varying_spread": "Its spread varies with the inputs.",
            "gate": "The shares depend on the inputs.",
            "random_intercept": "Each group has its own level around its domain.",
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
    origins = [item.coder.name for item in encoder.inputs for term in item.terms() for _ in term]
    form = mixture.describe()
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
            inputs=list(dict.fromkeys(origins[i] for i in inputs[k])),
            **details[k],
        )
        for k, count in enumerate(diagnostics.counts)
    ]
    remarks = [
        *_domain_remarks(domains, roles, diagnostics),
        *diagnostics.notices,
        *_fit_remarks(options, diagnostics),
    ]
    return Summary(_finding(roles, options, diagnostics), remarks, domains, form, roles, diagnostics)


def _finding(roles: Roles, options: Options, diagnostics: Diagnostics) -> str:
    k, target = len(diagnostics.shares), _listed(roles.target)
    rows = counted(diagnostics.n_rows, "row")
    if diagnostics.n_groups is not None:
        rows += f" in {counted(diagnostics.n_groups, 'group')}"
    shares = f", with shares of {_listed(f'{share:.0%}' for share in diagnostics.shares)}" if k > 1 else ""
    if options.candidates == (k,):
        return f"As asked, the {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    if k == 1:
        return f"The {rows} follow one function for {target}: no conflicting domains were found."
    return f"The {rows} follow {k} different functions for {target}{shares}."


def _domain_remarks(domains: list[Domain], roles: Roles, diagnostics: Diagnostics) -> Iterator[str]:
    for d in domains:
        if not d.n_rows:
            yield f"Domain {d.domain} is empty: no row is assigned to it."
        elif d.shape == "constant" and d.mean:
            yield (
                f"Domain {d.domain} is constant: it gives about {_mean(d)} for "
                f"{_listed(roles.target)}, whatever the inputs."
            )
    for a, b in diagnostics.duplicates:
        if domains[a].n_rows and domains[b].n_rows:
            yield f"Domains {a} and {b} are duplicates: they do not conflict, and could be one function."


def _fit_remarks(options: Options, diagnostics: Diagnostics) -> Iterator[str]:
    k, tried = len(diagnostics.shares), options.candidates or ()
    if not diagnostics.converged:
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


def _cell(value: Any, n_domains: int) -> str:
    if value is None or isinstance(value, bool):  # tests of conflict say nothing about one domain
        return "" if value is None or n_domains == 1 else "yes" if value else "no"
    return f"{value:,.1f}" if isinstance(value, float) else str(value)


def _numbers(values: list[float]) -> str:
    return ", ".join(f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}" for value in values)


def _aligned(table: Table) -> str:
    """Columns to the right, but for the last, which is words."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in table)


def _html(table: Table) -> str:
    def line(row: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return f"<table>{line(table[0], 'th')}{''.join(line(row, 'td') for row in table[1:])}</table>"
