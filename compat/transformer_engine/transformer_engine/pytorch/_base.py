"""What the layers share: where their parameters go, and how those start and load."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Initializer = Callable[[Any], Any]
USUAL_START: Initializer = partial(torch.nn.init.normal_, std=0.023)


class Layer(torch.nn.Module):
    def __init__(self, dtype: Any, device: Any) -> None:
        super().__init__()
        if (
            device is None
            and torch.cuda.is_available()
            and torch.get_default_device().type == "cpu"
        ):
            device = "cuda"
        self._placement = {"dtype": dtype, "device": device}
        self._initializers: dict[str, Initializer] = {}

    def add(self, name: str, shape: Any, initialize: Initializer, is_wanted: bool = True) -> None:
        parameter = None
        if is_wanted:
            parameter = torch.nn.Parameter(torch.empty(shape, **self._placement))
            self._initializers[name] = initialize
            with torch.no_grad():
                initialize(parameter)
        self.register_parameter(name, parameter)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for name, initialize in self._initializers.items():
            initialize(getattr(self, name))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *more: Any) -> None:
        # Transformer Engine pickles its amaxes here. They are not read, and start afresh.
        state_dict.pop(prefix + "_extra_state", None)
        super()._load_from_state_dict(state_dict, prefix, *more)
