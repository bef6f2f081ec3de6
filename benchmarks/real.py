"""Findings on public data with default settings: the second table of docs/benchmarks.md.

python benchmarks/real.py DATA_FOLDER [--seeds N]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from deconfuse import MixtureRegressor

FIRST_SEED = 10_000
BIKE_FEATURES = ["hr", "yr", "season", "temp", "hum", "weathersit", "windspeed"]
TEXTBOOK = {"expert": "linear", "family": "gaussian", "gate": "constant"}


def classics(data, seed):
    co2, np_reg, tone = (pd.read_csv(data / f"classics/{n}.csv") for n in ("CO2data", "NPreg", "tonedata"))
    problems = {
        "CO2": (co2[["GNP"]], co2.CO2),
        "NPreg": (np.c_[np_reg.x, np_reg.x**2], np_reg.yn),
        "tone": (tone[["stretchratio"]], tone.tuned),
    }
    model = MixtureRegressor(2, **TEXTBOOK, random_state=seed)
    return {name: model.fit(X, y).log_likelihood_ for name, (X, y) in problems.items()}


def bike(data, seed):
    table = pd.read_csv(data / "tables/bike_hour.csv")
    model = MixtureRegressor(random_state=seed).fit(table[BIKE_FEATURES], table.cnt, groups=table.dteday)
    return {"K": model.n_domains_, "Rand": adjusted_rand_score(table.workingday, model.labels_)}


def insurance(data, seed):
    table = pd.read_csv(data / "tables/insurance.csv")
    model = MixtureRegressor(random_state=seed).fit(table.drop(columns=["smoker", "charges"]), table.charges)
    return {"K": model.n_domains_, "Rand": adjusted_rand_score(table.smoker, model.labels_)}


def apart(labels, **kinds):
    """For each kind of rows, the share in its commonest domain, or 0 if an earlier kind has that domain."""
    shares, taken = {}, set()
    for name, rows in kinds.items():
        domain = np.bincount(labels[rows]).argmax()
        shares[name] = 0 if domain in taken else np.mean(labels[rows] == domain)
        taken.add(domain)
    return shares


def speed_flow(data, seed):
    table = pd.read_csv(data / "tables/speed_flow.csv")
    model = MixtureRegressor(random_state=seed).fit(table[["flow"]], table.speed)
    return {"K": model.n_domains_, **apart(model.labels_, slow=table.speed < 45, fast=table.speed >= 52)}


def wind(data, seed):
    table = (
        pd.read_csv(data / "tables/wind_turbine.csv.gz").iloc[:, 1:4].apply(pd.to_numeric, errors="coerce")
    )
    power, speed, rated = table.dropna().to_numpy().T
    model = MixtureRegressor(random_state=seed).fit(speed[:, None], power)
    windy, capped = speed >= 5, (speed > 14) & (np.abs(power - 3460) < 20)
    kinds = {
        "normal": windy & (power > 0.8 * rated) & ~capped,
        "stopped": windy & (power <= 5),
        "capped": capped,
    }
    return {"K": model.n_domains_, **apart(model.labels_, **kinds)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for problem in (classics, bike, insurance, speed_flow, wind):
        found = pd.DataFrame(
            [problem(arguments.data, arguments.first_seed + i) for i in range(arguments.seeds)]
        )
        print(problem.__name__, found.round(4).T.to_string(header=False), sep="\n", flush=True)
