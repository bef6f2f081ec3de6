"""The examples of every page, on files such as a user would have."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deconfuse.datasets import three_curves
from deconfuse.tables.encoding.backbones import DEFAULTS

ROOT = Path(__file__).parents[1]
FOUND = {
    "README.md": 3,
    "docs/python.md": 3,
    "docs/metrics-and-theory.md": 3,
    "docs/published-methods.md": 3,
    "docs/report.md": 3,
    "docs/analysis.md": 2,
    "docs/from-flexmix.md": 2,
}


def domains(folder):
    return json.loads(Path(folder, "summary.json").read_text())["n_domains"]


def sales(n=600, seed=0):
    rng, store = np.random.default_rng(seed), np.arange(n) // 6
    size, age = rng.uniform(20, 200, n), rng.uniform(0, 50, n)
    price = np.where(store % 3, 3 * size - age, 400 + size) + rng.normal(0, 10, n)
    return pd.DataFrame({"store": store, "size": size, "age": age, "price": price})


def bike_hours(seed):
    rng, hour = np.random.default_rng(seed), np.arange(24 * 70)
    day, hr, temp = hour // 24, hour % 24, rng.uniform(size=len(hour))
    peaks = np.where(day % 7 < 5, 1 - np.cos(hr * np.pi / 6), 1 - np.cos(hr * np.pi / 12))
    columns = {"dteday": pd.Timestamp(2011, 1, 1) + pd.to_timedelta(day, "D"), "hr": hr, "yr": day // 35}
    columns |= {"season": day // 9 % 4, "temp": temp, "hum": rng.uniform(size=len(hour))}
    columns |= {"age": rng.uniform(20, 70, 70)[day], "sex": rng.choice(["f", "m"], 70)[day]}
    return pd.DataFrame(columns).assign(cnt=rng.poisson(50 + 200 * peaks + 50 * temp))


@pytest.fixture(autouse=True)
def _tables(tmp_path):
    x, y, pair, _ = three_curves()
    pd.DataFrame({"x": x[:, 0], "y": y, "pair": pair}).to_csv(tmp_path / "curves.csv", index=False)
    bike_hours(0).to_csv(tmp_path / "hour.csv", index=False)


def test_no_page_with_examples_is_left_out():
    tested = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("*.py"))
    for page in (ROOT / "docs").rglob("*.md"):
        text = page.read_text("utf-8")
        assert f'"{page.relative_to(ROOT).as_posix()}"' in tested or (
            "```python" not in text and "    deconfuse " not in text
        )


@pytest.mark.parametrize("page", FOUND)
def test_the_examples_find_the_domains(page, follow):
    if "published" in page:
        pytest.importorskip("torch")
    assert follow(page)["model"].n_domains_ == FOUND[page]


def test_the_classifier_and_the_graph_find_the_two_tasks(follow):
    names = follow("docs/classification.md")
    tasks = [list(labels) for labels in names["model"].domain_classes_]
    assert tasks == [["large", "small"], ["dark", "light"]]
    assert sorted(names["graph"].tasks) == [[0, 2], [1, 3]]


def test_networks_find_the_curves_and_a_users_own_loop_finds_the_tasks(follow):
    torch = pytest.importorskip("torch")
    names = follow("docs/networks.md")
    assert names["model"].n_domains_ == names["own"].n_domains_ == domains("run") == 3
    assert names["graph"].tasks == [[0, 1], [2, 3]]
    assert (torch.stack(names["answers"], dim=1) == names["both"]).float().mean() > 0.98


def test_the_commands_fit_watch_and_refit(follow):
    for seed, name in enumerate(("march", "data"), start=1):
        bike_hours(seed).to_csv(f"{name}.csv", index=False)
    follow("docs/command-line.md")
    assert domains("run") == domains("run-march") == domains("run-gated") == 2
    assert pd.read_csv("march-domains.csv").domain.mean() == pytest.approx(2 / 7)


def test_folders_are_fitted_here_and_on_a_cluster(follow):
    distributed = pytest.importorskip("distributed")
    for folder in ("sales", "new-sales"):
        Path(folder).mkdir()
        for part in range(2):
            sales(seed=part).to_parquet(f"{folder}/{part}.parquet")
    local = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(**local) as cluster:
        places = {"tcp://host:8786": cluster.scheduler_address, "/shared/": f"{Path.cwd().as_posix()}/"}
        names = follow("docs/large-data.md", places)
        with names["client"]:
            assert len(names["prices"].compute()) == len(pd.read_csv("assigned.csv")) == 1200
    assert names["model"].n_domains_ == domains("run") == domains("cluster-run") == 2
    assert names["stream"].n_domains_ == 3


def test_images_and_text_are_fitted(follow, tiny_backbones):
    image = pytest.importorskip("PIL.Image")
    # A folder under a model's name stands in for it.
    stand_ins = {DEFAULTS["image"]: "dino", DEFAULTS["text"]: "bert", "google/vit-base-patch16-224": "resnet"}
    for name, stand_in in stand_ins.items():
        shutil.copytree(tiny_backbones / stand_in, name)
    rng, kind = np.random.default_rng(0), np.arange(60) % 3
    labels, colours = np.array(["cat", "dog", "fox"])[kind], 180 * np.eye(3, dtype="u1")[kind, None, None]
    pixels = rng.integers(60, size=(60, 40, 40, 3), dtype="u1") + colours
    paths = [Path("photos", label, f"{i}.jpg") for i, label in enumerate(labels)]
    for path, photo in zip(paths, pixels, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.fromarray(photo).save(path)
    pd.DataFrame({"photo": paths, "label": labels}).to_csv("products.csv", index=False)
    texts = [f"a {['very good', 'bad', 'phone'][k]} film {i}" for i, k in enumerate(kind)]
    pd.DataFrame({"review": texts, "label": labels}).to_csv("reviews.csv", index=False)
    given = {"paths": paths, "prices": rng.uniform(size=60), "labels": labels, "pixels": pixels}
    assert (follow("docs/images-and-text.md", **given)["model"].predict(pixels) == labels).all()
    for run in ("products", "reviews", "photos"):
        found = pd.read_csv(f"{run}-run/assignments.csv")
        assert (found.expected == found.label).all()


def test_the_first_tutorial_finds_the_days_off(follow):
    names = follow("docs/tutorials/first-table.md")
    errors = [(names[name] - names["later"].cnt).abs().mean() for name in ("told", "blind")]
    assert domains("run") == 2
    assert errors[0] < errors[1] / 2


def test_the_raters_tutorial_finds_the_schools(follow, tiny_backbones):
    shutil.copytree(tiny_backbones / "bert", "sentence-transformers/all-MiniLM-L6-v2")
    rng, chances = np.random.default_rng(0), np.repeat([0.1, 0.6], 3)
    tweets = [
        {
            "text": " ".join(rng.choice(["good", "bad", "film", "phone", "very"], 6)),
            "annotators": "Ann1,Ann2,Ann3,Ann4,Ann5,Ann6",
            "annotations": ",".join(map(str, 1 * (rng.random(6) < chances))),
        }
        for _ in range(200)
    ]
    Path("HS-Brexit_train.json").write_text(json.dumps(dict(enumerate(tweets))))
    assert follow("docs/tutorials/raters.md")["raters"].domain.tolist() == [0, 0, 0, 1, 1, 1]


def test_the_command_writes_the_raters_tables_and_serves_from_them(follow):
    rng, item, rater = np.random.default_rng(0), np.arange(1200) // 6, np.arange(1200) % 12
    size = rng.normal(size=200)[item]
    label = np.where((size > 0) ^ (rater % 3 == 0), "big", "small")
    table = pd.DataFrame({"item": item, "rater": [f"Ann{r}" for r in rater], "size": size, "label": label})
    table.to_csv("labels.csv", index=False)
    follow("docs/raters.md")
    assert pd.read_csv("run/raters.csv").group.tolist() == table.rater[:12].tolist()
    assert len(pd.read_csv("run/consensus.csv")) == 400
    assert (pd.read_csv("served.csv").expected == label).mean() > 0.98


def test_the_trajectories_tutorial_finds_the_classes_and_reads_a_wide_file(follow):
    rng, patient, year = np.random.default_rng(0), np.arange(300) // 5, np.arange(300) % 5
    ill, own = patient % 3 == 0, rng.normal(0, 0.2, (2, 60))[:, patient]
    level = own[0] + year * (ill + own[1] / 2) + rng.normal(0, 0.2, 300)
    visits = {"id": patient, "day": 365 * year, "bili": np.exp(level), "status": 2 * ill}
    pd.DataFrame(visits | {"age": 50 + patient % 7, "sex": "f"}).to_csv("pbcseq.csv", index=False)
    wide = pd.DataFrame(level.reshape(-1, 5)[:, :3], columns=["bdi.pre", "bdi.2m", "bdi.4m"])
    wide.mask(rng.random(wide.shape) < [0, 0, 0.2]).to_csv("BtheB.csv", index=False)
    assert follow("docs/tutorials/trajectories.md")["model"].n_domains_ == 2
    assert len(pd.read_csv("run/groups.csv")) == 60
    assert set(pd.read_csv("run/assignments.csv").time) == {0, 2, 4}
