"""The indexing operators, with the signatures of xFormers.

An index may repeat. One that is out of range raises ValueError if it is in host memory; on a GPU it
reads zeros and writes nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _index_problem as passes
from ._arguments import real
from ._arrays import Array, kind_of
from ._modes import is_traced


def scaled_index_add(
    input: Array, index: Array, source: Array, scaling: Array | None = None, alpha: float = 1.0
) -> Array:
    """input[index] += alpha * scaling * source, in place, and returns the input.

    It is [B, D] or [B, M, D], and the scaling is [D].
    """
    arguments = input, index, source, scaling, real(alpha, "alpha")
    output: Any = input
    if is_traced(*arguments):
        from . import ops

        output.copy_(ops.indexing.index_added(*arguments))
    elif kind_of(input, "input").needs_gradient(arguments):
        from ._index_autograd import add_in_place

        add_in_place(*arguments)
    else:
        passes.add(*arguments)
    return input


def index_select_cat(sources: Sequence[Array], indices: Sequence[Array]) -> Array:
    """Each source[index], flattened, one after another."""
    if len(sources) != len(indices) or len(sources) == 0:
        raise ValueError(
            f"indices: there are {len(indices)} for {len(sources)} sources; each needs one"
        )
    for index in indices:
        if getattr(index, "ndim", None) != 1:
            raise ValueError("indices: each must be a vector")
    output: Array
    if is_traced(*sources, *indices):
        from . import ops

        output = ops.indexing.select_cat(list(sources), list(indices))
    elif kind_of(sources[0], "sources").needs_gradient(sources):
        from ._index_autograd import SelectCat

        output = SelectCat.apply(*sources, *indices)
    else:
        output = passes.select_cat(sources, indices)
    return output
