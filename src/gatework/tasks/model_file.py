"""The model file: safetensors with versioned JSON metadata. Reading one runs no code from it."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatework.base.errors import InputError
from gatework.base.output import atomic_write
from gatework.base.overwriting import MODEL, FilePath
from gatework.base.version import version
from gatework.tasks.migrations import FORMAT, migrate

MOST_BYTES = 2**32
MOST_WEIGHTS = 200_000_000  # a checkpoint holds up to five float32 numbers for each
_MODEL_FIRST = (
    "Commands take the model first and the data second, as in `gatework predict model.gw data.csv`."
)
Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class ModelFile:
    """`task` names what can use the file. `settings` holds plain JSON values."""

    task: str
    settings: dict[str, Any]
    tensors: Mapping[str, Tensor]

    def write(self, path: FilePath) -> None:
        """Replace `path` whole or not at all."""
        # Copies, because safetensors refuses tied weights and the views that cuDNN makes of one buffer.
        tensors = {name: t.detach().cpu().contiguous().clone() for name, t in self.tensors.items()}
        header = {"format": FORMAT, "version": version(), "task": self.task, "settings": self.settings}
        header["checksum"] = _checksum(header, tensors)
        with atomic_write(path, MODEL) as file:
            file.write(safetensors.torch.save(tensors, {"gatework": json.dumps(header)}))

    @classmethod
    def read(cls, path: FilePath) -> "ModelFile":
        """The contents in the current format, whichever the file has."""
        place = Path(os.path.expanduser(path))
        if place.is_dir():
            raise InputError(f"{path} is a folder, not a Gatework model. {_MODEL_FIRST}")
        if not place.is_file():
            raise InputError(f"There is no model file {path}. `gatework train` makes one.")
        if place.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES >> 30} GiB, the limit for a model file.")
        if not os.access(place, os.R_OK):
            raise InputError(f"Cannot read {path}: permission denied.")
        if place.suffix.lower() != ".gw" and not _starts_as_safetensors(place):
            raise InputError(f"{path} is not a Gatework model. {_MODEL_FIRST}")
        with refusing_damage(path), safetensors.safe_open(place, framework="pt") as file:
            if "gatework" not in (file.metadata() or {}):
                raise InputError(f"{path} holds another program's tensors, and is not a Gatework model.")
            header = json.loads(file.metadata()["gatework"])
            if header["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {header['format']}, and this Gatework reads up to format {FORMAT}. "
                    "Upgrade Gatework to open it."
                )
            # Copies, so that no tensor stays mapped to a file that may be rewritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            stated = header.pop("checksum", None)  # the first format has none
            if (stated or header["format"] > 1) and stated != _checksum(header, tensors):
                raise ValueError("its checksum does not match its contents")
            migrate(header["format"], header["task"], header["settings"], tensors)
            return cls(str(header["task"]), dict(header["settings"]), tensors)


def _starts_as_safetensors(path: Path) -> bool:
    """The length of a JSON header, which is far below 4 GiB, and then that header."""
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of the header, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps(header, allow_nan=False).encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


@contextmanager
def refusing_damage(path: FilePath) -> Iterator[None]:
    """Turn any fault in what a file declares into one clear refusal."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:120]}"
        raise InputError(
            f"{path} is damaged or is not a Gatework model ({cause}). Copy it again or train it again."
        ) from error


class _WithoutDraws(TorchFunctionMode):
    """A normal draw on the meta device does nothing but import torch's compiler, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (nn.init.normal_, Tensor.normal_):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def build_within_limit(build: Callable[[], Module]) -> Module:
    """`build()`, unless it would be too large to keep. The weights are counted before any is allocated."""
    with torch.device("meta"), _WithoutDraws():
        weights = sum(weight.numel() for weight in build().parameters())
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"The network would have {weights:,} weights, and the limit is {MOST_WEIGHTS:,}. "
            "Lower --hidden-size / hidden_size= or --layers / layers=."
        )
    return build()


def rebuild(build: Callable[[], Module], tensors: Mapping[str, Tensor]) -> Module:
    """Give `build()` these weights. It allocates nothing first, so absurd declared sizes cost nothing."""
    with torch.device("meta"), _WithoutDraws():
        module = build()
    for name, declared in module.state_dict().items():
        if tensors[name].dtype != declared.dtype or not tensors[name].isfinite().all():
            raise ValueError(f"{name} is not finite {declared.dtype}")
    module.load_state_dict(tensors, assign=True)
    return module.eval()


def inherit(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """For a warm start: copy in earlier `weights`. Rows for new tokens or classes, at the end, stay as is."""
    for name, tensor in module.state_dict().items():
        tensor[tuple(map(slice, weights[name].shape))].copy_(weights[name])


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors named `prefix/...`, without that prefix."""
    return {
        name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")
    }


def prefixed(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The reverse of `section`."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}
