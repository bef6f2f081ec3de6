"""For docs/benchmarks/statistics.md. `references`, `glmer` and `lcmm` need R with the packages they name.

python benchmarks/families.py PART [DATA_FOLDER] [--seeds N] [--seconds S] [--only NAME ...] [--rscript PATH]
"""

import argparse
import resource
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor
from deconfuse.analysis import likelihood_ratio

FIRST_SEED = 70_000
LINES = {"expert": "linear", "gate": "constant"}
CUTS = np.array([-1.5, 0, 1.2, 2.5])
# For each case: its options, the factor of its lines, and the true values of its other parameters.
CASES = {
    "floor and cap": ({"family": "gaussian", "bounds": (0.5, 3.5)}, 1, {"sd": 0.6}),
    "censored rows": ({"family": "gaussian", "censored_column": "censored"}, 1, {"sd": 0.6}),
    "weibull": ({"family": "weibull", "censored_column": "censored"}, 1, {"scale": 0.5}),
    "inflated poisson": ({"family": "zero_inflated_poisson"}, 1, {"log odds of an extra zero": -1}),
    "inflated negative binomial": (
        {"family": "zero_inflated_negative_binomial"},
        1,
        {"dispersion": 0.25, "log odds of an extra zero": -1},
    ),
    "ordinal": ({"family": "ordinal"}, 2.5, {}),
    "binomial": ({"family": "binomial"}, 2.5, {}),
}


def draw(case, seed, domains=2, groups=200, size=6, between=0.0):
    """Subjects on one or two lines. Gives the table, and each domain's intercept and slope."""
    rng, group = np.random.default_rng(seed), np.arange(groups * size) // size
    x, domain = rng.uniform(-1, 1, len(group)), (rng.random(groups) < 0.4 * (domains - 1)).astype(int)[group]
    lines, censored = np.array([[1.0, 0.7], [2.8, -0.5]]), np.zeros(len(x), bool)
    lines = (lines - [1.7 * (case in ("ordinal", "binomial")), 0]) * CASES[case][1]
    raw = lines[domain, 0] + lines[domain, 1] * x + between * rng.normal(size=groups)[group]
    if case in ("floor and cap", "censored rows"):
        y, limit = rng.normal(raw, 0.6), rng.uniform(1, 5, len(x))
        y = y.clip(0.5, 3.5) if case == "floor and cap" else y
    elif case == "weibull":
        y, limit = np.exp(raw) * rng.weibull(2, len(x)), rng.uniform(1, 40, len(x))
    elif case.startswith("inflated"):
        frailty = rng.gamma(4, 0.25, len(x)) if "negative" in case else 1
        y = rng.poisson(np.exp(raw) * frailty) * (rng.random(len(x)) > expit(-1))
    else:
        y = np.searchsorted(CUTS if case == "ordinal" else [0], raw + rng.logistic(size=len(x)))
    if "censored_column" in CASES[case][0]:
        censored, y = y > limit, np.minimum(y, limit)
    return pd.DataFrame({"x": x, "censored": censored, "y": y, "group": group, "domain": domain}), lines


def fitted(case, table, *arguments, **options):
    inputs = ["x", "censored"] if "censored_column" in CASES[case][0] else ["x"]
    model = MixtureRegressor(*arguments, **CASES[case][0] | options)
    return model.fit(table[inputs], table.y, table.group), table[inputs]


def recovery(arguments):
    """Default settings but for the family. Found: the right K, and an adjusted Rand index of 0.7 or more."""
    rows = []
    for case, seed in ((c, s) for s in seeds(arguments, 40) for c in arguments.only or CASES):
        for name, domains, between in (("one", 1, 0), ("one, with effects", 1, 0.5), ("two", 2, 0)):
            table, start = draw(case, seed, domains, between=between * CASES[case][1])[0], time.process_time()
            model = fitted(case, table)[0]
            right = model.n_domains_ == domains and adjusted_rand_score(table.domain, model.labels_) >= 0.7
            rows.append({"case": case, "domains": name, "right": right, "s": time.process_time() - start})
    return pd.DataFrame(rows).pivot_table(["right", "s"], "case", "domains", sort=False)


def coverage(arguments):
    """Of 95% intervals: two lines without random effects, and one line with a random intercept."""
    rows = []
    for case, seed in ((c, s) for s in seeds(arguments, 200) for c in arguments.only or CASES):
        for domains, between in ((2, 0), (1, 0.5 * CASES[case][1])):
            table, lines = draw(case, seed, domains, between=between)
            effects = "intercept" if between else None
            model, _ = fitted(case, table, domains, random_effects=effects, **LINES)
            found = model.coefficients().query("part != 'share'")
            swapped = int(found.query("term == 'x'").estimate.iloc[0] < 0)
            for row in found.itertuples():
                intercept, slope = lines[row.domain ^ swapped]
                truth = {"intercept": intercept, "x": slope, "sd: intercept": between, **CASES[case][2]}
                truth |= {f"threshold: {i}|{i + 1}": cut - intercept for i, cut in enumerate(CUTS)}
                kind = "lines" if row.part == "expert" else "others"
                rows.append({"case": case, "of": kind, "held": row.lower <= truth[row.term] <= row.upper})
            new = draw(case, [seed, 1], domains, 40, 1, between)[0].query("~censored")
            if "censored_column" not in CASES[case][0]:
                lower, upper = model.predict_interval(new[["x"]], new.domain ^ swapped).T
                rows.append({"case": case, "of": "new rows", "held": new.y.between(lower, upper).mean()})
    held = pd.DataFrame(rows).astype({"held": float})
    return held.pivot_table("held", "case", "of", sort=False, margins=True)


def surveys(arguments):
    """One domain is sampled at a quarter of the other's rate, and weights vary around what undoes that."""
    rows = []
    for seed in seeds(arguments, 400):
        rng, (table, lines) = np.random.default_rng(seed), draw("inflated poisson", seed, groups=800, size=4)
        chance = np.where(table.domain, 0.15, 0.6) * rng.uniform(0.5, 1.5, 800)[table.group]
        table = table.assign(weight=1000 / chance)[rng.random(800)[table.group] < chance]
        model = MixtureRegressor(2, family="zero_inflated_poisson", random_effects=None, **LINES)
        found = model.fit(table[["x"]], table.y, table.group, table.weight).coefficients()
        order = np.argsort(found.query("term == 'intercept'").estimate.to_numpy()).argsort()
        truth = np.r_[lines[order].ravel(), -1, -1, np.array([0.6, 0.4])[order]]
        rows.append(found.assign(held=(found.lower <= truth) & (truth <= found.upper)))
    return pd.concat(rows).groupby("part", sort=False)[["held"]].mean()


def size(arguments):
    """How often the likelihood-ratio test rejects one true line at 5%, from 19 draws, and how often two."""
    likelihood_ratio.ENOUGH = 1  # the first draw that gains as much already rules out p = 0.05
    rows = []
    for seed in seeds(arguments, 400):
        rng = np.random.default_rng(seed)
        x, group = rng.uniform(-1, 1, (200, 1)), np.arange(200) // 4
        problems = {
            "gaussian": (2, x[:, 0] + rng.normal(size=200), None),
            "poisson": (2, rng.poisson(np.exp(1 + x[:, 0])), group),
            "gaussian, two lines": (3, x[:, 0] + 4 * (group % 3 == 0) + rng.normal(size=200), group),
        }
        for name in arguments.only or problems:
            count, y, groups = problems[name]
            model = MixtureRegressor(
                count, family=name.split(",")[0], random_effects=None, random_state=seed, **LINES
            )
            p_value = model.fit(x, y, groups).likelihood_ratio_test(x, y, groups, n_resamples=19)
            rows.append({"case": name, "rejected": p_value <= 0.05})
    return pd.DataFrame(rows).groupby("case").rejected.agg(["mean", "size"])


def in_r(arguments, name, script):
    start = f"set.seed(1); d <- read.csv('{(arguments.data / f'references/{name}.csv').as_posix()}')\n"
    done = subprocess.run(
        [arguments.rscript, "-"], input=start + script, text=True, capture_output=True, check=True
    )
    return [np.array(line.split()[1:], float) for line in done.stdout.splitlines() if line.startswith("=")]


def read(arguments, name):
    return pd.read_csv(arguments.data / f"references/{name}.csv")


def references(arguments):
    """One domain. R's estimates come in the order of ours, and its logs of scales are turned back."""
    affairs = ["age", "yearsmarried", "religiousness", "occupation", "rating"]
    survreg = "e <- c(coef(m), m$scale); s <- sqrt(diag(vcov(m))) * c(coef(m)^0, m$scale)"
    plain = "e <- c(coef(m), m$zeta); s <- sqrt(diag(vcov(m)))"
    problems = {
        "ohio": (
            ["age", "smoke"],
            "resp",
            {"family": "binomial", "random_effects": "intercept"},
            "m <- lme4::glmer(resp ~ age + smoke + (1 | id), d, binomial, nAGQ = 50)\n"
            "e <- c(lme4::fixef(m), m@theta)\n"
            "s <- sqrt(diag(2 * solve(m@optinfo$derivs$Hessian)))[c(2:4, 1)]",
        ),
        "Affairs": (
            affairs,
            "affairs",
            {"family": "gaussian", "bounds": (0, None)},
            "library(survival); m <- survreg(Surv(affairs, affairs > 0, type = 'left') ~ "
            f"{' + '.join(affairs)}, d, dist = 'gaussian'); {survreg}",
        ),
        "lung": (
            ["age", "sex", "censored"],
            "time",
            {"family": "weibull", "censored_column": "censored"},
            f"library(survival); m <- survreg(Surv(time, status) ~ age + sex, d); {survreg}",
        ),
        "bioChemists": (
            ["kid5", "phd", "ment"],
            "art",
            {"family": "zero_inflated_poisson"},
            f"m <- pscl::zeroinfl(art ~ kid5 + phd + ment | 1, d); {plain}",
        ),
        "housing": (
            ["Infl", "Type", "Cont"],
            "Sat",
            {"family": "ordinal"},
            f"m <- MASS::polr(factor(Sat) ~ Infl + Type + Cont, d, Freq, Hess = TRUE); {plain}",
        ),
    }
    rows = {}
    for name, (x, y, options, call) in problems.items():
        table = read(arguments, name).assign(censored=lambda d: d.get("status") == 1)
        model = MixtureRegressor(1, **LINES, **options).fit(
            table[x], table[y], table.get("id"), table.get("Freq")
        )
        ours = model.coefficients().query("part != 'share'")
        ours = ours.sort_values(
            "term", key=lambda t: t.str[:4].map({"Infl": 0, "Type": 1, "Cont": 2}), kind="stable"
        )
        show = "\nfor (v in list(logLik(m), e, s)) cat('=', format(as.numeric(v), digits = 12), '\\n')"
        (likelihood,), estimates, errors = in_r(arguments, name, call + show)
        rows[name] = {
            "log-likelihood": f"{model.log_likelihood_:.4f}",
            "R": f"{likelihood:.4f}",
            "estimates differ by": np.abs(ours.estimate / estimates - 1).max(),
            "errors differ by": np.abs(ours.std_error / errors - 1).max(),
        }
    return pd.DataFrame(rows).T


def timed(fit, repeats=5):
    """The last model, and the median CPU time."""
    times = []
    for seed in range(repeats):
        start, model = time.process_time(), fit(seed)
        times.append(time.process_time() - start)
    return model, float(np.median(times))


R_TIMED = """
t <- median(replicate({}, system.time(m <<- {})[['user.self']]))
cat('=', t, format({}, digits = 12), '\\n')
"""


def glmer(arguments):
    """On ohio.csv, beside glmer with each number of points."""
    table, points = read(arguments, "ohio"), (7, 9, 11, 15, 19)
    model = MixtureRegressor(1, family="binomial", random_effects="intercept", **LINES)
    model, seconds = timed(lambda seed: model.fit(table[["age", "smoke"]], table.resp, table.id))
    call = "glmer(resp ~ age + smoke + (1 | id), d, binomial, nAGQ = {})"
    script = "library(lme4)\n" + "".join(R_TIMED.format(3, call.format(n), "logLik(m)[1]") for n in points)
    rows = dict(zip((f"glmer, {n} points" for n in points), in_r(arguments, "ohio", script), strict=True))
    return pd.DataFrame(
        {"deconfuse": [seconds, model.log_likelihood_], **rows}, ["seconds", "log-likelihood"]
    ).T


def lcmm(arguments):
    """On paquid.csv, beside lcmm's search of 30 starts. `--only ours` leaves lcmm out."""
    table, rows = read(arguments, "paquid"), {}
    options = {"family": "gaussian", "noise": "shared", "random_effects": ["age65"], **LINES}
    hlme = "hlme(IST ~ age65, random = ~age65, subject = 'ID', data = d{})"
    for count in (2, 3):
        heights = []

        def fit(seed, count=count, heights=heights):
            model = MixtureRegressor(count, random_state=seed, **options)
            heights.append(model.fit(table[["age65"]], table.IST, table.ID).log_likelihood_)

        rows[f"deconfuse, K = {count}"] = [timed(fit, arguments.seeds or 10)[1], min(heights), max(heights)]
        if not arguments.only:
            search = f"gridsearch({hlme.format(f', mixture = ~age65, ng = {count}')}, 30, 30, one)"
            script = f"library(lcmm); one <- {hlme.format('')}\n" + R_TIMED.format(1, search, "m$loglik")
            rows[f"lcmm, K = {count}"] = in_r(arguments, "paquid", script)[0][[0, 1, 1]]
    return pd.DataFrame(rows, ["seconds", "lowest log-likelihood", "highest"]).T


def memory(arguments):
    """100,000 subjects of 10 visits, each with its own level. The peak is the whole process's so far."""
    rows = {}
    for case in arguments.only or ["binomial", "floor and cap"]:
        table = draw(case, FIRST_SEED, groups=100_000, size=10, between=0.3 * CASES[case][1])[0]
        model, seconds = timed(
            lambda seed, case=case, table=table: fitted(case, table, expert="linear")[0], 1
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        rows[case] = {"K": model.n_domains_, "seconds": seconds, "GB": peak}
    return pd.DataFrame(rows).T


def seeds(arguments, default):
    for done in range(1, 1 + (arguments.seeds or default)):
        yield arguments.first + done - 1
        if time.process_time() > arguments.seconds:
            break
    print(f"{done} seeds")


if __name__ == "__main__":
    parts = {p.__name__: p for p in (references, recovery, coverage, surveys, size, glmer, lcmm, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--seconds", type=float, default=np.inf, help="of CPU, after which no seed starts")
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--only", nargs="+", help="some of the part's cases")
    parser.add_argument("--rscript", default="Rscript")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    print(parts[arguments.part](arguments).to_string(float_format="{:.7g}".format))
