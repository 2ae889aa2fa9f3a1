"""A matrix that is held packed, and the operators of PyTorch that keep it so."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from .. import _sparse_problem as calls
from .._matmul import matmul
from .._modes import is_traced

aten = torch.ops.aten
_PARTS = ("mask24", "values24", "positions24", "values24_t", "positions24_t")


def _kernels(tensor: Any) -> Any:
    if not is_traced(tensor):
        return calls
    from .. import ops

    return ops.sparse


class Pattern(NamedTuple):
    mask: Any
    is_transposed: bool
    has_transpose: bool


class Sparse24Tensor(torch.Tensor):
    """What `sparsify24` gives. `parts` are those of the matrix as it was pruned, of which this may
    be the transpose. The packed transpose is None if the algorithm leaves none."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, shape: Any, parts: Any, is_transposed: bool = False) -> Any:
        rows, columns = shape
        # Autograd takes strides that say so to mean that this is a view of the transpose.
        strides = (1, max(rows, 1)) if is_transposed else (max(columns, 1), 1)
        like = {"dtype": parts[1].dtype, "device": parts[1].device}
        tensor = torch.Tensor._make_wrapper_subclass(cls, shape, strides, **like)
        tensor.is_transposed = is_transposed
        for name, part in zip(_PARTS, (*parts, None, None), strict=False):
            setattr(tensor, name, part)
        return tensor

    @property
    def parts(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in _PARTS)

    def packed(self, transposed: bool = False) -> tuple[Any, ...]:
        """The values and positions of this matrix, or of its transpose."""
        return self.parts[3:] if transposed != self.is_transposed else self.parts[1:3]

    def pattern(self) -> Pattern:
        return Pattern(self.mask24, self.is_transposed, self.values24_t is not None)

    def to_dense(self, *_: Any, **__: Any) -> Any:
        return _ToDense.apply(self)

    _sp24_to_dense = to_dense

    def __repr__(self) -> str:
        return f"Sparse24Tensor(shape={tuple(self.shape)}, dtype={self.dtype})"

    def __tensor_flatten__(self) -> tuple[list[str], bool]:
        each = zip(_PARTS, self.parts, strict=True)
        return [name for name, part in each if part is not None], self.is_transposed

    @staticmethod
    def __tensor_unflatten__(inner: Any, is_transposed: bool, shape: Any, _: Any) -> Any:
        return Sparse24Tensor(shape, [inner.get(name) for name in _PARTS], is_transposed)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        handle = _HANDLERS.get(op.overloadpacket)
        result = handle(op, *args, **kwargs) if handle else None
        if result is not None:
            return result
        for declared, given in zip(op._schema.arguments, args, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                tree_map_only(Sparse24Tensor, lambda _: _refuse(op), given)
        tree_map_only(Sparse24Tensor, lambda _: _refuse(op), kwargs.get("out"))
        args, kwargs = tree_map_only(Sparse24Tensor, expanded, (args, kwargs))
        return op(*args, **kwargs)


def _refuse(op: Any) -> None:
    raise NotImplementedError(
        f"{op}: would change a 2:4 tensor's pattern in place; for gradients, use gradient='24dense'"
    )


def expanded(x: Any) -> Any:
    _, values, positions, *_ = x.parts
    dense = _kernels(values).unpack(values, positions, x.shape[0 if x.is_transposed else 1])
    return dense.T if x.is_transposed else dense


class _ToDense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return expanded(x)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return gradient


def pruned(x: Any, algorithm: str) -> Any:
    forms = "p" if algorithm.endswith("notranspose") else "pt"
    parts = _kernels(x).prune(x, None, calls.ALGORITHMS.index(algorithm), forms)
    return Sparse24Tensor(x.shape, parts)


def pruned_like(x: Any, pattern: Pattern, dense: bool = False) -> Any:
    x = expanded(x) if isinstance(x, Sparse24Tensor) else x
    mask, forms = pattern.mask, "d" if dense else "pt" if pattern.has_transpose else "p"
    found = _kernels(x).prune(x.T if pattern.is_transposed else x, mask, calls.GIVEN_MASK, forms)
    if dense:
        return found[0].T if pattern.is_transposed else found[0]
    return Sparse24Tensor(x.shape, (mask, *found), pattern.is_transposed)


def _product(a: Any, b: Any, bias: Any = None) -> Any:
    """a @ b + bias. The right operand is the one to stay packed, if both are."""
    if a.ndim != 2 or b.ndim != 2:
        return None
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"other: shape {tuple(b.shape)} cannot multiply {tuple(a.shape)}")
    if a.dtype != b.dtype:  # The operator @ would hide the message of a TypeError.
        raise ValueError(f"other: dtype is {b.dtype}, but must be {a.dtype}")
    if isinstance(b, Sparse24Tensor) and b.packed(transposed=True)[0] is not None:
        a = expanded(a) if isinstance(a, Sparse24Tensor) else a
        return _kernels(a).linear(a, *b.packed(transposed=True), bias, False)
    b = expanded(b) if isinstance(b, Sparse24Tensor) else b
    if isinstance(a, Sparse24Tensor) and a.packed()[0] is not None:
        result = _kernels(b).linear(b.T, *a.packed(), None, True).T
    else:
        result = matmul(expanded(a) if isinstance(a, Sparse24Tensor) else a, b)
    return result if bias is None else result.add_(bias)


def _multiply(_: Any, a: Any, b: Any, bias: Any = None) -> Any:
    with torch.no_grad():
        if isinstance(a, Sparse24Tensor) or a.ndim == 2 or b.ndim != 2:
            return _product(a, b, bias)
        rows = _product(a.reshape(a.shape[:-1].numel(), a.shape[-1]), b, bias)
        return rows.view(*a.shape[:-1], b.shape[1])


def _add_product(op: Any, bias: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    if bias.shape == b.shape[1:] and alpha == beta == 1:
        return _multiply(op, a, b, bias)
    result = _multiply(op, a, b).mul_(alpha)
    return result if beta == 0 else result.add_(bias, alpha=beta)


def _linear(op: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    return _multiply(op, x, weight.t(), bias)


def _transposed(op: Any, x: Any, *axes: Any) -> Any:
    if op.overloadpacket is aten.permute:
        swaps = axes[0][0] % 2 == 1
    else:
        swaps = not axes or (axes[0] - axes[1]) % 2 == 1
    return Sparse24Tensor(x.shape[::-1] if swaps else x.shape, x.parts, x.is_transposed != swaps)


def _same(_: Any, x: Any, shape: Any = None, **__: Any) -> Any:
    is_same = shape is None or tuple(shape) == tuple(x.shape)
    return Sparse24Tensor(x.shape, x.parts, x.is_transposed) if is_same else None


def _copied(op: Any, x: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        return None
    parts = [
        p
        if p is None
        else p.to(device, dtype, copy=True)
        if p.is_floating_point()
        else p.to(device)
        for p in x.parts
    ]
    return Sparse24Tensor(x.shape, parts, x.is_transposed)


def _shares_pattern(x: Any, other: Any, by_value: bool) -> bool:
    """Comparing values waits for a GPU. Gradients that accumulate over batches need it."""
    if x.is_transposed != other.is_transposed or x.shape != other.shape:
        return False
    return x.mask24 is other.mask24 or (by_value and torch.equal(x.mask24, other.mask24))


def _pointwise(prunable: tuple[int, ...] = (), numbers: tuple[int, ...] = ()) -> Callable[..., Any]:
    """For an operator that keeps zeros. It acts on the kept values if its operands share a pattern,
    or are `prunable`: multiplied by zero elsewhere. Some operands may instead be `numbers`."""

    def as_packed(i: int, x: Any, first: Any, in_place: bool) -> Any:
        if isinstance(x, Sparse24Tensor):
            return x if _shares_pattern(first, x, by_value=in_place) else None
        if getattr(x, "ndim", 0) == 0:
            return x if i in numbers else None
        fits = i in prunable and x.shape == first.shape and x.dtype == first.dtype
        return pruned_like(x.detach(), first.pattern()) if fits else None

    def handle(op: Any, *args: Any, **kwargs: Any) -> Any:
        first = next((x for x in args if isinstance(x, Sparse24Tensor)), None)
        in_place = op._schema.is_mutable
        if first is None or (in_place and (args[0] is not first or "out" in kwargs)):
            return None
        operands = [as_packed(i, x, first, in_place) for i, x in enumerate(args)]
        if any(x is None for x in operands):
            return None
        parts = list(first.parts)
        for side in (1, 3) if parts[3] is not None else (1,):
            own = [x.parts[side] if isinstance(x, Sparse24Tensor) else x for x in operands]
            parts[side] = op(*own, **kwargs)
        return first if in_place else Sparse24Tensor(first.shape, parts, first.is_transposed)

    return handle


def _divided(op: Any, x: Any, by: Any, **kwargs: Any) -> Any:
    is_number = getattr(by, "ndim", 0) == 0
    return _pointwise(numbers=(1,))(op, x, by, **kwargs) if is_number else None


_HANDLERS: dict[Any, Callable[..., Any]] = {
    aten.addmm: _add_product,
    aten.linear: _linear,
    aten.is_same_size: lambda _, a, b: a.shape == b.shape,
    **dict.fromkeys((aten.mm, aten.matmul), _multiply),
    **dict.fromkeys((aten.t, aten.transpose, aten.permute), _transposed),
    **dict.fromkeys((aten.detach, aten.alias, aten.view, aten._unsafe_view, aten.expand), _same),
    **dict.fromkeys((aten.clone, aten._to_copy), _copied),
    **dict.fromkeys((aten.relu, aten.gelu, aten.silu, aten.neg, aten.zero_), _pointwise()),
    **dict.fromkeys((aten.add, aten.add_, aten.sub, aten.sub_), _pointwise()),
    **dict.fromkeys((aten.div, aten.div_), _divided),
    **dict.fromkeys((aten.mul, aten.mul_), _pointwise((0, 1), numbers=(0, 1))),
    **dict.fromkeys((aten.gelu_backward, aten.silu_backward), _pointwise((1,))),
    aten.threshold_backward: _pointwise((1,), numbers=(2,)),
}
