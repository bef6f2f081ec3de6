import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import deconfuse
from deconfuse.cli import main


def run(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def duels(tmp_path, monkeypatch):
    """Two of three people like sweet things, and the others sour ones."""
    monkeypatch.chdir(tmp_path)
    rng, person = np.random.default_rng(0), np.arange(600) // 10
    a, b = rng.permuted(np.tile(np.arange(4), (600, 1)), axis=1).T[:2]
    wins = np.where(person % 3, 2, -2) * (a - b) + rng.logistic(size=600) > 0
    names = np.array(["lemon", "apple", "melon", "fig"])
    return pd.DataFrame({"person": person, "a": names[a], "b": names[b], "a_wins": wins})


def test_the_page_s_examples(follow):
    rng, (person, trip, _) = np.random.default_rng(0), np.indices((30, 6, 2)).reshape(3, -1)
    routes = pd.DataFrame({"person": person, "trip": trip, "price": rng.normal(size=360)})
    liking = (np.where(person % 2, 4, -4) * routes.price + rng.gumbel(size=360)).to_numpy().reshape(-1, 2)
    routes.to_csv("new_trips.csv", index=False)
    routes.assign(chosen=(liking == liking.max(axis=1)[:, None]).ravel()).to_csv("routes.csv", index=False)
    assert follow("docs/ranking.md")["model"].n_domains_ == 2
    answers, assigned = pd.read_csv("answers.csv"), pd.read_csv("run/assignments.csv")
    assert answers.probability.to_numpy() == pytest.approx(assigned.probability.to_numpy())
    assert pd.crosstab(answers.domain, person % 2).max().sum() > 340
    assert "The score of each price" in Path("run/report.html").read_text("utf-8")


def test_a_wide_table_goes_through_every_command_and_opens_in_python(duels):
    duels.to_parquet("duels.parquet")
    duels.drop(columns="a_wins").to_csv("new.csv", index=False)
    options = "--group", "person", "--expert", "linear", "--format", "parquet"
    assert "option=fig" in run(
        "fit", "duels.parquet", "--kind", "ranking", "--target", "a_wins", *options, "--out", "run"
    )
    assert (pd.read_parquet("run/groups.parquet").domain == (np.arange(60) % 3 == 0)).all()
    assert "The score of each option" in Path("run/report.html").read_text("utf-8")
    run("assign", "run", "duels.parquet", "--out", "assigned.csv")
    run("predict", "run", "new.csv", "--context", "duels.parquet", "--out", "answers.csv")
    model = deconfuse.load("run/model.safetensors")
    expected = model.predict_proba(duels, context=(duels, duels.a_wins)).ravel()
    for name in ("assigned.csv", "answers.csv"):
        assert pd.read_csv(name).probability.to_numpy() == pytest.approx(expected)
    [best] = model.questions(duels, 1).to_dict("records")
    assert {*duels.loc[best["row"], ["a", "b"]]} == {"lemon", "fig"}
    assert duels.loc[best["row"], best["expected_0"]] == "fig"
    assert "no intervals" in run("predict", "run", "new.csv", "--interval", "0.9", status=2)


def test_chosen_and_rejected_need_no_target_and_give_no_answer_away(duels):
    sides = {"chosen": duels.a.where(duels.a_wins, duels.b), "rejected": duels.b.where(duels.a_wins, duels.a)}
    duels[["person"]].assign(**sides).to_csv("pairs.csv", index=False)
    run("fit", "pairs.csv", "--kind", "ranking", "--group", "person", "--no-report", "--out", "run")
    with open("run/summary.json") as file:
        assert json.load(file)["features"] == ["option"]
    run("predict", "run", "pairs.csv", "--out", "answers.csv")
    assert pd.read_csv("answers.csv").domain_probability.to_numpy() == pytest.approx(2 / 3, abs=0.02)


def test_items_beside_a_number_need_a_kind(duels):
    duels.assign(y=np.arange(600) % 2).to_csv("data.csv", index=False)
    assert "--kind ranking" in run(
        "fit", "data.csv", "--target", "y", "--item", "person", "--out", "run", status=2
    )
