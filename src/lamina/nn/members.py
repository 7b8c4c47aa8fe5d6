"""How a module keeps its parameters, buffers and submodules.

They are ordinary attributes in the instance's `__dict__`, so reading `self.weight` runs no Python code. Beside them,
the module records which names are of which kind, and in what order.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

# An ordered set.
Names: TypeAlias = dict[str, None]


class Members(MutableMapping[str, T]):
    """A module's members of one kind, as a live mapping: writing to it changes the module."""

    __slots__ = ("_attributes", "_names")

    def __init__(self, attributes: dict[str, Any], names: Names) -> None:
        self._attributes, self._names = attributes, names

    def __getitem__(self, name: str) -> T:
        if name not in self._names:
            raise KeyError(name)
        return self._attributes[name]

    def __setitem__(self, name: str, member: T) -> None:
        self._names[name], self._attributes[name] = None, member

    def __delitem__(self, name: str) -> None:
        del self._names[name], self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))


class MembersOfKind:
    """The attribute through which a module shows the `Members` that its attribute `names` lists."""

    def __init__(self, names: str) -> None:
        self.names = names

    def __get__(self, module: Any, owner: Any = None) -> Members[Any]:
        return self if module is None else Members(vars(module), getattr(module, self.names))  # type: ignore[return-value]

    def __set__(self, module: Any, members: Any) -> None:
        replacements, present = dict(members), self.__get__(module)
        present.clear()
        present.update(replacements)
