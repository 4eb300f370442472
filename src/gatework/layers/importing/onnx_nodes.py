"""ONNX's LSTM, GRU and RNN nodes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gatework.layers.importing import onnx_graph
from gatework.layers.importing.onnx_graph import Scope, attributes
from gatework.layers.importing.onnx_steps import StepFinder
from gatework.layers.importing.recurrence import (
    GATES,
    Activation,
    Equations,
    Found,
    Recurrence,
    Unrepresentable,
    Weights,
    refusal,
    reordered,
)

_ORDER = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}  # ONNX has iofc and zrh
_DEFAULTS = {"LSTM": [b"sigmoid", b"tanh", b"tanh"], "GRU": [b"sigmoid", b"tanh"], "RNN": [b"tanh"]}
# ONNX's name: ours, and the defaults of as many of alpha and beta as it takes
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    **{name: (name,) for name in ("sigmoid", "tanh", "relu", "softsign", "softplus")},
    "affine": ("affine", None, None),
    "scaledtanh": ("scaled_tanh", None, None),
    "hardsigmoid": ("hard_sigmoid", 0.2, 0.5),
    "leakyrelu": ("leaky_relu", 0.01),
    "thresholdedrelu": ("thresholded_relu", 1.0),
    "elu": ("elu", 1.0),
}


def find(path: Path) -> Iterator[Found]:
    return _within(onnx_graph.load(path), in_loop=False)


def _within(scope: Scope, in_loop: bool) -> Iterator[Found]:
    steps = StepFinder(scope)
    for node in scope.graph.node:
        name = node.name or node.op_type.lower()
        if node.op_type in GATES and node.domain in ("", "ai.onnx"):
            yield Found(name, partial(_read, scope, node))
        elif node.op_type.endswith(("LSTM", "GRU", "RNN")):
            yield refusal(name, f"{node.domain}'s {node.op_type} is not one of ONNX's standard nodes")
        elif not in_loop:  # where a body may do anything more to the state
            yield from steps.ending_at(node)
        is_loop = node.op_type in ("Scan", "Loop")
        for inner in scope.inner(node):
            found = list(_within(inner, in_loop or is_loop))
            yield from found
            if is_loop and not found and any(n.op_type in ("MatMul", "Gemm") for n in inner.graph.node):
                yield refusal(
                    name, f"it is a {node.op_type}, whose equations would have to be written as a cell"
                )


def _read(scope: Scope, node: onnx.NodeProto) -> Recurrence:
    kind, options = node.op_type, attributes(node)
    names = dict(zip(("X", "W", "R", "B", "lengths", "h", "c", "P"), node.input, strict=False))
    direction = options.get("direction", b"forward").decode().lower()
    count = {"forward": 1, "reverse": 1, "bidirectional": 2}[direction]
    stored = {key: _weight(scope, key, names[key], count) for key in "WRBP" if names.get(key)}
    directions = []
    for index in range(count):
        parts = [
            stored["W"][index],
            stored["R"][index],
            *(np.split(stored["B"][index], 2) if "B" in stored else ()),
        ]
        weights = Weights(*(reordered(part, _ORDER[kind]) for part in parts))
        if "P" in stored and stored["P"].any():
            i, o, f = np.split(stored["P"][index], 3)
            weights = weights._replace(peephole_input=i, peephole_forget=f, peephole_output=o)
        directions.append(weights)
    activations = _activations(options, _DEFAULTS[kind], count)
    roles = ("candidate",) if kind == "RNN" else ("gate", "candidate", "output")
    equations = Equations(
        kind,
        reset_after=kind != "GRU" or bool(options.get("linear_before_reset", 0)),
        clip=options.get("clip", 0.0),
        coupled=bool(options.get("input_forget", 0)),
        **dict(zip(roles, activations, strict=False)),
    )
    batch_first, reverse = bool(options.get("layout", 0)), direction == "reverse"
    states = [names.get(key, "") for key in "hc"[: 1 + (kind == "LSTM")]]
    initial = _initial_state(scope, states, batch_first, count, stored["R"].shape[-1])
    return Recurrence(equations, directions, batch_first, reverse, reverse, initial_state=initial)


def _weight(scope: Scope, key: str, name: str, directions: int) -> np.ndarray:
    if (array := scope.constant(name)) is None:
        raise Unrepresentable(f"its input {key} ({name!r}) is not stored in the file, but given or computed")
    if array.shape[:1] != (directions,):
        raise Unrepresentable(f"its input {key} has shape {array.shape}, for {directions} direction(s)")
    return array


def _activations(options: dict[str, Any], defaults: list[bytes], directions: int) -> list[Activation]:
    """One direction's. The lists of alphas and betas hold entries only for the functions that take them."""
    numbers = [iter(options.get(f"activation_{which}", ())) for which in ("alpha", "beta")]
    found = []
    for given in options.get("activations", defaults * directions)[: len(defaults) * directions]:
        if given.decode().lower() not in _ACTIVATIONS:
            raise Unrepresentable(f"ONNX defines no activation {given.decode()!r}")
        name, *fallbacks = _ACTIVATIONS[given.decode().lower()]
        values = [next(*pair) for pair in zip(numbers, fallbacks, strict=False)]
        if None in values:
            raise Unrepresentable(f"the file does not state the alpha and beta of its {given.decode()}")
        found.append(Activation(name, *values))
    if found != found[: len(defaults)] * directions or len(found) < len(defaults):
        raise Unrepresentable("its two directions have different activations, or some are missing")
    return found[: len(defaults)]


def _initial_state(
    scope: Scope, names: list[str], batch_first: bool, directions: int, hidden: int
) -> list[np.ndarray]:
    """The states that the file stores, unless all are zero. One that it computes is the caller's `hx`."""
    stored = [scope.constant(scope.origin(name, "Expand", "Tile", "Identity")) for name in names]
    if not any(state is not None and state.any() for state in stored):
        return []
    states = []
    for array in stored:
        state = np.array(0.0 if array is None else array, ndmin=3)
        state = state.swapaxes(0, 1) if batch_first else state
        state = state[:, :1] if (state == state[:, :1]).all() else state
        states.append(np.broadcast_to(state, (directions, state.shape[1], hidden)))
    return states
