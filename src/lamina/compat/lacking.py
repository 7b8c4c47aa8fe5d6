"""Stand-ins for what PyTorch has and Lamina lacks. They can be named, subclassed and tested against, but not used."""

from __future__ import annotations

import re
import sys
from functools import cache
from types import FrameType
from typing import Any, NoReturn

from lamina.compat.probes import is_decorating, is_importing, is_probing

COMPILED = "it is part of a compiled PyTorch extension, which needs PyTorch's C++ library, so Lamina never loads it"


class Lacking(type):
    """A stand-in is a class, so that it fits in annotations, in `isinstance` and among bases."""

    _complaint: str

    def _refuse(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls._complaint)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """What a stand-in decorates becomes one too, and so fails where it is called and not where it is defined."""
        if is_decorating(caller := sys._getframe(1)):
            return cls
        is_class = cls.__name__.lstrip("_")[:1].isupper()
        return _Unmade(cls) if is_class and is_importing(caller) else cls._refuse()

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(cls._complaint)
        return stand_in(f"{cls.__qualname__}.{name}", cls._complaint)

    def __getitem__(cls, parameters: Any) -> Any:
        return cls

    def __repr__(cls) -> str:
        return f"<{cls.__qualname__}, which Lamina lacks>"

    __bool__ = __iter__ = __enter__ = __exit__ = __index__ = _refuse


class _Unmade:
    """For an instance of a lacking class that a package makes as it is imported, as for a table of defaults."""

    def __init__(self, kind: Lacking) -> None:
        self._kind = kind

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._kind._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Lacking.__getattr__(self._kind, name)

    def __repr__(self) -> str:
        return f"an instance of {self._kind!r}"

    __call__ = __getitem__ = __iter__ = __enter__ = __exit__ = _refuse


class LackingMethod:
    """Takes the place of a method of `Tensor`, to say who lacks it. To `hasattr`, it is not there."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: Any, owner: type | None = None) -> NoReturn:
        raise AttributeError(complaint(f"Tensor.{self.name}"))


def complaint(path: str, reason: str = "") -> str:
    return f"Lamina lacks {path}" + (f": {reason}" if reason else "")


@cache
def stand_in(path: str, message: str = "") -> Any:
    members = {"_complaint": message or complaint(path), "__qualname__": path, "__module__": "torch"}
    return Lacking(path.rpartition(".")[2], (), members)


# The paths of PyTorch's exceptions and warnings.
_RAISED = re.compile(r".*(Error|Exception|Warning|\.exc\.[A-Z]\w*(?<!Type)|\.GuardOnDataDependentSymNode)")


@cache
def _never_raised(name: str) -> type[Exception]:
    """`except` and the filters of warnings take only real ones. Each name has one class, wherever it is asked for."""
    return type(name, (Warning if name.endswith("Warning") else RuntimeError,), {"__module__": "torch"})


def missing(path: str, caller: FrameType, reason: str = "") -> Any:
    """What looking up a name that Lamina lacks gives: a stand-in, unless the caller is asking whether it exists."""
    if is_probing(caller):
        raise AttributeError(complaint(path, reason))
    if _RAISED.fullmatch(path):
        return _never_raised(path.rpartition(".")[2])
    return stand_in(path, complaint(path, reason))
