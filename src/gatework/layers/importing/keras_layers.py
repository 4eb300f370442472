"""Keras's recurrent layers: their configuration, matched with their weights."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gatework.layers.importing import keras_files
from gatework.layers.importing.adapted import MERGES
from gatework.layers.importing.keras_files import KerasFile, StoredCell
from gatework.layers.importing.recurrence import (
    GATES,
    Activation,
    Equations,
    Found,
    Recurrence,
    Unrepresentable,
    Weights,
    reordered,
)

Entry = dict[str, Any]  # {"class_name": ..., "config": {...}}

_KINDS = {"LSTM": "LSTM", "PeepholeLSTM": "LSTM", "GRU": "GRU", "SimpleRNN": "RNN"}
_RECURRENT = re.compile(r"(Peephole|CuDNN)?(LSTM|GRU|SimpleRNN)(Cell)?|RNN|ConvLSTM\dD|Bidirectional")
_ORDER = {"LSTM": (0, 1, 2, 3), "GRU": (1, 0, 2), "RNN": (0,)}  # Keras has ifco and zrh
_PEEPHOLES = [f"{gate}_gate_peephole_weights" for gate in ("input", "forget", "output")]
_ACTIVATIONS = {
    **{
        name: Activation(name)
        for name in ("sigmoid", "tanh", "relu", "relu6", "selu", "softsign", "softplus", "silu", "gelu")
    },
    "linear": Activation("affine", 1.0),
    "swish": Activation("silu"),
    "exponential": Activation("exp"),
    "elu": Activation("elu", 1.0),
    "leaky_relu": Activation("leaky_relu", 0.2),
    "hard_sigmoid_keras2": Activation("hard_sigmoid", 0.2, 0.5),
    "hard_sigmoid_keras3": Activation("hard_sigmoid", 1 / 6, 0.5),
}


class _Cell(NamedTuple):
    entry: Entry  # a layer's, such as LSTM, or a cell's, such as LSTMCell
    location: str  # as `StoredCell.location` in Keras 3


class _Layer(NamedTuple):
    """One layer of the result."""

    name: str
    cells: list[_Cell]  # one for each direction
    trainable: bool = True
    backwards: bool = False
    time_major: bool = False
    merge: str | None = "concat"
    obstacle: str = ""


def find(path: Path, stated: dict[str, Any]) -> Iterator[Found]:
    with keras_files.opened(path) as file:
        left = {id(cell): cell for cell in file.cells}
        for layer, stored in _matched(file):
            for cell in stored:
                del left[id(cell)]
            yield Found(layer.name, partial(_read, layer, stored, file.version))
        # What no configuration describes: weights saved alone, or a layer inside a user's own class.
        groups: dict[tuple[str, int], list[StoredCell]] = {}
        seen = Counter[tuple[str, bool]]()
        for cell in left.values():
            groups.setdefault((cell.layer, seen[cell.layer, cell.backward]), []).append(cell)
            seen[cell.layer, cell.backward] += 1
        for (name, _), cells in groups.items():
            yield Found(name, partial(_read_alone, sorted(cells, key=lambda c: c.backward), file, stated))


def _matched(file: KerasFile) -> Iterator[tuple[_Layer, list[StoredCell]]]:
    for entry, location in _children(_config(file.model or {}), "layers", ""):
        layers = list(_layers(entry, location, ""))
        if file.is_legacy:  # a layer lists its trainable weights first
            cells = [cell for layer in sorted(layers, key=lambda x: not x.trainable) for cell in layer.cells]
            listed = [cell for cell in file.cells if cell.location == entry["config"]["name"]]
            if listed and len(listed) != len(cells):
                continue  # a user's own class is among them, so positions say nothing
            stored = dict(zip((cell.location for cell in cells), listed, strict=False))
        else:
            stored = {cell.location: cell for cell in file.cells}
        for layer in layers:
            yield layer, [stored[cell.location] for cell in layer.cells if cell.location in stored]


def _config(entry: Entry) -> dict[str, Any]:
    config = entry.get("config", {})
    return {"layers": config} if isinstance(config, list) else config  # a Sequential before Keras 2.2.3


def _children(config: dict[str, Any], key: str, location: str) -> Iterator[tuple[Entry, str]]:
    """The members of a list, each with the group that Keras 3 names after its class."""
    seen = Counter[str]()
    members = config.get(key)
    for entry in members if isinstance(members, list) else ():
        if isinstance(entry, dict) and "class_name" in entry:
            name = re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", entry["class_name"].split(">")[-1])
            name = name.lower()
            yield entry, f"{location}/{key}/{name}{f'_{seen[name]}' if seen[name] else ''}".lstrip("/")
            seen[name] += 1


def _class(entry: Entry) -> str:
    """A user's class keeps its module, so that one named LSTM is not taken for Keras's."""
    module = entry.get("module", "keras") or "__main__"
    is_own = module.split(".")[0] in ("keras", "tf_keras", "tensorflow")
    return entry["class_name"].removeprefix("Addons>") if is_own else f"{module}.{entry['class_name']}"


def _layers(entry: Entry, location: str, prefix: str, trainable: bool = True) -> Iterator[_Layer]:
    kind, config = _class(entry), _config(entry)
    name, trainable = prefix + config.get("name", kind), trainable and config.get("trainable", True)
    if kind == "TimeDistributed":
        yield from _layers(config["layer"], f"{location}/layer", f"{name}/", trainable)
    elif kind == "Bidirectional":
        yield _both_ways(config, location, name, trainable)
    elif _RECURRENT.fullmatch(kind):
        cell = config["cell"] if kind == "RNN" else entry
        location = location if kind.endswith("Cell") else f"{location}/cell"
        layer = _Layer(name, [_Cell(cell, location)], trainable, bool(config.get("go_backwards")))
        layer = layer._replace(time_major=bool(config.get("time_major")))
        if _class(cell) != "StackedRNNCells":
            yield layer
            return
        for index, (member, place) in enumerate(_children(cell["config"], "cells", location)):
            own = f"{name}/{member['config'].get('name', index)}"
            yield layer._replace(
                name=own, cells=[_Cell(member, place)], backwards=layer.backwards and not index
            )
    else:
        for child, place in _children(config, "layers", location):
            yield from _layers(child, place, f"{name}/", trainable)


def _both_ways(config: dict[str, Any], location: str, name: str, trainable: bool) -> _Layer:
    forward = list(_layers(config["layer"], f"{location}/forward_layer", ""))
    backward = list(
        _layers(config.get("backward_layer") or config["layer"], f"{location}/backward_layer", "")
    )
    cells, merge = [cell for layer in forward + backward for cell in layer.cells], config.get("merge_mode")
    layer = _Layer(name, cells, trainable, merge=merge)
    if len(forward) != 1 or len(backward) != 1:
        return layer._replace(obstacle="it is a Bidirectional of stacked cells, or of a user's own class")
    if merge != "concat" and merge not in MERGES:
        return layer._replace(obstacle=f"its merge_mode is {merge!r}")
    return layer._replace(backwards=forward[0].backwards, time_major=forward[0].time_major)


def _read(layer: _Layer, stored: list[StoredCell], version: str) -> Recurrence:
    if layer.obstacle:
        raise Unrepresentable(layer.obstacle)
    first, *others = (_equations(cell.entry, version) for cell in layer.cells)
    if others not in ([], [first]):
        raise Unrepresentable("its two directions have different cells or activations")
    if len(stored) != len(layer.cells):
        raise Unrepresentable("the file holds no weights under its name")
    directions = [_weights(cell, first) for cell in stored]
    return Recurrence(first, directions, not layer.time_major, layer.backwards, merge=layer.merge)


def _equations(entry: Entry, version: str) -> Equations:
    config = entry["config"]
    if (kind := _KINDS.get(_class(entry).removesuffix("Cell"))) is None:
        raise Unrepresentable(f"its class is {_class(entry)}, and not Keras's LSTM, GRU or SimpleRNN")
    candidate = _activation(config["activation"], version)
    if kind == "RNN":
        return Equations(kind, candidate=candidate)
    gate = _activation(config["recurrent_activation"], version)
    if kind == "GRU":
        return Equations(kind, gate, candidate, reset_after=bool(config.get("reset_after")))
    return Equations(kind, gate, candidate, candidate)


def _activation(name: Any, version: str) -> Activation:
    if name == "hard_sigmoid":  # Keras 3 changed its slope
        if not version:
            raise Unrepresentable(
                "the file does not state its Keras release, so say 'hard_sigmoid_keras2' (slope 0.2) "
                "or 'hard_sigmoid_keras3' (slope 1/6)"
            )
        name += "_keras2" if int(version.split(".")[0]) < 3 else "_keras3"
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        shown = name.get("config", name) if isinstance(name, dict) else name
        raise Unrepresentable(f"its activation {shown!r} is none of hard_sigmoid, {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def _weights(cell: StoredCell, equations: Equations) -> Weights:
    arrays, order = cell.read(), _ORDER[equations.kind]
    i, f, o = (arrays.pop(name, None) for name in _PEEPHOLES)
    matrices, bias = [arrays.pop("kernel").T, arrays.pop("recurrent_kernel").T], arrays.pop("bias", None)
    if arrays:
        raise Unrepresentable(f"it has weights that Keras's own cells lack: {', '.join(arrays)}")
    has_two = equations.kind == "GRU" and equations.reset_after
    if bias is not None and bias.shape != (2,) * has_two + matrices[0].shape[:1]:
        raise Unrepresentable(f"its bias has shape {bias.shape}, as in a CuDNN layer or another form of cell")
    parts = [
        reordered(part, order) for part in (*matrices, *([] if bias is None else bias if has_two else [bias]))
    ]
    return Weights(*parts)._replace(peephole_input=i, peephole_forget=f, peephole_output=o)


def _read_alone(stored: list[StoredCell], file: KerasFile, stated: dict[str, Any]) -> Recurrence:
    """The shapes give the kind of cell. The rest must come from the caller."""
    first = stored[0]
    shape, bias = first.variables["recurrent_kernel"].shape, first.variables.get("bias")
    kinds = [name for name, kind in _KINDS.items() if len(shape) == 2 and shape[1] == GATES[kind] * shape[0]]
    if not kinds or first.is_standard is False or (file.model is not None and not first.is_standard):
        raise Unrepresentable("it is not one of Keras's own LSTM, GRU and SimpleRNN")
    config = {
        k: value.get(first.layer) if isinstance(value, Mapping) else value for k, value in stated.items()
    }
    needed = {"activation": "'tanh'"}
    if kinds[0] != "SimpleRNN":
        is_old = re.match(r"2\.[012]\.", file.version) and "tf" not in file.version
        needed["recurrent_activation"] = "'hard_sigmoid'" if is_old else "'sigmoid'"
    if kinds[0] == "GRU" and bias is not None:
        config["reset_after"] = bias.ndim == 2
    elif kinds[0] == "GRU":
        needed["reset_after"] = "True"
    if missing := [name for name in needed if config[name] is None]:
        usual = ", ".join(f"{name}={needed[name]}" for name in missing)
        raise Unrepresentable(
            f"the file holds only weights, and does not state {' or '.join(missing)}. Look in the code that "
            f"built the model, and pass what it used, such as {usual}"
        )
    cells = [_Cell({"class_name": kinds[0], "config": config}, "")] * len(stored)
    return _read(_Layer(first.layer, cells), stored, file.version)
