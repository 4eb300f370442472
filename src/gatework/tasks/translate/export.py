"""A translator has no export."""

from gatework.base.errors import InputError
from gatework.tasks.export.graph import Graph
from gatework.tasks.translate.translator import Translator


def graph(model: Translator) -> Graph:
    raise InputError("A Translator cannot be exported: ONNX has no operators for its subwords or its search.")
