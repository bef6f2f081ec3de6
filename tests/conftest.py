import os
import re
import shlex
from pathlib import Path

import pytest

# Tests run in one process for each core, and the libraries' own threads would fight over the same cores.
os.environ["OMP_NUM_THREADS"] = "1"

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"```python\n(?P<code>.*?)```|^(?:    )?deconfuse (?P<command>[^\n]+)", re.DOTALL | re.MULTILINE
)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Run a page's Python and commands in order, in the test's folder, and return the Python's names."""
    from click.testing import CliRunner

    from deconfuse.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DECONFUSE_CACHE", str(tmp_path / "cache"))

    def run(page, placeholders=(), **names):
        text = (ROOT / page).read_text("utf-8")
        for placeholder, value in dict(placeholders).items():
            assert placeholder in text
            text = text.replace(placeholder, value)
        for example in EXAMPLE.finditer(text):
            if example["code"]:
                exec(example["code"], names)
            else:
                words = shlex.split(example["command"], comments=True)
                result = CliRunner().invoke(main, words, catch_exceptions=False)
                assert result.exit_code == 0, (example["command"], result.output)
        return names

    return run


@pytest.fixture(scope="session")
def tiny_backbones(tmp_path_factory):
    """A folder with untrained models of three architectures."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    tiny = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    configs = {
        "dino": transformers.Dinov2Config(**tiny, image_size=16, patch_size=4),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
        "bert": transformers.BertConfig(
            **tiny, vocab_size=16, intermediate_size=16, max_position_embeddings=32
        ),
    }
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
    (folder / "resnet/preprocessor_config.json").write_text('{"size": {"shortest_edge": 16}}')
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "phone", "very", "a"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder / "bert")
    return folder
