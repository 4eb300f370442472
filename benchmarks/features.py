"""Times features through Python, on made-up input of a usual size and on ten times as much.

python -m benchmarks.features [ROW...]

Each time is the better of two calls, since the first loads libraries and compiles kernels. Training is cut
to a second, so that the rest shows.
"""

import sys
import tempfile
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import gatework
from benchmarks.kernels.table import duration, heading, row
from tests.tasks.transcribe import samples as recordings
from tests.tasks.words.samples import entities

ROWS = {}  # name: (the usual size, its unit, a function from a size to the calls to time)


def feature(name, size, unit):
    return lambda calls: ROWS.setdefault(name, (size, unit, calls))


def trained(layer, x, **options):
    return lambda: layer(x, **options)[0].sum().backward()


def inferred(layer, x):
    return torch.no_grad()(lambda: layer(x))


def fitted(model, *data):
    return {"fit": partial(model.fit, *data), "predict": partial(model.predict, data[0])}


@feature("cells", 200, "steps")
def cells(steps):
    x = torch.randn(steps, 32, 32)
    return {
        "MinGRU": trained(gatework.MinGRU(32, 128), x),
        "SLSTM with 4 heads": trained(gatework.SLSTM(32, 128, heads=4), x),
        "GRU, reset before": trained(gatework.GRU(32, 128, reset_after=False), x),
    }


@feature("precision", 200, "steps")
def precision(steps):
    x = torch.randn(steps, 32, 32)
    narrow = {name: gatework.accelerate(torch.nn.LSTM(32, 128), precision=name) for name in ("bf16", "int8")}
    wide = gatework.LSTM(32, 128).double()
    return {name: inferred(layer, x) for name, layer in narrow.items()} | {
        "float64": trained(wide, x.double())
    }


@feature("transforms", 32, "rows")
def transforms(rows):
    layer, x = gatework.LSTM(8, 64), torch.randn(96, rows, 8, requires_grad=True)

    def loss(weights, one):
        return torch.func.functional_call(layer, weights, one)[0].square().sum()

    def penalty():
        torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)[0].square().sum().backward()

    weights = {name: weight.detach() for name, weight in layer.named_parameters()}
    return {
        "vmap(grad)": partial(torch.func.vmap(torch.func.grad(loss), (None, 1)), weights, x.detach()),
        "gradient penalty": penalty,
        "explain": partial(gatework.explain, torch.nn.Sequential(layer), x),
    }


@feature("deployment", 64, "units")
def deployment(hidden):
    folder, layer = tempfile.TemporaryDirectory(), torch.nn.LSTM(32, hidden).eval()
    stream = gatework.Stream(layer, head=torch.nn.Linear(hidden, 1))
    torch.onnx.export(layer, (torch.randn(4, 1, 32),), Path(folder.name, "layer.onnx"), verbose=False)
    return {
        "export_native": lambda: gatework.export_native(stream, Path(folder.name, "layer")),
        "import_layers": lambda: gatework.import_layers(Path(folder.name, "layer.onnx")),
    }


@feature("forecast, an array", 100, "values")
def array(count):
    values = 50 + 9 * np.sin(np.arange(count) * np.pi / 6) + np.random.default_rng(0).normal(size=count)
    return fitted(gatework.Forecaster(horizon=12, period=12, max_time=1), values)


@feature("forecast, short series", 100, "series")
def short_series(count):
    months = pd.date_range("2020-01-01", periods=48, freq="MS")
    frame = pd.MultiIndex.from_product([[f"s{n}" for n in range(count)], months], names=["shop", "month"])
    frame = frame.to_frame(index=False).assign(sales=np.random.default_rng(0).poisson(30, 48 * count))
    return fitted(gatework.Forecaster(horizon=6, series="shop", max_time=1), frame)


@feature("forecast, order lines and holidays", 50_000, "lines")
def order_lines(count):
    random = np.random.default_rng(0)
    times = pd.Timestamp("2022-01-01") + pd.to_timedelta(np.sort(random.integers(0, 1000, count)), "D")
    frame = pd.DataFrame({"date": times, "quantity": random.poisson(2, count)})
    return fitted(gatework.Forecaster(horizon=14, aggregate="sum", holidays="US", max_time=1), frame)


@feature("regress", 3000, "steps")
def regress(steps):
    rain = np.random.default_rng(0).exponential(2, steps)
    table = pd.DataFrame({"rain": rain, "flow": np.convolve(rain, 0.8 ** np.arange(30))[:steps]})
    return fitted(gatework.Regressor(target="flow", max_time=1), table)


@feature("several labels", 2000, "texts")
def several_labels(count):
    words = np.random.default_rng(0).integers(0, 2000, (count, 20))
    texts = [" ".join(f"w{word}" for word in each) for each in words]
    return fitted(
        gatework.Classifier(max_time=1), texts, [[*{f"t{n % 9}" for n in each[:2]}] for each in words]
    )


@feature("words", 2000, "sentences")
def words(count):
    tokens, tags = ([[pair[side] for pair in each] for each in entities(0, count)] for side in (0, 1))
    return fitted(gatework.WordTagger(max_time=1), tokens, tags)


@feature("transcribe", 200, "sounds")
def transcribe(count):
    texts = recordings.texts(0, count)
    return fitted(gatework.Transcriber(max_time=1), [*map(recordings.sound, texts)], texts)


@feature("pinyin", 3, "syllables")
def pinyin(count):
    characters = np.random.default_rng(0).integers(0x4E00, 0x5600, 20_000)
    model = gatework.LanguageModel(max_time=1).fit("".join(map(chr, characters)))
    letters = "".join(["lin", "dai", "yu"][n % 3] for n in range(count))
    prefixes = map(chr, characters)  # a new one for each call, since the last call's beam is kept
    return {"suggest": lambda: model.suggest(next(prefixes), pinyin=letters)}


def seconds(call):
    return min(timeit.repeat(call, number=1, repeat=2))


def main():
    warnings.simplefilter("ignore")  # that a second of training is too little
    heading("Features through Python", "Feature", "Usual size", "Time", "At ten times the size")
    for name, (size, unit, calls) in ROWS.items():
        if sys.argv[1:] and not any(name.startswith(wanted) for wanted in sys.argv[1:]):
            continue
        times = [{title: seconds(call) for title, call in calls(each).items()} for each in (size, 10 * size)]
        for title in times[0]:
            row(f"{name}: {title}", f"{size:,} {unit}", *(duration(each[title]) for each in times))


if __name__ == "__main__":
    main()
