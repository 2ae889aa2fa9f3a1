"""Trains a 3-D U-Net to find balls in noisy volumes, with each volume split across the ranks.

    torchrun --standalone --nproc-per-node 2 examples/sharded_unet.py

Any number of ranks gives the same losses, but for the rounding of bf16.
"""

from __future__ import annotations

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import tilewave.distributed as twd

DEPTH = 2  # The axis along which a volume is split.
LEVELS = (8, 16, 32)  # The channels at each resolution.


def two_convolutions(inputs: int, outputs: int) -> Any:
    layers = []
    for channels in (inputs, outputs):
        layers += [nn.Conv3d(channels, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """An ordinary model, which knows nothing of shards."""

    def __init__(self, inputs: int, levels: tuple[int, ...]) -> None:
        super().__init__()
        own, *lower = levels
        self.enter, self.inner = two_convolutions(inputs, own), None
        if lower:
            self.inner = nn.Sequential(
                nn.Conv3d(own, own, 3, stride=2, padding=1),
                UNet(own, tuple(lower)),
                nn.ConvTranspose3d(lower[0], own, 2, stride=2),
            )
            self.leave = two_convolutions(2 * own, own)

    def forward(self, x: Any) -> Any:
        x = self.enter(x)
        return x if self.inner is None else self.leave(torch.cat([x, self.inner(x)], 1))


def balls(side: int) -> tuple[Any, Any]:
    """A volume, and which of its voxels lie in a ball."""
    places = torch.cartesian_prod(*[torch.linspace(0, 1, side)] * 3)
    inside = (torch.cdist(places, torch.rand(6, 3)) < 0.2).any(1).view(1, 1, side, side, side)
    return inside + torch.randn(inside.shape), inside.float()


def train(steps: int, side: int, device: Any) -> list[float]:
    torch.manual_seed(0)  # Every rank makes the same model and the same volumes.
    model = nn.Sequential(UNet(1, LEVELS), nn.Conv3d(LEVELS[0], 1, 1))
    twd.convert(model.to(device, memory_format=torch.channels_last_3d), dim=DEPTH)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(steps):
        # With slices that start at a multiple of all the strides, the skip connections line up.
        volume, inside = (
            twd.shard(each, DEPTH, multiple=2 ** (len(LEVELS) - 1)).to(device)
            for each in balls(side)
        )
        with torch.autocast(device.type, torch.bfloat16):
            logits = model(volume).float()
        # This rank's part of the mean over the whole volume.
        loss = (
            nn.functional.binary_cross_entropy_with_logits(logits, inside, reduction="sum")
            / side**3
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(float(twd.gather(loss[None], 0).sum()))
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains a 3-D U-Net across torchrun's ranks.")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--side", type=int, default=32, help="of a volume; a multiple of 4")
    arguments = parser.parse_args()
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if on_gpus else "cpu")
    if on_gpus:
        torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl", device_id=device)
    else:
        dist.init_process_group("gloo")
    for step, loss in enumerate(train(arguments.steps, arguments.side, device), 1):
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.4f}")
    dist.destroy_process_group()
