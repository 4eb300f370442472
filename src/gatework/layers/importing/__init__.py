"""`import_layers`: the recurrent layers of an ONNX or Keras file, as Gatework layers."""

import os
import zipfile
from collections.abc import Collection, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from torch import nn

from gatework.base.errors import InputError
from gatework.base.extras import import_extra
from gatework.layers.importing.building import build
from gatework.layers.importing.recurrence import Found, Unrepresentable

__all__ = ["import_layers"]

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_PICKLE_SIGNATURES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def import_layers(
    path: str | os.PathLike[str],
    *,
    only: str | Collection[str] | None = None,
    activation: str | Mapping[str, str] | None = None,
    recurrent_activation: str | Mapping[str, str] | None = None,
    reset_after: bool | Mapping[str, bool] | None = None,
) -> dict[str, nn.Module]:
    """Read each recurrent layer of a model file, with its weights. Nothing in the file is run.

    A Keras file of weights alone does not state the last three arguments, so they are asked for. Each
    is one value, or a dict by layer name. A file that does state them is followed, and they are not used.

    Args:
        path: an ONNX file, or Keras's `.keras`, `.h5` or `.weights.h5`.
        only: the names of the layers to read. By default all are.
        activation: Keras's name for the activation of the candidate and the output, usually "tanh".
        recurrent_activation: that of the gates: usually "sigmoid", and "hard_sigmoid" before Keras 2.3.
        reset_after: the form of a GRU that has no bias to tell it by.

    Returns:
        {name: layer} in the file's order, in eval mode. Layers from Keras have `batch_first=True`.

    Raises:
        InputError: for a file that cannot be read, and for a layer that Gatework cannot represent.
    """
    path = Path(path).expanduser()
    stated = {"activation": activation, "recurrent_activation": recurrent_activation}
    try:
        layers = _built(_found(path, stated | {"reset_after": reset_after}), only, path)
    except InputError:
        raise
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged, or is not a model ({error!r})"
        raise InputError(f"Cannot read {path}: {reason}.") from error
    return layers


def _found(path: Path, stated: dict[str, Any]) -> Iterator[Found]:
    if not path.is_dir():
        with path.open("rb") as file:
            start = file.read(16)
        if start[8:10] == b'{"' or start.startswith(_PICKLE_SIGNATURES):  # safetensors: a length, then JSON
            raise InputError(
                f"{path} is a safetensors or pickle file, not ONNX or Keras. Weights from torch need no "
                "importing: build a layer of the same sizes, and give them to its load_state_dict."
            )
        if not start.startswith(_HDF5_SIGNATURE) and not (
            start.startswith(b"PK") and zipfile.is_zipfile(path)
        ):
            import_extra("onnx", "export")
            from gatework.layers.importing import onnx_nodes

            return onnx_nodes.find(path)
    import_extra("h5py", "keras")
    from gatework.layers.importing import keras_layers

    return keras_layers.find(path, stated)


def _built(found: Iterator[Found], only: str | Collection[str] | None, path: Path) -> dict[str, nn.Module]:
    wanted = [only] if isinstance(only, str) else only
    layers: dict[str, nn.Module] = {}
    names: list[str] = []
    refused: dict[str, list[str]] = {}
    for given, read in found:
        name = next(name for n in count() if (name := f"{given}_{n}" if n else given) not in names)
        names.append(name)
        if wanted is None or name in wanted:
            try:
                layers[name] = build(read())
            except Unrepresentable as error:
                refused.setdefault(str(error), []).append(name)
    if not names:
        raise InputError(f"{path} holds no LSTM, GRU or RNN that Gatework recognises.")
    if unknown := [name for name in wanted or () if name not in names]:
        raise InputError(f"{path} has no recurrent layer {unknown[0]!r}. It has {names}.")
    if refused:
        reasons = " ".join(f"{', '.join(map(repr, group))}: {reason}." for reason, group in refused.items())
        rest = f" To read the other layers, pass only={[*layers]}." if layers else ""
        raise InputError(f"Cannot import from {path}. {reasons}{rest}")
    return layers
