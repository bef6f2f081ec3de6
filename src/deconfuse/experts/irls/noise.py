"""The automatic family and random intercept: each part is kept where the evidence supports it."""

from dataclasses import replace

import numpy as np

from deconfuse.experts.families import FAMILIES
from deconfuse.experts.irls import terms
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import Fitter
from deconfuse.experts.mixture import OUTLYING, Mixture
from deconfuse.experts.penalised.experts import factors
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.scale import KINDS, Scale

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
# The families among which an automatic one chooses for small counts, under the name "counts".
COUNTS = ("poisson", "negative_binomial", "zero_inflated_poisson", "zero_inflated_negative_binomial")


def is_linked(family: str) -> bool:
    return family in FAMILIES or family == "counts"


def choose_scale(fitter: Fitter, run: Run) -> Run:
    """The scales are in the order of their powers, and a fall in the evidence ends the way along them."""
    here = [scale.kind for scale in fitter.scales].index(run.mixture.experts.scale.kind)
    runs = [run]
    for way in (fitter.scales[here + 1 :], fitter.scales[:here][::-1]):
        for scale in way:
            tried = fitter.run(_on_scale(fitter, run, scale), 2)
            if tried.score > run.score - HOPELESS * fitter.n_rows - fitter.margin:
                runs.append(tried := fitter.settle(tried, rounds=2, steps=3, goal=run.score))
            if tried.score < run.score - fitter.margin:
                break
    price = fitter.margin + TRANSFORM_GAIN * fitter.n_rows
    return max(runs, key=lambda run: run.score - price * (run.mixture.experts.scale.kind != "identity"))


def _on_scale(fitter: Fitter, run: Run, scale: Scale) -> Mixture:
    mixture = run.mixture.with_experts(scale=scale)
    for _ in range(2):  # the first pass only sets the noise, by which the second weighs the prior
        mixture = fitter.restart(mixture, run.proba, run.inlier[0])
    return mixture


def possible_scales(y: np.ndarray, family: str) -> list[Scale]:
    if is_linked(family):
        return [Scale("identity", *np.array([1.0, 0, 0, 1])[:, None, None].repeat(len(y), axis=1))]
    # Far from zero, a root or log is a straight line.
    low, high = np.fmin.reduce(y, axis=1), np.fmax.reduce(y, axis=1)
    curved = family == "auto" and low.min() >= 0 and (high > 2 * low).any()
    return [Scale.fit(kind, y) for kind in (KINDS if curved else ["identity"])]


def blurred(scales: list[Scale], single: Run) -> list[Scale]:
    """The scales on which to search. Without noise, an exact piece of a curve would outweigh a whole one."""
    step = BLUR * single.mixture.experts.spread().min(axis=0)
    return [replace(scale, step=np.maximum(scale.step, step)) for scale in scales]


def sharpen(fitter: Fitter, run: Run) -> Run:
    """Go back to the precision of the data, unless rows would then misfit because no curve is exact."""
    mixture, experts = run.mixture, run.mixture.experts
    fine = fitter.fine_scale(mixture)
    exact = not is_linked(fitter.settings.family) and (experts.spread() < experts.scale.step / 2).any()
    if fitter.settings.expert == "linear" or not exact:
        return replace(run, mixture=mixture.with_experts(scale=fine))
    mixture = mixture.with_experts(mean=terms.completed(experts.mean))
    sharp = fitter.note(fitter.run(mixture.with_experts(scale=fine), 20), "sharpen")
    if fitter.settings.family != "auto" or _misfits(fitter, sharp) <= _misfits(fitter, run) + 1e-3 * len(
        fitter.data
    ):
        return sharp
    return fitter.run(mixture, 8)


def _misfits(fitter: Fitter, run: Run) -> int:
    return int((2 * run.mixture.experts.evaluate(fitter.data).fall.min(axis=0) > OUTLYING**2).sum())


def choose_tails(fitter: Fitter, run: Run) -> Run:
    shape = (*run.mixture.experts.mean.coef.shape[:-1], 1)
    return (
        _toggle(fitter, run, "tails", np.full(shape, FIRST_TAILS))
        if fitter.settings.family == "auto"
        else run
    )


def choose_counts(fitter: Fitter, run: Run) -> Run:
    """A dispersion and extra zeros, each only where the evidence supports it."""
    experts = run.mixture.experts
    if fitter.settings.family != "counts" or not isinstance(experts, GeneralisedExperts):
        return run
    # From a dispersion or a share of zeros at its limit, a fit would take long to come back.
    spread = replace(experts.log_variance, coef=experts.log_variance.coef.clip(-3))
    experts = replace(
        experts, log_variance=spread, shape=None if experts.shape is None else experts.shape.clip(-3)
    )
    runs = [fitter.run(replace(run.mixture, experts=experts.of_family(family)), 12) for family in COUNTS]
    return runs[
        np.argmax([run.score - fitter.margin * parts for run, parts in zip(runs, (0, 1, 1, 2), strict=True)])
    ]


def choose_intercepts(fitter: Fitter, run: Run) -> Run:
    if fitter.settings.random_effects != "auto" or fitter.data.sizes is None:
        return run
    variance = np.exp(run.mixture.experts.level.mean(axis=1, keepdims=True))
    if run.mixture.experts.slopes:
        return run
    return _toggle(fitter, run, "between", 0.3 * variance[..., None])


def choose_slopes(fitter: Fitter, run: Run, least: float = SLOPE_GAIN) -> Run:
    """Let groups vary in their slope on each input where the evidence supports it."""
    data, experts = fitter.data, run.mixture.experts
    if fitter.settings.random_effects != "auto" or data.sizes is None:
        return run
    if experts.slopes and experts.between is not None:
        plain = fitter.run(run.mixture.with_experts(slopes=(), between=experts.between[..., :1, :1]), 6)
        run = run if run.score > plain.score + fitter.margin else choose_intercepts(fitter, plain)
    while (
        len(run.mixture.experts.slopes) < MOST_SLOPES and (column := _fanning(fitter, run, least)) is not None
    ):
        experts = run.mixture.experts
        noise = np.exp(experts.level[..., None].mean(axis=1, keepdims=True))
        between = 0.3 * noise * np.eye(len(experts.slopes) + 2)
        if experts.between is not None:
            between[..., :-1, :-1] = experts.between
        tried = fitter.run(run.mixture.with_experts(slopes=(*experts.slopes, column), between=between), 8)
        if tried.score < run.score + fitter.margin + least * fitter.n_rows:
            break
        run = tried
    return run


def choose_effects(fitter: Fitter, run: Run, like: Mixture) -> Run:
    """For a fit that was made without random effects: those that gain, or those that `like` was asked for."""
    slopes, free = like.experts.slopes, fitter.settings.random_effects == "auto"
    if like.experts.between is None or (free and not slopes):
        return choose_intercepts(fitter, run)
    slight = np.exp(run.mixture.experts.level.mean()) / 4 * np.eye(len(slopes) + 1)
    between = np.tile(slight, (1, 1, len(fitter.data.y), 1, 1))
    run = fitter.run(run.mixture.with_experts(between=between, slopes=slopes), 10)
    return choose_slopes(fitter, run)


def _fanning(fitter: Fitter, run: Run, least: float) -> int | None:
    """The column in which the groups' own slopes vary most, if that is far beyond chance: a score test."""
    data, found = fitter.data, run.mixture.expect(fitter.data)
    rows, proba = found.residuals, data.to_rows(found.proba[0])[:, None]
    weight, pull = ((proba * a[0]).sum(axis=0)[0] for a in (rows.weight, rows.weight * rows.residual))
    inputs = run.mixture.experts.mean.basis.inputs
    columns = factors(inputs, data).standard
    within = columns - data.to_rows(data.total(columns * weight) / (data.total(weight) + 1e-9))
    excess = (data.total(within * pull) ** 2).sum(axis=1) / ((within * within) @ weight + 1e-3 * weight.sum())
    excess[[*run.mixture.experts.slopes, *np.flatnonzero(inputs.sources < 0)]] = 0
    promise = len(data.weight) * (excess.max(initial=0) - 1 - np.log(excess.max(initial=1))) / 2
    return int(excess.argmax()) if promise > fitter.margin + least / 2 * fitter.n_rows else None


def _toggle(fitter: Fitter, run: Run, name: str, first: np.ndarray) -> Run:
    """The better of the fit with a part of the noise model and the fit without it."""
    absent = getattr(run.mixture.experts, name) is None
    needed = run.score + fitter.margin * (1 if absent else -1)
    other = fitter.run(run.mixture.with_experts(**{name: first if absent else None}), 6, needed)
    return other if other.score > needed else run


def polish(fitter: Fitter, run: Run) -> Run:
    """Decide again on each part of the noise model, now that no spare expert stands in for it."""
    if "mean" in fitter.revised:
        run = fitter.run(run.mixture, 4)
        mean = terms.thinned(run.mixture.experts.mean)
        if dropped := len(run.mixture.experts.mean.basis.terms) - len(mean.basis.terms):
            thin = fitter.run(run.mixture.with_experts(mean=mean), 3)
            # Terms that stand in for each other all look dispensable, and are not.
            run = thin if thin.score > run.score - fitter.margin - terms.KEEP * dropped else run
    if fitter.revised:
        run = fitter.settle(run if "mean" in fitter.revised else run.mixture)
    run = choose_counts(fitter, choose_tails(fitter, choose_scale(fitter, run)))
    return fitter.note(choose_slopes(fitter, choose_intercepts(fitter, run)), "polish")
