"""The arguments of Transformer Engine that have no counterpart here."""

from __future__ import annotations

from typing import Any

import torch

# They change only speed or memory, or matter only with tensor parallelism.
_WITHOUT_EFFECT = (
    *("ub_", "name", "interval", "seq_length", "micro_batch_size", "symmetric_ar_type"),
    *("save_original_input", "get_rng_state_tracker", "rng_tracker_name", "layer_number"),
    *(
        "sequence_parallel",
        "parallel_mode",
        "set_parallel_mode",
        "return_layernorm_output_gathered",
    ),
)


def _is_off(name: str, value: Any) -> bool:
    if name == "tp_size":
        return bool(value == 1)
    if name == "tp_group" and value is not None:
        return bool(torch.distributed.get_world_size(value) == 1)
    if isinstance(value, tuple | list):
        return name != "window_size" and not any(value)  # A window of (0, 0) is one key.
    return not isinstance(value, torch.Tensor) and not value


def require_off(**options: Any) -> None:
    for name, value in options.items():
        if not name.startswith(_WITHOUT_EFFECT) and not _is_off(name, value):
            raise NotImplementedError(f"{name}: Tilewave's transformer_engine does not support it")
