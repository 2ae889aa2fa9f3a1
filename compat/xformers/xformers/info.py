"""`python -m xformers.info`, in the form that launchers and bug reports expect."""

from __future__ import annotations

import torch

import tilewave

from . import __version__
from .ops.fmha import ALL_BW_OPS, ALL_FW_OPS

_OTHERS = (
    "swiglu.dual_gemm_silu",
    "indexing.scaled_index_addF",
    "indexing.index_select",
    "sp24.sparse24_gemm",
)


def print_info() -> None:
    print(f"xFormers {__version__}")
    print("This is Tilewave behind the interface of xFormers. Every op= runs Tilewave's kernels.")
    fields = {
        f"memory_efficient_attention.{op.NAME}": "available" for op in ALL_FW_OPS + ALL_BW_OPS
    }
    fields |= dict.fromkeys(_OTHERS, "available")
    fields |= {"pytorch.version": torch.__version__}
    fields["pytorch.cuda"] = "available" if torch.cuda.is_available() else "not available"
    if torch.cuda.is_available():
        fields["gpu.name"] = torch.cuda.get_device_name()
    fields["build.tilewave_version"] = tilewave.__version__
    for name, value in fields.items():
        print(f"{name + ':':50} {value}")


if __name__ == "__main__":
    print_info()
