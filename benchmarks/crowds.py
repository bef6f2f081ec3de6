"""Raters beyond log loss: newcomers, label errors beside cleanlab, and a million labels beside crowd-kit.

python benchmarks/crowds.py newcomers CLONE     where CLONE is Le-Wi-Di/le-wi-di.github.io
python benchmarks/crowds.py errors SENTENCES    a CSV file with `text` and `sentiment`
python benchmarks/crowds.py million [peer]
"""

import resource
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lewidi import BACKBONE, load
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss
from sklearn.model_selection import cross_val_predict

from deconfuse import MixtureClassifier


def newcomers(clone):
    """Each of HS-Brexit's raters in turn is left out of the fit, and gives five labels."""
    (train, vectors), (test, new_vectors) = load(clone, "HS-Brexit")
    rng, found = np.random.default_rng(0), []
    for rater in sorted(set(train.rater)):
        old, own, later = train[train.rater != rater], train[train.rater == rater], test[test.rater == rater]
        model = MixtureClassifier().fit(vectors[old.item], old.label, old.rater)
        # Ann1 to Ann3 are one group, and the rest the other.
        home = np.bincount(model.labels_[(old.rater <= "Ann3") == (rater <= "Ann3")]).argmax()
        X, y, new = vectors[own.item], own.label.to_numpy(), new_vectors[later.item]
        told, right = [], []
        for _ in range(40):
            five, offered = (
                rng.choice(len(y), 5, replace=False),
                rng.choice(len(y), len(y) // 2, replace=False),
            )
            asked = offered[model.questions(X[offered], 5).row]
            told.append(
                [log_loss(later.label, model.predict_proba(new, context=(X[r], y[r]))) for r in (five, asked)]
            )
            right.append([model.assign(X[r], y[r], np.zeros(5))[0] == home for r in (five, asked)])
        pooled = log_loss(later.label, model.predict_proba(new))
        found.append([model.n_domains_, pooled, *np.mean(told, axis=0), *np.mean(right, axis=0)])
    columns = ["K", "pooled", "five at random", "five questions", "right at random", "right by questions"]
    print(
        (table := pd.DataFrame(found, columns=columns)).round(3).to_string(), table.mean().round(4), sep="\n"
    )


def errors(sentences):
    """Average precision for 10% of wrong labels, as the mean of five seeds. The peer has its best penalty."""
    from cleanlab.rank import get_label_quality_scores

    table, digits = pd.read_csv(sentences), load_digits()
    if not (cache := Path("sentences.npy")).exists():
        from sentence_transformers import SentenceTransformer

        np.save(cache, SentenceTransformer(BACKBONE).encode(table.text.tolist()))
    texts = np.load(cache), pd.factorize(table.sentiment)[0]
    for name, (X, truth) in {
        "digits": (digits.data / 16, digits.target),
        "sentences": texts,
        "opposed": texts,
    }.items():
        found, count = [], truth.max() + 1
        for rng in map(np.random.default_rng, range(5)):
            wrong, vendor = (
                rng.random(len(X)) < 0.1,
                rng.integers(30, size=len(X)) if name == "opposed" else None,
            )
            y = np.where(wrong, (truth + rng.integers(1, count, len(X))) % count, truth)
            y = y if vendor is None else np.where(vendor < 12, 1 - y, y)
            scores = [MixtureClassifier().fit(X, y, vendor).outlier_score(X, y, vendor)]
            for c in (0.1, 1, 10):
                proba = cross_val_predict(LogisticRegression(C=c, max_iter=500), X, y, method="predict_proba")
                scores += [
                    -get_label_quality_scores(y, proba, method=m)
                    for m in ("self_confidence", "normalized_margin")
                ]
            found.append([average_precision_score(wrong, score) for score in scores])
        ours, *peer = np.mean(found, axis=0)
        print(f"{name:10} ours {ours:.3f}  cleanlab {max(peer):.3f}", flush=True)


def million(peer=None):
    """200,000 items, 20 inputs, 3 classes. A tenth of 10,000 raters always guess, and the rest up to 40%."""
    rng = np.random.default_rng(0)
    things, item, rater = (
        rng.normal(size=(200_000, 20)),
        np.arange(10**6) // 5,
        rng.integers(10_000, size=10**6),
    )
    truth = (things @ rng.normal(size=(20, 3)) + 2 * rng.gumbel(size=(200_000, 3))).argmax(axis=1)
    guessing = np.where(rng.random(10_000) < 0.1, 1, rng.uniform(0, 0.4, 10_000))
    y = np.where(rng.random(10**6) < guessing[rater], rng.integers(3, size=10**6), truth[item])
    start = time.process_time()
    if peer:
        from crowdkit.aggregation import DawidSkene

        start, rows = time.process_time(), pd.DataFrame({"task": item, "worker": rater, "label": y})
        labels = DawidSkene().fit_predict(rows).sort_index().to_numpy()
        LogisticRegression().fit(things, labels)
    else:
        model = MixtureClassifier().fit(X := things[item], y, rater)
        print(f"K = {model.n_domains_}, fitted in {time.process_time() - start:.1f} CPU seconds")
        labels = model.consensus(X, y, rater).query("domain == 0").label.to_numpy()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{time.process_time() - start:.1f} CPU seconds, {peak:.2f} GB, consensus "
        f"{np.mean(labels == truth):.2%} right"
    )


if __name__ == "__main__":
    {job.__name__: job for job in (newcomers, errors, million)}[sys.argv[1]](*sys.argv[2:])
