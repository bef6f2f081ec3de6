"""What `help` shows of the public API."""

import inspect
import re

import pytest

import deconfuse
from deconfuse import MixtureClassifier, MixtureRegressor, report

# Each with the namespace in which its docstring's references are looked up.
METHODS = {
    f"{owner.__name__}.{name}": (method, owner)
    for owner in (MixtureRegressor, MixtureClassifier)
    for name, method in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("deconfuse")
}
PUBLIC = {
    **METHODS,
    **{
        name: (getattr(deconfuse, name), deconfuse)
        for name in ("MixtureRegressor", "MixtureClassifier", "load")
    },
    **{name: (getattr(report, name), report) for name in report.__all__},
}


def described(function):
    """The names that head an entry of the docstring, or that it quotes."""
    text = inspect.cleandoc(function.__doc__)
    heads = re.findall(r"^\*\*(\w+)$|^([\w, ]+) : ", text, re.MULTILINE)
    return set(re.findall(r"\w+", str(heads))) | set(re.findall(r"`(\w+)`", text))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_each_parameter_or_says_where_that_is_done(name):
    function, namespace = PUBLIC[name]
    assert function.__doc__
    others = re.findall(r"are as in\s+`(\w+)`", function.__doc__)
    found = described(function).union(*(described(getattr(namespace, other)) for other in others))
    assert set(inspect.signature(function).parameters) - {"self"} <= found
