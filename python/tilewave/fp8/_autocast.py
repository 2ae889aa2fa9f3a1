"""The block within which this thread's layers multiply in low precision."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._history import History
from ._recipes import DelayedScaling, Recipe, require_recipe


class _Autocast(threading.local):
    def __init__(self) -> None:
        self.recipe: Recipe | None = None
        self.calibrated: DelayedScaling | None = None  # Its amaxes are recorded with FP8 off.
        self.group: Any = None
        self.depth = 0
        self._stepping: dict[History, tuple[Any, ...]] = {}

    def join_step(self, history: History, recipe: DelayedScaling, device: Any) -> None:
        # A block around the whole training loop would otherwise never end a step.
        if history.had_backward and history in self._stepping:
            self.end_step()
        self._stepping[history] = recipe, self.group, device

    def end_step(self, abandon: bool = False) -> None:
        stepping, self._stepping = self._stepping, {}
        if abandon:
            return
        alike = defaultdict(list)
        for history, setting in stepping.items():
            alike[setting].append(history)
        for (recipe, group, _), histories in alike.items():
            History.advance(histories, recipe, group)


current = _Autocast()


def active_recipe() -> Recipe | None:
    """That of the innermost `autocast` on this thread, if it is enabled."""
    return current.recipe


@contextmanager
def autocast(
    enabled: bool = True,
    *,
    recipe: Recipe | None = None,
    amax_reduction_group: Any = None,
    calibrating: bool = False,
) -> Iterator[None]:
    """Runs `fp8.Linear` layers by the recipe, by default `DelayedScaling()`.

    A backward pass follows its forward pass, wherever it is called. Delayed scales change when the
    outermost block ends. Under torch.distributed their amaxes are first reduced over the group, so
    each of its ranks must run the same layers. `calibrating` records amaxes although FP8 is off.
    """
    require_recipe(recipe)
    if isinstance(enabled, Recipe):
        raise TypeError("enabled: is a recipe; write autocast(recipe=...)")
    recipe = DelayedScaling() if recipe is None else recipe
    outer = current.recipe, current.calibrated, current.group
    current.recipe, current.group = recipe if enabled else None, amax_reduction_group
    current.calibrated = recipe if calibrating and isinstance(recipe, DelayedScaling) else None
    current.depth += 1
    failed = True
    try:
        yield
        failed = False
    finally:
        current.recipe, current.calibrated, current.group = outer
        current.depth -= 1
        if current.depth == 0:
            # After an error, other ranks may never reach the collective.
            current.end_step(abandon=failed)
