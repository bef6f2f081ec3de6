"""The ranker's figures in docs/benchmarks/choices.md.

python benchmarks/choices.py DATA_FOLDER [parties] [cracker] [verdict] [rewards] [--seeds N]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRanker
from deconfuse.tables.encoding import Encoder

FIRST_SEED = 10_000
FOLDS, CONTEXT = 4, 5
ROLES = {"item_column": "item", "group_column": "person"}


def latent_class_logit(leads, rng, most=8, starts=5):
    """The peer, for (people, choices, columns) of the chosen option less the other. K is chosen by BIC.

    A weak prior keeps its coefficients finite, which helps it on new people.
    """
    people, _, width = leads.shape

    def loss(point, k):
        coef, shares = point[k:].reshape(k, width), log_softmax(point[:k])
        scores = leads @ coef.T
        joint = log_expit(scores).sum(axis=1) + shares
        members = softmax(joint, axis=1)
        slopes = np.einsum("pk,pck,pcw->kw", members, np.exp(log_expit(-scores)), leads, optimize=True)
        gradient = np.r_[people * np.exp(shares) - members.sum(axis=0), (coef / 25 - slopes).ravel()]
        return (coef**2).sum() / 50 - logsumexp(joint, axis=1).sum(), gradient

    tried = [(k, rng.normal(size=k * (width + 1))) for k in range(1, most + 1) for _ in range(starts)]
    fits = [(k, minimize(loss, start, (k,), jac=True, method="L-BFGS-B")) for k, start in tried]
    k, best = min(fits, key=lambda fit: 2 * fit[1].fun + (len(fit[1].x) - 1) * np.log(people))
    return best.x[k:].reshape(k, width), log_softmax(best.x[:k])


def parties(data, seeds):
    table = pd.read_csv(data / "references/german_parties.csv").sort_values("person", kind="stable")
    X, y, person = table[["person", "a", "b"]], table.a_wins, table.person.to_numpy()
    dummies = np.eye(6)[pd.factorize(table[["a", "b"]].to_numpy().ravel())[0]].reshape(-1, 2, 6)
    leads = ((dummies[:, 0] - dummies[:, 1]) * (2 * y.to_numpy() - 1)[:, None]).reshape(192, 15, 6)[..., 1:]
    results = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        fold, told = rng.permutation(192) % FOLDS, rng.random((192, 15)).argsort(axis=1) < CONTEXT
        for new in fold == np.arange(FOLDS)[:, None]:
            asked, context = (new[person] & mask.ravel() for mask in (~told, told))
            start = time.process_time()
            model = MixtureRanker(group_column="person", random_state=seed).fit(
                X[~new[person]], y[~new[person]]
            )
            proba = model.predict_proba(X[asked], context=(X[context], y[context]))
            ours = -np.log(np.where(y[asked], *proba.T)).mean()
            results.append(("deconfuse", ours, model.n_domains_, time.process_time() - start))
            start = time.process_time()
            coef, shares = latent_class_logit(leads[~new], rng)
            each = log_expit(leads[new] @ coef.T)
            members = log_softmax((each * told[new, :, None]).sum(axis=1) + shares, axis=1)
            peer = -logsumexp(each + members[:, None], axis=2)[~told[new]].mean()
            results.append(("latent-class logit", peer, len(coef), time.process_time() - start))
    print(
        pd.DataFrame(results, columns=["method", "log loss", "K", "seconds"])
        .groupby("method")
        .mean()
        .round(3)
    )


def cracker(data, seeds):
    table = pd.read_csv(data / "references/Cracker.csv")
    for k, listed in enumerate([-3347.7, -2339.1, -1959.1, -1832.1], 1):
        models = (MixtureRanker(k, expert="linear", group_column="id", random_state=seed) for seed in seeds)
        found = [model.fit(table.drop(columns="choice"), table.choice).log_likelihood_ for model in models]
        print(f"K = {k}: listed {listed}, ours at worst {min(found):.1f}")


def choose(x, scores, rng):
    """From (people, items, options, columns) and the options' scores: X and y."""
    utility = scores + rng.gumbel(size=scores.shape)
    X = pd.DataFrame(x.reshape(utility.size, -1)).add_prefix("x")
    person, item, _ = np.indices(utility.shape).reshape(3, -1)
    X = pd.concat([X, pd.DataFrame({"person": person, "item": item})], axis=1)
    return X, (utility == utility.max(axis=2, keepdims=True)).ravel()


def verdict(data, seeds):
    """150 people, 10 choices each among 3 options with 4 attributes."""
    cases = {
        "one taste": (1, 0),
        "a continuum": (1, 0.7),
        "two": (2, 0),
        "three": (3, 0),
        "two, varied": (2, 0.4),
    }
    for name, (count, spread) in cases.items():
        found = Counter()
        for rng in (np.random.default_rng([seed, i]) for seed in seeds for i in range(5)):
            x, tastes = rng.normal(size=(150, 10, 3, 4)), rng.normal(size=(count, 4))
            own = tastes[rng.integers(count, size=150)] + spread * rng.normal(size=(150, 4))
            found[
                MixtureRanker(**ROLES).fit(*choose(x, np.einsum("pioc,pc->pio", x, own), rng)).n_domains_
            ] += 1
        print(f"{name}: K found {dict(sorted(found.items()))}")


def rewards(data, seeds):
    """200 raters compare 20 pairs of review sentences: all prefer praise, or 40% prefer talk of films."""
    table = pd.read_csv(data / "sentences/sentences.csv")
    text = {"text": table.text.to_numpy(object)}
    vectors = Encoder.fit(text, backbone="auto").transform(text)[0]
    liked = 3.0 * np.array([table[name] == max(table[name]) for name in ("sentiment", "topic")])
    for count in (1, 2):
        for seed in seeds:
            rng = np.random.default_rng(seed)
            taste, tables = (rng.random(400) < 0.4) * (count - 1), []
            for own, pool in zip(np.split(taste, 2), np.split(rng.permutation(len(table)), 2), strict=True):
                shown = rng.choice(pool, (200, 20, 2))
                tables.append(choose(vectors[shown], liked[own[:, None, None], shown], rng))
            (X, y), (new, answers) = tables
            told, start = (new["item"] < CONTEXT).to_numpy(), time.process_time()
            model = MixtureRanker(**ROLES, random_state=seed).fit(X, y)
            seconds, pooled = (
                time.process_time() - start,
                MixtureRanker(1, **ROLES, random_effects=None).fit(X, y),
            )
            losses = [
                -np.log(
                    m.predict_proba(new[~told], context=(new[told], answers[told]))[answers[~told]]
                ).mean()
                for m in (model, pooled)
            ]
            rand = adjusted_rand_score(taste[:200], model.labels_[::40])
            print(
                f"{count} planted: K = {model.n_domains_}, Rand {rand:.2f}, {seconds:.1f} s; on new raters "
                f"and sentences, log loss {losses[0]:.3f} against {losses[1]:.3f} for one reward model"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (parties, cracker, verdict, rewards)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for part in given.parts:
        parts[part](given.data, range(FIRST_SEED, FIRST_SEED + given.seeds))
