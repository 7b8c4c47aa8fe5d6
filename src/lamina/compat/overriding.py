"""Having `torch.add` and its kin ask their arguments' `__torch_function__`, in the programs that need them to.

Asking takes time at every call. So the alias starts with Lamina's own functions, and puts ones that ask in their places
when the program first subclasses `Tensor`, or is about to run a file that defines `__torch_function__`. That is early
enough for the file's tables of functions, and it finds the classes that are not tensors.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from lamina.base.public_names import published
from lamina.base.user_code import LAMINA, package_of
from lamina.ops.tensor import subclasses
from lamina.transforms.staging.fused import Fused

_MODULES = ("torch", "torch._VF", "torch.fft", "torch.linalg", "torch.nn.functional", "torch.special")
# These ask nobody in PyTorch either. Others that are never given a tensor need not be listed.
_UNSEEN = {"as_tensor", "asarray", "from_dlpack", "is_storage", "is_tensor", "tensor"}
_UNSEEN |= {"compile", "is_autocast_enabled", "is_grad_enabled", "vmap"}

_asking: dict[Callable[..., Any], Callable[..., Any]] = {}
_is_on = False


def _that_asks(function: Callable[..., Any], path: str, name: str) -> Callable[..., Any]:
    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (asked := subclasses.overriders((*args, *kwargs.values()))):
            return function(*args, **kwargs)
        return subclasses.hand_over(name, call, asked, args, kwargs)

    call.__module__, call.__qualname__ = path, name  # where pickle will look for it
    return call


def update(module: ModuleType) -> None:
    """Give a module of the alias the functions that ask, if it is time to."""
    if not _is_on or module.__name__ not in _MODULES:
        return
    for name, value in list(vars(module).items()):
        if isinstance(value, FunctionType | Fused) and value in published and name not in _UNSEEN:
            if value not in _asking:
                _asking[value] = _that_asks(value, module.__name__, name)
            setattr(module, name, _asking[value])


def _turn_on() -> None:
    global _is_on
    if not _is_on:
        _is_on = True
        for path in sys.modules.keys() & _MODULES:
            update(sys.modules[path])


def notice_source(path: str) -> None:
    """Look at a file that is about to run."""
    with suppress(OSError):
        if not _is_on and b"def __torch_function__" in Path(path).read_bytes():
            _turn_on()


def notice_subclass(cls: type) -> None:
    if package_of(cls) != LAMINA:
        _turn_on()
