"""The sentences in which a fit is told."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.analysis.significance import CLEARLY
from deconfuse.analysis.switches import switch_in_words
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.model.diagnostics import Diagnostics, Ranges
from deconfuse.model.exposure import rate_in_words
from deconfuse.model.options import Options
from deconfuse.report import label_wording
from deconfuse.tables.columns import counted
from deconfuse.tables.roles import Roles

CRITERIA = {
    "aic": "AIC",
    "bic": "BIC",
    "icl": "ICL",
    "bic_groups": "BIC by groups",
    "adjusted_bic": "adjusted BIC",
}
_NEGLIGIBLE = 0.01  # of the noise: a smaller mean is rounding error, and is shown as 0
_SURENESS = ((0.9, "clearly"), (0.7, "probably"), (0.0, "perhaps"))
# Each of the verdict's doubts: what it means, and the data that would dispel it.
_DOUBTS = {
    "small gain": (
        "the fit gains too little for how close two of the domains lie",
        "More rows, or groups of rows that share a domain,",
    ),
    "small effect": ("the labels are predicted hardly better", "More labels for each group"),
    "no gap": (
        "the data do not thin out between two of the domains",
        "Longer groups of rows that share a domain, or inputs that explain more of the noise,",
    ),
    "inputs tell": (
        "two of the domains seldom give different answers for the same inputs",
        "Rows of both domains at the same inputs, where their answers differ,",
    ),
    "only detail": ("two of the domains differ only in detail", "A recorded column that tells the two apart"),
    "no conflict": (
        "two of the domains give nearly the same answers",
        "More labels for the inputs on which they disagree",
    ),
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
    share_of_groups: float | None = None
    prefers: list[str] | None = None  # a ranker's best values of the inputs that matter most


def remarks(
    domains: list[Domain],
    form: dict[str, Any],
    roles: Roles,
    options: Options,
    diagnostics: Diagnostics,
    apart: list[float],
) -> list[str]:
    """`apart` is for each pair of duplicates: by how many standard errors their coefficients differ."""
    return [
        *filter(None, [runner_up(diagnostics), " ".join(_relations(diagnostics))]),
        *_domain_remarks(domains, roles, options, diagnostics),
        *_duplicates(domains, options, diagnostics, apart),
        *_continuum(form),
        *label_wording.raters_remarks(form, diagnostics.n_groups),
        *diagnostics.notices,
        *_fit_remarks(options, diagnostics),
    ]


def form_in_words(form: dict[str, Any], roles: Roles, diagnostics: Diagnostics) -> str:
    sentences, target = [], _listed(roles.target)
    if form.get("noise") in _NOISES:
        sentences.append(f"The noise on {_SCALES[form['scale']]}{target} is {_NOISES[form['noise']]}.")
    elif "noise" in form:
        given = "".join(f", {role} {name!r}" for role, name in roles.exposures.items())
        sentences.append(f"The family of {target} is {form['noise']} ({form['scale']} link{given}).")
        if per := rate_in_words(form["noise"], roles):
            sentences.append(f"Means and noise are given{per}.")
    if roles.levels:
        sentences.append(
            f"Its levels count from 1 ({roles.levels[0]}) to {len(roles.levels)} ({roles.levels[-1]})."
        )
    for name, ends in zip(roles.target, form.get("bounds", ()), strict=False):
        if found := [
            f"a {kind} of {end:g}"
            for kind, end in zip(("floor", "cap"), ends, strict=True)
            if end is not None
        ]:
            sentences.append(f"{name} is censored at {_listed(found)}.")
    if form.get("shared"):
        sentences.append(f"All domains share the effect of {_listed(form['shared'])}.")
    if form.get("varying_spread"):
        sentences.append("Its spread varies with the inputs.")
    idle = form.get("idle_gate_inputs", {})
    if shown := [name for name in form["gate_inputs"] if name not in idle]:
        sentences.append(f"The shares depend on {_listed(shown)}.")
    if idle:
        tested = _listed(f"{name} (p = {p:.2g})" for name, p in idle.items())
        sentences.append(f"The gate finds no clear effect of {tested}.")
    return " ".join([*sentences, f"The log-likelihood is {diagnostics.log_likelihood:,.2f}."])


def _continuum(form: dict[str, Any]) -> Iterator[str]:
    if form.get("random_factors"):
        yield (
            "Within a domain the tastes are a continuum, not classes: each group has coefficients of its "
            "own, which its earlier choices tell when they are given as context."
        )
    if "group_spread" in form:
        effects = ["level", *(f"the slope of {name}" for name in form["random_slopes"])]
        spreads = zip(effects, np.transpose(form["group_spread"]).tolist(), strict=True)
        scale = "" if form["scale"] == "identity" else f", on the {form['scale']} scale"
        ways = _listed(f"in {effect} (standard deviation {numbers(s, 2)})" for effect, s in spreads)
        yield f"Within a domain the groups are a continuum, not classes: they vary {ways}{scale}."


def reason(options: Options, diagnostics: Diagnostics) -> str:
    k, (agreed, made) = len(diagnostics.shares), diagnostics.starts
    if diagnostics.continued:
        return "The domains and their numbers continue those of an earlier fit."
    if options.candidates == (k,):
        why = "The number of domains was asked for, not found."
    elif diagnostics.interrupted:
        why = "The search stopped early, so the number of domains is not final."
    elif options.criterion != "conflict":
        why = f"K = {k} has the lowest {CRITERIA[options.criterion]} of the numbers tried."
    else:
        why = _verdict(options, diagnostics)
    if k == 1 or not made:
        return why
    if made == 1:
        return f"{why} The search made one start; another seed would show whether others agree."
    if not agreed:
        return f"{why} The fit came from merging and splitting the domains of {counted(made, 'start')}."
    return f"{why} {agreed} of {counted(made, 'start')} agreed on the best fit with {k} domains."


def _verdict(options: Options, diagnostics: Diagnostics) -> str:
    k, tried = len(diagnostics.shares), diagnostics.selection
    why = (
        f"K = {k}{_with_probability(diagnostics.confidence)}: domains count as different only if they "
        "conflict, giving clearly different answers for the same inputs. "
    ) + _conflict(diagnostics)
    if (more := next((row for row in tried if row["n_domains"] > k), None)) and more.get("doubt"):
        why += f" With {more['n_domains']}, {_DOUBTS[more['doubt']][0]}."
    # Only over a range is each K fitted as it would be under the criterion.
    scored = [row for row in tried if options.candidates and options.expert in ("auto", "linear", "smooth")]
    if (
        scored
        and scored[0].get("n_parameters")
        and (best := min(scored, key=lambda row: row["bic"])["n_domains"]) != k
    ):
        why += f" BIC alone would take {best}; criterion='bic' follows it."
    return why


def _conflict(diagnostics: Diagnostics) -> str:
    k = len(diagnostics.shares)
    if _allowed(diagnostics) < 0.5:
        return "A number that was not allowed is likelier: n_domains='auto' finds it."
    if k == 1:
        return "No two were found that do."
    if _all_known(diagnostics):
        return f"These {k} were named as known and are not tested, and no further one was found."
    return f"These {k} {'do' if _chosen(diagnostics).get('conflicting', True) else 'may'}."


def _chosen(diagnostics: Diagnostics) -> dict[str, Any]:
    return next((row for row in diagnostics.selection if row["n_domains"] == len(diagnostics.shares)), {})


def _all_known(diagnostics: Diagnostics) -> bool:
    """Whether the user named all of several domains, so that the verdict had no pair to doubt."""
    return len(diagnostics.shares) > 1 and _chosen(diagnostics).get("doubt") == ""


def _allowed(diagnostics: Diagnostics) -> float:
    """The probability of all the numbers of domains that are listed."""
    return sum(row.get("probability", 1) for row in diagnostics.selection or [{}])


def _with_probability(value: float) -> str:
    return "" if np.isnan(value) else f", with a probability of {value:.0%}"


def runner_up(diagnostics: Diagnostics) -> str:
    """The other number of domains that is plausible, and what would settle the matter; or nothing."""
    rows = {row["n_domains"]: row for row in diagnostics.selection}
    k, other = len(diagnostics.shares), len(diagnostics.runner_up)
    if other not in rows:
        return ""
    shares = f", with shares near {_listed(f'{s:.0%}' for s in diagnostics.runner_up)}," if other > 1 else ""
    return (
        f"{counted(other, 'function').capitalize()}{shares} {'are' if other > 1 else 'is'} also plausible, "
        f"with a probability of {rows[other]['probability']:.0%}: n_domains={other} (--n-domains {other}) "
        f"fits that many. {_DOUBTS[rows[max(k, other)]['doubt']][1]} would settle it."
    )


def _relations(diagnostics: Diagnostics) -> Iterator[str]:
    for k, kind, size in diagnostics.relations:
        if isinstance(size, list):
            yield label_wording.relation(k, kind, size)
            continue
        side = "above" if size > 0 else "below"
        digits = 2 + max(-math.floor(math.log10(abs(size - 1) + 1e-9)), 0)  # enough to tell a factor from 1
        how = (
            f"is {numbers([size], digits)} times"
            if kind == "factor"
            else f"lies {numbers([abs(size)], 3)} {side}"
        )
        yield f"Domain {k} {how} domain 0."


def counts_groups(roles: Roles, diagnostics: Diagnostics) -> bool:
    """Whether each group has one domain, so that readers will take a share to be of the groups."""
    return diagnostics.n_groups is not None and roles.order is None and bool(diagnostics.group_shares)


def finding(roles: Roles, options: Options, diagnostics: Diagnostics) -> str:
    k, target = len(diagnostics.shares), _listed(roles.target)
    rows = counted(diagnostics.n_rows, "row")
    noun = "item" if options.kind == "ranking" and not roles.group else "group"
    if diagnostics.n_groups is not None:
        rows += f" in {counted(diagnostics.n_groups, noun)}"
    grouped = counts_groups(roles, diagnostics)
    parts = _listed(f"{share:.0%}" for share in (diagnostics.group_shares if grouped else diagnostics.shares))
    shares = f", with shares of {parts}{f' of the {noun}s' * grouped}" if k > 1 else ""
    if diagnostics.continued:
        return f"The {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    if options.candidates == (k,):
        return f"As asked, the {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    sure = next((f" {word}" for least, word in _SURENESS if diagnostics.confidence >= least), "")
    rows += sure * (options.criterion == "conflict" and not _all_known(diagnostics))
    if k == 1:
        why = ": no conflicting domains were found" * (
            options.criterion == "conflict" and _allowed(diagnostics) >= 0.5
        )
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
                f"Domain {d.domain} is constant: it gives about {mean(d)} for "
                f"{_listed(roles.target)}{rate_in_words(options.family, roles)}, whatever the inputs."
            )
    if diagnostics.switching_column is not None:
        yield switch_in_words(diagnostics.switching_column)


def _duplicates(
    domains: list[Domain], options: Options, diagnostics: Diagnostics, apart: list[float]
) -> Iterator[str]:
    pairs = zip(diagnostics.duplicates, apart, strict=True)
    gaps = {f"{a} and {b}": errors for (a, b), errors in pairs if domains[a].n_rows and domains[b].n_rows}
    if differing := [pair for pair in gaps if gaps[pair] > CLEARLY]:
        yield (
            f"Domains {'; '.join(differing)} differ, with coefficients up to {max(gaps.values()):.0f} "
            "standard errors apart, but they overlap: the data do not show whether they are kinds, or "
            "slices of one continuum."
        )
    alike = [pair for pair in gaps if pair not in differing]
    if options.criterion == "conflict":
        yield from (
            f"Domains {p} are duplicates: they do not conflict, and could be one function." for p in alike
        )
    elif alike:
        yield (
            f"Domains {'; '.join(alike)} do not clearly conflict. {CRITERIA[options.criterion]} keeps them "
            "apart because they fit better, which slices of a continuum also do."
        )


def _fit_remarks(options: Options, diagnostics: Diagnostics) -> Iterator[str]:
    k, tried = len(diagnostics.shares), () if diagnostics.continued else options.candidates or ()
    if options.criterion != "conflict":
        tried = tuple(row["n_domains"] for row in diagnostics.selection)
    if not diagnostics.converged and not diagnostics.interrupted:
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


def mean(domain: Domain) -> str:
    pairs = zip(domain.mean or [], domain.spread or [], strict=True)
    return numbers([0 if abs(value) < _NEGLIGIBLE * spread else value for value, spread in pairs])


def numbers(values: list[float], digits: int = 4) -> str:
    return ", ".join(
        f"{v:,.0f}" if 10 ** (digits - 1) <= abs(v) < 1e15 else f"{v:.{digits}g}" for v in values
    )
