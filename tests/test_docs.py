import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(example, names)
    return names


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/python.md",
        "docs/metrics-and-theory.md",
        "docs/published-methods.md",
        "docs/report.md",
    ],
)
def test_the_python_examples_run_and_find_the_three_curves(page, tmp_path, monkeypatch):
    if "published" in page:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)["model"].n_domains_ == 3


@pytest.mark.parametrize("page", ["docs/analysis.md", "docs/from-flexmix.md"])
def test_the_analysts_examples_find_two_domains(page):
    assert run_examples(page)["model"].n_domains_ == 2


@pytest.mark.parametrize(
    "page", ["docs/streams.md", "docs/estimators-as-experts.md", "docs/classification.md"]
)
def test_the_other_examples_find_several_domains(page):
    assert run_examples(page)["model"].n_domains_ > 1


def test_networks_find_the_curves_and_a_users_own_loop_finds_the_tasks():
    torch = pytest.importorskip("torch")
    names = run_examples("docs/networks.md")
    assert names["model"].n_domains_ == 3
    assert names["graph"].tasks == [[0, 1], [2, 3]]
    assert (torch.stack(names["answers"], dim=1) == names["both"]).float().mean() > 0.98
