"""The automatic family and random intercept: each part is kept where the evidence supports it."""

from dataclasses import replace

import numpy as np

from deconfuse.experts.scale import KINDS, Scale
from deconfuse.mixture import OUTLYING
from deconfuse.solvers import terms
from deconfuse.solvers.em import Run
from deconfuse.solvers.workbench import Workbench

FIRST_TAILS = 6.0
# A root or log must gain this much per row, since it turns lines into curves and sums into products.
TRANSFORM_GAIN = 0.02
# The search takes y as rounded to this share of its spread around one function.
BLUR = 0.06


def choose_scale(bench: Workbench, run: Run) -> Run:
    runs = [run]
    for scale in bench.scales:
        if scale is not run.mixture.experts.scale:
            mixture = run.mixture.with_experts(scale=scale)
            for _ in range(2):  # the first pass only sets the noise, by which the second weighs the prior
                mixture = bench.restart(mixture, run.proba, run.inlier[0])
            runs.append(bench.settle(mixture, rounds=2))
    price = bench.margin + TRANSFORM_GAIN * bench.data.copies.sum()
    return max(runs, key=lambda run: run.score - price * (run.mixture.experts.scale.kind != "identity"))


def possible_scales(y: np.ndarray, family: str) -> list[Scale]:
    # Far from zero, a root or log is a straight line.
    curved = family == "auto" and y.min() >= 0 and (y.max(axis=1) > 2 * y.min(axis=1)).any()
    return [Scale.fit(kind, y) for kind in (KINDS if curved else ["identity"])]


def blurred(scales: list[Scale], single: Run) -> list[Scale]:
    """The scales on which to search. Without noise, an exact piece of a curve would outweigh a whole one."""
    step = BLUR * single.mixture.experts.spread().min(axis=0)
    return [replace(scale, step=np.maximum(scale.step, step)) for scale in scales]


def sharpen(bench: Workbench, run: Run) -> Run:
    """Go back to the precision of the data, unless rows would then misfit only because curves are not exact."""
    mixture, experts = run.mixture, run.mixture.experts
    fine = next(scale for scale in bench.fine_scales if scale.kind == experts.scale.kind)
    if bench.settings.expert == "linear" or (experts.spread() > experts.scale.step / 2).all():
        return replace(run, mixture=mixture.with_experts(scale=fine))
    mixture = mixture.with_experts(mean=terms.completed(experts.mean))
    sharp = bench.run(mixture.with_experts(scale=fine), 20).logged("sharpen")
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
    variance = np.exp(run.mixture.experts.log_variance.coef[..., :1].mean(axis=1, keepdims=True))
    return _toggle(bench, run, "between", 0.3 * variance)


def _toggle(bench: Workbench, run: Run, name: str, first: np.ndarray) -> Run:
    """The better of the fit with a part of the noise model and the fit without it."""
    absent = getattr(run.mixture.experts, name) is None
    other = bench.run(run.mixture.with_experts(**{name: first if absent else None}), 6)
    plain, rich = (run, other) if absent else (other, run)
    return rich if rich.score > plain.score + bench.margin else plain
