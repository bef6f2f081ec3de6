"""`deconfuse demo`: three mixed curves, before and after."""

from itertools import count
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from deconfuse.cli.output import check_output
from deconfuse.cli.terminal import progress_bar, say
from deconfuse.datasets import CURVES, three_curves
from deconfuse.errors import InputError
from deconfuse.files import whole_file
from deconfuse.model import Fit, Model, Options, Roles, fit

FORMATS = (".png", ".svg", ".pdf")
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
)  # Okabe and Ito's, safe for colour-blindness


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
    blend = fit(columns, Roles(("y",), ("x",)), Options(n_domains=1, family="gaussian")).model
    grid = np.linspace(x.min(), x.max(), 400)
    error = max(((_curves(found.model, grid) - true(grid)) ** 2).mean(axis=1).min() for true in CURVES)
    with whole_file(out) as staged:
        _picture(x[:, 0], y, grid, found, blend).savefig(staged, dpi=150)
    say(f"{found.model.summary()}\n")
    say(f"There were {len(CURVES)} curves. The worst is recovered with a mean squared error of {error:.1e}.")
    say(f"Wrote the picture to {out}")


def _curves(model: Model, grid: np.ndarray) -> np.ndarray:
    return model.predict_all({"x": grid})[0][:, :, 0].T


def _picture(x: np.ndarray, y: np.ndarray, grid: np.ndarray, found: Fit, blend: Model) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    before, after = figure.subplots(1, 2, sharey=True)
    before.scatter(x, y, s=16, color="0.6", alpha=0.6, linewidths=0, label="the data")
    before.plot(grid, _curves(blend, grid)[0], color="0.1", label="one model")
    before.set_title("One model learns the average, right for none", loc="left")
    before.set_ylabel("y")
    for k, curve in enumerate(_curves(found.model, grid)):
        rows, colour = found.assignment.domain == k, COLOURS[k % len(COLOURS)]
        after.scatter(x[rows], y[rows], s=22, color=colour, alpha=0.45, linewidths=0)
        after.plot(grid, curve, color=colour, linewidth=1.3, label=f"domain {k}: {rows.mean():.0%}")
    after.set_title(f"deconfuse finds {found.model.n_domains} functions", loc="left")
    for axes in (before, after):
        axes.set_xlabel("x")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
    return figure
