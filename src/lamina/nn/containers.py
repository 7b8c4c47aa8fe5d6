"""Modules that hold other modules, or parameters, in a list or a dict."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, Self

from lamina.core.tensor import Tensor
from lamina.nn.members import Members
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter


class _Container(Module):
    """Its items are its submodules."""

    @property
    def _items(self) -> Members[Any]:
        return self._modules

    def _accepted(self, item: Any) -> Any:
        if item is not None and not isinstance(item, Module):
            raise TypeError(f"{type(self).__name__}: expected a Module, got {type(item).__name__}")
        return item

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, self._accepted(item))

    def __len__(self) -> int:
        return len(self._items)


class _ParameterContainer(_Container):
    """Its items are its parameters. A plain tensor that is put in becomes one."""

    @property
    def _items(self) -> Members[Any]:
        return self._parameters

    def _accepted(self, item: Any) -> Any:
        return item if item is None or isinstance(item, Parameter) else Parameter(item)

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, self._accepted(item))

    def extra_repr(self) -> str:
        def summary(x: Tensor | None) -> str:
            return "None" if x is None else f"Parameter containing: [{x.dtype} of size {'x'.join(map(str, x.shape))}]"

        return "\n".join(f"  ({name}): {summary(parameter)}" for name, parameter in self._items.items())


class _List(_Container):
    """Items are named by their positions."""

    def _name_at(self, index: int) -> str:
        names = list(self._items)
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(names)} items")
        return names[index]

    def _renumber(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def _part(self, part: slice) -> Self:
        return type(self)().extend(list(self)[part])

    def __iter__(self) -> Iterator[Any]:
        attributes = self.__dict__
        return iter([attributes[name] for name in self._items])

    def __getitem__(self, index: int | slice) -> Any:
        return self._part(index) if isinstance(index, slice) else self.__dict__[self._name_at(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def __iadd__(self, items: Iterable[Any]) -> Self:
        return self.extend(items)

    def append(self, item: Any) -> Self:
        """Add an item at the end."""
        position = len(self)
        while str(position) in self._items:  # a slice of a Sequential keeps the names that it had
            position += 1
        self._put(str(position), item)
        return self

    def extend(self, items: Iterable[Any]) -> Self:
        """Add items at the end."""
        if isinstance(items, Tensor) or not isinstance(items, Iterable):
            raise TypeError(f"{type(self).__name__}: expected an iterable of items, got {type(items).__name__}")
        for item in items:
            self.append(item)
        return self

    def insert(self, index: int, item: Any) -> Self:
        """Add an item before `index`, and number them all afresh."""
        if abs(index) > len(self):
            raise IndexError(f"{type(self).__name__}: cannot insert at {index} among {len(self)} items")
        items = list(self)
        items.insert(index, self._accepted(item))
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return an item or a slice, and number the rest afresh."""
        removed, items = self[key], list(self)
        del items[key]
        self._renumber(items)
        return removed


class _Dict(_Container):
    """Items are named by their keys, and stay in the order in which they were added."""

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._items.keys()

    def values(self) -> ValuesView[Any]:
        """The items without their keys."""
        return self._items.values()

    def items(self) -> ItemsView[str, Any]:
        """Pairs of a key and an item."""
        return self._items.items()

    def pop(self, key: str) -> Any:
        """Remove and return an item."""
        return self._items.pop(key)

    def clear(self) -> None:
        """Remove every item."""
        self._items.clear()

    def update(self, items: Mapping[str, Any] | Iterable[Any]) -> None:
        """Add or replace items, from a mapping or from pairs."""
        for key, item in dict(items).items():
            self[key] = item


class Sequential(_List):
    """Feeds each module's output to the next. The modules are numbered, or named by one `OrderedDict`."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        named = modules[0] if len(modules) == 1 and isinstance(modules[0], Mapping) else None
        for name, module in enumerate(modules) if named is None else named.items():
            self._put(str(name), module)

    def forward(self, input: Any) -> Any:
        attributes = self.__dict__
        for name in self._module_names:
            input = attributes[name](input)
        return input

    def _part(self, part: slice) -> Self:
        return type(self)(OrderedDict(list(self._items.items())[part]))

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            raise ValueError(f"Sequential: can only add another Sequential, not {type(other).__name__}")
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: can only be repeated a positive number of times, not {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__


class ModuleList(_List):
    """A list of registered modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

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


class ModuleDict(_Dict):
    """A dict of registered modules."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterList(_ParameterContainer, _List):
    """A list of registered parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_ParameterContainer, _Dict):
    """A dict of registered parameters."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, or else `default`."""
        return self._items.get(key, default)

    def update(self, items: Mapping[str, Any] | Iterable[Any]) -> None:
        """Add or replace parameters, from a mapping or from pairs. A plain dict is taken in the order of its keys."""
        # PyTorch sorts them, and an optimizer's saved state goes by the parameters' order.
        is_plain = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update(sorted(dict(items).items()) if is_plain else items)
