import numpy as np
import pytest

from deconfuse.core.errors import InputError
from deconfuse.search.labels.graph import label_graph

N = 3000
RNG = np.random.default_rng(0)
COLOUR, SHAPE = RNG.integers(3, size=N), RNG.integers(4, size=N)


def ideal(tasks, size=1):
    """The probabilities of a perfect classifier of mixed labels, and one label for each row."""
    proba = np.eye(np.max(tasks) + 1)[np.array(tasks)].mean(axis=0)
    groups = np.arange(N) // size
    return proba, np.choose(np.random.default_rng(1).integers(len(tasks), size=N)[groups], tasks), groups


def test_labels_exclude_each_other_only_within_a_task():
    graph = label_graph(*ideal([COLOUR, 3 + SHAPE])[:2])
    assert sorted(graph.tasks) == [[0, 1, 2], [3, 4, 5, 6]]
    assert graph.affinity[0, 1] == 0
    assert graph.affinity[:3, 3:] == pytest.approx(1, abs=0.15)
    assert not graph.grouped


def test_a_label_can_belong_to_two_tasks():
    assert sorted(label_graph(*ideal([COLOUR, 2 + SHAPE])).tasks) == [[0, 1, 2], [2, 3, 4, 5]]


def test_one_task_is_not_divided():
    graph = label_graph(*ideal([3 * SHAPE + COLOUR], size=4))
    assert graph.tasks == [list(range(12))]
    assert not any(proposal.accepted for proposal in graph.proposals)


def test_nested_tasks_need_groups():
    proba, labels, groups = ideal([3 * SHAPE + COLOUR, 12 + SHAPE], size=2)
    assert len(label_graph(proba, labels).tasks) == 1
    assert sorted(label_graph(proba, labels, groups.astype(str)).tasks) == [list(range(12)), [12, 13, 14, 15]]


def test_groups_that_mix_two_label_sets_keep_them_in_one_task():
    proba, labels, _ = ideal([COLOUR, 3 + SHAPE])
    assert len(label_graph(proba, labels, np.arange(N) // 4).tasks) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[2.0, -1.0]], [0]), "apply a softmax"),
        (([[0.5, 0.5]], ["cat"]), "'cat'"),
        (([[0.5, 0.5]], [0, 1]), "one per row"),
        (([[0.5, 0.5]], [0], None, [-1]), "weights"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        label_graph(*arguments)
