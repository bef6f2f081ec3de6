"""The page: one HTML file with its pictures inside, and no script."""

import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib import style

from deconfuse import __version__
from deconfuse.analysis.explain import Explanation
from deconfuse.analysis.tastes import part_worths
from deconfuse.experts.mixture import Solution
from deconfuse.model.fitting import conclude
from deconfuse.report import plot, tastes
from deconfuse.report.curves import BAND
from deconfuse.report.sections import sections
from deconfuse.report.study import SURE, Study
from deconfuse.report.summary import summarise
from deconfuse.report.tables import MAX_ROWS, data_url, examples, row_table, value_text
from deconfuse.report.timeline import WIDE, timeline
from deconfuse.tables.columns import Columns

MAX_INPUTS = 4  # drawn beyond the first
MAX_EXPLANATIONS = 6
SMALL = (5.0, 2.9)  # inches
DOTS_PER_INCH = 130  # of the points alone: the rest is vectors

# Text stays text, so the browser's fonts cover every script. The salt makes equal fits give equal pages.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "deconfuse"}


def render(
    study: Study, explanations: list[Explanation], command: str | None, tables: Mapping[str, Columns]
) -> bytes:
    model, found, summary = study.model, study.found, replace(summarise(study.model), advice="")
    tried, best = model.diagnostics.selection, next((e for e in explanations if e.telling), None)
    misfits, unsure = study.worst(MAX_ROWS), study.least_sure(MAX_ROWS)
    of_kind = {"regression": _regression, "classification": _classification, "ranking": _ranking}
    page = template("page.html").render(
        summary=summary,
        domain_table=summary.domain_table(),
        colours=plot.COLOURS,
        kind=model.kind,
        shown=of_kind[model.kind](study),
        timeline=model.roles.order in study.columns and picture(timeline, study, size=WIDE),
        explanations=explanations[:MAX_EXPLANATIONS],
        best=best,
        best_plot=best and picture(plot.explanation, best, size=SMALL),
        selection_table=len(tried) > 1 and summary.selection_table(),
        selection_plot=len(tried) > 1 and picture(plot.selection, model, size=SMALL),
        sections=[
            (part, [(picture(draw), text) for text, draw in part.figures]) for part in sections(study, tables)
        ],
        runner_up=model.kind == "regression" and model.runner_up and _runner_up(study),
        sure=SURE,
        n_rows=int(study.counts.sum()),
        sampled=study.places is not None,
        n_drawn=len(study.sample.rows),
        n_unsure=int(study.unsure.sum()),
        certainty_plot=len(unsure) > 0 and picture(plot.certainty, study, size=SMALL),
        unsure=row_table(study, unsure, "probability", [f"{p:.0%}" for p in study.certainty[unsure]]),
        n_misfits=int(found.fits_no_domain.sum()),
        misfits=row_table(study, misfits, "score", [f"{s:.1f}" for s in found.outlier_score[misfits]]),
        notices=[str(notice) for notice in found.notices],
        command=command,
        options={k: v for k, v in model.options.state().items() if v not in (None, ())},
        version=__version__,
    )
    return page.encode(errors="backslashreplace")


def _regression(study: Study) -> dict[str, Any]:
    pairs, inputs = [], study.inputs()
    for target in range(min(len(study.model.roles.target), plot.MAX_TARGETS)):
        axis = plot.main_axis(study, target=target)
        before = study.model.n_domains > 1 and picture(plot.one_model, study, axis, target)
        pairs.append((before, picture(plot.domains, study, axis, target)))
    others = inputs[1 : 1 + MAX_INPUTS]
    return {
        "pairs": pairs,
        "band": BAND,
        "n_inputs": len(study.model.expert_inputs),
        "groups": study.traces is not None and bool(inputs) and picture(plot.groups, study),
        "inputs": [(axis.name, picture(plot.domains, study, axis, 0, False, size=SMALL)) for axis in others],
        "n_not_drawn": max(len(inputs) - 1 - MAX_INPUTS, 0),
    }


def _classification(study: Study) -> dict[str, Any]:
    return {"tasks": examples(study), "labels_plot": picture(plot.labels, study)}


def _ranking(study: Study) -> dict[str, Any]:
    worths = part_worths(study.model)[: tastes.MAX_PANELS]
    panels = [(own.name, picture(tastes.worths, own, size=SMALL)) for own in worths]
    return {"panels": panels, "disputed": study.model.n_domains > 1 and tastes.disputed(study)}


def _runner_up(study: Study) -> str:
    """The picture of the other plausible fit, along the same input as the chosen one."""
    model, name = study.model, plot.main_axis(study).name
    assert model.runner_up is not None
    parts = model.roles, model.options, model.encoder, None, Solution(model.runner_up, True, 0)
    other, found = conclude(*parts, *model.read(study.columns))
    rival = Study(other, study.columns, found, study.places)
    return picture(plot.domains, rival, rival.sample.axes.get(name) or plot.main_axis(rival))


def template(name: str) -> Template:
    pages = Environment(
        loader=PackageLoader("deconfuse.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"value": value_text, "count": "{:,}".format, "percent": "{:.1%}".format}
    return pages.get_template(name)


def picture(draw: Callable[..., None], *given: Any, size: tuple[float, float] = plot.PANEL) -> str:
    # The user's own style may need LaTeX, hide the text, or put the points in files beside the page.
    with style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing|Matplotlib currently does not support")
        draw(ax := plot.new_axes(size), *given)
        figure: Any = ax.figure
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None})
    return data_url("image/svg+xml", svg.getvalue())
