import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/classification.md"


def test_the_examples_find_the_two_tasks():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert [list(labels) for labels in names["model"].domain_classes_] == [
        ["large", "small"],
        ["dark", "light"],
    ]
    assert sorted(names["graph"].tasks) == [[0, 2], [1, 3]]
