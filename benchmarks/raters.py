"""Real raters' labels: log loss on held-out items, beside the usual peers.

python benchmarks/raters.py CLONE [NAME ...]     where CLONE is Le-Wi-Di/le-wi-di.github.io
"""

import argparse
import time

import numpy as np
import pandas as pd
from lewidi import FILES, load
from scipy.sparse import csr_array, hstack
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import OneHotEncoder

from deconfuse import MixtureClassifier

PENALTIES = {"C": [0.1, 0.3, 1, 3, 10]}


def tuned(X, y, items, **weights):
    search = GridSearchCV(
        LogisticRegression(max_iter=500), PENALTIES, cv=GroupKFold(4), scoring="neg_log_loss"
    )
    return search.fit(X, y, groups=items, **weights)


def pooled(train, vectors, test, new_vectors):
    return tuned(vectors[train.item], train.label, train.item).predict_proba(new_vectors[test.item])


def rater_columns(train, vectors, test, new_vectors):
    raters = OneHotEncoder(handle_unknown="ignore").fit(train[["rater"]])

    def design(frame, of_items):
        own = of_items[frame.item], raters.transform(frame[["rater"]])
        return (
            np.hstack([own[0], own[1].toarray()])
            if own[1].shape[1] < 50
            else hstack([csr_array(own[0]), own[1]])
        )

    return tuned(design(train, vectors), train.label, train.item).predict_proba(design(test, new_vectors))


def dawid_skene(train, vectors, test, new_vectors):
    """A logistic regression on its consensus, through each rater's smoothed confusion matrix."""
    from crowdkit.aggregation import DawidSkene

    truth = DawidSkene().fit(train.set_axis(["task", "worker", "label"], axis=1)).probas_.sort_index()[[0, 1]]
    counts = (
        truth.loc[train.item]
        .set_index([train.rater, train.label])
        .groupby(level=[0, 1])
        .sum()
        .unstack(fill_value=0)
    )
    usual = counts.sum().to_numpy().reshape(2, 2)
    counts = (
        counts.reindex(test.rater, fill_value=0).to_numpy().reshape(-1, 2, 2)
        + 4 * usual / usual.sum(1)[:, None]
    )
    model = tuned(vectors[truth.index], truth[1] > 0.5, truth.index)
    return np.einsum(
        "nz,nzy->ny", model.predict_proba(new_vectors[test.item]), counts / counts.sum(2)[..., None]
    )


def ours(train, vectors, test, new_vectors):
    X, y = vectors[train.item], train.label
    model = MixtureClassifier().fit(X, y, groups=train.rater)
    schools = pd.Series(model.labels_).groupby(train.rater).first()
    found = f"raters in each domain: {schools.value_counts().sort_index().tolist()}"
    print(f"  {found}, confidence {model.confidence_:.2f}", schools.to_dict() if len(schools) < 9 else "")
    return model.predict_proba(new_vectors[test.item], groups=test.rater, context=(X, y, train.rater))


METHODS = {method.__name__: method for method in (ours, pooled, rater_columns, dawid_skene)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone")
    parser.add_argument("names", nargs="*", default=FILES)
    parser.add_argument("--methods", nargs="+", default=METHODS, choices=METHODS)
    given = parser.parse_args()
    for name in given.names:
        (train, vectors), (test, new_vectors) = load(given.clone, name)
        print(name, flush=True)
        for method in given.methods:
            start = time.process_time()
            loss = log_loss(test.label, METHODS[method](train, vectors, test, new_vectors))
            print(f"  {method:14} {loss:.4f} in {time.process_time() - start:.1f} s", flush=True)
