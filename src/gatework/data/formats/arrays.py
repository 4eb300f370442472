"""NumPy's `.npy` and `.npz` files. Pickled objects in them are refused, since loading one runs code."""

import io
import os
from pathlib import Path

import numpy as np

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import listing
from gatework.data.formats.unpacking import check_archive
from gatework.data.sources import File

_VALUES, _LABELS = ("x", "data", "signals", "signal", "arr_0"), ("y", "labels", "label", "arr_1")


def is_arrays(path: str | os.PathLike[str]) -> bool:
    """Whether a path names one of these files. They go by their extension, so that they need not be read."""
    return Path(path).suffix.lower() in (".npy", ".npz") and not os.path.isdir(path)


def read_arrays(source: str | os.PathLike[str] | File) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and any labels. A `.npy` path is mapped, so only the part in use takes memory."""
    path = source.name if isinstance(source, File) else str(source)
    values, labels = _load(source, path)
    if not values.nbytes or not values.ndim or (labels is not None and not labels.nbytes):
        raise InputError(f"{path} holds an empty array or a lone value. Check that it is the right file.")
    if values.ndim > 2:
        check_size(path, len(values), "examples")
    return values, labels


def _load(source: str | os.PathLike[str] | File, path: str) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        if isinstance(source, File):
            loaded = np.load(io.BytesIO(source.read()), allow_pickle=False)
        else:
            loaded = np.load(os.path.expanduser(path), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            check_archive(loaded.zip, path)
            names = {name.lower(): name for name in loaded.files}
            values = [names[name] for name in _VALUES if name in names]
            labels = [names[name] for name in _LABELS if name in names]
            if values or len(names) == 1:
                found = loaded[(values or loaded.files)[0]]
                if not isinstance(found, np.ndarray):
                    raise ValueError("not an array")
                return found, np.asarray(loaded[labels[0]]) if values and labels else None
    except FileNotFoundError:
        raise InputError(f"There is no file {path}. Check the path.") from None
    except InputError:
        raise
    except Exception as error:  # NumPy's reading of a header raises many kinds
        raise InputError(
            f"{path} is damaged, or holds Python objects. Save plain arrays with "
            "numpy.savez(path, X=X, y=y), and pad short signals with NaN."
        ) from error
    raise InputError(f"{path} holds {listing(names.values())}. Call the signals X and the labels y.")
