"""Serving a program that does not know of Tilewave."""

from __future__ import annotations

import atexit
import sys

from .._native import Context
from . import compare, enable, summary, tally


def _print_summary() -> None:
    if tally and Context([]).get("log_level") not in ("quiet", "error"):
        print(f"tilewave: where this process's calls went\n{summary()}", file=sys.stderr)


def start(linear: bool, comparing: bool) -> None:
    enable(linear=linear)
    if comparing:
        compare.start()
        atexit.register(compare.finish)
    atexit.register(_print_summary)
