"""Parts of the page that only some fits have."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from deconfuse.analysis.coefficients import coefficients
from deconfuse.analysis.significance import gate_lines
from deconfuse.report import plot, raters, trajectories
from deconfuse.report.study import Study
from deconfuse.report.tables import MAX_ROWS, Table, listed_rows, plain_table
from deconfuse.tables.columns import Columns, n_rows
from deconfuse.tables.reading.table import taken

MAX_ESTIMATES = 80
_ESTIMATE = ("estimate", "std_error", "lower", "upper", "p_value")


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    table: Table | None = None
    figures: tuple[tuple[str, Callable[[Axes], None]], ...] = ()  # each with its caption


def sections(study: Study, tables: Mapping[str, Columns]) -> Iterator[Section]:
    """`tables` are those of `analysis.tables.further_tables`."""
    yield from _mean_curves(study)
    yield from _estimates(study)
    if compared := tables.get("comparison"):
        text = (
            "Each domain's mean of the unused columns, or its share of each level, with a 95% interval. "
            "Both are corrected for wrong assignments (the BCH method). The p-value tests that all domains "
            "are alike."
        )
        rows = np.argsort(compared["p_value"], kind="stable")[: MAX_ESTIMATES // 2]
        shown = plain_table(taken(compared, rows), "column", "level", "domain", "n", *_ESTIMATE)
        yield Section("How the domains compare", text + _more(compared, len(rows)), shown)
    yield from _of_labels(study, tables)


def _mean_curves(study: Study) -> Iterator[Section]:
    model = study.model
    known = model.mixture.uncertainty is not None and model.mixture.experts.describe().noise is not None
    if known and not model.roles.order and study.traces is not None and study.inputs():
        text = (
            "A line is what the model expects of its domain's rows, on average over all groups, with a 95% "
            "confidence band. The points are the observed means. Each row counts by its probability of the "
            "domain."
        )
        names = enumerate(model.roles.target[: plot.MAX_TARGETS])
        figures = tuple(
            (f"The mean of {name}", partial(trajectories.means, study=study, target=t)) for t, name in names
        )
        yield Section("Each domain's mean curve", text, figures=figures)


def _estimates(study: Study) -> Iterator[Section]:
    model = study.model
    if model.mixture.uncertainty is None:
        return
    if model.options.expert == "linear":
        table = coefficients(model)
        table = taken(table, table["part"] != "gate")
        names = ["part", "domain", *["target"] * (len(set(table["target"]) - {None}) > 1), "term", *_ESTIMATE]
        scales = set(table["scale"][table["part"] == "expert"]) - {"identity"}
        text = "With 95% intervals." + "".join(f" The lines are on the {scale} scale." for scale in scales)
        shown = plain_table(taken(table, slice(MAX_ESTIMATES)), *names)
        yield Section("Coefficients", text + _more(table, MAX_ESTIMATES), shown)
    if model.mixture.gate.basis.size > 1 and model.n_domains > 1 and (gate := gate_lines(model)):
        gate = taken(gate, gate["term"] != "gate: intercept")
        with np.errstate(over="ignore"):
            ratios = {"odds ratio": gate["estimate"], "lower": gate["lower"], "upper": gate["upper"]}
            ratios = {name: np.exp(values) for name, values in ratios.items()}
        gate |= ratios | {"term": np.array([term.removeprefix("gate: ") for term in gate["term"]], object)}
        text = "By what factor one more unit of a column multiplies the odds of a domain against domain 0."
        yield Section(
            "What predicts the domain", text, plain_table(gate, "domain", "term", *ratios, "p_value")
        )


def _of_labels(study: Study, tables: Mapping[str, Columns]) -> Iterator[Section]:
    if table := tables.get("raters"):
        worst = taken(table, np.lexsort((-table["error_rate"], ~table["spammer"]))[:MAX_ROWS])
        text = (
            "A leaning is how much readier a rater is with a label than the average rater, in log odds. The "
            "error rate is against the consensus of the rater's own domain. A spammer's labels are all but "
            f"random: there are {table['spammer'].sum():,} among {n_rows(table):,} raters. The least "
            "careful are listed."
        )
        shown = plain_table(
            worst, "group", "domain", "n_labels", "leaning", "leans_to", "error_rate", "spammer"
        )
        yield Section(
            "Raters", text, shown, (("Each rater", partial(raters.raters, table=table, study=study)),)
        )
    if table := tables.get("consensus"):
        table = taken(table, table["n_labels"] > 0)
        doubted = taken(table, np.argsort(table["probability"], kind="stable")[:MAX_ROWS])
        text = (
            "Each item gets a label in each domain, from its votes and its inputs. These are the least sure."
        )
        yield Section(
            "Consensus", text, listed_rows(study, doubted, "domain", "label", "probability", "n_labels")
        )
    if table := tables.get("questions"):
        text = "A newcomer's labels for these would best tell their domain. Each domain's own label is shown."
        names = [name for name in table if name.startswith("expected")]
        yield Section("What to ask a new rater", text, listed_rows(study, taken(table, slice(5)), *names))


def _more(table: Columns, shown: int) -> str:
    return f" The first {shown} of {n_rows(table):,} rows are shown." * (n_rows(table) > shown)
