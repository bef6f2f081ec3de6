"""`deconfuse reproduce`: an experiment of either paper, as a table and figures."""

from pathlib import Path
from typing import Any

import click

from deconfuse.cli.commands import INTERRUPTED
from deconfuse.cli.terminal import printable, say
from deconfuse.experiments import NAMES, describe

DPI = 110  # a row of three panels is then about as wide as a page of the docs


@click.command()
@click.argument("name", type=click.Choice(NAMES), metavar="EXPERIMENT")
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with the data anywhere under it.  [default: download them to the cache]",
)
@click.option("--quick", is_flag=True, help="Few rows and steps, to see that it runs.")
@click.option("--seeds", type=click.IntRange(1), metavar="N", help="How many.  [default: the experiment's]")
@click.option("--only", multiple=True, metavar="METHOD", help="Just this row of the table; may be repeated.")
@click.option("--backbone", default="auto", metavar="NAME", help="Embeds Fashion Product and CIFAR-100.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    help="For the table, the figures and the finished runs, from which a stopped experiment goes on.",
)
def reproduce(out: Path, **given: Any) -> None:
    """Rerun an experiment of the OSL or the CSL paper, and judge its claims."""
    try:
        _run(out=out, **given)
    except KeyboardInterrupt:
        _notify(f"Interrupted. Finished runs are kept in {out}: the same command goes on from there.")
        click.get_current_context().exit(INTERRUPTED)


reproduce.epilog = "\b\nEXPERIMENT is one of:\n" + "\n".join(f"  {name}" for name in NAMES)


def _run(
    name: str, data: Path | None, quick: bool, seeds: int | None, only: list[str], backbone: str, out: Path
) -> None:
    from matplotlib import style

    from deconfuse.cli.output import check_output
    from deconfuse.core.files import whole_file
    from deconfuse.experiments.description import Setup
    from deconfuse.experiments.runs import run_all
    from deconfuse.experiments.tables import page

    stem = name + "-quick" * quick + "-only" * bool(only)
    check_output(out / f"{stem}.md", [], overwrite=True)
    experiment = describe(name, Setup(data, quick, backbone, _notify))
    experiment = experiment.only(only) if only else experiment
    results = run_all(experiment, seeds or (1 if quick else experiment.seeds), out / "runs", _notify)
    say(text := page(experiment, results, quick))
    with whole_file(out / f"{stem}.md") as staged:
        staged.write_text(text, "utf-8")
    _notify(f"Wrote {out / stem}.md")
    for title, draw in experiment.figures.items():
        with whole_file(path := out / f"{stem}-{title}.png") as staged, style.context("default"):
            draw(results).savefig(staged, dpi=DPI)
        _notify(f"Wrote {path}")


def _notify(notice: str) -> None:
    click.echo(printable(notice), err=True)
