"""Trains a small MLP whose weights are 2:4 in every product, to tell three spirals apart."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional

import tilewave as tw


class SparseLinear(nn.Linear):
    """The dense weight learns, and is pruned afresh in each step. With the straight-through
    gradient, a dropped value can grow until it is kept again."""

    def forward(self, x: Any) -> Any:
        weight = tw.sparsify24(self.weight, "largest_abs_values_greedy", gradient="ste")
        return functional.linear(x, weight, self.bias)


def spirals(count: int) -> tuple[Any, Any]:
    arm, radius = torch.randint(3, (count,)), 0.2 + torch.rand(count)
    angle = 2 * torch.pi * arm / 3 + 5 * radius + 0.2 * torch.randn(count)
    return torch.stack([angle.cos(), angle.sin()], 1) * radius[:, None], arm


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Linear(2, 64), nn.GELU()),
        *(SparseLinear(64, 64), nn.GELU(), SparseLinear(64, 64), nn.GELU()),
        nn.Linear(64, 3),
    )
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for step in range(301):
        points, arms = spirals(128)
        loss = functional.cross_entropy(model(points), arms)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    points, arms = spirals(2000)
    print(f"accuracy {(model(points).argmax(1) == arms).float().mean():.1%}")


if __name__ == "__main__":
    main()
