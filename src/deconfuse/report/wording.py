"""The sentences on a fit's form, and the remarks on its domains."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from deconfuse.analysis.significance import CLEARLY
from deconfuse.analysis.switches import switch_in_words
from deconfuse.core.settings import MAX_DOMAINS
from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.exposure import rate_in_words
from deconfuse.model.options import Options
from deconfuse.report import label_wording
from deconfuse.report.facts import Domain
from deconfuse.report.text import listed, numbers
from deconfuse.report.verdict import CRITERIA, runner_up
from deconfuse.tables.columns import counted
from deconfuse.tables.roles import Roles

_NEGLIGIBLE = 0.01  # of the noise: a smaller mean is rounding error, and is shown as 0
_SCALES = {"identity": "", "root": "the root of ", "log": "the log of "}
_NOISES = {"gaussian": "Gaussian", "student": "heavy-tailed (Student)"}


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
    sentences, target = [], listed(roles.target)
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
            sentences.append(f"{name} is censored at {listed(found)}.")
    if form.get("shared"):
        sentences.append(f"All domains share the effect of {listed(form['shared'])}.")
    if form.get("varying_spread"):
        sentences.append("Its spread varies with the inputs.")
    idle = form.get("idle_gate_inputs", {})
    if shown := [name for name in form["gate_inputs"] if name not in idle]:
        sentences.append(f"The shares depend on {listed(shown)}.")
    if idle:
        tested = listed(f"{name} (p = {p:.2g})" for name, p in idle.items())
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
        ways = listed(f"in {effect} (standard deviation {numbers(s, 2)})" for effect, s in spreads)
        yield f"Within a domain the groups are a continuum, not classes: they vary {ways}{scale}."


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


def _domain_remarks(
    domains: list[Domain], roles: Roles, options: Options, diagnostics: Diagnostics
) -> Iterator[str]:
    for d in domains:
        if not d.n_rows:
            yield f"Domain {d.domain} is empty: no row is assigned to it."
        elif d.shape == "constant" and d.mean:
            yield (
                f"Domain {d.domain} is constant: it gives about {mean(d)} for "
                f"{listed(roles.target)}{rate_in_words(options.family, roles)}, whatever the inputs."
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


def mean(domain: Domain) -> str:
    if domain.mean is None:  # it has no rows
        return ""
    pairs = zip(domain.mean, domain.spread or [], strict=True)
    return numbers([0 if abs(value) < _NEGLIGIBLE * spread else value for value, spread in pairs])
