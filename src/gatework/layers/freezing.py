"""Copies of modules' weights, as they are in eval mode, for streams and exported code."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gatework.engine import Layout
from gatework.engine.cpu.runtime.heads import with_kernel_heads
from gatework.engine.cpu.runtime.prepacked import Layer
from gatework.layers.base import Fused
from gatework.layers.conversion import as_ours
from gatework.layers.sequence import SequenceLayer
from gatework.layers.single_step import StepLayer


def frozen_layers(module: nn.Module, precision: str) -> list[Layer]:
    """Each layer of a one-way stack, or a cell module."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected a recurrent layer or cell module, got {type(module).__name__}")
    with _evaluating(module):
        fused = as_ours(module)
        if getattr(fused, "bidirectional", False):
            raise ValueError(f"{module!r} is bidirectional: it needs later steps, so it cannot stream")
        if type(fused).forward not in (SequenceLayer.forward, StepLayer.forward):
            raise TypeError(f"{type(module).__name__} has its own forward, which a stream would not run")
        _warn_of_hooks(module)
        layers = []
        for setup, (weights,) in fused._frozen(Layout.TIME_MAJOR, torch.float32):
            setup, merged = with_kernel_heads(setup._replace(precision=precision), weights)
            layers.append(Layer(setup, [weight.contiguous().numpy() for weight in merged]))
    return layers


def frozen_head(head: nn.Linear, inputs: int, precision: str) -> Layer:
    if not isinstance(head, nn.Linear) or type(head).forward is not nn.Linear.forward:
        raise TypeError(
            f"head must be a torch.nn.Linear without a forward of its own, got {type(head).__name__}"
        )
    _warn_of_hooks(head)
    with _evaluating(head):
        for hook in _weight_hooks(head):
            hook(head, ())
        weight, bias = (
            None if each is None else each.float().numpy(force=True) for each in (head.weight, head.bias)
        )
    if weight is None or weight.shape[1] != inputs or not len(weight):
        raise ValueError(f"the head must take the layer's {inputs} outputs, but it is {head!r}")
    return Layer.linear(weight, bias, precision)


def _weight_hooks(module: Any) -> list[Any]:
    return Fused._weight_hooks(module)  # it reads only what every module has


def _warn_of_hooks(module: nn.Module) -> None:
    if module._forward_hooks or len(module._forward_pre_hooks) > len(_weight_hooks(module)):
        warnings.warn(f"a stream does not run the forward hooks of {type(module).__name__}", stacklevel=4)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """In training mode, a parametrization may drop weights out, or update itself when it is read."""
    modes = [(each, each.training) for each in module.modules()]
    try:
        for each, _ in modes:
            each.training = False
        yield
    finally:
        for each, training in modes:
            each.training = training
