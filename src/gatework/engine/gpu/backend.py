"""The Triton kernels as a back end. Triton itself is imported only when they are first needed."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from math import prod

import torch
from torch import Tensor

from gatework.engine import reference
from gatework.engine.autograd import needs_gradients
from gatework.engine.backend import PLAIN_TYPES, Backend, Mode, Query, Shortcut
from gatework.engine.call import NO_MASKS, Masks, Setup, Tensors
from gatework.engine.environment import forced_backend
from gatework.engine.gpu import autograd, card, handover, operators
from gatework.engine.gpu.geometry import geometry_for
from gatework.engine.gpu.layer import Layer
from gatework.engine.gpu.spec import allows_tf32, spec_for
from gatework.engine.gpu.steps import sizes_of
from gatework.engine.torch_internals import constant_to_compiler

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_AMPERE = 80


class Triton(Backend):
    name = "triton"
    device = "cuda"

    def obstacle(self, query: Query) -> str:
        x, setup = query.x, query.setup
        if query.mode == Mode.JIT_TRACE:
            return "torch.jit.trace records only torch's own operators"
        if x.dtype not in _DTYPES:
            return f"the Triton kernels take float32, bfloat16 and float16, and the input is {x.dtype}"
        if x.numel() == 0:
            return "the batch is empty"
        if reason := _lasting_obstacle(x.device):
            return reason
        # Compiling and checking take seconds, so they are spared where the call will go elsewhere anyway.
        if query.mode == Mode.GRAPH or (not _is_forced() and self.drawback(query)):
            return ""
        setups = [setup, setup._replace(inputs=setup.directions * setup.width)][: query.layers]
        return next(filter(None, (self._layer(query, each).obstacle() for each in setups)), "")

    def drawback(self, query: Query) -> str:
        setup, masks, x = query.setup, query.masks, query.x
        if _capability(x.device) < _AMPERE:
            return "the Triton kernels are the default only from Ampere cards on"
        # A compiler would unroll torch's operator step by step, and cuDNN needs lengths on the host.
        if query.mode == Mode.GRAPH or not (query.torch_has_it and torch.backends.cudnn.enabled):
            return ""
        if masks.lengths is not None and not masks.lengths.is_cpu:
            return ""
        spec = spec_for(setup, masks, x.dtype, (), torch.is_grad_enabled(), allows_tf32())
        geometry = geometry_for(spec, card.card_for(x.device))
        return handover.why_cudnn(setup, geometry, *sizes_of(setup.layout, masks, x), query.layers)

    def run(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        extras = operators.setup_extras(setup, tensors)
        layer = Layer(setup, masks, tensors[0], extras, needs_gradients(tensors), allows_tf32())
        if problem := layer.mismatch(tensors):
            raise RuntimeError(problem)
        # An upper layer of a stack may need other kernels than those that `obstacle` checked.
        return reference.run(setup, masks, tensors) if layer.obstacle() else autograd.run(layer, tensors)

    def run_in_graph(self, setup: Setup, masks: Masks, tensors: Tensors) -> Sequence[Tensor]:
        return operators.run(setup, masks, tensors, needs_gradients(tensors), _allows_tf32())

    def shortcut(self, setup: Setup, x: Tensor) -> Shortcut | None:
        shape, dtype, device, layers = x.shape, x.dtype, x.device, dict[bool, Layer]()
        tf32, grad_mode = allows_tf32(), torch.is_grad_enabled()  # on which the hand-over rests

        def run(tensors: Tensors) -> Sequence[Tensor] | None:
            x = tensors[0]
            if allows_tf32() != tf32 or torch.is_grad_enabled() != grad_mode:
                return None
            if not PLAIN_TYPES.issuperset(map(type, tensors)):
                return None
            if x.shape != shape or x.dtype is not dtype or x.device != device:
                return None
            training = needs_gradients(tensors)
            if training not in layers:
                layers[training] = Layer(setup, NO_MASKS, x, (), training, tf32)
            layer = layers[training]
            if layer.mismatch(tensors) or layer.obstacle():
                return None
            return autograd.run(layer, tensors)

        return None if setup.outline.extras else run

    def describe(self, query: Query) -> str:
        layer = self._layer(query, query.setup)
        plan, spec = layer.plans[-1], layer.plans[-1].spec
        facts = [f"{'TF32' if spec.tf32 else str(spec.narrow).removeprefix('torch.')} products"]
        if plan.is_checked and not plan.failure:  # in a graph, nothing has been compiled yet
            partition = plan.forward.partition
            tiles, programs = partition.tiles, prod(partition.launches(layer.batch)[0][1])
            facts.append(f"a grid of {programs} with tiles of {tiles.rows} rows by {tiles.units} units")
            if plan.geometry.matrices:
                facts.append("weights on chip" if tiles.resident else "weights read at each step")
        text = f"Triton kernels ({', '.join(facts)})"
        if _is_forced():
            return text
        reason = "no rule favours cuDNN here" if query.torch_has_it else "cuDNN lacks this cell or option"
        return f"{text}, because {reason}"

    def _layer(self, query: Query, setup: Setup) -> Layer:
        end = len(query.others) - setup.directions * len(setup.weight_shapes())
        extras = query.others[end - len(setup.outline.extras) : end]
        return Layer(
            setup, query.masks, query.x, extras, needs_gradients((query.x, *query.others)), allows_tf32()
        )


def _is_forced() -> bool:
    return bool(forced_backend())


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@constant_to_compiler
def _lasting_obstacle(device: torch.device) -> str:
    if card.card_for(device) is None:
        return f"the Triton kernels run on NVIDIA's CUDA devices, and the input is on {device}"
    return "" if _has_triton() else "Triton is not installed; `pip install triton` adds it"


@constant_to_compiler
def _capability(device: torch.device) -> int:
    found = card.card_for(device)
    return found.capability if found else 0


@constant_to_compiler
def _allows_tf32() -> bool:
    return allows_tf32()


BACKEND = Triton()
