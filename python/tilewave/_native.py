"""The binding of tilewave.h. It uses ctypes, so one build serves every Python and PyTorch."""

from __future__ import annotations

import ctypes
import operator
import os
import struct
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from ._layout import E8M0, FLOATS, INTEGERS, NARROW, Layout, Sizes
from ._os import LIBRARY

_DTYPES = {name: code for code, name in enumerate((*FLOATS, "bool", *INTEGERS, *NARROW, E8M0))}
_ERRORS: dict[int, type[Exception]] = {1: ValueError, 2: ValueError, 3: MemoryError}
_MAX_RANK = 64
BACKWARD = 3

Runner = Callable[[Sequence[int], int, int], None]


def _struct(**fields: Any) -> Any:
    members = [("struct_size", c_size_t), *fields.items()]
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


_Int64s = POINTER(c_int64)
_Tensor = _struct(
    dtype=c_int32, rank=c_int32, sizes=_Int64s, strides=_Int64s, device=c_int32, reserved=c_int32
)

try:
    _library = ctypes.CDLL(str(Path(__file__).with_name(LIBRARY)))
except OSError as error:
    raise ImportError(f"Tilewave's library did not load; install it with pip: {error}") from error


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(_library, name)
    function.restype = result
    function.argtypes = arguments
    return function


_version = _function("tw_version", c_int32)
_last_error = _function("tw_last_error", c_char_p)
_context_create = _function("tw_context_create", c_int32, c_void_p)
_context_copy = _function("tw_context_copy", c_int32, c_void_p, c_void_p)
_context_destroy = _function("tw_context_destroy", None, c_void_p)
_context_set = _function("tw_context_set", c_int32, c_void_p, c_char_p, c_char_p)
_context_get = _function("tw_context_get", c_int32, c_void_p, c_char_p, POINTER(c_char_p))
_context_set_stream = _function("tw_context_set_stream", c_int32, c_void_p, c_void_p)
_share_openmp = _function("tw_context_share_openmp", c_int32, c_void_p, c_char_p, c_int)
_plan_destroy = _function("tw_plan_destroy", None, c_void_p)
_plan_workspace = _function("tw_plan_workspace", c_size_t, c_void_p)
_plan_is_provisional = _function("tw_plan_is_provisional", c_int32, c_void_p)
_plan_record = _function("tw_plan_record", c_char_p, c_void_p)


def version() -> str:
    number = _version()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _check(status: int) -> None:
    if status != 0:
        raise _ERRORS.get(status, RuntimeError)(_last_error().decode(errors="replace"))


def _int64(value: int, name: str) -> int:
    """ctypes would silently wrap a value that does not fit."""
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"{name}: {value} is out of range")
    return value


def _int64s(values: Sequence[int], name: str) -> Any:
    return (c_int64 * len(values))(*(_int64(value, name) for value in values))


def _marshal(value: Layout | Sizes | float | None, name: str, gpu: int | None) -> Any:
    if isinstance(value, Layout):
        sizes, strides = _int64s(value.sizes, name), _int64s(value.strides, name)
        size, device = ctypes.sizeof(_Tensor), 0 if gpu is None else gpu + 1
        return ctypes.pointer(
            _Tensor(size, _DTYPES[value.dtype], value.rank, sizes, strides, device)
        )
    if isinstance(value, tuple):
        return _int64s(value, name)
    if isinstance(value, float):
        return ctypes.pointer(c_double(value)) if name in ("scale", "alpha") else value
    return None if value is None else _int64(value, name)


class Context:
    def __init__(self, settings: Sequence[tuple[str, str]]) -> None:
        self.handle = c_void_p()
        _check(_context_create(byref(self.handle)))
        for name, value in settings:
            self.set(name, value)

    def set(self, name: str, value: str) -> None:
        if "\0" in name + value:
            raise ValueError(f"{name}: contains a null character")
        _check(_context_set(self.handle, name.encode(), os.fsencode(value)))

    def get(self, name: str) -> str:
        value = c_char_p()
        _check(_context_get(self.handle, name.encode(), byref(value)))
        return os.fsdecode(value.value or b"")

    def __del__(self, destroy: Any = _context_destroy) -> None:
        destroy(self.handle)

    def share_openmp(self, library: str, threads: int) -> None:
        _check(_share_openmp(self.handle, os.fsencode(library), threads))


class Operation:
    """One operation's structs and functions. The arguments follow the header's order."""

    def __init__(
        self, name: str, tensors: Sequence[str], more_data: Sequence[str] = (), **options: Any
    ) -> None:
        self.name = name
        self._problem = _struct(**dict.fromkeys(tensors, POINTER(_Tensor)), **options)
        self.data_names = (*tensors, *more_data)  # The data struct's pointers.
        self.run = _function(f"tw_{name}_run", c_int32, c_void_p, c_char_p, c_void_p, c_void_p)
        self.plan = _function(f"tw_{name}_plan", c_int32, c_void_p, c_void_p, c_void_p)

    def problem(self, fields: dict[str, Any], gpu: int | None = None) -> Any:
        values = {name: _marshal(value, name, gpu) for name, value in fields.items()}
        return self._problem(ctypes.sizeof(self._problem), **values)

    def output_sizes(self, fields: dict[str, Any], rank: int) -> Sizes:
        sizes = (c_int64 * _MAX_RANK)()
        find = _function(f"tw_{self.name}_output_sizes", c_int32, c_void_p, _Int64s)
        _check(find(byref(self.problem(fields)), sizes))
        return tuple(sizes[:rank])


class Plan:
    def __init__(
        self,
        operation: Operation,
        context: Context,
        fields: dict[str, Any],
        gpu: int | None,
        stream: int = 0,
    ) -> None:
        self._handle = c_void_p()
        self._operation = operation
        problem = operation.problem(fields, gpu)
        # Threads share the context, but not their streams.
        on_stream = c_void_p()
        _check(_context_copy(context.handle, byref(on_stream)))
        try:
            _check(_context_set_stream(on_stream, stream))
            _check(operation.plan(on_stream, byref(problem), byref(self._handle)))
        finally:
            _context_destroy(on_stream)
        self.workspace: int = _plan_workspace(self._handle)
        self.is_provisional = bool(_plan_is_provisional(self._handle))

    def __del__(self, destroy: Any = _plan_destroy) -> None:
        destroy(self._handle)

    def record(self) -> bytes:
        text: bytes = _plan_record(self._handle)
        return text

    def runner(self, names: Sequence[str], count: int) -> Runner:
        """Makes run(pointers, workspace, stream), for so many pointers, of which 0 means absent.
        Unnamed ones are in the struct's order. It releases the interpreter's lock, and
        works while this plan lives."""
        fields, run, handle = self._operation.data_names, self._operation.run, self._handle
        places = {name: place for place, name in enumerate(names or fields[:count])}
        # Filling a ctypes.Structure would take longer than a tiny problem does.
        data = struct.Struct("N" + "".join("P" if name in places else "8x" for name in fields))
        order = [places[name] for name in fields if name in places]
        pack, size, in_order = data.pack, data.size, operator.itemgetter(*order)

        def run_plan(pointers: Sequence[int], workspace: int, stream: int) -> None:
            if status := run(handle, pack(size, *in_order(pointers)), workspace, stream):
                _check(status)

        return run_plan


CONV = Operation(
    "conv",
    ("input", "weight", "bias", "output"),
    ("residual", "output_gradient", "input_gradient", "weight_gradient", "bias_gradient"),
    stride=_Int64s,
    dilation=_Int64s,
    pad_before=_Int64s,
    pad_after=_Int64s,
    groups=c_int64,
    output_padding=_Int64s,
    residual=POINTER(_Tensor),
    transposed=c_int32,
    activation=c_int32,
    direction=c_int32,
    accumulate=c_int32,
)
MATMUL = Operation(
    "matmul",
    (
        *("a", "b", "bias", "output", "scale_a", "scale_b", "tensor_scale_a", "tensor_scale_b"),
        *("output_scale", "amax"),
    ),
    block_a=_Int64s,
    block_b=_Int64s,
)

_CAST = ("input", "output", "scale", "tensor_scale")
QUANTIZE = Operation(
    "quantize",
    (*_CAST, "transposed", "scale_transposed", "tensor_scale_transposed", "amax"),
    ("seed",),
    block=_Int64s,
    **dict.fromkeys(("scales_given", "power_of_two", "stochastic", "hadamard"), c_int32),
)
DEQUANTIZE = Operation("dequantize", _CAST, block=_Int64s)

_SEQUENCES = ("cu_seqlens_q", "cu_seqlens_k", "kv_lengths", "block_table")
_MORE_INPUTS = ("sink_logits", "alibi_slopes", *_SEQUENCES)
_GRADIENTS = tuple(f"{name}_gradient" for name in ("output", "lse", "q", "k", "v", "bias", "sink"))
_CACHE_SCALES = dict.fromkeys(("k_scale", "v_scale"), POINTER(_Tensor))
ATTENTION = Operation(
    "attention",
    ("q", "k", "v", "bias", "output", "lse"),
    (*_MORE_INPUTS, "seed", *_GRADIENTS, *_CACHE_SCALES),
    scale=POINTER(c_double),
    causal=c_int32,
    align=c_int32,
    **dict.fromkeys((*_MORE_INPUTS, *_GRADIENTS), POINTER(_Tensor)),
    **dict.fromkeys(("window_left", "window_right"), _Int64s),
    **dict.fromkeys(("sink_tokens", "max_seqlen_q", "max_seqlen_k"), c_int64),
    softcap=c_double,
    dropout_p=c_double,
    direction=c_int32,
    accumulate=c_int32,
    **_CACHE_SCALES,
)
_PASS: dict[str, Any] = {"direction": c_int32, "reserved": c_int32}
MERGE_ATTENTION = Operation(
    "merge_attention",
    ("outs", "lses", "output", "lse", *_GRADIENTS[:2], "outs_gradient", "lses_gradient"),
    **_PASS,
)
APPEND_KV = Operation(
    "append_kv",
    (
        *("k", "v", "k_pages", "v_pages", "block_table", "kv_lengths", "cu_seqlens"),
        *("rotary_cos", "rotary_sin", "q", "rotated_q"),
    ),
    tuple(_CACHE_SCALES),
    rotary_interleaved=c_int32,
    reserved=c_int32,
    **_CACHE_SCALES,
)

_SWIGLU_INPUTS = ("input", "w1", "b1", "w2", "b2", "w3", "b3")
SWIGLU = Operation(
    "swiglu",
    (
        *(*_SWIGLU_INPUTS, "pre1", "pre2", "hidden", "output"),
        *(f"{name}_gradient" for name in ("output", "pre1", "pre2", *_SWIGLU_INPUTS)),
    ),
    **_PASS,
)
_ROW_GRADIENTS = ("output_gradient", "source_gradient")
SCALED_INDEX_ADD = Operation(
    "scaled_index_add",
    ("input", "index", "source", "scaling", *_ROW_GRADIENTS, "scaling_gradient"),
    alpha=POINTER(c_double),
    **_PASS,
)
INDEX_SELECT = Operation("index_select", ("source", "index", "output", *_ROW_GRADIENTS), **_PASS)
SPARSIFY = Operation(
    "sparsify24",
    ("input", "mask", "values", "positions", "values_t", "positions_t", "dense"),
    algorithm=c_int32,
    reserved=c_int32,
)
SPARSE_LINEAR = Operation("sparse_linear", ("input", "values", "positions", "bias", "output"))
