"""The modes of PyTorch that change how a call runs.

torch.compile reads these functions, so they keep no state, and come before `kind_of` in a call.
"""

from __future__ import annotations

import sys
from typing import Any


def handles_operators(tensor: Any) -> bool:
    """Whether it is of a subclass that takes each operator itself, and so may have no memory."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def is_traced(array: Any, *others: Any) -> bool:
    """Whether PyTorch must see the call as an operator, as when it records a graph."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        return False
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    plain = torch.Tensor  # Every call comes through here, so the usual type is ruled out first.
    for each in (array, *others):
        if type(each) is not plain and isinstance(each, plain) and handles_operators(each):
            return True
    return False


def autocast(*arrays: Any) -> tuple[Any, ...]:
    """The arrays as torch.autocast would give them to PyTorch's own function."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(arrays[0], torch.Tensor):
        return arrays
    device = "cpu" if arrays[0].is_cpu else "cuda"
    if not torch.is_autocast_enabled(device):
        return arrays
    dtype, cast = torch.get_autocast_dtype(device), (torch.float32, torch.float16, torch.bfloat16)
    return tuple(
        [a.to(dtype) if isinstance(a, torch.Tensor) and a.dtype in cast else a for a in arrays]
    )
