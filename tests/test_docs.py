import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/metrics-and-theory.md", "docs/published-methods.md"]
)
def test_the_python_examples_run_and_find_the_three_curves(page, tmp_path, monkeypatch):
    if "published" in page:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert names["model"].n_domains_ == 3
