"""The figures of docs/benchmarks/statistics.md. The first three parts need R with flexmix.

python benchmarks/analysis.py classics DATA_FOLDER | families | speed | coverage | effects [--seeds N]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from flexmix import in_r
from scipy.special import expit

from deconfuse import MixtureRegressor

FIRST_SEED = 60_000
TEXTBOOK = {"expert": "linear", "gate": "constant", "random_effects": None}
FAMILIES = ("gaussian", "poisson", "binomial", "gamma", "negative_binomial")
DRIVERS = {
    "gaussian": "y ~ {x}, model = FLXMRglm()",
    "poisson": "y ~ {x}, model = FLXMRglm(family = 'poisson', offset = d$offset)",
    "binomial": "cbind(y, trials - y) ~ {x}, model = FLXMRglm(family = 'binomial')",
    "gamma": "y ~ {x}, model = FLXMRglm(family = 'Gamma')",
}
# The best of five starts, each run to the end and with no domain dropped, then polished by refit.
AGREEMENT = """
m <- stepFlexmix({model}, data = d, k = {k}, nrep = 5, verbose = FALSE,
                 control = list(tolerance = 1e-10, iter.max = 2000, minprior = 0))
cat(format(m@logLik, digits = 12), "\\n")
parts <- refit(m)@components[[1]]
for (k in seq_along(parts)) write.table(cbind(k, parts[[k]]@.Data[, 1:2]), col.names = FALSE)
"""
# One start at its own tolerance: its quickest way to a fit.
SPEED = """
used <- system.time(m <- flexmix({model}, data = d, k = 2))
cat(used[["user.self"]] + used[["sys.self"]], format(m@logLik, digits = 12))
"""


def draw(family, n, seed, inputs=2, flag=False):
    """Two lines on the family's scale, and a column `w` that sways their shares. Also gives the truth."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(n, inputs)) if flag else rng.uniform(-1, 1, (n, inputs))
    lines = np.array([[2.0, 0.8] + [0.3] * (inputs - 1), [3.5, -0.5] + [-0.2] * (inputs - 1)])
    lines[:, 0] -= 3 * (family == "binomial")
    table = pd.DataFrame(x, columns=[f"x{i}" for i in range(inputs)]).assign(w=rng.normal(size=n))
    table["domain"] = (rng.random(n) < expit(table.w - 0.7)).astype(int)
    raw, given = (np.c_[np.ones(n), x] * lines[table.domain]).sum(axis=1), {}
    if family in ("poisson", "negative_binomial"):
        given["offset"] = rng.uniform(0, 1, n)
        frailty = 1 if family == "poisson" else rng.gamma(15, 1 / 15, n)
        y = rng.poisson(np.exp(raw + given["offset"]) * frailty)
    elif family == "binomial":
        given["trials"] = rng.integers(30, 60, n)
        y = rng.binomial(given["trials"], expit(raw))
    else:
        y = rng.normal(raw, 0.3) if family == "gaussian" else rng.gamma(15, np.exp(raw) / 15)
    return table.assign(y=y, **given), given, lines


def by_intercept(table):
    """(domains, terms, 2) estimates and errors, with the domains in the order of their intercepts."""
    table = table.sort_values("term", kind="stable")
    values = np.array([own[["estimate", "std_error"]] for _, own in table.groupby("domain")])
    return values[np.argsort(values[:, 0, 0])]


def ours(model):
    return by_intercept(model.coefficients(part="expert").replace({"term": {"intercept": "(Intercept)"}}))


def theirs(table, model, k, seed):
    likelihood, *rows = in_r(table, AGREEMENT.format(model=model, k=k), seed)
    found = pd.DataFrame(map(str.split, rows), columns=["term", "domain", "estimate", "std_error"])
    return float(likelihood), by_intercept(found.astype({"estimate": float, "std_error": float}))


def compared(likelihood, values, r_likelihood, r_values):
    return {
        "log-likelihood": likelihood,
        "lead": likelihood - r_likelihood,
        "coefficients differ by": np.abs(values - r_values)[..., 0].max(),
        "errors differ by": np.abs(values / r_values - 1)[..., 1].max(),
    }


def classics(arguments):
    co2, np_reg, tone, beta, bio = (
        pd.read_csv(arguments.data / f"classics/{name}.csv")
        for name in ("CO2data", "NPreg", "tonedata", "betablocker", "bioChemists")
    )
    np_reg, beta = np_reg.assign(x2=np_reg.x**2), beta.assign(treated=(beta.Treatment == "Treated") * 1)
    problems = {
        "CO2": (co2, "CO2", ["GNP"], "gaussian"),
        "NPreg": (np_reg, "yn", ["x", "x2"], "gaussian"),
        "NPreg, counts": (np_reg, "yp", ["x"], "poisson"),
        "tone": (tone, "tuned", ["stretchratio"], "gaussian"),
        "bioChemists": (bio, "art", ["kid5", "ment", "phd"], "poisson"),
    }
    rows = {}
    for name, (table, y, x, family) in problems.items():
        model = MixtureRegressor(2, family=family, **TEXTBOOK).fit(table[x], table[y])
        call = f"{y} ~ {' + '.join(x)}, model = FLXMRglm(family = '{family}')"
        rows[name] = compared(model.log_likelihood_, ours(model), *theirs(table, call, 2, FIRST_SEED))
    model = MixtureRegressor(3, family="binomial", shared=["treated"], **TEXTBOOK)
    model.fit(beta[["treated"]], beta.Deaths, beta.Center, trials=beta.Total)
    driver = "FLXMRglmfix(family = 'binomial', fixed = ~treated)"
    call = f"cbind(Deaths, Total - Deaths) ~ 1 | Center, model = {driver}"
    rows["betablocker"] = compared(model.log_likelihood_, ours(model), *theirs(beta, call, 3, FIRST_SEED))
    return pd.DataFrame(rows).T


def families(arguments):
    """flexmix's gamma has an inverse link, so it gets one flag, on which both links are the same model."""
    rows = []
    for family, seed in ((f, s) for f in DRIVERS for s in seeds(arguments, 3)):
        gamma = family == "gamma"
        table, given, _ = draw(family, 1000, seed, inputs=2 - gamma, flag=gamma)
        x = table.filter(regex="^x")
        model = MixtureRegressor(2, family=family, **TEXTBOOK).fit(x, table.y, **given)
        likelihood, values = theirs(table, DRIVERS[family].format(x=" + ".join(x)), 2, seed)
        mine = ours(model)
        if gamma:  # the intercepts, by the delta method
            rate, error = values[::-1, :1].transpose(2, 0, 1)
            mine, values = mine[:, :1], np.stack([-np.log(rate), error / rate], axis=-1)
        rows.append({"family": family, **compared(model.log_likelihood_, mine, likelihood, values)})
    worst = {"lead": "min", "coefficients differ by": "max", "errors differ by": "max"}
    return pd.DataFrame(rows).groupby("family", sort=False).agg(worst)


def speed(arguments):
    rows = []
    MixtureRegressor(2, family="poisson", **TEXTBOOK).fit(np.arange(20)[:, None], np.arange(20))  # imports
    for family, seed in ((f, s) for f in DRIVERS for s in seeds(arguments, 3)):
        gamma = family == "gamma"
        table, given, _ = draw(family, 100_000, seed, inputs=1 if gamma else 5, flag=gamma)
        x, start = table.filter(regex="^x"), time.process_time()
        model = MixtureRegressor(2, family=family, **TEXTBOOK).fit(x, table.y, **given)
        seconds, call = time.process_time() - start, DRIVERS[family].format(x=" + ".join(x))
        r_seconds, likelihood = map(float, in_r(table, SPEED.format(model=call), seed)[0].split())
        times = {"seconds": seconds, "flexmix": r_seconds, "ratio": r_seconds / seconds}
        rows.append({"family": family, **times, "lead": model.log_likelihood_ - likelihood})
    summary = dict.fromkeys(times, "median") | {"lead": "min"}
    return pd.DataFrame(rows).groupby("family", sort=False).agg(summary)


def coverage(arguments):
    """Of 95% intervals, from 300 rows: each coefficient of experts and gate, and new rows of each domain."""
    rows = {}
    for family in FAMILIES:
        held, predicted = [], []
        for seed in seeds(arguments, 500):
            table, given, lines = draw(family, 300, seed, inputs=1)
            model = MixtureRegressor(2, family=family, **TEXTBOOK | {"gate": "auto"}, gate_only=["w"])
            found = model.fit(table[["x0", "w"]], table.y, **given).coefficients().query("part != 'share'")
            swapped = int(found.estimate.iloc[0] > found.estimate.iloc[2])
            truth = np.r_[lines[[swapped, 1 - swapped]].ravel(), (1 - 2 * swapped) * np.array([-0.7, 1])]
            held.append((found.lower <= truth) & (truth <= found.upper))
            new, given, _ = draw(family, 40, [seed, 1], inputs=1)
            lower, upper = model.predict_interval(new, new.domain ^ swapped, **given).T
            predicted.append(new.assign(held=(lower <= new.y) & (new.y <= upper)))
        each, by_domain = np.mean(held, axis=0), (both := pd.concat(predicted)).groupby("domain").held.mean()
        rows[family] = {
            "coefficients": each.mean(),
            "worst coefficient": each.min(),
            "predictions": both.held.mean(),
            "worst domain": by_domain.min(),
        }
    return pd.DataFrame(rows).T


def effects(arguments):
    """Default settings on 150 subjects of 6 visits, each with its own level and slope."""
    rows, subject = [], np.arange(900) // 6
    for functions, seed in ((k, s) for k in (1, 2) for s in seeds(arguments, 100)):
        rng = np.random.default_rng(seed)
        x, own = rng.uniform(0, 5, 900), rng.normal(0, [1.0, 0.3], (150, 2))[subject]
        second = (rng.random(150) < 0.4)[subject] & (functions == 2)
        y = np.where(second, 12 - 1.5 * x, 8 + 0.5 * x) + own[:, 0] + own[:, 1] * x + rng.normal(0, 0.5, 900)
        model = MixtureRegressor().fit(x[:, None], y, subject)
        slopes = bool(model.summary().form["random_slopes"])
        rows.append(
            {"functions": functions, "right K": model.n_domains_ == functions, "slopes found": slopes}
        )
    return pd.DataFrame(rows).groupby("functions").mean()


def seeds(arguments, default):
    return range(arguments.first, arguments.first + (arguments.seeds or default))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (classics, families, speed, coverage, effects)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(parts[arguments.part](arguments).to_string(float_format="{:.5g}".format))
