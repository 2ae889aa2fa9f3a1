"""Helpers that the tests share."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from hypothesis import strategies

import tilewave as tw
from tilewave._dropin import tally

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
BOUNDS = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 6e-3}
DTYPES = list(BOUNDS)


def randn(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator).to(dtype)


def double(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.double() if is_float else value


def assert_close(result, expected, slack=1):
    """The bounds are for results large enough to average over, so a small one counts as having at
    least the norm of 16 values of size 1. Gradients have a slack of 2."""
    assert result.shape == expected.shape
    error = (result.double() - expected).norm() / max(expected.norm(), 4)
    assert error <= slack * BOUNDS[result.dtype]


def assert_as_pytorch(ours, theirs, *arguments, **options):
    """Compares with PyTorch's function in float64, and returns our result."""
    result = ours(*arguments, **options)
    assert result.dtype == arguments[0].dtype
    assert_close(
        result, theirs(*map(double, arguments), **{k: double(v) for k, v in options.items()})
    )
    return result


@strategies.composite
def tensors(draw, shape, dtype):
    """Random values, with the axes in any order in memory and NaN in the gaps between them."""
    values = randn(*shape, dtype=dtype, seed=draw(strategies.integers(0, 1000)))
    if draw(strategies.booleans()):
        return values
    order = draw(strategies.permutations(range(len(shape))))
    strides, step = [0] * len(shape), draw(strategies.integers(1, 2))
    for axis in order:
        strides[axis] = step
        step = step * max(shape[axis], 1) + draw(strategies.integers(0, 3))
    storage = torch.full((step + 1,), torch.nan, dtype=dtype)
    return storage.as_strided(shape, strides, 1).copy_(values)


@contextmanager
def enabled(**settings):
    """Yields a trace. The summary starts afresh, and outlasts the block."""
    tally.clear()
    tw.enable(**settings)
    try:
        with tw.trace() as calls:
            yield calls
    finally:
        tw.disable()


def operations(calls):
    return {(call["op"], call["direction"]) for call in calls}


def output_of(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def command(*arguments, stdin=b"", env=None):
    """`records` holds what it printed with --json."""
    words = list(map(str, arguments))
    result = subprocess.run(words, input=stdin, capture_output=True, env=env, timeout=600)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode(errors="replace")
    if "--json" in arguments:
        result.records = [json.loads(line) for line in result.stdout.splitlines()]
    return result


def tilewave(*arguments, **options):
    return command("tilewave", *arguments, **options)


def python(program, **options):
    """Runs a program in a new process, and returns what it printed."""
    result = subprocess.run(
        [options.pop("executable", sys.executable), "-c", program],
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def shared_file(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs {name} in a folder named shared beside the checkout")
    return path
