"""Keras's files, read with h5py: the model's configuration, and the weights of each recurrent cell."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.layers.importing.recurrence import Unrepresentable

_STANDARD_CELL = re.compile(r"(lstm|peephole_lstm|gru|simple_rnn)_cell(_\d+)?")
_VARIABLE_SUFFIX = re.compile(r"(_\d+)?(:\d+)?$")


class StoredCell(NamedTuple):
    location: str  # Keras 3: its group. Older files: the model's own layer that holds it
    layer: str  # the name of its layer, which two directions share
    backward: bool
    is_standard: bool | None  # whether its name is that of one of Keras's own cells; None if it has no name
    variables: dict[str, h5py.Dataset]

    def read(self) -> dict[str, np.ndarray]:
        for name, dataset in self.variables.items():
            if dataset.external or dataset.is_virtual:
                raise Unrepresentable(f"its {name} is a reference to another file")
            if dataset.dtype.kind != "f":
                raise Unrepresentable(f"its {name} holds {dataset.dtype}, and not ordinary floats")
        return {name: dataset[()] for name, dataset in self.variables.items()}


class KerasFile(NamedTuple):
    version: str  # empty if the file does not say
    model: dict[str, Any] | None  # None in a file of weights alone
    cells: list[StoredCell]
    is_legacy: (
        bool  # weights are listed by layer, in Keras's order, and not stored by their attributes' names
    )


@contextmanager
def opened(path: Path) -> Iterator[KerasFile]:
    source: Any = path
    version, model = "", None
    if path.is_dir() or not h5py.is_hdf5(path):
        metadata, config, weights = _members(path, "metadata.json", "config.json", "model.weights.h5")
        version, model, source = (
            json.loads(metadata)["keras_version"],
            json.loads(config),
            io.BytesIO(weights),
        )
    with h5py.File(source, "r") as file:
        objects: dict[str, Any] = {"": file}
        file.visititems(objects.__setitem__)  # it follows no links, which could lead out of the file
        root = "model_weights/" if "model_weights" in objects else ""
        layers = _names(objects[root[:-1]], "layer_names")
        cells = list(_listed_cells(objects, root, layers) if layers else _attribute_cells(objects))
        check_size(str(path), sum(each.nbytes for cell in cells for each in cell.variables.values()), "bytes")
        if "model_config" in file.attrs:
            model = json.loads(file.attrs["model_config"])
        yield KerasFile(version or _text(file.attrs.get("keras_version", "")), model, cells, bool(layers))


def _members(path: Path, *names: str) -> list[bytes]:
    other = InputError(
        f"{path} is not a Keras model, for it lacks one of {', '.join(names)}. From TensorFlow's SavedModel, "
        "save an .h5 or ONNX file; torch's files load with load_state_dict."
    )
    if path.is_dir():
        if not all((path / name).is_file() for name in names):
            raise other
        return [(path / name).read_bytes() for name in names]
    try:
        with zipfile.ZipFile(path) as archive:
            if not set(names) <= set(archive.namelist()):
                raise other
            check_size(str(path), sum(archive.getinfo(name).file_size for name in names), "bytes")
            return [archive.read(name) for name in names]
    except zipfile.BadZipFile as error:
        raise ValueError(error) from error


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _names(group: h5py.Group, key: str) -> list[str]:
    """A long list is stored in numbered parts."""
    parts = sorted((name for name in group.attrs if re.fullmatch(rf"{key}\d*", name)), key=_natural)
    return [_text(name) for part in parts for name in group.attrs[part]]


def _natural(text: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", text)]


def _is_standard(name: str) -> bool | None:
    return bool(_STANDARD_CELL.fullmatch(name)) if name else None


def _listed_cells(objects: dict[str, Any], root: str, layers: list[str]) -> Iterator[StoredCell]:
    """Variables have names such as `bidirectional/forward_lstm/lstm_cell_1/recurrent_kernel:0`."""
    for layer in [*layers, "top_level_model_weights"]:
        names = _names(objects[root + layer], "weight_names") if root + layer in objects else []
        for name in names:
            if re.search(r"_U(_[iz])?(:0)?$", name):
                raise InputError(f"{layer!r} was saved by Keras 1. Load it in Keras 2, and save it again.")
            folder, _, variable = name.rpartition("/")
            if _VARIABLE_SUFFIX.sub("", variable) != "recurrent_kernel":
                continue
            variables = {
                _VARIABLE_SUFFIX.sub("", each.removeprefix(f"{folder}/")): objects[f"{root}{layer}/{each}"]
                for each in names
                if not folder or each.startswith(f"{folder}/")
            }
            parts = folder.split("/")
            is_standard = _is_standard(parts[-1] if re.search(r"_cell(_\d+)?$", folder) else "")
            owners = parts[:-1] if is_standard and "stacked_rnn_cells" not in folder else parts
            direction = re.match("(forward|backward)_", owners[-1]) if len(owners) > 1 else None
            owners = owners[:-1] if direction else owners
            # In a model that was loaded twice, Keras 2 adds a number to the folder but not to the layer.
            inner = owners[owners.index(layer) + 1 :] if layer in owners else owners[len(owners) == 1 :]
            backward = direction is not None and direction[1] == "backward"
            yield StoredCell(layer, "/".join([layer, *inner]), backward, is_standard, variables)


def _attribute_cells(objects: dict[str, Any]) -> Iterator[StoredCell]:
    """Variables have paths such as `layers/bidirectional/forward_layer/cell/vars/1`."""
    # Some releases joined paths with backslashes on Windows, and Keras 2.12 had another name for the list.
    objects = {
        path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers"): each
        for path, each in objects.items()
    }

    def name_at(location: str) -> str:
        group = objects.get(f"{location}/vars")
        return _text(group.attrs.get("name", "")) if group is not None else ""

    for location in sorted(
        (p.removesuffix("/vars/1") for p in objects if p.endswith("/vars/1")), key=_natural
    ):
        parts = location.split("/")
        is_standard = _is_standard(parts[-1]) or _is_standard(name_at(location))
        if not (is_standard or parts[-1] == "cell" or parts[-3:-1] == ["cell", "cells"]):
            continue
        roles = ["kernel", "recurrent_kernel", "bias"]
        variables = {
            roles[index] if index < len(roles) else f"variable {index}": objects[f"{location}/vars/{index}"]
            for index in range(len(objects[f"{location}/vars"]))
        }
        owner = re.sub("(/(forward|backward)_layer)?/cell$", "", location).split("/")
        prefixes = ["/".join(owner[:end]) for end in range(1, len(owner) + 1)]
        names = [name_at(each) or each.rpartition("/")[2] for each in prefixes if f"{each}/vars" in objects]
        layer = "/".join(names) or owner[-1]
        yield StoredCell(location, layer, "backward_layer" in parts, is_standard, variables)
