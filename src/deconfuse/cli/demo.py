"""`deconfuse demo`: three mixed curves, before and after."""

from itertools import count
from pathlib import Path

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from deconfuse.analysis.fitting import fit
from deconfuse.cli.output import check_output
from deconfuse.cli.terminal import progress_bar, say
from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file
from deconfuse.datasets import CURVES, three_curves
from deconfuse.model.options import Options
from deconfuse.report import plot
from deconfuse.report.study import Study
from deconfuse.report.summary import summarise
from deconfuse.tables.roles import Roles

FORMATS = (".png", ".svg", ".pdf")


def run_demo(out: Path | None, overwrite: bool) -> None:
    if out is None:
        names = (Path(f"deconfuse-demo{f'-{n}' if n > 1 else ''}.png") for n in count(1))
        out = next(name for name in names if overwrite or not name.exists())
    if out.suffix.lower() not in FORMATS:
        raise InputError(f"Cannot draw {out}. Give --out a name that ends in one of {', '.join(FORMATS)}.")
    check_output(out, [], overwrite)

    x, y, groups, _ = three_curves()
    say(f"{len(y)} points come in pairs, each pair from one of several curves. Nobody says how many.\n")
    columns = {"x": x[:, 0], "y": y, "pair": groups}
    with progress_bar() as progress:
        found = fit(columns, Roles(("y",), ("x",), "pair"), Options(), progress)
    grid = np.linspace(x.min(), x.max(), 400)
    curves = found.model.predict_all({"x": grid})[0][:, :, 0].T
    error = max(((curves - true(grid)) ** 2).mean(axis=1).min() for true in CURVES)
    with whole_file(out) as staged, style.context("default"):  # the user's own may need LaTeX
        _picture(Study(found.model, columns, found.assignment)).savefig(staged, dpi=150)
    say(f"{summarise(found.model)}\n")
    say(f"There were {len(CURVES)} curves. The worst is recovered with a mean squared error of {error:.1e}.")
    say(f"Wrote the picture to {out}")


def _picture(study: Study) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    before, after = figure.subplots(1, 2, sharey=True)
    plot.one_model(before, study, plot.main_axis(study))
    plot.domains(after, study, plot.main_axis(study))
    titles = (
        "One model learns the average, right for none",
        f"deconfuse finds {study.model.n_domains} functions",
    )
    for axes, title in zip((before, after), titles, strict=True):
        axes.set_title(title, loc="left", pad=24)
    return figure
