"""The operators of xFormers that Tilewave serves."""

from . import fmha
from .fmha import (
    AttentionBias,
    AttentionOp,
    AttentionOpBase,
    LowerTriangularMask,
    MemoryEfficientAttentionCkOp,
    MemoryEfficientAttentionCutlassFwdFlashBwOp,
    MemoryEfficientAttentionCutlassOp,
    MemoryEfficientAttentionFlashAttentionOp,
    MemoryEfficientAttentionSplitKCkOp,
    memory_efficient_attention,
    memory_efficient_attention_backward,
    memory_efficient_attention_forward,
    memory_efficient_attention_forward_requires_grad,
)
from .indexing import index_select_cat, scaled_index_add
from .sp24 import Sparse24Tensor, sparsify24, sparsify24_like
from .swiglu_op import SwiGLU, SwiGLUEagerOp, SwiGLUFusedOp, SwiGLUOp, SwiGLUPackedFusedOp, swiglu
from .unbind import stack_or_none, unbind

AttentionMask = AttentionBias
