"""oneDNN's convolutions through its C API, at their best.

Its primitives are made beforehand, every tensor already lies in the layout that it asks for, and a
call allocates nothing.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from case import Layer, random_tensors
from conv_cases import arriving_gradient, output_shape

_PATH = os.environ.get("ONEDNN_LIBRARY")
_LIBRARY: Any = ctypes.CDLL(_PATH) if _PATH else None

# The values of oneDNN's enumerations and arguments.
_CPU, _IN_ORDER, _F32, _ANY_LAYOUT, _TRAINING, _LAYOUT_OF_ARGUMENT = 1, 1, 3, 1, 64, 255
_CONVOLUTION, _DECONVOLUTION = 3, 10  # The first lets it choose the algorithm.
_INPUT, _OUTPUT, _WEIGHT, _BIAS, _GRADIENT = 1, 17, 33, 41, 128
_ALLOCATE = ctypes.c_void_p(-1)


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", ctypes.c_void_p))


def is_present() -> bool:
    return _LIBRARY is not None


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_LIBRARY, f"dnnl_{name}")(*arguments):
        raise RuntimeError(f"dnnl_{name} gave status {status}")


def _sizes(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * 12)(*values)


class Convolution(ExitStack):
    """One layer, on the tensors that its case has. Leaving the `with` block frees its memory."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._engine = self._make("engine", "create", _CPU, ctypes.c_size_t(0))
        self._stream = self._make("stream", "create", self._engine, _IN_ORDER)
        self._layer = layer
        self._steps: list[tuple[Any, Any]] = []
        self._results: list[tuple[Any, Any, Any]] = []

        x, weight = random_tensors(torch.float32, layer.input, layer.weight)
        output, bias = torch.empty(output_shape(layer)), torch.empty(layer.filters)
        kind = "deconvolution" if layer.transposed else "convolution"
        algorithm = _DECONVOLUTION if layer.transposed else _CONVOLUTION
        gaps = [dilation - 1 for dilation in layer.dilation]
        window = list(map(_sizes, (layer.stride, gaps, layer.padding, layer.padding)))
        xs, ws, bs, ys = map(self._free_layout, (x, self._grouped(weight), bias, output))

        def describe(direction: str, *arguments: Any) -> Any:
            name = f"{kind}_{direction}_primitive_desc_create"
            return self._own("primitive_desc", name, self._engine, *arguments, None)

        forward = describe("forward", _TRAINING, algorithm, xs, ws, None, ys, *window)
        if not layer.backward:
            self._add(forward, {_INPUT: x, _WEIGHT: weight}, {_OUTPUT: output})
            return
        arriving = {_GRADIENT + _OUTPUT: arriving_gradient(output)}
        self._add(
            describe("backward_data", algorithm, xs, ws, ys, *window, forward),
            {_WEIGHT: weight} | arriving,
            {_GRADIENT + _INPUT: torch.empty_like(x)},
        )
        self._add(
            describe("backward_weights", algorithm, xs, ws, bs, ys, *window, forward),
            {_INPUT: x} | arriving,
            {_GRADIENT + _WEIGHT: torch.empty_like(weight), _GRADIENT + _BIAS: bias},
        )

    def run(self) -> None:
        for primitive, arguments in self._steps:
            self._execute(primitive, arguments)

    def results(self) -> Any:
        """As PyTorch would return them."""
        self.run()
        for packed, plain, _ in self._results:
            self._copy(packed, plain)
        tensors = tuple(tensor for _, _, tensor in self._results)
        return tensors if self._layer.backward else tensors[0]

    def _own(self, kind: str, function: str, *arguments: Any) -> Any:
        handle = ctypes.c_void_p()
        _call(function, ctypes.byref(handle), *arguments)
        self.callback(_call, f"{kind}_destroy", handle)
        return handle

    def _make(self, kind: str, verb: str, *arguments: Any) -> Any:
        return self._own(kind, f"{kind}_{verb}", *arguments)

    def _grouped(self, weight: Any) -> Any:
        """oneDNN has an axis for the groups, and its outputs come first even when transposed."""
        grouped = weight.unflatten(0, (self._layer.groups, -1))
        grouped = grouped.transpose(1, 2) if self._layer.transposed else grouped
        return grouped if self._layer.groups > 1 else grouped[0]

    def _free_layout(self, tensor: Any) -> Any:
        shape = tensor.ndim, _sizes(tensor.shape), _F32
        return self._make("memory_desc", "create_with_tag", *shape, _ANY_LAYOUT)

    def _memory(self, layout: Any, data: Any) -> tuple[Any, Any]:
        return layout, self._make("memory", "create", layout, self._engine, data)

    def _add(self, description: Any, inputs: dict[int, Any], outputs: dict[int, Any]) -> None:
        query = _LIBRARY.dnnl_primitive_desc_query_md
        query.restype = ctypes.c_void_p
        arguments = []
        for role, tensor in (inputs | outputs).items():
            view = self._grouped(tensor) if role % _GRADIENT == _WEIGHT else tensor
            shape = view.ndim, _sizes(view.shape), _F32, _sizes(view.stride())
            layout = self._make("memory_desc", "create_with_strides", *shape)
            plain = self._memory(layout, ctypes.c_void_p(view.data_ptr()))
            wanted = ctypes.c_void_p(query(description, _LAYOUT_OF_ARGUMENT, role))
            packed = self._memory(wanted, _ALLOCATE)
            if role in inputs:
                self._copy(plain, packed)
            else:
                self._results.append((packed, plain, tensor))
            arguments.append(_Argument(role, packed[1]))
        primitive = self._make("primitive", "create", description)
        self._steps.append((primitive, (_Argument * len(arguments))(*arguments)))

    def _copy(self, source: tuple[Any, Any], target: tuple[Any, Any]) -> None:
        ends = source[0], self._engine, target[0], self._engine
        reorder = self._own("primitive_desc", "reorder_primitive_desc_create", *ends, None)
        arguments = (_Argument * 2)(_Argument(_INPUT, source[1]), _Argument(_OUTPUT, target[1]))
        self._execute(self._make("primitive", "create", reorder), arguments)

    def _execute(self, primitive: Any, arguments: Any) -> None:
        _call("primitive_execute", primitive, self._stream, len(arguments), arguments)
        _call("stream_wait", self._stream)
