"""What a summary says of a model, as plain values: its form, and each domain."""

import math
from dataclasses import dataclass
from typing import Any

from deconfuse.analysis.significance import idle_gate_inputs, shown_inputs
from deconfuse.analysis.tastes import preferences
from deconfuse.experts.protocol import Description
from deconfuse.model.diagnostics import Diagnostics, Ranges
from deconfuse.model.fitted import Model
from deconfuse.model.solving import origins
from deconfuse.report.label_wording import raters_form
from deconfuse.report.persistence import time_form
from deconfuse.tables.roles import Roles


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


def form_of(model: Model) -> dict[str, Any]:
    """The gate, scale, noise, random effects and chain, as the fit chose them."""
    gate, sources = model.mixture.gate, origins(model.encoder)
    read = {i for term in gate.basis.terms for source, _ in term for i in gate.basis.inputs.columns[source]}
    form: dict[str, Any] = {
        "gate": not gate.constant,
        "gate_inputs": list(dict.fromkeys(sources[i] for i in sorted(read))),
        "shared": [*model.options.shared],
    }
    if idle := idle_gate_inputs(model):
        form["idle_gate_inputs"] = idle
    of_kind = {"regression": _noise_form, "classification": raters_form, "ranking": _tastes_form}
    return form | of_kind[model.kind](model) | time_form(model)


def domains_of(model: Model) -> list[Domain]:
    diagnostics = model.diagnostics
    experts = model.mixture.experts.describe()
    sources = origins(model.encoder)
    inputs, details = shown_inputs(model, experts.inputs), _details(model, experts)
    shapes = [
        "line" if used and shape == "constant" else shape
        for used, shape in zip(inputs, experts.shape, strict=True)
    ]
    grouped = counts_groups(model.roles, diagnostics)
    return [
        Domain(
            domain=k,
            share=diagnostics.shares[k],
            n_rows=count,
            share_of_groups=diagnostics.group_shares[k] if grouped else None,
            shape=shapes[k] if count else "empty",
            inputs=list(dict.fromkeys(sources[i] for i in inputs[k])),
            ranges=diagnostics.ranges[k],
            **details[k],
        )
        for k, count in enumerate(diagnostics.counts)
    ]


def counts_groups(roles: Roles, diagnostics: Diagnostics) -> bool:
    """Whether each group has one domain, so that readers will take a share to be of the groups."""
    return diagnostics.n_groups is not None and roles.order is None and bool(diagnostics.group_shares)


def _noise_form(model: Model) -> dict[str, Any]:
    noise = model.mixture.experts.describe().noise
    assert noise is not None
    form: dict[str, Any] = {
        "scale": noise.scale,
        "noise": noise.family,
        "varying_spread": noise.varying_spread,
        "random_intercept": noise.group_spread is not None,
        "random_slopes": [model.encoder.names[i] for i in noise.random_slopes],
    }
    if noise.group_spread:
        form["group_spread"] = noise.group_spread
    if (bounds := getattr(model.mixture.experts, "bounds", None)) is not None:
        form["bounds"] = [[end if math.isfinite(end) else None for end in own] for own in bounds.T.tolist()]
    return form


def _tastes_form(model: Model) -> dict[str, Any]:
    return {"random_factors": model.mixture.experts.describe().random_factors}


def _details(model: Model, experts: Description) -> list[dict[str, Any]]:
    """For each domain, the fields that only this kind of model has."""
    if experts.noise:
        pairs = zip(model.diagnostics.means, experts.noise.spread, strict=True)
        return [{"mean": mean, "spread": spread} for mean, spread in pairs]
    if model.classes and experts.classes:
        return [{"classes": [model.classes.labels[code] for code in codes]} for codes in experts.classes]
    return [{"prefers": own} for own in preferences(model)]
