"""PyTorch tensors and NumPy arrays behind one interface. Neither library is imported from here."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, Protocol, TypeVar

from ._layout import Layout
from ._os import HUGE_PAGE, on_huge_pages

Array = TypeVar("Array")


class ArrayKind(Protocol):
    library: Any
    array_type: type[Any]

    def accept(self, array: Any, name: str) -> Any:
        """Raises unless the array can be used. Returns it, or a copy if no strides describe it."""

    def will_write(self, array: Any, name: str) -> None:
        """Raises unless the array can be changed in place."""

    def seed(self, value: int | None, like: Any) -> Any:
        """An int64 array on `like`'s device. With no value, the library's generator draws one."""

    def signature(self, array: Any) -> Hashable:
        """Equal for arrays of equal layout and device, and quicker to get."""

    def layout(self, array: Any, name: str) -> Layout: ...

    def pointer(self, array: Any) -> int: ...

    def gpu(self, array: Any) -> int | None:
        """The number of the GPU that holds it."""

    def needs_gradient(self, arrays: Iterable[Any]) -> bool: ...

    def switches(self, array: Any, operation: str) -> tuple[str, ...]:
        """The settings whose counterparts in the array's own library are on for this operation."""

    def stream(self, gpu: int) -> int:
        """The one on which the array's library is now queueing its work for this GPU."""

    def allocator(self, layout: Layout, like: Any) -> Callable[[Any], Any]:
        """Makes dense arrays on its argument's device, which is `like`'s."""


def _wrong_kind(array: Any, name: str, expected: str) -> TypeError:
    return TypeError(f"{name}: is {type(array).__name__}, but must be {expected}")


def layout_of(tensor: Any) -> Layout:
    return Layout(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride())


def needs_gradient(torch: Any, arrays: Iterable[Any]) -> bool:
    if torch.is_grad_enabled():
        for array in arrays:
            if array is not None and getattr(array, "requires_grad", False):
                return True
    return False


def seed_tensor(torch: Any, value: int | None, like: Any) -> Any:
    where = {"dtype": torch.int64, "device": like.device}
    if value is None:
        return torch.randint(2**63 - 1, (1,), **where)
    return torch.full((1,), value, **where)


def as_scale(value: Any, like: Any) -> Any:
    """A number becomes an array of one float32 beside `like`."""
    if not isinstance(value, (float, int)) and not isinstance(value, Real):
        return value
    if hasattr(like, "new_full"):
        return like.new_full((1,), float(value), dtype=sys.modules["torch"].float32)
    return kind_of(like, "the first argument").library.full(1, value, "float32")


def torch_dtype(torch: Any, name: str) -> Any:
    """Before PyTorch 2.7, bytes stand in for E8M0."""
    return getattr(torch, name, torch.uint8)


class TorchTensors:
    def __init__(self, torch: Any) -> None:
        self.library, self.array_type = torch, torch.Tensor
        self._forward_ad = torch.autograd.forward_ad

    def _require_dense(self, array: Any, name: str) -> None:
        torch = self.library
        if not isinstance(array, torch.Tensor):
            raise _wrong_kind(array, name, "a PyTorch tensor, as the first argument is")
        if not (array.is_cpu or array.is_cuda):
            raise ValueError(f"{name}: is on {array.device}, but must be on cpu or cuda")
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{name}: is sparse or nested, but must be a dense tensor")

    def accept(self, array: Any, name: str) -> Any:
        self._require_dense(array, name)
        if self._has_tangent(array):
            raise NotImplementedError(
                f"{name}: requires a gradient in forward mode, which no operation has"
            )
        if array.requires_grad and self.library.is_grad_enabled():
            raise NotImplementedError(
                f"{name}: requires a gradient, but this operation has no backward pass; "
                "call it under torch.no_grad(), or detach the tensor"
            )
        return array.resolve_neg() if array.is_neg() else array

    def will_write(self, array: Any, name: str) -> None:
        if self.accept(array, name) is not array:
            raise ValueError(f"{name}: is a negated view, which cannot be written")
        # A backward pass that saved the tensor can then tell that it has changed.
        if not array.is_inference():
            self.library.autograd.graph.increment_version(array)

    def seed(self, value: int | None, like: Any) -> Any:
        return seed_tensor(self.library, value, like)

    def _has_tangent(self, tensor: Any) -> bool:
        if getattr(self._forward_ad, "_current_level", 0) < 0:
            return False
        # In a kernel beneath autograd, PyTorch has already seen to the tangent.
        core = self.library._C
        if core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.AutogradFunctionality):
            return False
        return self._forward_ad.unpack_dual(tensor).tangent is not None

    def signature(self, array: Any) -> Hashable:
        return array.dtype, array.shape, array.stride(), array.get_device()

    def layout(self, array: Any, name: str) -> Layout:
        self._require_dense(array, name)
        return layout_of(array)

    def pointer(self, array: Any) -> int:
        address: int = array.data_ptr()
        return address

    def gpu(self, array: Any) -> int | None:
        return None if array.is_cpu else int(array.get_device())

    def needs_gradient(self, arrays: Iterable[Any]) -> bool:
        return needs_gradient(self.library, arrays)

    def switches(self, array: Any, operation: str) -> tuple[str, ...]:
        torch = self.library
        cudnn = torch.backends.cudnn
        on: tuple[str, ...] = ("allow_tf32",) if self._allows_tf32(array, operation) else ()
        if cudnn.deterministic or torch.are_deterministic_algorithms_enabled():
            return (*on, "deterministic")
        return (*on, "benchmark") if cudnn.benchmark else on

    def _allows_tf32(self, array: Any, operation: str) -> bool:
        if array.is_cpu or array.dtype is not self.library.float32:
            return False
        backends = self.library.backends
        older = backends.cudnn if operation == "conv" else backends.cuda.matmul
        # From PyTorch 2.9, reading allow_tf32 raises an error once fp32_precision has been set.
        newer = getattr(older, "conv", None) if operation == "conv" else older
        precision = getattr(newer, "fp32_precision", None)
        return bool(older.allow_tf32 if precision is None else precision == "tf32")

    def stream(self, gpu: int) -> int:
        handle: int = self.library.cuda.current_stream(gpu).cuda_stream
        return handle

    def allocator(self, layout: Layout, like: Any) -> Callable[[Any], Any]:
        sizes, strides, dtype = (
            layout.sizes,
            layout.strides,
            torch_dtype(self.library, layout.dtype),
        )

        def allocate(beside: Any) -> Any:
            return beside.new_empty_strided(sizes, strides, dtype=dtype)

        if layout.bytes < 2 * HUGE_PAGE or not like.is_cpu:
            return allocate
        return lambda beside: on_huge_pages(allocate(beside))


class NumpyArrays:
    def __init__(self, numpy: Any) -> None:
        self.library, self.array_type = numpy, numpy.ndarray

    def accept(self, array: Any, name: str) -> Any:
        if not isinstance(array, self.library.ndarray):
            raise _wrong_kind(array, name, "a NumPy array, as the first argument is")
        # A field of a structured array may have strides that are not whole elements.
        whole = array.flags.forc or not any(step % array.itemsize for step in array.strides)
        if whole and array.dtype.isnative:
            return array
        return array.astype(array.dtype.newbyteorder("="))

    def will_write(self, array: Any, name: str) -> None:
        if self.accept(array, name) is not array or not array.flags.writeable:
            raise ValueError(f"{name}: must be writable, with native byte order and whole strides")

    def seed(self, value: int | None, like: Any) -> Any:
        if value is None:
            return self.library.random.randint(2**63, size=1, dtype="int64")
        return self.library.array([value], dtype="int64")

    def signature(self, array: Any) -> Hashable:
        return array.dtype, array.shape, array.strides

    def layout(self, array: Any, name: str) -> Layout:
        array = self.accept(array, name)
        strides = tuple(step // array.itemsize for step in array.strides)
        return Layout(array.dtype.name, array.shape, strides)

    def pointer(self, array: Any) -> int:
        address: int = array.ctypes.data
        return address

    def gpu(self, array: Any) -> None:
        return None

    def needs_gradient(self, arrays: Iterable[Any]) -> bool:
        return False

    def switches(self, array: Any, operation: str) -> tuple[str, ...]:
        return ()

    def stream(self, gpu: int) -> int:
        return 0

    def allocator(self, layout: Layout, like: Any) -> Callable[[Any], Any]:
        dtype = like.dtype if layout.dtype == like.dtype.name else self._dtype(layout.dtype)
        strides = tuple(step * dtype.itemsize for step in layout.strides)
        return lambda _: self.library.ndarray(layout.sizes, dtype, strides=strides)

    def _dtype(self, name: str) -> Any:
        if hasattr(self.library, name):
            return self.library.dtype(name)
        try:
            return self.library.dtype(getattr(importlib.import_module("ml_dtypes"), name, "uint8"))
        except ImportError:
            raise TypeError(f"dtype: NumPy has no {name}; install ml_dtypes for it") from None


_kinds: dict[type, ArrayKind] = {}


def kind_of(array: Any, name: str) -> ArrayKind:
    kind = _kinds.get(type(array))
    if kind is None:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch is not None and isinstance(array, torch.Tensor):
            kind = TorchTensors(torch)
        elif numpy is not None and isinstance(array, numpy.ndarray):
            kind = NumpyArrays(numpy)
        else:
            raise _wrong_kind(array, name, "a PyTorch tensor or a NumPy array")
        _kinds[type(array)] = kind
    return kind


def new_array(like: Any, sizes: Sequence[int], order: Sequence[int] | None = None) -> Any:
    """Of `like`'s kind, type and device, allocated as an operation's outputs are."""
    kind = kind_of(like, "like")
    return kind.allocator(Layout.dense(kind.layout(like, "like").dtype, sizes, order), like)(like)


def as_rows(array: Any) -> Any:
    return array if array.ndim == 2 else array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
