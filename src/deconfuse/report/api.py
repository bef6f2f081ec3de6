"""The plots and the page as users call them, on an estimator and its rows."""

from typing import Any

from matplotlib.axes import Axes

from deconfuse.analysis.explain import Explanation, explain_others
from deconfuse.analysis.tables import further_tables
from deconfuse.core.errors import InputError
from deconfuse.core.files import whole_file
from deconfuse.model.arguments import Estimator, model_of, target_table
from deconfuse.model.storage import Location
from deconfuse.report import plot, tastes, trajectories
from deconfuse.report.render import render
from deconfuse.report.study import Study
from deconfuse.report.timeline import WIDE, timeline
from deconfuse.tables.columns import as_columns, require


def plot_domains(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    along: str | None = None,
    target: str | None = None,
    ax: Axes | None = None,
    **exposure: Any,
) -> Axes:
    """The data coloured by domain, with each curve and its band; for a classifier, each task's labels.

    Parameters
    ----------
    model : a fitted MixtureRegressor or MixtureClassifier
    X : (n, features)
    y : (n,) or (n, outputs)
    groups : (n,), optional
    along : str, optional
        A regressor's input for the horizontal axis. By default, the one along which the answers move most.
    target : str, optional
        Which of a regressor's targets to draw. By default, the first.
    ax : Axes, optional
        Where to draw, and what is returned. By default, the axes of a new figure.
    **exposure
        `offset` and `trials`, if the fit had them.
    """
    study, ax = _study(model, X, y, groups, **exposure), ax or plot.new_axes()
    if study.model.kind == "classification":
        plot.labels(ax, study)
    elif study.model.kind == "ranking":
        tastes.worths(ax, tastes.along(study.model, along))
    else:
        index = _target(study, along, target)
        plot.domains(ax, study, plot.main_axis(study, along, index), index)
    return ax


def plot_one_model(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    along: str | None = None,
    target: str | None = None,
    ax: Axes | None = None,
    **exposure: Any,
) -> Axes:
    """The data with the average of a regressor's domains, which is what one model would learn.

    Arguments are as in `plot_domains`.
    """
    study, ax = _study(model, X, y, groups, **exposure), ax or plot.new_axes()
    index = _target(study, along, target)
    plot.one_model(ax, study, plot.main_axis(study, along, index), index)
    return ax


def plot_groups(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    along: str | None = None,
    target: str | None = None,
    ax: Axes | None = None,
    **exposure: Any,
) -> Axes:
    """The trajectories of a few groups in each domain of a regressor. Arguments are as in `plot_domains`."""
    study, ax = _study(model, X, y, groups, **exposure), ax or plot.new_axes()
    plot.groups(ax, study, along, _target(study, along, target))
    return ax


def plot_means(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    along: str | None = None,
    target: str | None = None,
    ax: Axes | None = None,
    **exposure: Any,
) -> Axes:
    """Each domain's mean curve with a 95% confidence band, over the observed means.

    It needs linear or smooth experts. Arguments are as in `plot_domains`.
    """
    study, ax = _study(model, X, y, groups, **exposure), ax or plot.new_axes()
    index = _target(study, along, target)
    if study.model.mixture.uncertainty is None or not study.inputs(index):
        raise InputError("A mean curve needs an input that varies, and linear or smooth experts.")
    trajectories.means(ax, study, along, index)
    return ax


def plot_explanation(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    other_columns: Any,
    ax: Axes | None = None,
    **exposure: Any,
) -> Axes:
    """The domains' shares at each value of the column that predicts them best.

    `other_columns` is a table of shape (n, columns) to choose it from. The rest are as in `plot_domains`.
    """
    found, ax = _explained(_study(model, X, y, groups, **exposure), other_columns), ax or plot.new_axes()
    if not found:
        raise InputError("There is nothing to explain: it takes two domains, and a column that is not an id.")
    plot.explanation(ax, found[0])
    return ax


def plot_certainty(
    model: Estimator, X: Any, y: Any, groups: Any = None, *, ax: Axes | None = None, **exposure: Any
) -> Axes:
    """A histogram of the probability of each row's domain. Arguments are as in `plot_domains`."""
    plot.certainty(ax := ax or plot.new_axes(), _study(model, X, y, groups, **exposure))
    return ax


def plot_timeline(
    model: Estimator, X: Any, y: Any, groups: Any = None, *, ax: Axes | None = None, **exposure: Any
) -> Axes:
    """The domains along a model's `order_column`. Arguments are as in `plot_domains`."""
    timeline(ax := ax or plot.new_axes(WIDE), _study(model, X, y, groups, **exposure))
    return ax


def plot_selection(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """The score of each number of domains that the fit tried. Arguments are as in `plot_domains`."""
    plot.selection(ax := ax or plot.new_axes(), model_of(model))
    return ax


def write_report(
    model: Estimator,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    path: Location,
    other_columns: Any = None,
    **exposure: Any,
) -> None:
    """Write the page that `deconfuse fit` writes, replacing any file at `path`.

    `other_columns`, of shape (n, columns), might explain the domains. The rest are as in `plot_domains`.
    """
    study = _study(model, X, y, groups, **exposure)
    explanations = [] if other_columns is None else _explained(study, other_columns)
    others = {} if other_columns is None else as_columns(other_columns)
    page = render(study, explanations, None, further_tables(study.model, study.columns, study.found, others))
    with whole_file(path) as staged:
        staged.write_bytes(page)


def _study(
    estimator: Estimator, X: Any, y: Any, groups: Any, *, offset: Any = None, trials: Any = None
) -> Study:
    if (wide := model_of(estimator).wide_choices) and wide.describes(as_columns(X)):
        raise InputError(
            "The plots take a row for each option. Give them what the ranker's long_table(X, y) returns."
        )
    model, columns = target_table(estimator, X, y, groups, offset, trials)
    found = model.assign(columns)
    if not found.has_target.any():
        raise InputError("No row has a target, so there is nothing to draw. Give rows with their y.")
    return Study(model, columns, found)


def _target(study: Study, along: str | None, target: str | None) -> int:
    """Check the names of the input and the target, and return the target's index."""
    if study.model.kind != "regression":
        raise InputError("This plot is for regressors. For a classifier or a ranker, use plot_domains.")
    targets = study.model.roles.target
    require(study.sample.axes, [] if along is None else [along], "the inputs that can be drawn")
    require(targets, [target or targets[0]], "the targets")
    return targets.index(target or targets[0])


def _explained(study: Study, other_columns: Any) -> list[Explanation]:
    targets = {name: study.columns[name] for name in study.model.roles.target}
    return explain_others(as_columns(other_columns), targets, study.found)
