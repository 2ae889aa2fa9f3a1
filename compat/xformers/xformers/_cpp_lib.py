"""unsloth calls this to learn whether the kernels load."""

import importlib


def _register_extensions() -> None:
    importlib.import_module("tilewave")
