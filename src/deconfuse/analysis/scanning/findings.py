"""From the leads of the screen to findings: searched, merged, explained and ranked."""

from dataclasses import dataclass, replace

import numpy as np

from deconfuse.analysis.explain import Explanation, explain, explain_codes, readable
from deconfuse.analysis.scanning.inputs import FEW_VALUES
from deconfuse.analysis.scanning.screen import Lead
from deconfuse.core.errors import InputError
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import fit
from deconfuse.model.options import Options
from deconfuse.search.learner import SUREST
from deconfuse.tables.columns import Columns
from deconfuse.tables.roles import Roles

# Two splits are alike, and a column explains a split, if one removes this share of the entropy of the other.
MOSTLY = 0.5
# A number falls into classes if its means in two domains lie this many standard deviations apart. The two
# halves of one Gaussian lie 2.65 apart.
APART = 3.0
SURE = 0.8  # a finding with this confidence stands by itself


@dataclass(frozen=True)
class Finding:
    lead: Lead
    model: Model
    found: Assignment  # of the scan's sample
    confidence: float  # that the target follows several functions, given how many columns were tried
    gain: float  # in log evidence for each row, over one function
    alike: tuple[str, ...] = ()  # other targets that split the rows in the same way
    explanation: Explanation | None = None

    @property
    def target(self) -> str:
        return self.lead.target

    @property
    def is_settled(self) -> bool:
        """Whether it needs no help from other targets."""
        return not self.lead.omitted or self.confidence > SURE

    def like(self, targets: list[str]) -> "Finding":
        others = dict.fromkeys(name for name in (*self.alike, *targets) if name != self.target)
        return replace(self, alike=tuple(others))


def follow(lead: Lead, columns: Columns, group: str | None, seed: int, n_tried: int) -> Finding | None:
    """Fit a lead as `deconfuse fit` would. None unless several functions are likelier than one."""
    try:
        model, found = fit(
            columns, Roles((lead.target, *lead.other_targets), lead.inputs, group), Options(random_state=seed)
        )
    except InputError:  # as for a column that is constant wherever its inputs are known
        return None
    tried = {row["n_domains"]: row for row in model.diagnostics.selection}
    if model.n_domains == 1 or 1 not in tried:
        return None
    confidence = min(1 - tried[1]["probability"], SUREST) * lead.chance(n_tried)
    if model.classes is not None:  # no screen has allowed for the number of columns
        confidence /= confidence + (1 - confidence) * np.sqrt(n_tried)
    gain = (tried[model.n_domains]["evidence"] - tried[1]["evidence"]) / model.diagnostics.n_rows
    lead = replace(lead, split=np.where(found.has_target, found.domain, -1))
    best, *others = model.roles.target
    if others:
        numbers = {name: readable(name, columns[name]).numbers for name in model.roles.target}
        best, *others = sorted(numbers, key=lambda name: -_separation(numbers[name], found))
    lead = replace(lead, target=best, other_targets=tuple(others))
    finding = Finding(lead, model, found, float(confidence), gain, lead.other_targets)
    return finding if confidence > 0.5 else None


def ranked(findings: list[Finding], columns: Columns) -> list[Finding]:
    """The best of each split. First come those that nothing recorded explains, and that have inputs."""
    kept: list[Finding] = []
    for finding in sorted(findings, key=_priority, reverse=True):
        same = next((i for i, other in enumerate(kept) if are_alike(finding.lead, other.lead)), None)
        if same is None:
            kept.append(finding)
        else:
            kept[same] = kept[same].like([finding.target, *finding.alike])
    explained = filter(None, (_explained(finding, columns) for finding in kept))
    return sorted(
        explained, key=lambda finding: (finding.explanation is None, *_priority(finding)), reverse=True
    )


def _priority(finding: Finding) -> tuple[bool, float]:
    has_inputs = bool(finding.lead.inputs or finding.lead.other_targets)
    return has_inputs, finding.confidence * finding.gain * (1 + len(finding.alike))


def are_alike(a: Lead, b: Lead) -> bool:
    """Whether they split the rows alike, or are one relation seen from its two ends."""
    if (a.target in b.inputs and b.target in a.inputs) or (a.other_targets and b.other_targets):
        return True
    size = min(len(a.split), len(b.split))
    both = np.array([a.split[:size], b.split[:size]])
    splits = [np.unique(own, return_inverse=True)[1] for own in both[:, (both >= 0).all(axis=0)]]
    skills = (explain_codes(*pair).skill for pair in (splits, splits[::-1]))
    return all(split.any() for split in splits) and max(skills) > MOSTLY


def _explained(finding: Finding, columns: Columns) -> Finding | None:
    """None where the split is only the effect of a number that was left out of the inputs."""
    found, target = finding.found, finding.target
    used = {target, *finding.alike, *finding.lead.inputs, finding.model.roles.group}
    others = {name: values for name, values in columns.items() if name not in used}
    explanations = explain(others, found.domain, found.group, {target: columns[target]}, found.has_target)
    best = next(iter(explanations), None)
    if best is None or not best.decides or best.skill <= MOSTLY:
        return finding
    if (finding.lead.omitted or finding.lead.other_targets) and best.column in others:
        profile = readable(best.column, others[best.column])
        if profile.kind == "number" and profile.n_distinct >= FEW_VALUES:
            # A measurement that falls into the same classes is more evidence of them, and not their cause.
            real = finding.lead.other_targets or _separation(profile.numbers, found) > APART
            return finding if real else None
    return replace(finding, explanation=best)


def _separation(values: np.ndarray, found: Assignment) -> float:
    """The range of a column's means in the domains, over its standard deviation within them."""
    rows = found.has_target & ~np.isnan(values)
    values, domain = values[rows] / np.abs(values[rows]).max(), found.domain[rows]
    means = (np.bincount(domain, values) / np.bincount(domain).clip(1))[domain]
    return float(np.ptp(means) / ((values - means).std() + 1e-12))
