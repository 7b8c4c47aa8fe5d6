"""How a module keeps its parameters, buffers and submodules.

They are in three dicts, as in PyTorch, whose users reach into them. Each is also copied into the instance's `__dict__`,
so that reading `self.weight` runs no Python code.
"""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self

KINDS = ("_parameters", "_buffers", "_modules")


class Members(dict[str, Any]):
    """A module's members of one kind. Writing to it changes the module's attributes too."""

    __slots__ = ("owner",)

    def __init__(self, members: Any = (), owner: Any = None) -> None:
        """Code that maps over nested containers builds one as it would a dict, and that belongs to no module."""
        # A weak reference lets a module be freed without the garbage collector.
        self.owner: Callable[[], Any] = type(None) if owner is None else weakref.ref(owner)
        self.update(members)

    def _attributes(self) -> dict[str, Any]:
        return getattr(self.owner(), "__dict__", {})

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        self._attributes()[name] = member

    def __delitem__(self, name: str) -> None:
        member, attributes = super().pop(name), self._attributes()
        if attributes.get(name) is member:  # otherwise the name has been given to another kind
            attributes.pop(name, None)

    def pop(self, name: str, /, *default: Any) -> Any:
        if name not in self:
            return super().pop(name, *default)
        member = self[name]
        del self[name]
        return member

    def popitem(self) -> tuple[str, Any]:
        name = next(reversed(self), "")
        return name, self.pop(name)

    def clear(self) -> None:
        for name in list(self):
            del self[name]

    def update(self, *members: Any, **more: Any) -> None:
        for name, member in dict(*members, **more).items():
            self[name] = member

    def setdefault(self, name: str, default: Any = None, /) -> Any:
        self[name] = self.get(name, default)
        return self[name]

    def __ior__(self, members: Any) -> Self:  # type: ignore[misc, override]
        self.update(members)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy belongs to no module."""
        return OrderedDict, (), None, None, iter(self.items())


def present(members: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The members that are not None, with their names."""
    return [pair for pair in members.items() if pair[1] is not None]


def without_copies(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A module's `__dict__` as PyTorch would have it."""
    copies = {name for kind in KINDS for name, x in attributes.get(kind, {}).items() if attributes.get(name) is x}
    return {name: dict(x) if name in KINDS else x for name, x in attributes.items() if name not in copies}
