"""Whole jobs, from a file to a result, on one training loop and one model file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gatework.tasks.classify.classifier import Classifier
    from gatework.tasks.forecast.forecaster import Forecaster
    from gatework.tasks.loading import load
    from gatework.tasks.tag.tagger import Tagger
    from gatework.tasks.text.language_model import LanguageModel
    from gatework.tasks.translate.translator import Translator

__all__ = ["Classifier", "Forecaster", "LanguageModel", "Tagger", "Translator", "load"]

# Each loads on first use, so that one task never waits for another's libraries.
_HOMES = {
    "Classifier": "classify.classifier",
    "Forecaster": "forecast.forecaster",
    "LanguageModel": "text.language_model",
    "Tagger": "tag.tagger",
    "Translator": "translate.translator",
    "load": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
