"""Keeping compiled PyTorch extensions out. They would take Lamina's tensors for PyTorch's, and crash."""

from __future__ import annotations

import mmap
import os
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, NoReturn

from lamina.compat import overriding
from lamina.compat.lacking import COMPILED, complaint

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
        elif spec and isinstance(spec.loader, SourceFileLoader) and not name.startswith("lamina."):
            overriding.notice_source(spec.loader.path)
        return spec
