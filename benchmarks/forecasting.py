"""Forecast accuracy with the defaults: `python -m benchmarks.forecasting DATA_FOLDER [ROW...]`.

The folder, or its `forecast` subfolder, holds daily-min-temperatures.csv, ETTh1.csv, m4/Hourly-train.csv and
m4/Hourly-test.csv. `fit` never gets a test row, and the scores are computed here from the files' own values.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import gatework

MONTH = 30 * 24  # as the ETT papers count it


@dataclass(frozen=True)
class Result:
    metric: str
    model: float
    linear: float  # the same model without its recurrent networks
    naive: float
    coverage: float


def temperatures(folder: Path, seed: int) -> Result:
    """The last 365 rows are the test. Horizon 7, from every 7th of them, beside the last value."""
    frame = pd.read_csv(folder / "daily-min-temperatures.csv", parse_dates=["Date"])
    model = gatework.Forecaster(horizon=7, seed=seed).fit(frame.iloc[:-365])
    rows = model.roll(frame, every=7)
    assert rows["time"].tolist() == frame["Date"].iloc[-365:-1].tolist()
    actual = frame["Temp"].to_numpy()[-365:-1]
    naive = frame["Temp"].to_numpy()[-366:-2:7].repeat(7)
    return _result("MAE", lambda forecast: np.abs(forecast - actual).mean(), rows, actual, naive)


def m4_hourly(folder: Path, seed: int) -> Result:
    """The competition's test: 48 steps after each of 414 series, beside the last day repeated."""
    model = gatework.Forecaster(horizon=48, seed=seed).fit(folder / "m4" / "Hourly-train.csv")
    train, test = (
        pd.read_csv(folder / "m4" / f"Hourly-{part}.csv", index_col=0) for part in ("train", "test")
    )
    rows = model.predict(folder / "m4" / "Hourly-train.csv")
    actual = test.loc[rows["series"].unique()].to_numpy().ravel()
    assert actual.size == test.size
    naive = np.concatenate([np.tile(train.loc[name].dropna()[-24:], 2) for name in rows["series"].unique()])
    design = model.model_.design
    model.model_.design = replace(design, mix=design.mix.only(pretrained=False))
    model.model_.fitted.shrinkage.zero_()
    rows["linear"] = model.predict(folder / "m4" / "Hourly-train.csv")["forecast"]

    def smape(forecast: np.ndarray) -> float:
        return 200 * (np.abs(forecast - actual) / (np.abs(forecast) + np.abs(actual))).mean()

    return _result("sMAPE", smape, rows, actual, naive)


def etth1(folder: Path, seed: int, months: int) -> Result:
    """All 7 columns, horizon 96, from every hour of months 17 to 20, beside the last day repeated.

    `fit` gets the first `months`. Published models learn weights from 12 and stop early on the next 4.
    """
    frame = pd.read_csv(folder / "ETTh1.csv", parse_dates=["date"]).iloc[: 20 * MONTH]
    model = gatework.Forecaster(horizon=96, seed=seed).fit(frame.iloc[: months * MONTH])
    rows = model.roll(frame.iloc[16 * MONTH - model.lookback_ :])
    values = frame.set_index("date")
    rows = rows[values.index.get_indexer(rows["time"]) - rows["step"] + 1 >= 16 * MONTH]
    row, column = values.index.get_indexer(rows["time"]), values.columns.get_indexer(rows["target"])
    origin = row - rows["step"].to_numpy() + 1
    assert np.array_equal(np.unique(origin), np.arange(16 * MONTH, 20 * MONTH - 95))
    assert len(rows) == (4 * MONTH - 95) * 7 * 96
    actual, naive = (values.to_numpy()[at, column] for at in (row, origin - 24 + (row - origin) % 24))
    deviation = values.iloc[: 12 * MONTH].std(ddof=0).to_numpy()[column]
    return _result(
        "MSE", lambda forecast: np.square((forecast - actual) / deviation).mean(), rows, actual, naive
    )


def short_series_seconds(steps: int, frequency: str) -> float:
    """The median time of `fit` and `predict` on one generated series, once the kernels are compiled."""
    times = pd.date_range("2000-01-01", periods=steps, freq=frequency)
    seconds = []
    for seed in range(21):
        values = 100 + np.random.default_rng(seed).normal(size=steps).cumsum() + 5 * np.sin(np.arange(steps))
        frame, start = pd.DataFrame({"date": times, "y": values}), time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            gatework.Forecaster(horizon=12).fit(frame).predict(frame)
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def _result(
    metric: str,
    score: Callable[[np.ndarray], float],
    rows: pd.DataFrame,
    actual: np.ndarray,
    naive: np.ndarray,
) -> Result:
    coverage = ((rows["lower"] <= actual) & (actual <= rows["upper"])).mean()
    return Result(
        metric, score(rows["forecast"].to_numpy()), score(rows["linear"].to_numpy()), score(naive), coverage
    )


ROWS: dict[str, Callable[[Path, int], Result]] = {
    "temperatures": temperatures,
    "m4-hourly": m4_hourly,
    "etth1": partial(etth1, months=12),
    "etth1-16-months": partial(etth1, months=16),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(ROWS)}")
    warnings.filterwarnings("ignore", "Set aside")
    folder = arguments.folder / "forecast" if (arguments.folder / "forecast").is_dir() else arguments.folder
    print(f"Seed {arguments.seed}, {torch.get_num_threads()} threads. Times include reading and scoring.\n")
    print("| Data | Metric | Gatework | Without the LSTM | Naive | In the 80% interval | Seconds |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.rows or ROWS:
        start = time.perf_counter()
        result = ROWS[name](folder, arguments.seed)
        scores = " | ".join(f"{score:.3f}" for score in (result.model, result.linear, result.naive))
        seconds = time.perf_counter() - start
        print(f"| {name} | {result.metric} | {scores} | {result.coverage:.0%} | {seconds:.0f} |", flush=True)
    print("\n| One series of | Seconds to fit and predict 12 steps |\n|---|---|")
    for steps, frequency, unit in (
        (40, "QS", "quarters"),
        (300, "MS", "months"),
        (300, "D", "days"),
        (300, "h", "hours"),
    ):
        print(f"| {steps} {unit} | {short_series_seconds(steps, frequency):.3f} |")


if __name__ == "__main__":
    main()
