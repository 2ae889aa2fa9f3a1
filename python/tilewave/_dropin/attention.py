"""Routing scaled_dot_product_attention.

PyTorch splits it into other operators before autograd, and which ones depends on the device and the
arguments. So it alone is replaced above autograd, where subclasses and tracers also arrive.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from .._arrays import needs_gradient
from .._modes import handles_operators
from .._sdpa import scaled_dot_product_attention
from . import routing, tally

OPERATOR = torch.ops.aten.scaled_dot_product_attention.default
ROUTE = routing.Route(
    "scaled_dot_product_attention",
    scaled_dot_product_attention,
    partial(OPERATOR._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd),
    records_gradients=True,
)


def _only_math_is_enabled() -> bool:
    """That is how a program asks for attention that it can differentiate twice."""
    switches = torch.backends.cuda
    fused = switches.flash_sdp_enabled, switches.mem_efficient_sdp_enabled
    return not any(is_enabled() for is_enabled in (*fused, switches.cudnn_sdp_enabled))


def _is_being_compiled(tensors: list[Any]) -> bool:
    """An exported graph must run without Tilewave, so it does not count."""
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor

    is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)
    if torch._guards.CompileContext.try_get() is None or is_exporting():
        return False
    return all(type(tensor) in (FakeTensor, FunctionalTensor) for tensor in tensors)


def serve(args: Any, kwargs: Any) -> Any:
    tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
    if any(tensor.is_nested for tensor in tensors):
        return routing.leave(ROUTE, "a tensor is nested", args, kwargs)
    if needs_gradient(torch, tensors) and _only_math_is_enabled():
        return routing.leave(ROUTE, "only its math kernel is enabled", args, kwargs)
    if torch._C._are_functorch_transforms_active():
        reason = "torch.func splits it"
    elif torch._C._len_torch_dispatch_stack() or any(map(handles_operators, tensors)):
        if _is_being_compiled(tensors) and not routing.why_not(tensors):
            return scaled_dot_product_attention(*args, **kwargs)
        reason = "a tensor subclass or a dispatch mode splits it"
    else:
        return routing.serve(ROUTE, args, kwargs)
    # Not set aside: the operators that it is split into may come back to Tilewave.
    tally[ROUTE.name, reason] += 1
    return routing.carry(ROUTE.theirs(*args, **kwargs))
