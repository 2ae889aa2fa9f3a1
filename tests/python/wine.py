"""Runs Windows programs under Wine, in the environment that ./dev prepares."""

import os
from pathlib import Path

from support import ROOT, command

WINDOWS_BUILD = ROOT / "build/windows"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def from_conda(name):
    return Path(os.environ["WINDOWS_PREFIX"], name)


def _text(value):
    return windows_path(value) if isinstance(value, Path) else str(value)


def wine_environment(**variables):
    inherited = ("TILEWAVE_", "PYTHON", "XDG_C")
    env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
    return env | {name: _text(value) for name, value in variables.items()}


def wine(program, *arguments, stdin=b"", **variables):
    """Paths among the arguments and the variables take their Windows form."""
    words = map(_text, arguments)
    return command("wine", program, *words, stdin=stdin, env=wine_environment(**variables))
