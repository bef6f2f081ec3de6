"""The columns of the tables. All are taken on the test rows."""

from dataclasses import replace

import numpy as np

from deconfuse import metrics
from deconfuse.core.rows import Floats
from deconfuse.experiments.description import Measure, Run

RECOVERED = 0.02  # the worst curve's mean squared error


def model_error(run: Run) -> Floats:
    """For labels, in percent on all test rows. A ranking is right if the label is anywhere in its answers."""
    test, answers = run.split.test, run.arrays["answers"]
    if not run.split.classes:
        return metrics.model_error(test.domains, test.y, answers)
    return 100 - (_listed(run).mean(axis=0) * 100 if "scores" in run.arrays else _mapping_accuracy(run))


def _listed(run: Run) -> np.ndarray:
    """(rows, domains) whether each true label is among the answers."""
    return (np.asarray(run.split.test.truths)[:, :, None] == run.arrays["answers"][:, None]).any(axis=2)


def _subjective_error(run: Run) -> Floats | None:
    split, arrays = run.split, run.arrays
    if "scores" in arrays:
        classes = np.arange(len(split.classes))
        return 100 * (1 - metrics.coverage(split.test.domains, arrays["scores"], classes, split.label_sets))
    return 100 * metrics.subjective_error(split.test.domains, arrays["assigned"]) if _assigns(run) else None


def _assignment_accuracy(run: Run) -> Floats | None:
    domains = run.split.test.domains
    return 100 * metrics.assignment_accuracy(domains, run.arrays["assigned"]) if _assigns(run) else None


def _mapping_accuracy(run: Run) -> Floats:
    loss = "zero_one" if run.split.classes else None
    return 100 * metrics.mapping_accuracy(np.asarray(run.split.test.truths), run.arrays["answers"], loss)


def _assigns(run: Run) -> bool:
    return "assigned" in run.arrays


def _distances(run: Run) -> Floats:
    """From the mean of the curves, by their shares of the rows, and from the nearest curve."""
    shares = np.bincount(run.split.train.domains) / len(run.split.train.domains)
    from_mean = np.mean((run.arrays["answers"][:, 0] - np.asarray(run.split.test.truths) @ shares) ** 2)
    return np.array([from_mean, model_error(run).min()])


def _root_error(run: Run) -> Floats:
    errors = np.sqrt(model_error(run) / run.split.test.y[0].size)
    return np.append(errors, errors.mean())


MODEL_ERROR = Measure("ModErr %", model_error)
# A seed finds the tasks or does not, which a mean hides.
WORST_ERROR = Measure("worst error %, by seed", lambda run: model_error(run).max(), ".1f", np.stack)
SUBJECTIVE_ERROR = Measure("SubErr %", _subjective_error)
# A seed that tangles the curves is a thousand times worse than one that does not, and would own a mean.
SQUARED_ERROR = Measure("squared error, median", model_error, ".4f", np.median)
SHARE_RECOVERED = Measure("seeds recovered %", lambda run: 100 * (model_error(run).max() < RECOVERED), ".0f")
DISTANCES = Measure("squared distance from the mean and from the nearest curve", _distances, ".3f")
ROOT_ERROR = Measure("RMSE, and its mean", _root_error, ".1f")
ASSIGNMENT_ACCURACY = Measure("assignment accuracy %", _assignment_accuracy, ".1f")
MAPPING_ACCURACY = Measure("mapping accuracy %", _mapping_accuracy, ".1f")
MEDIAN_MAPPING_ACCURACY = replace(MAPPING_ACCURACY, name="mapping accuracy %, median", over_seeds=np.median)
LABELS_LISTED = Measure("multi-label: true labels listed %", lambda run: 100 * _listed(run).mean(), ".1f")
DOMAINS_USED = Measure("K used", lambda run: np.sum(run.arrays["live"]) if _assigns(run) else None, ".3g")
SECONDS = Measure("CPU s", lambda run: run.seconds, ".1f")
MILLISECONDS = Measure("ms an answer", lambda run: 1e3 * run.answer_seconds / len(run.split.test.y), ".3f")
