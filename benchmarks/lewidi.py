"""The LeWiDi data sets with labels of 0 and 1, as a row for each label, and MiniLM's vector of each item."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
# The files to train on and to test on, in a clone of Le-Wi-Di/le-wi-di.github.io.
FILES = {
    name: [f"LeWiDi_2-2023/{name}_dataset/{name}_{part}.json" for part in ("train", "test")]
    for name in ("HS-Brexit", "ArMIS", "ConvAbuse", "MD-Agreement")
} | {"MultiPICo": [f"LeWiDi_3-2025/MP/MP_{part}.json" for part in ("test", "dev")]}


def load(folder, name):
    """For training and for testing: a frame of `item`, `rater` and `label`, and the vectors of its items."""
    return [_part(Path(folder, file), name) for file in FILES[name]]


def _part(path, name):
    items, rows = list(json.loads(path.read_text("utf-8")).values()), []
    for i, item in enumerate(items):
        labels = item["annotations"]
        if isinstance(labels, str):
            labels = dict(zip(item["annotators"].split(","), labels.split(","), strict=True))
        # ConvAbuse has degrees of abuse below 0.
        rows += [(i, r, int(int(v) < 0 if name == "ConvAbuse" else v == "1")) for r, v in labels.items()]
    if not (cache := path.with_suffix(".npy")).exists():
        from sentence_transformers import SentenceTransformer

        np.save(cache, SentenceTransformer(BACKBONE).encode([_text(item["text"], name) for item in items]))
    return pd.DataFrame(rows, columns=["item", "rater", "label"]), np.load(cache)


def _text(text, name):
    if name == "ConvAbuse":
        return json.loads(text)["user"]
    return text if isinstance(text, str) else text["reply"]
