"""Putting kernels into PyTorch's dispatcher, and taking them out.

They sit beneath autograd, autocast and tensor subclasses, so all of those work as before.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.compiler.config

from .._imports import when_imported
from . import attention, kernels, routing, verdicts
from .routing import Route

aten, Key = torch.ops.aten, torch._C.DispatchKey
Handler = Callable[[Any, Any], Any]  # Takes a call's positional and keyword arguments.

_DEVICES = ("CPU", "CUDA")
_AUTOGRAD = ("AutogradCPU", "AutogradCUDA")

_lock = threading.Lock()
_undo = ExitStack()


def _call_plainly(handle: Handler, args: Any, kwargs: Any) -> Any:
    return handle(args, kwargs)


_call = _call_plainly


def _kernel(handle: Handler, /, *args: Any, **kwargs: Any) -> Any:
    return _call(handle, args, kwargs)


def _hide_from_dynamo() -> None:
    """It would try to compile the kernels, when PyTorch calls them from code that it gave up on."""
    global _call
    from torch._dynamo import decorators, eval_frame

    eval_frame.skip_code(_kernel.__code__)
    _call = decorators.disable(_call_plainly)


when_imported("torch._dynamo", _hide_from_dynamo)


def _override(operator: Any, keys: Sequence[str], handle: Handler) -> None:
    # torch.compile remembers which key served each operator.
    operator._dispatch_cache.clear()
    _undo.callback(operator._dispatch_cache.clear)
    library = torch.library.Library("aten", "IMPL")
    _undo.callback(library._destroy)
    for key in keys:
        library.impl(operator, partial(_kernel, handle), key)


def _route(name: str, operator: Any, ours: Callable[..., Any], their_key: Any) -> None:
    route = Route(name, ours, partial(operator._op_dk, their_key))
    _override(operator, _DEVICES, partial(routing.serve, route))


def _carry_state_through(operator: Any) -> None:
    def differentiate(args: Any, kwargs: Any) -> Any:
        return routing.carry(operator._op_dk(Key.Autograd, *args, **kwargs))

    _override(operator, _AUTOGRAD, differentiate)


def _route_convolution() -> None:
    # Every convolution ends in _convolution, which is also what torch.jit.trace records.
    composite = Key.CompositeExplicitAutograd
    _route("convolution", aten._convolution.default, kernels.convolution, composite)
    backward = aten.convolution_backward.default
    _route("convolution_backward", backward, kernels.convolution_backward, composite)
    _carry_state_through(aten.convolution.default)


def _route_attention() -> None:
    _override(attention.OPERATOR, (*_AUTOGRAD, *_DEVICES), attention.serve)
    # The fast path of nn.MultiheadAttention and nn.TransformerEncoder does not call that operator.
    mha = torch.backends.mha
    _undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
    mha.set_fastpath_enabled(False)
    # Graphs that torch.compile keeps on disk must not cross between runs with and without Tilewave.
    config = torch.compiler.config
    if hasattr(config, "cache_key_tag"):
        _undo.callback(setattr, config, "cache_key_tag", config.cache_key_tag)
        config.cache_key_tag += "+tilewave"


def _route_flash_attention() -> None:
    """What attention has become beneath a subclass. Only PyTorch 2.9 or later can hand it back."""
    if not hasattr(torch.library, "get_kernel"):
        return
    keys = torch._C.DispatchKeySet(Key.CPU)
    for suffix, ours in (
        ("", kernels.flash_attention),
        ("_backward", kernels.flash_attention_backward),
    ):
        name = f"flash_attention_for_cpu{suffix}"
        operator = getattr(aten, f"_scaled_dot_product_{name}").default
        theirs = partial(torch.library.get_kernel(operator, "CPU").call_boxed, keys)
        _override(operator, ["CPU"], partial(routing.serve, Route(name, ours, theirs)))


def _route_linear_layers() -> None:
    for name, ours in (("mm", kernels.mm), ("addmm", kernels.addmm)):
        operator = getattr(aten, name).default
        _route(name, operator, ours, Key.CompositeExplicitAutogradNonFunctional)
        _carry_state_through(operator)


def install(linear: bool) -> None:
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _undo.close()
        verdicts.forget()
        try:
            _route_convolution()
            _route_attention()
            _route_flash_attention()
            if linear:
                _route_linear_layers()
        except BaseException:
            _undo.close()
            raise


def remove() -> None:
    with _lock:
        _undo.close()
