"""The experiments of Su et al., "Task Understanding from Confusing Multi-task Data", from a summary."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from deconfuse.experiments import benches, figures, methods, splits
from deconfuse.experiments.baselines import multilabel
from deconfuse.experiments.benches import Bench
from deconfuse.experiments.claims import NEAR, beats, learns_the_mean, near, works
from deconfuse.experiments.description import Claim, Experiment, Measure, Setup
from deconfuse.experiments.measures import (
    ASSIGNMENT_ACCURACY,
    DOMAINS_USED,
    LABELS_LISTED,
    MAPPING_ACCURACY,
    MEDIAN_MAPPING_ACCURACY,
    SECONDS,
    SHARE_RECOVERED,
    SQUARED_ERROR,
    WORST_ERROR,
)
from deconfuse.experiments.methods import Budget

BASELINES = ("Traditional", "Pseudo-L", "SMiLE")
SHOTS = 5
WARMED = f"CSL, {SHOTS}-shot warm-up"
AS_PUBLISHED = f"{WARMED}, as published"
# As published, in percent: the mapping accuracy that CSL is near, and the one that the baselines stay under.
REACHED, NOT_REACHED = 95, 50
CURVE_ROWS = 1_500  # the summary gives neither their number nor the curves, so these are OSL's


def curves(setup: Setup) -> Experiment:
    budget = Budget(epochs=setup.size(None, 2))
    bench = Bench(partial(splits.curves, n_groups=setup.size(CURVE_ROWS, 200), group_size=1), budget, budget)
    rows = [
        bench.row("Traditional", methods.vanilla),
        bench.solver("CSL", "csl"),
        bench.solver(WARMED, "csl", SHOTS),
        bench.solver(AS_PUBLISHED, "csl", SHOTS, anneal=0, deconfusing_loss="squared"),
        bench.row("Full-T", methods.full_tasks),
        bench.default,
    ]
    claims = [
        learns_the_mean("Traditional"),
        *_accuracies(MEDIAN_MAPPING_ACCURACY, WARMED, ["Traditional"]),
        works("With the warm-up and our annealing, most seeds recover the curves", WARMED),
        works("So they do with hard choices and a squared loss, as published", AS_PUBLISHED),
    ]
    columns = [MEDIAN_MAPPING_ACCURACY, SQUARED_ERROR, SHARE_RECOVERED, ASSIGNMENT_ACCURACY, SECONDS]
    drawn = {"curves": partial(figures.curves, labels=[row.label for row in rows])}
    return Experiment("CSL: three curves", rows, columns, claims=claims, figures=drawn, seeds=5)


def colored_mnist(setup: Setup) -> Experiment:
    return _images("Colored MNIST", benches.colored_mnist(setup))


def fashion(setup: Setup) -> Experiment:
    bench = benches.fashion(setup)
    found = _images("Fashion Product", bench)
    more = [
        bench.solver(WARMED, "csl", SHOTS),
        bench.row("CSL, given every label", methods.csl_on_all_labels, budget=bench.solver_budget),
        bench.row("Full-L", multilabel.full_labels),
    ]
    return replace(found, rows=[*found.rows, *more])


def _images(name: str, bench: Bench) -> Experiment:
    rows = [
        bench.row("Traditional", multilabel.prob_con),
        bench.row("Pseudo-L", multilabel.pseudo_label),
        bench.row("SMiLE", multilabel.smile),
        bench.solver("CSL", "csl"),
        bench.row("Full-T", methods.full_tasks),
        bench.default,
    ]
    claims = [
        *_accuracies(MAPPING_ACCURACY, "CSL", BASELINES),
        beats("CSL beats the baselines at listing all labels", LABELS_LISTED, "CSL", BASELINES, sign=-1),
    ]
    columns = [MAPPING_ACCURACY, ASSIGNMENT_ACCURACY, LABELS_LISTED, WORST_ERROR, DOMAINS_USED, SECONDS]
    drawn = {"embedding": partial(figures.deconfusing, label="CSL")}
    return Experiment(f"CSL: {name}", rows, columns, claims=claims, figures=drawn)


def _accuracies(measure: Measure, label: str, baselines: Sequence[str]) -> list[Claim]:
    return [
        Claim(
            f"CSL's mean over tasks is about {REACHED}%, or more",
            measure,
            [label],
            lambda own: own.mean() >= REACHED - NEAR,
        ),
        Claim(
            f"The baselines' means stay under {NOT_REACHED}%",
            measure,
            baselines,
            lambda *rows: all(row.mean() < NOT_REACHED for row in rows),
        ),
        beats("CSL beats the baselines", measure, label, baselines, sign=-1),
        near(measure, label, "Full-T", sign=-1),
    ]
