"""The sentences that say how many domains there are, and why."""

from typing import Any

import numpy as np

from deconfuse.model.diagnostics import Diagnostics
from deconfuse.model.options import Options
from deconfuse.report.facts import counts_groups
from deconfuse.report.text import listed
from deconfuse.tables.columns import counted
from deconfuse.tables.roles import Roles

CRITERIA = {
    "aic": "AIC",
    "bic": "BIC",
    "icl": "ICL",
    "bic_groups": "BIC by groups",
    "adjusted_bic": "adjusted BIC",
}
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


def finding(roles: Roles, options: Options, diagnostics: Diagnostics) -> str:
    k, target = len(diagnostics.shares), listed(roles.target)
    rows = counted(diagnostics.n_rows, "row")
    noun = "item" if options.kind == "ranking" and not roles.group else "group"
    if diagnostics.n_groups is not None:
        rows += f" in {counted(diagnostics.n_groups, noun)}"
    grouped = counts_groups(roles, diagnostics)
    parts = listed(f"{share:.0%}" for share in (diagnostics.group_shares if grouped else diagnostics.shares))
    shares = f", with shares of {parts}{f' of the {noun}s' * grouped}" if k > 1 else ""
    if diagnostics.continued:
        return f"The {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    if options.candidates == (k,):
        return f"As asked, the {rows} were fitted with {counted(k, 'function')} for {target}{shares}."
    sure = next((f" {word}" for least, word in _SURENESS if diagnostics.confidence >= least), "")
    rows += sure * (options.criterion == "conflict" and not _all_known(diagnostics))
    if k == 1:
        why = ": no conflicting domains were found" * (
            options.criterion == "conflict" and _probability_of_allowed(diagnostics) >= 0.5
        )
        return f"The {rows} follow one function for {target}{why}."
    return f"The {rows} follow {k} different functions for {target}{shares}."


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


def runner_up(diagnostics: Diagnostics) -> str:
    """The other number of domains that is plausible, and what would settle the matter; or nothing."""
    rows = {row["n_domains"]: row for row in diagnostics.selection}
    k, other = len(diagnostics.shares), len(diagnostics.runner_up)
    if other not in rows:
        return ""
    shares = f", with shares near {listed(f'{s:.0%}' for s in diagnostics.runner_up)}," if other > 1 else ""
    return (
        f"{counted(other, 'function').capitalize()}{shares} {'are' if other > 1 else 'is'} also plausible, "
        f"with a probability of {rows[other]['probability']:.0%}: n_domains={other} (--n-domains {other}) "
        f"fits that many. {_DOUBTS[rows[max(k, other)]['doubt']][1]} would settle it."
    )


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
    if _probability_of_allowed(diagnostics) < 0.5:
        return "A number that was not allowed is likelier: n_domains='auto' finds it."
    if k == 1:
        return "No two were found that do."
    if _all_known(diagnostics):
        return f"These {k} were named as known and are not tested, and no further one was found."
    return f"These {k} {'do' if _chosen(diagnostics).get('conflicting', True) else 'may'}."


def _chosen(diagnostics: Diagnostics) -> dict[str, Any]:
    return next((row for row in diagnostics.selection if row["n_domains"] == len(diagnostics.shares)), {})


def _all_known(diagnostics: Diagnostics) -> bool:
    """Whether all of several domains were given as known, so that no pair of them was tested."""
    return len(diagnostics.shares) > 1 and _chosen(diagnostics).get("doubt") == ""


def _probability_of_allowed(diagnostics: Diagnostics) -> float:
    """The probability of all the numbers of domains that are listed."""
    return sum(row.get("probability", 1) for row in diagnostics.selection or [{}])


def _with_probability(value: float) -> str:
    return "" if np.isnan(value) else f", with a probability of {value:.0%}"
