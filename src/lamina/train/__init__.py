"""Training loops, and the data that they read."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lamina.train.finetuning import finetune

__all__ = ["finetune"]

# Each name is imported when it is first used, so that a program pays only for what it trains.
_MODULES = {"finetune": "finetuning"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
