"""Registering with a library once the program has imported it, without paying for that import here."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], object]

_waiting: dict[str, list[Callback]] = {}


def when_imported(name: str, callback: Callback) -> None:
    """Call `callback(module)` now if the module `name` is loaded, and otherwise as soon as it is."""
    if (module := sys.modules.get(name)) is not None:
        callback(module)
        return
    _waiting.setdefault(name, []).append(callback)
    if _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)


class _Watcher:
    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path, target) if fullname in _waiting else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            for callback in _waiting.pop(module.__name__, ()):
                callback(module)

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec
