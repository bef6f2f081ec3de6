import numpy as np
import pytest
from numpy.testing import assert_allclose

from deconfuse import InputError, metrics

DOMAINS = ["a", "a", "a", "a", "b", "b"]
ASSIGNED = [2, 2, 2, 0, 0, 0]


def test_subjective_error_is_the_share_that_misses_the_usual_expert():
    assert_allclose(metrics.subjective_error(DOMAINS, ASSIGNED), [1 / 4, 0])


def test_assignment_accuracy_counts_rows_outside_the_domain_too():
    assert_allclose(metrics.assignment_accuracy(DOMAINS, ASSIGNED), [5 / 6, 5 / 6])


def test_one_expert_for_all_rows_fools_only_subjective_error():
    assert_allclose(metrics.subjective_error(DOMAINS, [0] * 6), [0, 0])
    assert_allclose(metrics.assignment_accuracy(DOMAINS, [0] * 6), [4 / 6, 2 / 6])


def test_model_error_takes_one_expert_for_a_whole_domain():
    answers = [[0, 1], [4, 1], [5, 3]]
    assert_allclose(metrics.model_error([0, 0, 1], [0, 2, 5], answers), [1, 0])


def test_model_error_on_labels():
    answers = [["red", "3"], ["red", "7"], ["blue", "1"]]
    errors = metrics.model_error(["colour", "colour", "digit"], ["red", "blue", "1"], answers, "zero_one")
    assert_allclose(errors, [1 / 2, 0])


def test_losses_add_up_over_outputs():
    assert_allclose(metrics.model_error([0], [[0, 0]], [[[1, 2], [3, 0]]]), [5])


def test_unsigned_answers_do_not_wrap_around():
    assert_allclose(metrics.model_error([0], np.uint8([3]), np.uint8([[1]])), [4])


def test_global_error_picks_an_expert_for_each_group_and_weighs_groups_equally():
    y, answers = [0, 2, 5], [[0, 1], [4, 2], [7, 2]]
    assert metrics.global_error(y, answers, ["p", "p", "q"]) == pytest.approx((1 / 2 + 4) / 2)
    assert metrics.global_error(y, answers) == pytest.approx(4 / 3)


def test_coverage_looks_among_as_many_labels_as_there_are_domains():
    scores = [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4], [0.5, 0.1, 0.3, 0.1]]
    found = metrics.coverage([0, 0, 1], scores, ["red", "blue", "1", "2"], [{"red", "blue"}, {"1", "2"}])
    assert_allclose(found, [1 / 2, 1])


def test_mapping_accuracy_is_relative_to_the_true_value():
    truths, answers = [[1, -10], [2, -20]], [[-9, 1.5], [-20, 2]]
    assert_allclose(metrics.mapping_accuracy(truths, answers), [0.75, 0.95])


def test_mapping_accuracy_where_the_truth_is_zero():
    assert_allclose(metrics.mapping_accuracy([[0.0]], [[0.0]]), [1])
    assert_allclose(metrics.mapping_accuracy([[0.0]], [[0.1]]), [-np.inf])


@pytest.mark.parametrize("dtype", [str, object])
def test_mapping_accuracy_on_labels(dtype):
    truths, answers = np.array([["a"], ["b"]], dtype), np.array([["a", "c"], ["a", "c"]], dtype)
    assert_allclose(metrics.mapping_accuracy(truths, answers, "zero_one"), [1 / 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.subjective_error([0, 1], [0]), "for 1 rows"),
        (lambda: metrics.model_error([0, 1], [0, 1], [0, 1]), r"Give \(n, K\)"),
        (lambda: metrics.global_error([0], [[0]], loss="square"), "loss cannot be 'square'"),
        (lambda: metrics.coverage([2], [[1, 0]], [0, 1], [{0}, {1}]), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
