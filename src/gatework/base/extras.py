"""Packages that only one format or task needs."""

from importlib import import_module
from types import ModuleType

from gatework.base.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        from importlib.metadata import requires

        # The packages are named, because Gatework itself is on no index. Lines read "a>=1; extra == 'b'".
        lines = (line.partition(";") for line in requires("gatework") or ())
        packages = " ".join(f'"{name}"' for name, _, marker in lines if f"'{extra}'" in marker)
        raise InputError(
            f"This needs Gatework's {extra} extra. Add it with: pip install {packages}"
        ) from error
