"""Keeping compiled PyTorch extensions out. They would take Lamina's tensors for PyTorch's, and crash."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

from lamina.compat.lacking import COMPILED, complaint, missing, stand_in

_PYTORCH_LIBRARIES = (b"libc10.", b"libtorch_python.", b"libtorch_cpu.", b"c10.dll", b"torch_python.dll")


def _links_to_pytorch(path: str) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(name) >= 0 for name in _PYTORCH_LIBRARIES)


class _Refusal(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> NoReturn:
        raise ImportError(complaint(spec.name, COMPILED), name=spec.name, path=spec.origin)


class ExtensionGuard:
    """Stands just before Python's own search of the path, and refuses the extension modules that link to PyTorch."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, ExtensionFileLoader) and _links_to_pytorch(spec.loader.path):
            spec.loader = _Refusal(name, spec.loader.path)
        return spec


class Namespace(ModuleType):
    """The operators of one extension, as in `torch.ops.torchvision`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("_cuda_version", "cuda_version"):  # packages ask at import, and -1 means "built without CUDA"
            return lambda: -1
        path = f"{self.__name__}.{name}"
        if self.__name__ in ("torch.ops.aten", "torch.ops.prims", "torch.ops.quantized"):
            return missing(path, sys._getframe(1))
        return stand_in(path, complaint(path, COMPILED))


class Operators(ModuleType):
    """`torch.ops` and `torch.classes`."""

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Load nothing, so that the rest of a package works, and its operators say why they do not."""
        os.stat(path)

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Namespace(f"{self.__name__}.{name}"))
