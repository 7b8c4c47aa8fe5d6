"""Running a model in evaluation mode and without gradients, even in the middle of training."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.nn.module import Module

R = TypeVar("R")

_switching_modes = threading.RLock()


def in_eval_mode(model: Module, function: Callable[..., R], *arguments: Any) -> R:
    """Call a function without gradients, and with the model out of training mode for that long."""
    with _switching_modes:
        training = [module for module in model.modules() if module.training]
        if training:
            try:
                for module in training:
                    module.training = False
                return in_grad_mode(False, function, *arguments)
            finally:
                for module in training:
                    module.training = True
    return in_grad_mode(False, function, *arguments)  # nothing is switched, so other threads need not wait
