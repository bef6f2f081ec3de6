"""A scan's findings as a table, in words, and as a page of small pictures."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from deconfuse import __version__
from deconfuse.analysis.scanning.findings import Finding
from deconfuse.analysis.scanning.scan import Scan
from deconfuse.report import plot
from deconfuse.report.render import SMALL, picture, template
from deconfuse.report.study import Study
from deconfuse.tables.columns import Columns, counted, n_rows

MAX_PICTURES = 12  # each takes a quarter of a second
BINS = 40


def findings_table(scan: Scan, data: list[str]) -> Columns:
    """`data` are the file and the options to read it, as words of a command."""
    own = scan.findings
    numbers = {
        "n_domains": np.array([f.model.n_domains for f in own], int),
        "confidence": np.array([round(f.confidence, 3) for f in own], float),
        "gain": np.array([round(f.gain, 3) for f in own], float),
    }
    words = {
        "features": [",".join(f.lead.inputs) for f in own],
        "same_split": [",".join(f.alike) for f in own],
        "explained_by": [f.explanation.column if f.explanation else "" for f in own],
        "command": [fit_command(scan, f, data) for f in own],
    }
    target = {"target": np.array([f.target for f in own], object)}
    return target | numbers | {name: np.array(cells, object) for name, cells in words.items()}


def fit_command(scan: Scan, finding: Finding, data: list[str]) -> str:
    roles, seed = finding.model.roles, finding.model.options.random_state
    others = [name for name in {**scan.sample, **scan.left_out} if name not in (*roles.target, roles.group)]
    option, names = ("--features", roles.features) if roles.features else ("--ignore", others)
    words = ["deconfuse", "fit", *data, *_listed("--target", roles.target), *_listed(option, names)]
    words += ["--group", roles.group] if roles.group else []
    words += ["--seed", str(seed)] * bool(seed)
    place = sum(other.target == finding.target for other in scan.findings[: scan.findings.index(finding)])
    folder = re.sub(r"\W+", "-", finding.target.lower()).strip("-")[:40]
    return shlex.join([*words, "--out", f"run-{folder}" + f"-{place + 1}" * bool(place)])


def _listed(option: str, names: Sequence[str]) -> list[str]:
    """A name that holds a comma needs the option to itself."""
    lists = names if any("," in name for name in names) else [",".join(names)] * bool(names)
    return [word for own in lists for word in (option, own)]


def headline(scan: Scan) -> str:
    tried = f"{counted(len(scan.tried), 'column')} tried"
    if not scan.findings:
        return f"Nothing hidden was found: none of the {tried} follows several functions."
    explained = sum(finding.explanation is not None for finding in scan.findings)
    found = f"{counted(len(scan.findings), 'finding')} among the {tried}."
    if not explained:
        return found
    return f"{found} A recorded column already explains {'it' if len(scan.findings) == 1 else explained}."


def in_words(finding: Finding) -> str:
    inputs, model = ", ".join(finding.lead.inputs), finding.model
    what = f"follows {model.n_domains} functions of {inputs}"
    if finding.lead.other_targets or not inputs:
        what = f"falls into {model.n_domains} clusters" + f" once {inputs} is allowed for" * bool(inputs)
    shares = ", ".join(f"{share:.0%}" for share in model.diagnostics.shares)
    sentences = [f"{finding.target} {what}, with shares of {shares} (confidence {finding.confidence:.0%})."]
    if beside := finding.lead.other_targets:
        sentences.append(f"It is fitted together with {', '.join(beside)}.")
    if alike := [name for name in finding.alike if name not in beside]:
        sentences.append(f"The rows split alike for {', '.join(alike)}.")
    if finding.explanation:
        sentences.append(f"This is already recorded: {finding.explanation}")
    return " ".join(sentences)


def untried(scan: Scan) -> list[str]:
    reasons = dict.fromkeys(scan.left_out.values())
    names = (", ".join(name for name, own in scan.left_out.items() if own == why) for why in reasons)
    return [f"Not tried as targets ({why}): {own}" for why, own in zip(reasons, names, strict=True)]


def render_scan(scan: Scan, data: list[str]) -> bytes:
    cards = [
        (
            finding.target,
            in_words(finding),
            fit_command(scan, finding, data),
            i < MAX_PICTURES and _picture(scan, finding),
        )
        for i, finding in enumerate(scan.findings)
    ]
    size = n_rows(scan.sample)
    page = template("scan.html").render(
        headline=headline(scan),
        cards=cards,
        sample=size < scan.n_rows and size,
        tried=scan.tried,
        untried=untried(scan),
        version=__version__,
    )
    return page.encode(errors="backslashreplace")


def _picture(scan: Scan, finding: Finding) -> str:
    study = Study(finding.model, scan.sample, finding.found)
    if finding.model.classes is not None:
        return picture(plot.labels, study, size=SMALL)
    if finding.lead.other_targets or not finding.lead.inputs:
        return picture(_clusters, study, finding, size=SMALL)
    return picture(plot.domains, study, plot.main_axis(study), size=SMALL)


def _clusters(ax: Axes, study: Study, finding: Finding) -> None:
    """The two targets that part the domains best, or a histogram of a lone one."""
    sample, names = study.sample, [finding.target, *finding.lead.other_targets[:1]]
    x, *y = (sample.y[:, study.model.roles.target.index(name)] for name in names)
    for k in np.flatnonzero(study.counts):
        own, style = sample.domain == k, dict[str, Any](color=plot.COLOURS[k], label=f"domain {k}", alpha=0.6)
        if y:
            ax.scatter(x[own], y[0][own], s=12, linewidths=0, rasterized=True, **style)
        else:
            ax.hist(x[own], np.histogram_bin_edges(x[~sample.stray], BINS).tolist(), **style)
    plot.finish(ax, *[*names, "rows"][:2])
