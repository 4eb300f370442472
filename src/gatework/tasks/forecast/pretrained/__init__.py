"""A small LSTM forecaster that was trained on generated series, and needs no fitting."""

from gatework.tasks.forecast.pretrained.features import context_length
from gatework.tasks.forecast.pretrained.network import (
    ARCHITECTURE,
    QUANTILES,
    Prediction,
    PretrainedNetwork,
    load_pretrained,
    pinball_loss,
)

__all__ = [
    "ARCHITECTURE",
    "QUANTILES",
    "Prediction",
    "PretrainedNetwork",
    "context_length",
    "load_pretrained",
    "pinball_loss",
]
