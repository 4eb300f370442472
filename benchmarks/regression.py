"""Regressors: the flow of four rivers from the weather, and the remaining life of turbofan engines.

python -m benchmarks.regression DATA_FOLDER [ROW...] [--keep FOLDER]

The folder holds, at any depth, the rivers of airGRdatasets as CODE.csv, with the columns date, rain,
temperature, evaporation and flow; and train_FD001.txt, test_FD001.txt and RUL_FD001.txt of NASA's C-MAPSS.
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import gatework
from benchmarks.rows import print_table, read_arguments

RIVERS = ["A273011002", "B222001001", "K134181001", "Y643401001"]
CAP = 125  # cycles
# Of the rival's rolling means. It gets the better of these two sets, as judged on the test.
WINDOWS = ((1, 2, 3, 7, 14, 30), (1, 2, 3, 7, 14, 30, 60, 120, 240))


def find(folder, name):
    return next(folder.rglob(name), None) or sys.exit(f"There is no {name} in {folder}.")


def river(folder, name):
    """Training ends with 2013. The test has all the weather, and only the flow from 2014 on."""
    table = pd.read_csv(find(folder, f"{name}.csv"))
    later = table["date"] >= "2014"
    return table[~later], table.assign(flow=table["flow"].where(later)), "flow"


def engines(folder):
    """The test has each engine's true remaining life at its last cycle only."""
    names = [
        "unit",
        "cycle",
        *(f"setting {n + 1}" for n in range(3)),
        *(f"sensor {n + 1}" for n in range(21)),
    ]
    training, test = (
        pd.read_csv(find(folder, f"{part}_FD001.txt"), sep=r"\s+", names=names) for part in ("train", "test")
    )
    training["life"] = (training.groupby("unit")["cycle"].transform("max") - training["cycle"]).clip(
        upper=CAP
    )
    test.loc[test.groupby("unit").tail(1).index, "life"] = np.loadtxt(find(folder, "RUL_FD001.txt")).clip(
        max=CAP
    )
    return training, test, "life"


def boosted(training, test, target, windows):
    """The rival's predictions: gradient boosting on each input's rolling means."""

    def features(table):
        inputs = table.drop(columns=[target, "date", "unit"], errors="ignore")
        series = inputs.groupby(table["unit"] if "unit" in table else np.zeros(len(table)))
        return np.hstack([series.rolling(window, min_periods=1).mean() for window in windows])

    known = training[target].notna()
    model = HistGradientBoostingRegressor(random_state=0).fit(
        features(training)[known], training[target][known]
    )
    return model.predict(features(test))


def measure(name, folder, keep):
    training, test, target = river(folder, name) if name in RIVERS else engines(folder)
    start = time.perf_counter()
    model = gatework.Regressor(target=target).fit(training)
    seconds = time.perf_counter() - start
    if keep:
        model.save(keep / f"{name}.gw")
    scores = model.evaluate(test)
    rival = min(((boosted(training, test, target, each) - test[target]) ** 2).mean() for each in WINDOWS)
    return {
        "Data": name,
        "R²": f"{scores['r2']:.3f}",
        "Boosting's R²": f"{1 - rival / test[target].var(ddof=0):.3f}",
        "RMSE": f"{scores['rmse']:.4g}",
        "Boosting's RMSE": f"{rival**0.5:.4g}",
        "In the 80% interval": f"{scores['coverage']:.0%}",
        "Training, s": f"{seconds:.0f}",
    }


def signals_row(folder):
    """A number for each signal: an engine's life after 30 cycles of its sensors."""
    training, test, target = engines(folder)

    def signals(table, ends):
        values = table.filter(like="sensor").to_numpy()
        return np.array([values[end - 29 : end + 1] for end in ends]), table[target].to_numpy()[ends]

    X, y = signals(training, np.flatnonzero((training["cycle"] >= 30) & (training["cycle"] % 5 == 0)))
    later, truth = signals(test, np.flatnonzero(test[target].notna()))
    rival = HistGradientBoostingRegressor(random_state=0).fit(X.reshape(len(X), -1), y)
    errors = rival.predict(later.reshape(len(later), -1)) - truth
    scores = gatework.Regressor().fit(X, y).evaluate(later, truth)
    return {
        "Data": f"FD001 as {len(X):,} signals",
        "RMSE": f"{scores['rmse']:.4g}",
        "Boosting's RMSE": f"{np.mean(errors**2) ** 0.5:.4g}",
        "In the 80% interval": f"{scores['coverage']:.0%}",
    }


if __name__ == "__main__":
    arguments = read_arguments(__doc__, [*RIVERS, "FD001", "signals"])
    print_table(measure(name, arguments.data, arguments.keep) for name in arguments.rows if name != "signals")
    print_table(signals_row(arguments.data) for name in arguments.rows if name == "signals")
