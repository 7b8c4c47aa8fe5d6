"""Telling the user's code from Lamina's and from that of the libraries under it."""

from __future__ import annotations

import sys
from types import FrameType, FunctionType, ModuleType

LAMINA = __name__.partition(".")[0]
# Lamina's frames, and those through which its `with` blocks run.
OWN_PACKAGES = frozenset({LAMINA, "contextlib"})
LIBRARIES = frozenset({LAMINA, "numpy", *sys.stdlib_module_names})


def package_of(x: FrameType | FunctionType | ModuleType | type) -> str:
    """The top-level package that its code is in. A function's `__module__` would not tell: `wraps` overwrites it."""
    if isinstance(x, type):
        return str(x.__module__).partition(".")[0]
    namespace = x.f_globals if isinstance(x, FrameType) else x.__globals__ if isinstance(x, FunctionType) else vars(x)
    return str(namespace.get("__name__")).partition(".")[0]
