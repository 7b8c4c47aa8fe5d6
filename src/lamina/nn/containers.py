"""Modules that hold other modules in a list or a dict."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from lamina.core.tensor import Tensor
from lamina.nn.module import Module


def position_in(container: Any, index: int) -> int:
    """An index of a container, counted from its start."""
    if not -len(container) <= operator.index(index) < len(container):
        raise IndexError(f"{type(container).__name__}: index {index} is out of range for {len(container)} items")
    return operator.index(index) % len(container)


def items_for(container: Module, items: Any) -> list[Any]:
    if isinstance(items, Tensor) or not isinstance(items, Iterable):
        raise TypeError(f"{type(container).__name__}: expected an iterable of items, got {type(items).__name__}")
    return list(items)


class _List(Module):
    """Its submodules are named by their positions."""

    def _get_abs_string_index(self, idx: int) -> str:
        return list(self._modules)[position_in(self, idx)]

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(position): module for position, module in enumerate(modules)}

    def _part(self, part: slice) -> Self:
        return type(self)(list(self._modules.values())[part])

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._modules.values()))

    def __getitem__(self, idx: int | slice) -> Any:
        return self._part(idx) if isinstance(idx, slice) else self._modules[self._get_abs_string_index(idx)]

    def __setitem__(self, idx: int, module: Module) -> None:
        self.add_module(self._get_abs_string_index(idx), module)

    def __delitem__(self, idx: int | slice) -> None:
        modules = list(self._modules.values())
        del modules[idx if isinstance(idx, slice) else position_in(self, idx)]
        self._renumber(modules)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        position = len(self._modules)
        while str(position) in self._modules:  # a slice of a Sequential keeps the names that it had
            position += 1
        self.add_module(str(position), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in items_for(self, modules):
            _List.append(self, module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before `index`, and number them all afresh."""
        if abs(index) > len(self):
            raise IndexError(f"{type(self).__name__}: cannot insert at {index} among {len(self)} items")
        self._check_member("module", str(index), module, Module)
        modules = list(self._modules.values())
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return a module or a slice, and number the rest afresh."""
        removed = self[key]
        del self[key]
        return removed


class Sequential(_List):
    """Feeds each module's output to the next. The modules are numbered, or named by one `OrderedDict`."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        named = modules[0] if len(modules) == 1 and isinstance(modules[0], Mapping) else None
        for name, module in enumerate(modules) if named is None else named.items():
            self.add_module(str(name), module)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input

    def _get_item_by_idx(self, iterator: Iterable[Any], idx: int) -> Any:
        return list(iterator)[position_in(self, idx)]

    def _part(self, part: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[part]))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Sequential: can only add another Sequential, not {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: can only be repeated a positive number of times, not {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def __imul__(self, count: int) -> Self:
        return self.extend(list(self * count)[len(self) :])


class ModuleList(_List):
    """A list of registered modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_reprs(self) -> list[str]:
        """A run of modules that look alike is shown once."""
        lines, start = [], 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ModuleDict(Module):
    """A dict of registered modules, in the order in which they were added."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._members("_modules")[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: object) -> bool:
        return key in self._modules

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._modules.keys()

    def values(self) -> ValuesView[Any]:
        """The modules."""
        return self._modules.values()

    def items(self) -> ItemsView[str, Any]:
        """Pairs of a key and a module."""
        return self._modules.items()

    def pop(self, key: str) -> Any:
        """Remove and return a module."""
        removed = self[key]
        del self[key]
        return removed

    def clear(self) -> None:
        """Remove every module."""
        self._members("_modules").clear()

    def update(self, modules: Mapping[str, Module] | Iterable[Any]) -> None:
        """Add or replace modules, from a mapping or from pairs."""
        for key, module in dict(modules).items():
            self[key] = module
