"""An experiment's results as Markdown that also reads well in a terminal."""

import numpy as np

from deconfuse.experiments.description import Experiment, Results
from deconfuse.tables.columns import counted


def page(experiment: Experiment, results: Results, quick: bool) -> str:
    runs = results[experiment.rows[0].label]
    split, n = runs[0].split, len(runs)
    facts = (
        f"{len(split.train.y):,} rows to train and {len(split.test.y):,} to test; {counted(n, 'seed')}. "
        f"Lists are in the order {', '.join(split.tasks)}."
    ) + " The paper's figures are in brackets." * bool(experiment.published)
    claims = []
    for text, measure, labels, test in experiment.claims:
        values = {label: measure(results[label]) for label in labels}
        verdict = "Holds" if np.all(test(*values.values())) else "Does not hold"
        cells = (f"{measure.text(row) or 'none'} for {label}" for label, row in values.items())
        claims.append(f"- **{verdict}:** {text} ({measure.name}: {'; '.join(cells)}).")
    if quick:
        claims = ["This is the quick size, which only shows that the experiment runs. No claim is judged."]
    blocks = [
        f"## {experiment.title}",
        facts,
        *experiment.notes,
        table(experiment, results),
        "\n".join(claims),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def table(experiment: Experiment, results: Results) -> str:
    lines = [["method", *(measure.name for measure in experiment.measures)]]
    for label, runs in results.items():
        diverged = sum(not run.arrays for run in runs)
        lines.append([f"{label} (diverged on {diverged})" if diverged else label])
        for measure in experiment.measures:
            papers = ", ".join(map("{:g}".format, experiment.published.get(measure.name, {}).get(label, ())))
            lines[-1].append(f"{measure.text(measure(runs))} {papers and f'[{papers}]'}".strip())
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
