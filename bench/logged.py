"""Layers of real models, from a list of MIOpen commands. Nothing is tuned to them one by one."""

from __future__ import annotations

import json
import math
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from case import Group, Layer
from conv_cases import layer_case

LOGGED_COMMANDS = Path(__file__).parents[2] / "shared/problems/miopen-commands.txt"
_LAYERS, _MOST_FLOPS, _MOST_ELEMENTS, _MOST_IMAGES = 44, 8e9, 3e7, 8

T = TypeVar("T")


def run_command(command: str, lines: Iterable[str], *flags: str) -> list[Any]:
    arguments = ["tilewave", command, "--json", "--device=cpu", "--threads=1", *flags, "-"]
    result = subprocess.run(arguments, input="\n".join(lines), capture_output=True, text=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def spread(items: Sequence[T], count: int) -> list[T]:
    """Evenly spaced among the distinct ones."""
    distinct = list(dict.fromkeys(items))
    return [distinct[i * len(distinct) // count] for i in range(count)]


def logged_problems(most_flops: float) -> list[str]:
    """With the batch cut to what one core can time."""
    lines = []
    for record in run_command("explain", [LOGGED_COMMANDS.read_text()]):
        elements = math.prod(record["input"]) + math.prod(record["output"])
        share = min(most_flops / max(record["flops"], 1), _MOST_ELEMENTS / max(elements, 1), 1)
        batch = min(int(record["input"][0] * share), _MOST_IMAGES)
        if record["solver"] and batch > 0:
            lines.append(re.sub(r"input=\d+", f"input={batch}", record["problem"]))
    return lines


def _layer(line: str) -> Layer:
    fields = dict(word.partition("=")[::2] for word in line.split())

    def sizes(text: str) -> tuple[int, ...]:
        return tuple(map(int, text.split("x")))

    def per_axis(key: str, usual: str) -> tuple[int, ...]:
        values = sizes(fields.get(key, usual))
        return values * ((len(sizes(fields["input"])) - 2) // len(values))

    return Layer(
        input=sizes(fields["input"]),
        weight=sizes(fields["weight"]),
        stride=per_axis("stride", "1"),
        padding=per_axis("pad", "0"),
        dilation=per_axis("dilation", "1"),
        groups=int(fields.get("groups", 1)),
        transposed="transposed" in fields,
        backward=False,
    )


def logged_groups() -> list[Group]:
    if not LOGGED_COMMANDS.exists():
        return []
    # PyTorch pads both ends of an axis alike.
    lines = [line for line in logged_problems(_MOST_FLOPS) if not re.search(r"pad=\S*:", line)]
    layers = spread([_layer(line) for line in lines], _LAYERS)
    return [
        Group(name, 1.0, [layer_case(replace(layer, backward=backward)) for layer in layers])
        for name, backward in (("Logged layers, forward", False), ("Logged layers, backward", True))
    ]
