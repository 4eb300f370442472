"""LSTM, GRU and RNN for PyTorch: fast, open to inspection, and usable straight from a file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gatework.base.import_hooks import when_imported

if TYPE_CHECKING:
    from gatework.base.errors import InputError
    from gatework.cells import Step, UnsupportedOperation, cell
    from gatework.layers import (
        GRU,
        LSTM,
        RNN,
        SLSTM,
        GRUCell,
        LSTMCell,
        MinGRU,
        Recurrent,
        RecurrentCell,
        RNNCell,
        Stream,
        Trace,
        accelerate,
        explain,
        gradient_flow,
        restore,
        truncated,
    )
    from gatework.reports.inspection import inspect
    from gatework.tasks import Classifier, Forecaster, LanguageModel, Tagger, Translator, load
    from gatework.tasks.export.exporter import export

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "SLSTM",
    "Classifier",
    "Forecaster",
    "GRUCell",
    "InputError",
    "LSTMCell",
    "LanguageModel",
    "MinGRU",
    "RNNCell",
    "Recurrent",
    "RecurrentCell",
    "Step",
    "Stream",
    "Tagger",
    "Trace",
    "Translator",
    "UnsupportedOperation",
    "accelerate",
    "cell",
    "explain",
    "export",
    "export_native",
    "gradient_flow",
    "import_layers",
    "inspect",
    "load",
    "restore",
    "truncated",
]

# Names load on first use, so that `gatework --help` never waits for torch.
_HOMES = {"InputError": "base.errors", "export": "tasks.export.exporter", "inspect": "reports.inspection"}
_HOMES |= dict.fromkeys(
    ["Classifier", "Forecaster", "LanguageModel", "Tagger", "Translator", "load"], "tasks"
)
_HOMES |= {"export_native": "layers.native", "import_layers": "layers.importing"}
_HOMES |= dict.fromkeys(["Step", "UnsupportedOperation", "cell"], "cells")

# `torch.export.load` imports this module, and then needs our operators.
when_imported("torch.export.pt2_archive", lambda _: import_module("gatework.engine"))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gatework' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gatework.{_HOMES.get(name, 'layers')}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
