import numpy as np
import pytest

from deconfuse import InputError
from deconfuse.options import Options
from deconfuse.settings import Settings


def test_the_defaults_are_the_solvers():
    assert Options().settings() == Settings()


@pytest.mark.parametrize(
    ("given", "candidates"),
    [("auto", None), (np.int64(3), (3,)), (range(1, 4), (1, 2, 3)), ([4, 2, 2], (2, 4))],
)
def test_forms_of_n_domains(given, candidates):
    assert Options(n_domains=given).settings().n_domains == candidates


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"expert": "Liner"}, "expert cannot be 'Liner'. Did you mean 'linear'?"),
        ({"family": "poisson"}, "Choose from 'auto', 'gaussian', 'student'"),
        ({"gate": np.array(["a", "b"])}, "gate cannot be"),
        ({"n_domains": 0}, "n_domains cannot be 0"),
        ({"n_domains": 2.5}, "n_domains cannot be 2.5"),
        ({"n_domains": "3"}, "n_domains cannot be '3'"),
        ({"n_domains": range(3, 3)}, "n_domains cannot be range"),
        ({"n_domains": range(1, 10**12)}, "from 1 to 32"),
        ({"max_iter": 0}, "max_iter cannot be 0"),
        ({"tol": float("nan")}, "tol cannot be nan"),
        ({"random_state": -1}, "random_state cannot be -1"),
    ],
)
def test_a_bad_option_is_named_with_its_value(given, message):
    with pytest.raises(InputError, match=message):
        Options(**given)


def test_known_domains_rule_out_too_few_domains():
    assert Options(range(1, 5)).settings(highest_known=2).n_domains == (3, 4)
    with pytest.raises(InputError, match="Domain 2 is among the known domains, but n_domains=2"):
        Options(2).settings(highest_known=2)
