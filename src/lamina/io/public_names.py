"""The names under which files know Lamina's classes and functions. They are public ones, so the source can move.

Nothing is imported on a file's word: only modules that are loaded already are looked into.
"""

from __future__ import annotations

import sys
from itertools import accumulate
from typing import Any

# Public modules that export what is not defined under them.
_FACADES = ("lamina.nn.functional", "lamina.utils.hooks", "lamina.linalg", "lamina.fft", "lamina.special")

# For a module or a package that a file may name, the module that has the same things under the same names.
_MOVED = {
    "lamina.nn.containers": "lamina.nn",
    "lamina.nn.layers": "lamina.nn",
    "torch._C._nn": "lamina.nn.functional",
    "torch.nn.modules": "lamina.nn",
}
_FOLLOWED = ("torch.nn.functional", "torch.nn.parallel", "torch.nn.parameter", "torch.nn.utils", "torch.utils.hooks")


def _packages(module: str) -> list[str]:
    """A module and the packages above it, outermost first."""
    return list(accumulate(module.split("."), "{}.{}".format))


def _defined(module: str, name: str) -> Any:
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if _is_laminas(found) else None


def _is_laminas(obj: Any) -> bool:
    return callable(obj) and str(getattr(obj, "__module__", "")).startswith("lamina.")


def public_name(obj: Any) -> tuple[str, str] | None:
    """The module and the name by which to save one of Lamina's classes or functions. None for anything else."""
    if not _is_laminas(obj) or not isinstance(name := getattr(obj, "__name__", None), str):
        return None
    *packages, own = _packages(obj.__module__)
    return next(((home, name) for home in (*packages, *_FACADES, own) if _defined(home, name) is obj), None)


def counterpart(module: str, name: str) -> Any:
    """The class or function of Lamina's that a file means by one of Lamina's names or of `torch.nn`'s, or else None."""
    packages = _packages(module)
    homes = [module] if packages[0] == "lamina" else []
    homes += [_MOVED[package] for package in packages if package in _MOVED]
    homes += ["lamina" + module.removeprefix("torch") for package in packages if package in _FOLLOWED]
    return next(filter(None, (_defined(home, name) for home in homes)), None)
