"""The stored results of comparisons: for each problem on each machine, both libraries' times."""

from __future__ import annotations

import json
import os
import platform
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._arrays import layout_of
from .._layout import Layout
from .._native import Context, version

FORMAT = 1
Record = dict[str, Any]


def _frozen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return layout_of(value)
    return tuple(value) if isinstance(value, list) else value


def _text(value: Any) -> str:
    if isinstance(value, Layout):
        sizes, strides = ("x".join(map(str, numbers)) for numbers in (value.sizes, value.strides))
        is_dense = value == Layout.dense(value.dtype, value.sizes)
        return f"{value.dtype}[{sizes}{'' if is_dense else f' strides {strides}'}]"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


@cache
def _hardware(device: Any) -> str:
    if device.type != "cpu":
        return str(torch.cuda.get_device_name(device))
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


class Problem(NamedTuple):
    """An operator's call, with a layout in place of each tensor."""

    operator: str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    with_gradients: bool
    device: Any
    threads: int

    @staticmethod
    def of(operator: str, args: Any, kwargs: Any, with_gradients: bool) -> Problem:
        first = args[0]
        named = tuple((name, _frozen(value)) for name, value in kwargs.items())
        threads = torch.get_num_threads() if first.is_cpu else 0
        frozen = tuple(map(_frozen, args))
        return Problem(operator, frozen, named, with_gradients, first.device, threads)

    def key(self) -> Record:
        """A verdict holds only for the versions and the hardware that were timed."""
        first, *others = self.args
        # An arriving gradient's strides depend on which library ran the next layer.
        if self.operator.endswith("backward"):
            first = Layout.dense(first.dtype, first.sizes)
        words = [*map(_text, (first, *others)), *(f"{name}={_text(v)}" for name, v in self.kwargs)]
        return {
            "operator": self.operator,
            "arguments": " ".join([*words, *["with gradients"] * self.with_gradients]),
            "device": _hardware(self.device)
            + (f", {self.threads} threads" if self.threads else ""),
            "libraries": f"PyTorch {torch.__version__}, Tilewave {version()}",
        }


def _identity(record: Record) -> tuple[str, ...]:
    return tuple(str(record[name]) for name in ("operator", "arguments", "device", "libraries"))


def path() -> Path:
    if not (folder := Context([]).get("db_path")):
        raise FileNotFoundError("there is no cache folder; set db_path")
    return Path(folder, "verdicts.jsonl")


def _lines() -> list[str]:
    try:
        data = path().read_bytes()
    except FileNotFoundError:
        return []
    return data.decode(json.detect_encoding(data), errors="replace").splitlines()


def _parse(line: str) -> tuple[tuple[str, ...], bool] | None:
    """A line's problem and whether PyTorch won, unless it is damaged or of another format."""
    with suppress(ValueError, TypeError, KeyError, RecursionError, OverflowError):
        record = json.loads(line)
        if record["version"] == FORMAT:
            return _identity(record), float(record["pytorch_ms"]) < float(record["tilewave_ms"])
    return None


@cache
def _lost() -> frozenset[tuple[str, ...]]:
    try:
        outcomes = dict(filter(None, map(_parse, _lines())))
    except OSError:  # An unreadable file must not stop a model.
        return frozenset()
    return frozenset(identity for identity, is_lost in outcomes.items() if is_lost)


@cache
def operators_lost() -> frozenset[str]:
    return frozenset(identity[0] for identity in _lost())


@lru_cache(maxsize=4096)
def is_lost(problem: Problem) -> bool:
    return _identity(problem.key()) in _lost()


def forget() -> None:
    """The next call reads the file again."""
    for cached in (_lost, operators_lost, is_lost):
        cached.cache_clear()


def store(records: Sequence[Record]) -> None:
    """Replaces the lines of these problems, and keeps every other, whether or not it parses."""
    replaced = set(map(_identity, records))
    kept = [line for line in _lines() if (_parse(line) or [None])[0] not in replaced]
    added = [json.dumps({"version": FORMAT} | record) for record in records]
    target = path()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_text("".join(f"{line}\n" for line in (*kept, *added)), encoding="utf-8")
        os.replace(draft, target)
    forget()
