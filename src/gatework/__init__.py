"""LSTM, GRU and RNN for PyTorch: fast, open to inspection, and usable straight from a file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gatework.base.import_hooks import when_imported
from gatework.tasks.registry import TASKS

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
    from gatework.layers.importing import import_layers
    from gatework.layers.native import export_native
    from gatework.reports.inspection import inspect
    from gatework.tasks.classify.classifier import Classifier
    from gatework.tasks.estimator import load
    from gatework.tasks.export.exporter import export
    from gatework.tasks.forecast.forecaster import Forecaster
    from gatework.tasks.regress.regressor import Regressor
    from gatework.tasks.tag.tagger import Tagger
    from gatework.tasks.text.language_model import LanguageModel
    from gatework.tasks.transcribe.transcriber import Transcriber
    from gatework.tasks.translate.translator import Translator
    from gatework.tasks.words.word_tagger import WordTagger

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
    "Regressor",
    "Step",
    "Stream",
    "Tagger",
    "Trace",
    "Transcriber",
    "Translator",
    "UnsupportedOperation",
    "WordTagger",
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
_HOMES |= dict.fromkeys([*(task.class_name for task in TASKS.values()), "load"], "tasks")
_HOMES |= {"export_native": "layers.native", "import_layers": "layers.importing"}
_HOMES |= dict.fromkeys(["Step", "UnsupportedOperation", "cell"], "cells")

# `torch.export.load` imports this module, and then needs our operators.
when_imported("torch.export.pt2_archive", lambda _: import_module("gatework.engine"))


def __getattr__(name: str) -> Any:
    if name not in __all__ and name not in _HOMES:
        raise AttributeError(f"module 'gatework' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gatework.{_HOMES.get(name, 'layers')}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
