"""Waiting for the program to import a module that is too slow, or too early, to import here."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import Any

_waiting: dict[str, Callable[[], None]] = {}


def _is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def _finish(name: str) -> None:
    if then := _waiting.pop(name, None):
        then()


class _Watcher:
    """Finds no module itself, but adds a step to the loader that another finder gives."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # A module that was half imported when the wait began is noticed at a later import.
        for finished in filter(_is_imported, list(_waiting)):
            _finish(finished)
        if name not in _waiting or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None and (execute := getattr(spec.loader, "exec_module", None)):

            def execute_and_finish(module: Any) -> None:
                execute(module)
                _finish(module.__name__)

            spec.loader.exec_module = execute_and_finish
        return spec


_watcher = _Watcher()


def when_imported(name: str, then: Callable[[], None]) -> None:
    if _is_imported(name):
        then()
        return
    _waiting[name] = then
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
