"""Making a module without initialising it."""

from __future__ import annotations

import inspect
from typing import Any

from lamina.nn.module import Module

__all__ = ["skip_init"]


def skip_init(module_cls: type[Module], *args: Any, **kwargs: Any) -> Any:
    """A module whose memory is not initialised. Its class must take `device`, and pass it to all that it makes."""
    if not issubclass(module_cls, Module):
        raise RuntimeError(f"skip_init: expected a subclass of Module, got {module_cls}")
    parameters = inspect.signature(module_cls).parameters.values()
    if not any(x.name == "device" or x.kind is x.VAR_KEYWORD for x in parameters):
        raise RuntimeError(f"skip_init: {module_cls.__name__} takes no argument named device")
    device = kwargs.pop("device", "cpu")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device or "cpu")
