"""The conventions in which checkpoints store quantised weights."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .._layout import FP8
from .._narrow import SCALES, WHOLE, Block, name_of, parse_block, scale_sizes
from ._quantize import Quantized

# All of these multiply the weight, whatever their names say.
_WEIGHT_SCALES = ("weight_scale", "weight_scale_inv", "scale_weight")
TENSOR_SCALE = "weight_scale_2"
_INPUT_SCALES = ("input_scale", "scale_input")
MARKERS = ("scaled_fp8", "comfy_quant")
_USUAL_SIDE = 128


def is_fp8(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and name_of(tensor.dtype) in FP8


def holds_quantized(state: Mapping[str, Any], prefix: str) -> bool:
    weight = state.get(prefix + "weight")
    is_bytes = getattr(weight, "dtype", None) == torch.uint8
    return is_fp8(weight) or (is_bytes and any(prefix + name in state for name in _WEIGHT_SCALES))


def _take(state: MutableMapping[str, Any], prefix: str, names: Sequence[str]) -> Any:
    found = [name for name in names if prefix + name in state]
    if len(found) > 1:
        raise ValueError(f"{prefix}{found[0]}: is there beside {found[1]}, which means the same")
    return state.pop(prefix + found[0]) if found else None


def _one_value(scale: Any, name: str) -> Any:
    if scale is not None and scale.numel() != 1:
        raise ValueError(f"{name}: has shape {tuple(scale.shape)}, but must be one value")
    return None if scale is None else scale.detach().float().reshape(())


def _side(size: int, blocks: int) -> int | None:
    if blocks in (1, size):
        return 0 if blocks == 1 else 1
    sides = (*(1 << bits for bits in range(size.bit_length())), size // max(blocks, 1))
    return next((side for side in sides if side and -(-size // side) == blocks), None)


def _block(shape: tuple[int, int], scale: Any, likely: Block, name: str) -> Block:
    """A shape leaves the side open, so the stated one is tried first, and then powers of two."""
    for block in (WHOLE, likely, (1, 0), (_USUAL_SIDE, _USUAL_SIDE)):
        if scale.shape == scale_sizes(shape, block):
            return block
    rows, columns = map(_side, shape, scale.shape) if scale.ndim == 2 else (None, None)
    if rows is None or columns is None:
        raise ValueError(f"{name}: shape {tuple(scale.shape)} fits no blocks of a {shape} weight")
    return rows, columns


def take_weight(
    state: MutableMapping[str, Any], prefix: str, shape: tuple[int, int], likely: Block
) -> Quantized:
    """Removes a quantised weight and its scales. A bare cast has a scale of one."""
    codes, name = state.pop(prefix + "weight").detach(), prefix + "weight_scale"
    stored = shape if is_fp8(codes) else (shape[0], (shape[1] + 1) // 2)
    if codes.shape != stored:
        raise ValueError(f"{prefix}weight: shape is {tuple(codes.shape)}, but must be {stored}")
    scale = _take(state, prefix, _WEIGHT_SCALES)
    scale = codes.new_ones((), dtype=torch.float32) if scale is None else scale.detach()
    if name_of(scale.dtype) not in (*SCALES, "uint8"):
        scale = scale.float()
    if scale.ndim < 2 or scale.numel() == 1:
        scale = scale.reshape(-1, 1)
    tensor_scale = _one_value(state.pop(prefix + TENSOR_SCALE, None), prefix + TENSOR_SCALE)
    return Quantized(codes, scale, _block(shape, scale, likely, name), tensor_scale, shape[1])


def take_input_scale(state: MutableMapping[str, Any], prefix: str) -> Any:
    return _one_value(_take(state, prefix, _INPUT_SCALES), prefix + "input_scale")


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # From bytes, it finds a BOM and UTF-16.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"checkpoint: {path} is not JSON: {error}") from None


def _stated_block(folder: Path) -> Block | None:
    path = folder / "config.json"
    block = _json(path) if path.is_file() else None
    for key in ("quantization_config", "weight_block_size"):
        block = block.get(key) if isinstance(block, dict) else None
    return None if block is None else parse_block(block, f"checkpoint: weight_block_size in {path}")


def read(checkpoint: Any) -> tuple[dict[str, Any], Block | None]:
    """The tensors of a file or a folder of them, and the block that its config states."""
    if isinstance(checkpoint, Mapping):
        return dict(checkpoint), None
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"checkpoint: is {type(checkpoint).__name__}, but must be a path or a dict")
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    path = Path(checkpoint).expanduser()
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.iterdir() if f.suffix.lower() == ".safetensors")
        files = [file for file in files if not file.name.startswith(".")]
    if not files or not files[0].is_file():
        raise FileNotFoundError(f"checkpoint: there is no safetensors file at {path}")
    state: dict[str, Any] = {}
    for file in files:
        try:
            tensors = load_file(file)
        except SafetensorError as error:
            raise ValueError(
                f"checkpoint: {file} is not a whole safetensors file: {error}"
            ) from None
        if twice := sorted(tensors.keys() & state.keys()):
            raise ValueError(f"checkpoint: {twice[0]} is in {file} and in another file beside it")
        state |= tensors
    return state, _stated_block(files[0].parent)
