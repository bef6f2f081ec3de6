"""The experiments of "Subjective Learning for Open-Ended Data". Figures and tables keep its numbers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from deconfuse.experiments import benches, data, figures, methods, splits
from deconfuse.experiments.baselines import meta, multilabel
from deconfuse.experiments.benches import DEFAULT, Bench
from deconfuse.experiments.claims import beats, learns_the_mean, near, works
from deconfuse.experiments.description import Claim, Experiment, Measure, Row, Setup
from deconfuse.experiments.measures import (
    DOMAINS_USED,
    MILLISECONDS,
    MODEL_ERROR,
    ROOT_ERROR,
    SECONDS,
    SHARE_RECOVERED,
    SQUARED_ERROR,
    SUBJECTIVE_ERROR,
    WORST_ERROR,
)
from deconfuse.experiments.methods import Budget
from deconfuse.experiments.splits import Split
from deconfuse.training import PUBLISHED, Training

BASELINES = ("ProbCon", "Pseudo-L", "LabelProp")
HARD = "OSL, no annealing"

# As published, for BASELINES, OSL, Full-L and Full-T.
TABLE_1: dict[str, dict[Measure, list[tuple[float, ...]]]] = {
    "Colored MNIST": {
        SUBJECTIVE_ERROR: [(0.09, 0.34), (6.62, 9.25), (7.53, 0.28), (0.1, 0), (0.23, 0), (0, 0)],
        MODEL_ERROR: [(3.04, 0.39), (7.47, 10.08), (11.52, 13.57), (1.7, 0.03), (1.02, 0), (1.2, 0)],
    },
    "Fashion Product": {
        SUBJECTIVE_ERROR: [
            *((8.81, 13.54, 12.5), (4.95, 5.4, 14.59), (2.91, 7.22, 21.97)),
            *((0, 0, 0), (1.19, 0.86, 7.44), (0, 0, 0)),
        ],
        MODEL_ERROR: [
            *((22.8, 18.02, 33.15), (33.69, 20.04, 34.06), (14.59, 50.43, 64.48)),
            *((7.87, 1.93, 12.85), (8.46, 1.17, 9.45), (7.14, 1.9, 11.04)),
        ],
        # Table 4: wall-clock times on a GPU.
        SECONDS: [(415,), (833,), (915,), (580,), (159,), (93,)],
        MILLISECONDS: [(0.67,), (2,), (0.59,), (0.79,), (0.68,), (0.76,)],
    },
    "CIFAR-100": {
        SUBJECTIVE_ERROR: [(5.59, 5.44), (9.26, 8.38), (18.82, 10.34), (1.05, 0.82), (7.84, 0.84), (0, 0)],
        MODEL_ERROR: [
            *((27.35, 31.2), (28.46, 38.96), (66.62, 45.17)),
            *((21.4, 25.05), (22.08, 26.29), (21.11, 25.08)),
        ],
    },
}
TABLE_2 = {"Vanilla": (76.5, 89.7, 83.1), "OSL": (34, 72.6, 53.3), "Oracle": (31.9, 66.8, 49.4)}
TABLE_3 = {
    SUBJECTIVE_ERROR.name: {"OSL": (5.37, 5.37), "Full-T": (0, 0)},
    MODEL_ERROR.name: {"Vanilla": (49.5, 50.5), "OSL": (7.4, 9.65), "Full-T": (7.14, 6.53)},
}
# The paper gives no lengths of training, so these are ours. SINGLE_EPOCHS are of one episode per step.
SINGLE_EPOCHS, MAML_STEPS, MODULAR_STEPS, GAS_EPOCHS = 40, 600, 3_000, 40
# The paper does not give n for these two. With two labels, a group must outvote a network's own slips.
SHIFT_GROUP, GAS_GROUP = 4, 8
GAS_ROWS = 50_000  # of each mixture: at 100 readings a second, the other four million nearly repeat these
GAS_NEAR = 1.1  # the paper's OSL has 1.08 times the oracle's error


def curves(setup: Setup) -> Experiment:
    pairs, fours = splits.curves, partial(splits.curves, group_size=meta.EPISODE_ROWS)
    budget = Budget(epochs=setup.size(None, 5))
    as_published = Budget(PUBLISHED["curves"], setup.size(SINGLE_EPOCHS, 1))
    with_adam = replace(as_published, training=Training(episodes_per_step=1))

    def osl(label: str, split: Callable[[int], Split] = pairs, budget: Budget = budget, **more: Any) -> Row:
        return Row(label, split, partial(methods.published, budget=budget, **more))

    rows = [
        Row("Vanilla", pairs, partial(methods.vanilla, budget=budget)),
        Row("MAML", fours, partial(meta.maml, steps=setup.size(MAML_STEPS, 5))),
        Row("Modular", fours, partial(meta.modular, steps=setup.size(MODULAR_STEPS, 20))),
        *(osl(f"OSL, K = {k}", n_domains=k) for k in (2, 3, 4)),
        osl("Algorithm 1, published SGD", budget=as_published),
        osl("Algorithm 1, Adam, K = 4", budget=with_adam, n_domains=4),
        Row(DEFAULT, pairs, partial(methods.default)),
        osl("OSL, m = 50", partial(splits.curves, n_groups=50)),
        osl("OSL, n = 1", partial(splits.curves, group_size=1)),
        Row("OSL, one start", pairs, partial(methods.osl_in_stages, budget=budget)),
    ]
    labels = [row.label for row in rows]
    k2, k3, k4, sgd, adam, _, few, single, staged = labels[3:]
    claims = [
        learns_the_mean("Vanilla"),
        Claim("K = 2 fails", SHARE_RECOVERED, [k2], lambda share: share == 0),
        works("K = 3 and K = 4 work on most seeds", k3, k4),
        works("K = 3 works with the published optimiser", sgd),
        Claim("K = 4 leaves one network idle, with our rule for retiring one", DOMAINS_USED, [k4], _one_idle),
        Claim("K = 4 leaves one network idle by itself", DOMAINS_USED, [adam], _one_idle),
        beats("m = 50 raises the model error", SQUARED_ERROR, k3, [few]),
        beats("n = 1 raises the subjective error", SUBJECTIVE_ERROR, k3, [single]),
        beats("OSL beats the baselines", SQUARED_ERROR, k3, labels[:3]),
    ]
    drawn = {
        "figure-2": partial(figures.curves, labels=labels[:9]),
        "figure-3": partial(figures.sampling, few_groups=few, single_rows=single),
        "figure-6": partial(figures.stages, label=staged),
    }
    columns = [SQUARED_ERROR, SHARE_RECOVERED, SUBJECTIVE_ERROR, DOMAINS_USED, SECONDS]
    return Experiment("OSL: three curves", rows, columns, claims=claims, figures=drawn, seeds=5)


def colored_mnist(setup: Setup) -> Experiment:
    return _table_1("Colored MNIST", benches.colored_mnist(setup))


def fashion(setup: Setup) -> Experiment:
    bench = benches.fashion(setup)
    found = _table_1("Fashion Product", bench)
    cost = Claim(
        "OSL trains no longer than Pseudo-L and LabelProp",
        SECONDS,
        ["OSL", *BASELINES[1:]],
        lambda own, *others: own <= min(others),
    )
    drawn = {"figure-4": figures.features_by_task, "figure-7": figures.features_by_network}
    return replace(
        found,
        measures=[*found.measures, MILLISECONDS],
        claims=[*found.claims, cost],
        figures={name: partial(draw, label="OSL") for name, draw in drawn.items()},
    )


def cifar100(setup: Setup) -> Experiment:
    return _table_1("CIFAR-100", benches.cifar100(setup, group_size=2))


def concept_shift(setup: Setup) -> Experiment:
    bench = benches.concept_shift(setup, SHIFT_GROUP)
    rows = [
        bench.row("Vanilla", methods.vanilla),
        bench.solver("OSL", "osl"),
        bench.solver(HARD, "osl", anneal=0),
        bench.row("Full-T", methods.full_tasks),
        bench.default,
    ]
    claims = [
        beats("OSL beats one model", MODEL_ERROR, "OSL", ["Vanilla"]),
        near(MODEL_ERROR, "OSL", "Full-T"),
    ]
    columns = [SUBJECTIVE_ERROR, MODEL_ERROR, WORST_ERROR, DOMAINS_USED, SECONDS]
    return Experiment("OSL: concept shift", rows, columns, TABLE_3, claims)


def gas(setup: Setup) -> Experiment:
    recordings = data.GAS.load(setup.data, setup.notify)
    split = partial(splits.deal_gases, recordings, group_size=GAS_GROUP, most=setup.size(GAS_ROWS, 200))
    budget = Budget(epochs=setup.size(GAS_EPOCHS, 3))
    bench = Bench(split, budget, budget)
    rows = [
        bench.row("Vanilla", methods.vanilla),
        bench.solver("OSL", "osl"),
        bench.row("Oracle", methods.full_tasks),
        bench.default,
    ]
    columns = [ROOT_ERROR, SUBJECTIVE_ERROR, DOMAINS_USED, SECONDS]
    if recordings.stand_in:
        note = (
            "These are UCI's gas sensor drift data, not the paper's mixtures, so table 2 is not tested. "
            f"To test it, get those from {data.GAS.page}."
        )
        return Experiment("OSL: gas sensors, on other data", rows, columns, notes=[note])
    claims = [
        beats("OSL beats one model", ROOT_ERROR, "OSL", ["Vanilla"]),
        Claim(
            f"OSL's mean error is at most {GAS_NEAR} times the oracle's",
            ROOT_ERROR,
            ["OSL", "Oracle"],
            lambda own, oracle: own[-1] <= GAS_NEAR * oracle[-1],
        ),
    ]
    return Experiment("OSL: dynamic gas mixtures", rows, columns, {ROOT_ERROR.name: TABLE_2}, claims)


def _table_1(name: str, bench: Bench) -> Experiment:
    in_paper = [
        bench.row("ProbCon", multilabel.prob_con),
        bench.row("Pseudo-L", multilabel.pseudo_label),
        bench.row("LabelProp", multilabel.label_propagation),
        bench.solver("OSL", "osl"),
        bench.row("Full-L", multilabel.full_labels),
        bench.row("Full-T", methods.full_tasks),
    ]
    published = {
        measure.name: {row.label: figure for row, figure in zip(in_paper, values, strict=True)}
        for measure, values in TABLE_1[name].items()
    }
    claims = [
        beats("OSL beats the baselines on ModErr", MODEL_ERROR, "OSL", BASELINES),
        beats(
            "OSL beats the baselines and Full-L on SubErr", SUBJECTIVE_ERROR, "OSL", [*BASELINES, "Full-L"]
        ),
        near(MODEL_ERROR, "OSL", "Full-T"),
        near(MODEL_ERROR, HARD, "Full-T"),
    ]
    rows = [*in_paper, bench.solver(HARD, "osl", anneal=0), bench.default]
    columns = [SUBJECTIVE_ERROR, MODEL_ERROR, WORST_ERROR, DOMAINS_USED, SECONDS]
    return Experiment(f"OSL: {name}", rows, columns, published, claims)


def _one_idle(mean_used: float) -> bool:
    """On most seeds."""
    return abs(mean_used - 3) < 0.5
