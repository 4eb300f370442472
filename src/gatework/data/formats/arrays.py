"""NumPy's `.npy` and `.npz` files. Pickled objects in them are refused, since loading one runs code."""

import os
from pathlib import Path

import numpy as np

from gatework.base.errors import InputError
from gatework.base.limits import check_size
from gatework.base.wording import listing
from gatework.data.formats.unpacking import check_archive

_VALUES, _LABELS = ("x", "data", "signals", "signal", "arr_0"), ("y", "labels", "label", "arr_1")


def is_arrays(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".npy", ".npz")


def read_arrays(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray | None]:
    """The values and any labels. A `.npy` file is mapped, so only the part in use takes memory."""
    values, labels = _load(path)
    if not values.nbytes or not values.ndim or (labels is not None and not labels.nbytes):
        raise InputError(f"{path} holds an empty array or a lone value. Check that it is the right file.")
    if values.ndim > 2:
        check_size(str(path), len(values), "examples")
    return values, labels


def _load(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        loaded = np.load(os.path.expanduser(path), mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded, None
        with loaded:
            check_archive(loaded.zip, str(path))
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
