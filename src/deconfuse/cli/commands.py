"""The commands and their options. Each imports its work only when run, so that --help is quick."""

import codecs
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from deconfuse import __version__
from deconfuse.cli.terminal import printable, say
from deconfuse.core.errors import InputError
from deconfuse.model.options import CHOICES, Options
from deconfuse.training import OPTIMIZERS, PUBLISHED, Training

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

DATA = click.Path(exists=True, allow_dash=True, path_type=Path)
MODEL = click.Path(exists=True, path_type=Path)
INTERRUPTED = 130  # the status that shells give a command stopped by Ctrl-C
TOO_MANY_UNFITTED = 3  # 1 and 2 are failures of the system and of the input

_OPTIONS = frozenset(Options.__dataclass_fields__)


class Refusal(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = shlex.join(["deconfuse", *args])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise Refusal(printable(str(error))) from None
        except KeyboardInterrupt:
            say("Interrupted. No file was written.", err=True)
            ctx.exit(INTERRUPTED)
        except BrokenPipeError:  # as after `| head`; click leaves quietly
            raise
        except OSError as error:
            raise click.ClickException(printable(str(error))) from None


def _n_domains(text: str) -> str | int | range:
    if match := re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip()):
        return range(int(match[1]), int(match[2]) + 1) if match[2] else int(match[1])
    if text != "auto":
        raise ValueError(f"{text!r} is not auto, a number such as 3, or a range such as 1-5.")
    return text


def _bounds(text: str) -> str | tuple[float | None, ...] | None:
    if text.lower() in ("auto", "none"):
        return "auto" if text.lower() == "auto" else None
    try:
        low, high = (None if end.strip().lower() in ("", "none") else float(end) for end in text.split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not auto, none, or a floor and a cap such as 0,100 or 0,") from None
    return low, high


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise ValueError(f"{text!r} is not one character, 'tab' or 'space'.")
    return text


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"{text!r} is not an encoding, such as utf-8, cp1251 or shift_jis.") from None


def _widths(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise ValueError(f"{text!r} is not a list of widths, such as 64,64.")
    return tuple(map(int, text.split(",")))


def _choice(name: str, help: str) -> Decorator:
    choices = click.Choice([choice or "none" for choice in CHOICES[name]], case_sensitive=False)
    return click.option(
        f"--{name.replace('_', '-')}",
        type=choices,
        default=getattr(Options, name),
        callback=lambda ctx, param, value: None if value == "none" else value,
        help=help,
    )


def _choice_or_columns(name: str, help: str) -> Decorator:
    choices = {choice or "none": choice for choice in CHOICES[name]}
    return click.option(
        f"--{name.replace('_', '-')}",
        metavar="|".join([*choices, "A,B"]),
        default=getattr(Options, name),
        callback=lambda ctx, param, value: choices.get(value.lower(), (value,)),
        help=help,
    )


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier output.")
_device = click.option(
    "--device", default=Options.device, metavar="auto|cpu|cuda|mps", help="Where networks and backbones run."
)
_scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Work on a Dask cluster, whose workers can read DATA."
)
_wide = click.option(
    "--wide",
    is_flag=False,
    flag_value="",
    metavar="[STEM|A,B]",
    help="The file has a column for each visit: their common stem, or their names.",
)
_training = _together(
    click.option(
        "--published", type=click.Choice(list(PUBLISHED)), help="Networks: OSL's settings for these."
    ),
    click.option("--episodes-per-step", type=int, help="Networks: 1 is the published algorithm."),
    click.option("--anneal", type=float, help="Networks: the share of steps with soft assignment."),
    click.option("--optimizer", type=click.Choice(OPTIMIZERS), help="Networks: the optimiser."),
    click.option("--learning-rate", type=float, help="Networks: the step size."),
    click.option("--hidden", type=_widths, metavar="N,N", help="Networks: the widths of the hidden layers."),
)
_reading = _together(
    click.option("--encoding", type=_encoding, metavar="NAME", help="The file's encoding, such as cp1251."),
    click.option("--separator", type=_separator, metavar="CHAR", help="What lies between cells."),
    click.option("--header-row", type=click.IntRange(0), metavar="N", help="The row of names; 0 for none."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, as in 1,234."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="The order in 01/02/2024."),
)
_applying = _together(
    click.argument("model", type=MODEL),
    click.argument("data", type=DATA),
    click.option("--group", metavar="COL", help="The column of groups, if not the one used in the fit."),
    click.option(
        "--out",
        type=click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path),
        default="-",
        help="A .csv, .tsv, .jsonl, .json, .parquet or .xlsx file; - is CSV on standard output.",
    ),
    _wide,
    _overwrite,
    _device,
    _scheduler,
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Find the hidden functions in mixed data.

    DATA is CSV, TSV, JSON Lines, Parquet or xlsx, gzipped or not; - is standard input. It may also be a
    folder of Parquet or CSV files, or of images with a subfolder for each label. Large tables are streamed.
    """


@main.command()
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The picture: PNG, SVG or PDF.  [default: deconfuse-demo.png, or the next free name]",
)
@_overwrite
def demo(out: Path | None, overwrite: bool) -> None:
    """Recover three mixed curves, and draw them."""
    from deconfuse.cli.demo import run_demo

    run_demo(out, overwrite)


@main.command()
@click.argument("data", type=DATA)
@click.option("--target", metavar="COL", multiple=True, help="What to predict; A,B for two.")
@click.option("--group", metavar="COL", help="Rows with the same value here share a domain.")
@click.option("--features", metavar="A,B", multiple=True, help="The inputs.  [default: all that can serve]")
@click.option("--ignore", metavar="A,B", multiple=True, help="Columns to leave out.")
@click.option("--sample-weight", "--weight", "weight", metavar="COL", help="Weight 3 counts as three rows.")
@click.option("--known-domains", "known", metavar="COL", help="Domains from 0; empty or -1 where unknown.")
@click.option("--offset", metavar="COL", help="Added to the linear predictor: the log of an exposure.")
@click.option("--trials", metavar="COL", help="A binomial's trials. Without it, the target is 0 or 1.")
@click.option("--item", metavar="COL", help="What several rows label, or are the options of.")
@click.option("--order", metavar="COL", help="The time along which domains persist.")
@click.option("--censored", metavar="COL", help="1 where the true target is higher, -1 where it is lower.")
@click.option("--group-weight", metavar="COL", help="Each group's weight, as in a survey.")
@click.option(
    "--bounds", type=_bounds, default="auto", metavar="auto|none|LO,HI", help="A floor and a cap: 0, or ,100."
)
@_wide
@click.option("--n-domains", type=_n_domains, default="auto", metavar="auto|N|LO-HI", help="How many.")
@_choice("criterion", "What chooses the number of domains.")
@_choice("kind", "With auto, text is classified and numbers are regressed. ranking is for choices.")
@_choice("solver", "osl and csl are the published methods, and need --n-domains N.")
@_choice("expert", "The model of one domain.")
@_choice("family", "The noise around a domain.")
@_choice("noise", "Whether all domains must have the same noise.")
@_choice("covariance", "Of the random effects: one for all domains, or one for each.")
@_choice_or_columns("gate", "Whether the shares may depend on the inputs, or on which.")
@click.option("--gate-only", metavar="A,B", multiple=True, help="Columns that the gate reads, and no expert.")
@click.option("--shared", metavar="A,B", multiple=True, help="Columns with one effect in all domains.")
@_choice_or_columns("random_effects", "Whether groups may vary around their domain, or in which slopes.")
@click.option("--init", type=MODEL, metavar="MODEL", help="Refit this model, and keep its numbering.")
@click.option("--freeze-experts", is_flag=True, help="With --init and --gate A,B: fit only the gate.")
@click.option("--bootstrap", type=click.IntRange(2), metavar="N", help="Refit on N resamples of the groups.")
@click.option(
    "--backbone", metavar="NAME", help="Embeds images or text: a Hugging Face name, a folder or auto."
)
@_device
@_scheduler
@_training
@click.option("--n-init", type=int, help="The number of starts.  [default: the solver's]")
@click.option("--max-iter", type=int, help="The limit on iterations, or the epochs.  [default: the solver's]")
@click.option("--tol", type=float, help="The gain at which to stop.  [default: the solver's]")
@click.option(
    "--seed", "--random-state", "random_state", default=Options.random_state, help="For the starts."
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="For the results."
)
@click.option(
    "--format", type=click.Choice(["csv", "parquet"]), default="csv", help="Of the tables in --out."
)
@click.option("--criteria", is_flag=True, help="Print the table of the numbers of domains that were tried.")
@click.option("--report/--no-report", default=True, help="Whether to draw report.html.")
@_overwrite
@_reading
def fit(data: Path, published: str | None, **given: Any) -> None:
    """Find the domains in a table, and save the model, each row's domain and a report."""
    from deconfuse.cli.fitting import Destination, run_fit
    from deconfuse.cli.plans import Afresh, FromModel
    from deconfuse.cli.selection import Request
    from deconfuse.tables.reading import ReadOptions

    changes = {name: given[name] for name in Training.__dataclass_fields__ if given.get(name) is not None}
    if published or changes:
        given["training"] = replace(PUBLISHED[published] if published else Training(), **changes)
    ctx = click.get_current_context()
    to = _take(Destination, given | {"command": ctx.meta["command"]})
    request, options = _take(Request, given), {name: given[name] for name in _OPTIONS & given.keys()}
    plan: Afresh | FromModel
    if given["init"] is not None:
        typed = {name for name in given if ctx.get_parameter_source(name) != ParameterSource.DEFAULT}
        asked = {name: options[name] for name in typed & options.keys()}
        plan = FromModel.of(given["init"], request, asked, given["freeze_experts"])
    elif given["freeze_experts"]:
        raise InputError("--freeze-experts needs the model whose experts they are. Give --init MODEL.")
    elif not request.target and given["wide"] is None and (request.kind != "ranking" or request.item):
        raise click.UsageError("Missing option '--target'.")
    else:
        plan = Afresh(request, Options(**options))
    if not run_fit(data, _take(ReadOptions, given), plan, to, given["scheduler"]):
        ctx.exit(INTERRUPTED)


@main.command()
@click.argument("data", type=DATA)
@click.option("--group", metavar="COL", help="Rows with the same value here share a domain.")
@click.option("--ignore", metavar="A,B", multiple=True, help="Columns that may only explain a finding.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="Processes.  [default: one for each core]")
@click.option(
    "--seed", "random_state", type=click.IntRange(0), default=0, help="For the sample and the starts."
)
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), required=True, help="For the results."
)
@_overwrite
@_reading
def scan(**given: Any) -> None:
    """Try each column as the target, and list those that follow several functions."""
    from deconfuse.cli.scanning import Request, run_scan
    from deconfuse.tables.reading import ReadOptions

    run_scan(_take(Request, given), _take(ReadOptions, given))


@main.command()
@_applying
@click.option("--summary", is_flag=True, help="Print the shares beside the fit's. The rows go only to --out.")
@click.option(
    "--max-unfitted",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help=f"Exit {TOO_MANY_UNFITTED} if more than this share of the rows fit no domain.",
)
@_reading
def assign(summary: bool, max_unfitted: float | None, **given: Any) -> None:
    """Find the domain of rows that have a target.

    MODEL is a model file, or the folder that fit wrote.
    """
    from deconfuse.cli.applying import Job, run_assign
    from deconfuse.tables.reading import ReadOptions

    if not run_assign(_take(Job, given), _take(ReadOptions, given), summary, max_unfitted):
        click.get_current_context().exit(TOO_MANY_UNFITTED)


@main.command()
@_applying
@click.option("--domain", type=int, metavar="K", help="This domain's answer, in place of the likeliest's.")
@click.option("--all", "every", is_flag=True, help="Every domain's answer and probability.")
@click.option("--context", type=DATA, help="Rows with targets, which tell each group's domain.")
@click.option(
    "--interval", type=float, metavar="LEVEL", help="Add bounds with this probability, such as 0.95."
)
@_reading
def predict(
    domain: int | None, every: bool, context: Path | None, interval: float | None, **given: Any
) -> None:
    """Predict the target of new rows.

    MODEL is a model file, or the folder that fit wrote. Rows that have a target are context for the rest of
    their group.
    """
    if (domain is not None) + every + (context is not None) > 1:
        raise InputError("Give only one of --domain, --all and --context.")
    from deconfuse.cli.applying import Job, run_predict
    from deconfuse.tables.reading import ReadOptions

    run_predict(_take(Job, given), _take(ReadOptions, given), domain, every, context, interval)


def _take(kind: Any, given: dict[str, Any]) -> Any:
    """Build a dataclass from the options that bear the names of its fields."""
    return kind(**{name: given[name] for name in kind.__dataclass_fields__ if name in given})
