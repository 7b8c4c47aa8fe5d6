"""The names by which pickles know Lamina's functions and classes. They are public ones, so the source can move."""

from __future__ import annotations

import copyreg
import operator
import sys
from collections.abc import Iterable
from importlib import import_module
from itertools import accumulate
from types import ModuleType
from typing import Any, SupportsIndex

# Public modules that export classes which are not defined under them.
_FACADES = ("lamina.utils.hooks",)

published: set[Any] = set()


def publish(namespace: dict[str, Any], *lazy: str) -> None:
    """Make a module a public namespace, whose `__all__` is what it holds so far and the names that it loads later.

    It imports each name as `x as x`, which tells type checkers that the name is exported.
    """
    held = [name for name, x in namespace.items() if name[0] != "_" and not isinstance(x, ModuleType)]
    namespace["__all__"] = sorted({*held, *lazy} - {"publish"})
    claim(namespace, namespace["__all__"])


def claim(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Have the functions among a module's `names` give that module as their own, unless another came first.

    Classes keep the module that defines them, where `inspect` and editors look for their source.
    """
    for name in names:
        if callable(x := namespace.get(name)) and not isinstance(x, type) and x not in published:
            published.add(x)
            x.__module__ = namespace["__name__"]
            x.__qualname__ = own if namespace.get(own := x.__name__) is x else name


def packages_of(module: str) -> list[str]:
    """A module and the packages above it, outermost first."""
    return list(accumulate(module.split("."), "{}.{}".format))


def defined(module: str, name: str) -> Any:
    """One of Lamina's classes or functions in a module that is loaded already, or else None."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return found if _is_laminas(found) else None


def _is_laminas(obj: Any) -> bool:
    return callable(obj) and str(getattr(obj, "__module__", "")).partition(".")[0] == "lamina"


def public_name(obj: Any) -> tuple[str, str] | None:
    """The module and the name by which to save one of Lamina's classes or functions. None for anything else."""
    if not _is_laminas(obj) or not isinstance(name := getattr(obj, "__qualname__", None), str):
        return None
    homes = [*packages_of(obj.__module__)[:-1], *_FACADES, obj.__module__]
    return next(((home, name) for home in homes if getattr(sys.modules.get(home), name, None) is obj), None)


class PickledByPublicName:
    """A base for classes whose instances are pickled without the path of the file that defines the class."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced = super().__reduce_ex__(max(operator.index(protocol), 2))
        if reduced[0] is copyreg.__newobj__ and (name := public_name(type(self))):  # type: ignore[attr-defined]
            return new_instance, (*name, *reduced[1][1:]), *reduced[2:]
        return reduced


def new_instance(module: str, name: str, *arguments: Any) -> Any:
    """An instance that has yet to be given its state. Pickles name this function as `lamina.new_instance`."""
    cls = getattr(import_module(module), name) if packages_of(module)[0] == "lamina" else None
    if not isinstance(cls, type) or not issubclass(cls, PickledByPublicName):
        raise TypeError(f"{module}.{name} is not one of Lamina's classes that are pickled by a public name")
    return cls.__new__(cls, *arguments)
