from itertools import combinations, product
from math import e, inf, log, sqrt

import numpy as np
import pytest

from deconfuse import InputError, metrics, theory
from deconfuse.datasets import CURVES, three_curves


@pytest.mark.parametrize(
    ("x", "y", "tolerances", "rank"),
    [
        ([0, 1, 2], [5, 6, 7], {}, 1),
        ([0, 0, 1], [5, 5, 7], {}, 1),
        ([0, 0, 1, 1, 1], [5, 6, 7, 8, 9], {}, 3),
        ([0, 0], ["red", "sphere"], {"y_tol": 5}, 2),
        ([[0, 0], [0, 1], [5, 0]], [1, 2, 3], {}, 1),
        ([0, 0, 0], [[1, 1], [1, 2], [1, 1]], {}, 2),
        ([0, 0.1, 1], [0, 1, 2], {"x_tol": 0.2}, 2),
        ([0, 0, 0, 0], [0.4, 0, 0.8, 0.9], {"y_tol": 0.5}, 2),
    ],
)
def test_mapping_rank_by_hand(x, y, tolerances, rank):
    assert theory.mapping_rank(x, y, **tolerances) == rank


def test_sampled_curves_conflict_only_within_a_tolerance():
    x, y, _, domains = three_curves()
    assert theory.mapping_rank(x, y) == 1
    assert theory.mapping_rank(x, y, x_tol=0.02, y_tol=0.3) == 3
    assert theory.mapping_rank(x[domains == 1], y[domains == 1], x_tol=0.02, y_tol=0.3) == 1


def test_confusion_risk_by_hand():
    truths = [[0, 4], [1, 1]]
    assert theory.confusion_risk(truths) == pytest.approx((4 + 0) / 2)
    assert theory.confusion_risk(truths, [3, 1]) == pytest.approx((3 / 4 * 1 + 1 / 4 * 9) / 2)
    assert theory.confusion_risk(truths, [[1, 0], [1, 1]]) == 0
    assert theory.confusion_risk([[[0, 0], [2, 4]]]) == pytest.approx(1 + 4)


def test_osl_bound_by_hand():
    bound = theory.osl_bound(0.1, [30, 70], group_size=50, vc_domain=4, vc_instance=5, delta=0.12)
    domain = sqrt((4 * (log(50) + 1) + log(100)) / 100) + 1 / 100
    first = 0.3 * sqrt((5 * (log(600) + 1) + log(200)) / 1500)
    second = 0.7 * sqrt((5 * (log(1400) + 1) + log(200)) / 3500)
    subjective = 2 * sqrt((5 * (log(20) + 1) + log(20_000)) / 50) + 2 / 50
    assert bound == pytest.approx((0.1, domain, first + second + 2 / 5000, subjective))
    assert bound.total == pytest.approx(0.1 + domain + first + second + 2 / 5000 + subjective)


def test_more_groups_cannot_make_up_for_small_ones():
    few, many = (theory.osl_bound(0, [m, m], 10, vc_domain=5, vc_instance=5) for m in (100, 10_000))
    assert many.domain_term < few.domain_term
    assert many.instance_term < few.instance_term
    assert many.subjective_term > few.subjective_term


def test_a_term_is_infinite_where_its_sample_is_below_the_vc_dimension():
    bound = theory.osl_bound(0, [100, 0], group_size=2, vc_domain=5, vc_instance=5)
    assert np.isfinite([bound.domain_term, bound.instance_term]).all()
    assert bound.subjective_term == bound.total == inf
    assert theory.osl_bound(0, [2, 2], group_size=9, vc_domain=5, vc_instance=5).domain_term == inf
    assert theory.csl_bound(0, n_rows=4, vc=5) == inf


def test_csl_bound_by_hand():
    # These values make the logarithms 1 and -2, so that epsilon is 4 (2 vc + 2) / n.
    n = 1000
    vc, eta = 2 * n / e, 4 / e**2
    slack = 3 * 4 * (2 * vc + 2) / n
    assert theory.csl_bound(0, n, vc, max_loss=3, eta=eta) == pytest.approx(slack)
    assert theory.csl_bound(1, n, vc, 3, eta) == pytest.approx(1 + slack / 2 * (1 + sqrt(1 + 4 / slack)))


# Three domains on two inputs, and every function from those inputs to three labels. The first and the last
# domain share no input, so one function serves both.
X, Y, DOMAINS = np.array([0, 0, 1, 1]), np.array([0, 1, 2, 0]), np.array([0, 1, 1, 2])
FUNCTIONS = np.array(list(product(range(3), repeat=2)))


def all_answers(k):
    return [np.array(functions)[:, X].T for functions in combinations(FUNCTIONS, k)]


def test_osl_proposition_1_the_global_error_is_zero_just_when_each_domain_has_an_exact_expert():
    verdicts = {
        (
            metrics.global_error(Y, answers, DOMAINS, "zero_one") == 0,
            all((answers[d == DOMAINS] == Y[d == DOMAINS, None]).all(axis=0).any() for d in range(3)),
        )
        for k in (1, 2, 3)
        for answers in all_answers(k)
    }
    assert verdicts == {(True, True), (False, False)}


@pytest.mark.parametrize("k", [1, 2, 3])
def test_osl_theorem_1_zero_error_needs_as_many_experts_as_the_mapping_rank(k):
    rank = theory.mapping_rank(X, Y)
    least = min(metrics.global_error(Y, answers, DOMAINS, "zero_one") for answers in all_answers(k))
    assert rank == 2
    assert (least == 0) == (k >= rank)


def test_csl_theorem_1_the_true_functions_have_no_risk_where_one_function_must_have_some():
    truths = np.column_stack([curve(np.linspace(-2, 2, 50)) for curve in CURVES])
    y, answers = truths.ravel(), truths.repeat(3, axis=0)
    mean = answers.mean(axis=1, keepdims=True)
    assert metrics.global_error(y, answers) == 0
    assert metrics.global_error(y, mean) == pytest.approx(theory.confusion_risk(truths))
    assert metrics.global_error(y, mean + 0.1) > theory.confusion_risk(truths) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.mapping_rank([0, 1], [0]), "x has 2 rows and y 1"),
        (lambda: theory.mapping_rank([0, np.nan], [0, 1]), "x has missing"),
        (lambda: theory.mapping_rank([0], [0], x_tol=-1), "0 or more"),
        (lambda: theory.confusion_risk([[0, 1]], [1, 1, 1]), "shares must be 2 numbers"),
        (lambda: theory.osl_bound(0, [5], 2, 1, 1, delta=0), "delta must be"),
        (lambda: theory.csl_bound(0, 10, vc=0), "vc must be above 0"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
