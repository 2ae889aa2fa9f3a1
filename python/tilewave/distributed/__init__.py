"""One volume or one sequence, split across the ranks of a torch.distributed group.

Every rank must make the same calls, and run their backward passes, in the same order.
docs/distributed.md says who holds what.
"""

from ._attention import attention
from ._conv import conv2d, conv3d, conv_transpose2d, conv_transpose3d
from ._convert import convert
from ._shards import gather, shard

__all__ = [
    "attention",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "gather",
    "shard",
]
