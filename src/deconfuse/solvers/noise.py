"""The automatic family and random intercept: each part is kept where the evidence supports it."""

from dataclasses import replace

import numpy as np

from deconfuse.experts.families import FAMILIES
from deconfuse.experts.penalised import factors
from deconfuse.experts.scale import KINDS, Scale
from deconfuse.mixture import OUTLYING
from deconfuse.solvers import terms
from deconfuse.solvers.em import Run
from deconfuse.solvers.workbench import Workbench

FIRST_TAILS = 6.0
# A root or log must gain this much per row, since it turns lines into curves and sums into products.
TRANSFORM_GAIN = 0.02
# A scale that trails by this much per row before it has terms of its own will not catch up.
HOPELESS = 0.15
# The search takes y as rounded to this share of its spread around one function.
BLUR = 0.06
# Random slopes that are not asked for: at most this many, each gaining this much per row, since they
# multiply the cost of a pass and a slight one changes no finding.
MOST_SLOPES, SLOPE_GAIN = 3, 0.05


def choose_scale(bench: Workbench, run: Run) -> Run:
    runs = [run]
    for scale in bench.scales:
        if scale.kind != run.mixture.experts.scale.kind:
            mixture = run.mixture.with_experts(scale=scale)
            for _ in range(2):  # the first pass only sets the noise, by which the second weighs the prior
                mixture = bench.restart(mixture, run.proba, run.inlier[0])
            tried = bench.run(mixture, 2)
            if tried.score > run.score - HOPELESS * bench.data.copies.sum() - bench.margin:
                runs.append(bench.settle(tried.mixture, rounds=2, steps=3))
    price = bench.margin + TRANSFORM_GAIN * bench.data.copies.sum()
    return max(runs, key=lambda run: run.score - price * (run.mixture.experts.scale.kind != "identity"))


def possible_scales(y: np.ndarray, family: str) -> list[Scale]:
    if family in FAMILIES:
        return [Scale("identity", *np.array([1.0, 0, 0, 1])[:, None, None].repeat(len(y), axis=1))]
    # Far from zero, a root or log is a straight line.
    curved = family == "auto" and y.min() >= 0 and (y.max(axis=1) > 2 * y.min(axis=1)).any()
    return [Scale.fit(kind, y) for kind in (KINDS if curved else ["identity"])]


def blurred(scales: list[Scale], single: Run) -> list[Scale]:
    """The scales on which to search. Without noise, an exact piece of a curve would outweigh a whole one."""
    step = BLUR * single.mixture.experts.spread().min(axis=0)
    return [replace(scale, step=np.maximum(scale.step, step)) for scale in scales]


def sharpen(bench: Workbench, run: Run) -> Run:
    """Go back to the precision of the data, unless rows would then misfit because no curve is exact."""
    mixture, experts = run.mixture, run.mixture.experts
    fine = next(scale for scale in bench.fine_scales if scale.kind == experts.scale.kind)
    exact = bench.settings.family not in FAMILIES and (experts.spread() < experts.scale.step / 2).any()
    if bench.settings.expert == "linear" or not exact:
        return replace(run, mixture=mixture.with_experts(scale=fine))
    mixture = mixture.with_experts(mean=terms.completed(experts.mean))
    sharp = bench.note(bench.run(mixture.with_experts(scale=fine), 20), "sharpen")
    if bench.settings.family != "auto" or _misfits(bench, sharp) <= _misfits(bench, run) + 1e-3 * len(
        bench.data
    ):
        return sharp
    return bench.run(mixture, 8)


def _misfits(bench: Workbench, run: Run) -> int:
    return int((2 * run.mixture.experts.judge(bench.data).fall.min(axis=0) > OUTLYING**2).sum())


def choose_tails(bench: Workbench, run: Run) -> Run:
    shape = (*run.mixture.experts.mean.coef.shape[:-1], 1)
    return (
        _toggle(bench, run, "tails", np.full(shape, FIRST_TAILS)) if bench.settings.family == "auto" else run
    )


def choose_intercepts(bench: Workbench, run: Run) -> Run:
    if bench.settings.random_effects != "auto" or bench.data.sizes is None:
        return run
    variance = np.exp(run.mixture.experts.level.mean(axis=1, keepdims=True))
    if run.mixture.experts.slopes:
        return run
    return _toggle(bench, run, "between", 0.3 * variance[..., None])


def choose_slopes(bench: Workbench, run: Run, least: float = SLOPE_GAIN) -> Run:
    """Let groups vary in their slope on each input where the evidence supports it."""
    data, experts = bench.data, run.mixture.experts
    if bench.settings.random_effects != "auto" or data.sizes is None:
        return run
    if experts.slopes and experts.between is not None:
        plain = bench.run(run.mixture.with_experts(slopes=(), between=experts.between[..., :1, :1]), 6)
        run = run if run.score > plain.score + bench.margin else choose_intercepts(bench, plain)
    while (
        len(run.mixture.experts.slopes) < MOST_SLOPES and (column := _fanning(bench, run, least)) is not None
    ):
        experts = run.mixture.experts
        noise = np.exp(experts.level[..., None].mean(axis=1, keepdims=True))
        between = 0.3 * noise * np.eye(len(experts.slopes) + 2)
        if experts.between is not None:
            between[..., :-1, :-1] = experts.between
        tried = bench.run(run.mixture.with_experts(slopes=(*experts.slopes, column), between=between), 8)
        if tried.score < run.score + bench.margin + least * data.copies.sum():
            break
        run = tried
    return run


def _fanning(bench: Workbench, run: Run, least: float) -> int | None:
    """The column in which the groups' own slopes vary most, if that is far beyond chance: a score test."""
    data, found = bench.data, run.mixture.expect(bench.data)
    rows, proba = found.residuals, data.to_rows(found.proba[0])[:, None]
    weight, pull = ((proba * a[0]).sum(axis=0)[0] for a in (rows.weight, rows.weight * rows.residual))
    inputs = run.mixture.experts.mean.basis.inputs
    columns = factors(inputs, data).standard
    within = columns - data.to_rows(data.total(columns * weight) / (data.total(weight) + 1e-9))
    excess = (data.total(within * pull) ** 2).sum(axis=1) / ((within * within) @ weight + 1e-3 * weight.sum())
    excess[[*run.mixture.experts.slopes, *np.flatnonzero(inputs.sources < 0)]] = 0
    promise = len(data.weight) * (excess.max(initial=0) - 1 - np.log(excess.max(initial=1))) / 2
    return int(excess.argmax()) if promise > bench.margin + least / 2 * data.copies.sum() else None


def _toggle(bench: Workbench, run: Run, name: str, first: np.ndarray) -> Run:
    """The better of the fit with a part of the noise model and the fit without it."""
    absent = getattr(run.mixture.experts, name) is None
    other = bench.run(run.mixture.with_experts(**{name: first if absent else None}), 6)
    plain, rich = (run, other) if absent else (other, run)
    return rich if rich.score > plain.score + bench.margin else plain
