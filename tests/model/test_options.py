import subprocess
import sys

import numpy as np
import pytest

from deconfuse import InputError, Training
from deconfuse.core.settings import Settings
from deconfuse.model.options import Options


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
        ({"family": "tweedie"}, "Choose from 'auto', 'gaussian', 'student', 'poisson'"),
        ({"gate": np.array([0.5, 1.5])}, "gate cannot be"),
        ({"gate": "constnt"}, "Did you mean 'constant'"),
        ({"gate": "constant", "gate_only": ["age"]}, "gate_only has no use"),
        ({"criterion": "BIC"}, "Did you mean 'bic'"),
        ({"expert": "network", "shared": ["age"]}, "networks cannot fit shared"),
        ({"n_domains": 0}, "n_domains cannot be 0"),
        ({"n_domains": 2.5}, "n_domains cannot be 2.5"),
        ({"n_domains": "3"}, "n_domains cannot be '3'"),
        ({"n_domains": range(3, 3)}, "n_domains cannot be range"),
        ({"n_domains": range(1, 10**12)}, "from 1 to 32"),
        ({"max_iter": 0}, "max_iter cannot be 0"),
        ({"tol": float("nan")}, "tol cannot be nan"),
        ({"random_state": -1}, "random_state cannot be -1"),
        ({"device": "gpu"}, "device cannot be 'gpu'"),
        ({"backbone": 3}, "backbone cannot be 3"),
        ({"training": Training()}, "Give expert='network'"),
        ({"expert": "network", "family": "student"}, "networks cannot fit family='student'"),
        ({"solver": "osl"}, "cannot choose the number of domains"),
        ({"solver": "csl", "n_domains": 2, "expert": "smooth"}, "cannot fit expert='smooth'"),
        ({"solver": "csl", "n_domains": 2, "training": {}}, "Give a deconfuse.Training"),
    ],
)
def test_a_bad_option_is_named_with_its_value(given, message):
    with pytest.raises(InputError, match=message):
        Options(**given)


def test_known_domains_rule_out_too_few_domains():
    assert Options(range(1, 5)).settings(highest_known=2).n_domains == (3, 4)
    with pytest.raises(InputError, match="Domain 2 is among the known domains, but n_domains=2"):
        Options(2).settings(highest_known=2)


@pytest.mark.parametrize(
    "given",
    [{"episodes_per_step": 0}, {"anneal": 1}, {"learning_rate": 0}, {"hidden": 64}, {"optimizer": "lbfgs"}],
)
def test_a_bad_training_setting_is_named(given):
    with pytest.raises(InputError, match=f"{next(iter(given))} cannot be"):
        Training(**given)


def test_networks_without_torch_give_the_install_command():
    code = "import sys; sys.modules['torch'] = None; from deconfuse.cli import main; main()"
    options = "--target y --solver osl --n-domains 2 --out none"
    command = [sys.executable, "-c", code, "fit", "-", *options.split()]
    result = subprocess.run(command, input="x,y\n1,2\n2,1\n", capture_output=True, text=True)
    assert result.returncode == 2
    assert "pip install 'deconfuse[torch]'" in result.stderr
