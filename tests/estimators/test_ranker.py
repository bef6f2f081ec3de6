import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import deconfuse
from deconfuse import InputError, MixtureRanker

TASTES = np.array([[2.0, -1.0], [-1.5, -1.0]])
ROLES = {"item_column": "item", "group_column": "person"}


def choices(people=80, items=10, options=3, tastes=TASTES, spread=0.0, score=None, seed=0):
    """Item ids repeat from person to person."""
    rng = np.random.default_rng(seed)
    domain = (np.arange(people) % 5 >= 3) % len(tastes)
    x = rng.normal(size=(people, items, options, tastes.shape[1]))
    own = tastes[domain] + spread * rng.normal(size=(people, 1)) * np.eye(1, tastes.shape[1])
    utility = np.einsum("pioc,pc->pio", x, own) if score is None else score(x, domain[:, None, None])
    utility += rng.gumbel(size=utility.shape)
    X = pd.DataFrame(x.reshape(utility.size, -1)).add_prefix("x")
    X["person"], X["item"], _ = np.indices(utility.shape).reshape(3, -1)
    return X, (utility == utility.max(axis=2, keepdims=True)).ravel().astype(int), domain[X.person]


def loss(model, X, y, first=4):
    told = (X["item"] < first).to_numpy()
    return -np.log(model.predict_proba(X[~told], context=(X[told], y[told]))[y[~told] == 1]).mean()


@pytest.fixture(scope="module")
def fitted():
    X, y, domain = choices()
    return MixtureRanker(**ROLES).fit(X, y), X, y, domain


def test_two_tastes_are_found_and_told(fitted):
    model, X, y, domain = fitted
    assert model.n_domains_ == 2
    assert model.confidence_ > 0.9
    assert adjusted_rand_score(domain, model.labels_) > 0.94
    assert [d.prefers for d in model.summary().domains] == [["high x0", "low x1"], ["low x0", "low x1"]]
    assert model.score(X, y) == pytest.approx(model.log_likelihood_ / 800)


def test_one_taste_stays_one():
    X, y, _ = choices(tastes=TASTES[:1])
    assert MixtureRanker(**ROLES).fit(X, y).n_domains_ == 1


def test_a_continuum_is_one_domain_and_context_places_a_person_on_it():
    X, y, _ = choices(tastes=TASTES[:1] / 2, spread=1.5)
    model, new = MixtureRanker(**ROLES).fit(X, y), choices(tastes=TASTES[:1] / 2, spread=1.5, seed=1)[:2]
    assert model.n_domains_ == 1
    assert "continuum" in str(model.summary())
    assert loss(model, *new) < loss(MixtureRanker(1, **ROLES, random_effects=None).fit(X, y), *new) - 0.08


def test_the_likelihood_with_a_random_coefficient_is_the_integral():
    X, y, _ = choices(40, tastes=TASTES[:1], spread=1.0)
    model = MixtureRanker(1, **ROLES, expert="linear", random_effects=["x0"]).fit(X, y)
    x, (nodes, weights) = X[["x0", "x1"]].to_numpy(), np.polynomial.hermite_e.hermegauss(60)

    def minus(p):
        scores = (x @ p[:2] + p[2] * nodes[:, None] * x[:, 0]).reshape(60, 40, 10, 3)
        each = (log_softmax(scores, axis=3) * y.reshape(40, 10, 3)).sum(axis=(2, 3))
        return -logsumexp(each, b=weights[:, None] / weights.sum(), axis=0).sum()

    best = minimize(minus, [2, -1, 1])
    assert model.log_likelihood_ == pytest.approx(-best.fun, abs=0.3)
    table = model.coefficients(part="expert")
    assert table.estimate.tolist() == pytest.approx(best.x[:2], abs=0.05)
    assert table.std_error.tolist() == pytest.approx(np.sqrt(best.hess_inv.diagonal()[:2]), rel=0.2)


def test_linear_experts_with_a_gate_give_the_maximum_likelihood_and_its_errors():
    X, y, domain = choices(items=4)
    X["age"] = (domain + np.random.default_rng(1).normal(size=80)[X.person]) * 10 + 40
    model = MixtureRanker(2, **ROLES, expert="linear", gate=["age"]).fit(X, y)
    x, age = X[["x0", "x1"]].to_numpy(), X.age.to_numpy()[::12]

    def height(p):
        scores = (p[:4].reshape(2, 2) @ x.T).reshape(2, 80, 4, 3)
        each = (log_softmax(scores, axis=3) * y.reshape(80, 4, 3)).sum(axis=(2, 3))
        return logsumexp(each + log_softmax([0 * age, p[4] + p[5] * age], axis=0), axis=0).sum()

    table = model.coefficients().query("part != 'share'")
    assert table.term.tolist() == ["x0", "x1", "x0", "x1", "gate: intercept", "gate: age"]
    p, steps = table.estimate.to_numpy(), 1e-4 * np.eye(6)
    assert model.log_likelihood_ == pytest.approx(height(p)) == -minimize(lambda p: -height(p), p).fun
    bends = [
        [height(p + a + b) - height(p + a - b) - height(p - a + b) + height(p - a - b) for a in steps]
        for b in steps
    ]
    assert table.std_error.tolist() == pytest.approx(
        np.sqrt(np.linalg.inv(bends).diagonal() * -4e-8), rel=0.01
    )


def test_bic_counts_choices_and_a_shared_coefficient_once():
    X, y, _ = choices(40)
    model = MixtureRanker([1, 2, 3], **ROLES, expert="linear", criterion="bic", shared=["x1"], n_init=2).fit(
        X, y
    )
    assert [row["n_parameters"] for row in model.selection_] == [2, 4, 6]
    assert model.n_domains_ == 2
    assert model.selection_[1]["bic"] == pytest.approx(-2 * model.log_likelihood_ + 4 * np.log(400))
    assert np.ptp(model.coefficients().query("term == 'x1'").estimate) == 0


def test_an_automatic_gate_reads_what_describes_the_chooser():
    X, y, domain = choices(items=6)
    X["age"] = np.where(domain, 60, 30) + 12 * np.random.default_rng(1).normal(size=80)[X.person]
    model = MixtureRanker(**ROLES, expert="linear").fit(X, y)
    assert model.summary().form["gate_inputs"] == ["age"]
    assert model.gate_proba(X[:3].assign(age=70))[0, 1] > 0.9


def test_probabilities_average_over_the_doubt_unless_a_domain_is_given(fitted):
    model, X, y, _ = fitted
    new, each = X[:6], [model.predict_proba(X[:6], domain=k) for k in range(2)]
    assert each[1] == pytest.approx(softmax(model.predict(new, domain=1).reshape(2, 3), axis=1).ravel())
    assert model.predict_proba(new) == pytest.approx(model.gate_proba(new)[0] @ each)
    context = X[6:9], y[6:9]
    assert model.predict_proba(new, context=context) == pytest.approx(model.assign_proba(*context)[0] @ each)
    nameless = [table.drop(columns="person") for table in (new, context[0].assign(item=0))]
    assert model.predict_proba(nameless[0], context=(nameless[1], y[6:9])) == pytest.approx(
        model.predict_proba(new, context=context)
    )
    assert model.predict(new[["x0", "x1"]], domain=0) == pytest.approx(model.predict_all(new)[:, 0])


def test_the_order_of_rows_and_options_does_not_matter(fitted):
    model, X, y, _ = fitted
    order = np.random.default_rng(0).permutation(len(X))
    other = clone(model).fit(X.iloc[order], y[order])
    assert other.predict_proba(X.iloc[order]) == pytest.approx(model.predict_proba(X)[order], abs=1e-9)


def test_a_saved_or_pickled_model_answers_as_before(fitted, tmp_path):
    model, X, y, _ = fitted
    model.save(tmp_path / "m")
    for other in (deconfuse.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert other.get_params() == model.get_params()
        assert loss(other, X, y) == loss(model, X, y)


def test_a_weight_counts_copies_of_a_choice():
    X, y, _ = choices(20)
    weight, model = np.where(X["item"] < 3, 2, 1), MixtureRanker(1, **ROLES, expert="linear")
    twice = clone(model).fit(
        pd.concat([X, X[weight == 2].assign(item=lambda t: t["item"] + 10)]), np.r_[y, y[weight == 2]]
    )
    assert model.fit(X, y, sample_weight=weight).log_likelihood_ == pytest.approx(twice.log_likelihood_)
    assert model.coefficients().std_error[0] == pytest.approx(twice.coefficients().std_error[0], rel=1e-3)


def test_known_domains_keep_their_numbers():
    X, y, domain = choices(40)
    model = MixtureRanker(**ROLES).fit(X, y, known_domains=np.where(X.person < 5, 1 - domain, -1))
    assert (model.labels_ == 1 - domain).mean() > 0.9


def ideal_points(x, domain):
    return -2 * (x[..., 0] - np.where(domain, 0.8, -0.8)) ** 2 + 1.5 * x[..., 0] * x[..., 1]


@pytest.mark.parametrize("expert", ["smooth", "network"])
def test_curved_scores_predict_better_than_lines(expert, tmp_path):
    if expert == "network":
        pytest.importorskip("torch")
    (X, y, _), new = choices(score=ideal_points), choices(score=ideal_points, seed=1)[:2]
    MixtureRanker(**ROLES, expert=expert).fit(X, y).save(tmp_path / "m")
    model, lines = (
        deconfuse.load(tmp_path / "m"),
        MixtureRanker(2, **ROLES, expert="linear", n_init=2).fit(X, y),
    )
    assert model.n_domains_ == 2
    assert loss(model, *new) < loss(lines, *new) - 0.2


@pytest.mark.parametrize("count", [1, 2])
def test_reward_models_on_embeddings(count):
    X, y, domain = choices(100, 20, 2, 0.3 * np.random.default_rng(1).normal(size=(count, 80)))
    model = MixtureRanker(**ROLES).fit(X, y)
    assert model.n_domains_ == count
    assert adjusted_rand_score(domain, model.labels_) > 0.9


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([0, 0, 0], r"Item '1' of group '0' \(row 4\) has no chosen option"),
        ([1, 1, 0], "Item '1' of group '0' .* has 2 chosen options"),
        ([1, np.nan, 0], "Item '1' .* has an option without a target"),
        ([0, 2, 0], "has 2 in row 5"),
    ],
)
def test_an_item_needs_one_chosen_option(fitted, values, message):
    model, X, y, _ = fitted
    for method in (clone(model).fit, model.assign):
        with pytest.raises(InputError, match=message):
            method(X, np.r_[y[:3], values, y[6:]])


def test_an_unanswered_item_follows_its_group(fitted):
    model, X, y, _ = fitted
    assert (model.assign(X, np.where(X["item"] == 0, np.nan, y)) == model.labels_).mean() > 0.97


def test_repeated_ids_without_groups_get_a_hint(fitted):
    _, X, y, _ = fitted
    with pytest.raises(InputError, match="give the people as the groups"):
        MixtureRanker(item_column="item").fit(X.drop(columns="person"), y)


@pytest.mark.parametrize(
    ("names", "target"),
    [
        (["x0.A", "x1.A", "x0.B", "x1.B"], lambda first: pd.Series(np.where(first, "A", "B"), name="choice")),
        (["x0_1", "x1_1", "x0_2", "x1_2"], lambda first: np.where(first, "choice1", "choice2")),
        (["a_x0", "a_x1", "b_x0", "b_x1"], lambda first: pd.Series(~first, name="b_wins")),
        (["chosen_x0", "chosen_x1", "rejected_x0", "rejected_x1"], None),
    ],
)
def test_wide_tables_give_the_long_table_s_model(names, target, tmp_path):
    X, y, _ = choices(20, options=2)
    if target is None:
        order = np.lexsort((-y, X["item"], X.person))
        X, y = X.iloc[order], y[order]
    wide = pd.DataFrame(X[["x0", "x1"]].to_numpy().reshape(-1, 4), columns=names).assign(
        person=X.person.to_numpy()[::2]
    )
    answers = target and target(y[::2] == 1)
    long = MixtureRanker(2, **ROLES, n_init=1).fit(X, y)
    fit = MixtureRanker(2, group_column="person", n_init=1).fit(wide, answers)
    assert (fit.labels_ == long.labels_[::2]).all()
    assert list(fit.feature_names_in_) == list(wide)
    fit.save(tmp_path / "m")
    model = deconfuse.load(tmp_path / "m")
    assert model.get_params() == fit.get_params()
    found = model.predict_proba(wide, context=(wide, answers))
    assert found == pytest.approx(long.predict_proba(X, context=(X, y)).reshape(-1, 2), abs=1e-4)
    assert model.score(wide, answers) == pytest.approx(model.score_samples(wide, answers).mean())


@pytest.mark.filterwarnings("ignore:A 1 in")
@pytest.mark.parametrize("names", [["x", "y"], ["price_x", "price_y"]])
def test_an_unnamed_target_is_not_taken_for_an_option_called_y(names):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 100))
    X, first_wins = pd.DataFrame(np.c_[first, second], columns=names), 1 * (first + noise > second)
    proba = MixtureRanker(1, expert="linear").fit(X, first_wins).predict_proba(X)
    assert ((proba[:, 0] > 0.5) == first_wins).mean() > 0.7


@pytest.mark.filterwarnings("ignore:Each choice stands alone")
def test_copies_of_a_lone_choice_need_not_share_a_domain():
    X, y, _ = choices(300, 1)
    X = X.drop(columns="item").rename(columns={"person": "item"})
    weight, model = 1 + X["item"] % 2, MixtureRanker(2, item_column="item", expert="linear", n_init=1)
    again = X[weight == 2].assign(item=lambda table: table["item"] + 1000)
    twice = clone(model).fit(pd.concat([X, again]), np.r_[y, y[weight == 2]])
    assert model.fit(X, y, sample_weight=weight).log_likelihood_ == pytest.approx(
        twice.log_likelihood_, abs=0.01
    )
