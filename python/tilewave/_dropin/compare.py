"""Timing both libraries on the problems that a program ran. It happens when the program has ended,
on random tensors, so that the program's memory, results and random numbers stay as they were."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from .._layout import Layout
from . import routing, verdicts
from .verdicts import Problem, Record

_SECONDS = 0.2
_LEAST_ROUNDS = 3


def _tensor(value: Any, device: Any) -> Any:
    if not isinstance(value, Layout):
        return list(value) if isinstance(value, tuple) else value
    span = 1 + sum((size - 1) * step for size, step in zip(value.sizes, value.strides, strict=True))
    storage = torch.ones(span, dtype=getattr(torch, value.dtype), device=device)
    if storage.is_floating_point():
        storage.normal_()
    return storage.as_strided(value.sizes, value.strides)


def _timer(problem: Problem) -> Callable[[Callable[..., Any]], float]:
    args = [_tensor(value, problem.device) for value in problem.args]
    kwargs = {name: _tensor(value, problem.device) for name, value in problem.kwargs}
    leaves = [tensor.requires_grad_() for tensor in args[:3]] if problem.with_gradients else []

    def milliseconds(kernel: Callable[..., Any]) -> float:
        start = time.perf_counter()
        with torch.set_grad_enabled(problem.with_gradients), routing.aside():
            output = kernel(*args, **kwargs)
            if leaves:
                torch.autograd.grad(routing.carry(output), leaves, output.detach())
        if problem.device.type == "cuda":
            torch.cuda.synchronize(problem.device)
        return 1000 * (time.perf_counter() - start)

    return milliseconds


def _time(route: routing.Route, problem: Problem) -> Record:
    """The two alternate, so that a busy moment slows both. First calls do not count."""
    if problem.threads:
        torch.set_num_threads(problem.threads)
    milliseconds = _timer(problem)
    kernels = {"tilewave_ms": route.ours, "pytorch_ms": route.theirs}
    for kernel in kernels.values():
        milliseconds(kernel)
    rounds: list[list[float]] = []
    end = time.perf_counter() + _SECONDS
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < end:
        rounds.append([milliseconds(kernel) for kernel in kernels.values()])
    medians = map(statistics.median, zip(*rounds, strict=True))
    return problem.key() | dict(zip(kernels, medians, strict=True))


def _row(calls: object, theirs: float, ours: float, what: str) -> None:
    print(f"{calls:>7} {theirs:11.3f} {ours:11.3f} {theirs / ours:6.2f}  {what}", file=sys.stderr)


def _time_all(watched: dict[tuple[routing.Route, Problem], int], records: list[Record]) -> None:
    print("  calls  PyTorch ms Tilewave ms  ratio  problem", file=sys.stderr)
    their_total = our_total = 0.0
    for (route, problem), calls in watched.items():
        what = "{operator} {arguments}".format(**problem.key())
        try:
            record = _time(route, problem)
        except (ValueError, TypeError, RuntimeError, MemoryError) as error:
            print(f"{calls:>7} not timed: {what}: {error}", file=sys.stderr)
            continue
        records.append(record)
        theirs, ours = record["pytorch_ms"], record["tilewave_ms"]
        their_total, our_total = their_total + calls * theirs, our_total + calls * ours
        _row(calls, theirs, ours, what)
    if records:
        _row("all", their_total, our_total, "the sum over those calls")


def start() -> None:
    routing.watched = {}


def finish() -> None:
    watched, routing.watched = routing.watched, None
    if not watched:
        print("tilewave: this process ran nothing that Tilewave can serve", file=sys.stderr)
        return
    records: list[Record] = []
    try:
        _time_all(watched, records)
    except KeyboardInterrupt:
        print("tilewave: interrupted", file=sys.stderr)
    lost = sum(record["pytorch_ms"] < record["tilewave_ms"] for record in records)
    try:
        verdicts.store(records)
    except OSError as error:
        outcome = f"the verdicts were not stored: {error}"
    else:
        outcome = f"{verdicts.path()} leaves those to it"
    print(f"tilewave: PyTorch won {lost} of {len(records)} problems; {outcome}", file=sys.stderr)
