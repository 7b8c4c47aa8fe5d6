"""Modules that hold parameters in a list or a dict. A plain tensor becomes a parameter; other values are just kept."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any, Self

from lamina.core.tensor import Tensor
from lamina.nn.containers import items_for, position_in
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter


def _accepted(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _summary(named: Iterable[tuple[Any, Any]]) -> str:
    def of(x: Any) -> str:
        if not isinstance(x, Tensor):
            return f"Object of type: {type(x).__name__}"
        kind = "Parameter" if isinstance(x, Parameter) else "Tensor"
        return f"{kind} containing: [{x.dtype} of size {'x'.join(map(str, x.size()))}]"

    return "\n".join(f"  ({name}): {of(value)}" for name, value in named)


class ParameterList(Module):
    """A list of registered parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        if values is not None:
            self.extend(values)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_size", len(self._parameters))

    def _get_abs_string_index(self, idx: int) -> str:
        return str(position_in(self, idx))

    def _renumber(self, values: list[Any]) -> None:
        for position in range(self._size):
            delattr(self, str(position))
        self._size = 0
        self.extend(values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Any]:
        return iter([getattr(self, str(position)) for position in range(self._size)])

    def __getitem__(self, idx: int | slice) -> Any:
        if isinstance(idx, slice):
            return type(self)().extend(list(self)[idx])
        return getattr(self, self._get_abs_string_index(idx))

    def __setitem__(self, idx: int, param: Any) -> None:
        setattr(self, self._get_abs_string_index(idx), _accepted(param))

    def __delitem__(self, idx: int | slice) -> None:
        self.pop(idx)

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, value: Any) -> Self:
        """Add a value at the end."""
        setattr(self, str(self._size), _accepted(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Add values at the end."""
        for value in items_for(self, values):
            self.append(value)
        return self

    def insert(self, index: int, value: Any) -> Self:
        """Add a value before `index`, and number them all afresh."""
        values = list(self)
        values.insert(index, _accepted(value))
        self._renumber(values)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return a value or a slice, and number the rest afresh."""
        removed, values = self[key], list(self)
        del values[key]
        self._renumber(values)
        return removed

    def extra_repr(self) -> str:
        return _summary(enumerate(self))


class ParameterDict(Module):
    """A dict of registered parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        if parameters is not None:
            self.update(parameters)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        super().__setstate__(state)
        self._keys = dict.fromkeys(vars(self).get("_keys", self._parameters))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self._keys and key not in self._parameters:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _accepted(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> ParameterDict:
        return ParameterDict(other).__ior__(self)

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def keys(self) -> KeysView[str]:
        """The keys."""
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        """The parameters."""
        return (self[key] for key in self._keys)

    def items(self) -> Iterator[tuple[str, Any]]:
        """Pairs of a key and a parameter."""
        return ((key, self[key]) for key in self._keys)

    def get(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, or else `default`."""
        return self[key] if key in self._keys else default

    def setdefault(self, key: str, default: Any = None) -> Any:
        """The parameter under `key`, which is set to `default` if there is none."""
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        """Remove and return a parameter."""
        removed = self[key]
        del self[key]
        return removed

    def popitem(self) -> tuple[str, Any]:
        """Remove and return the last key and its parameter."""
        key = next(reversed(self), "")
        return key, self.pop(key)

    def clear(self) -> None:
        """Remove every parameter."""
        for key in list(self):
            del self[key]

    def copy(self) -> ParameterDict:
        """Another dict of the same parameters."""
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        """A new dict with `default` under every key."""
        return ParameterDict((key, default) for key in keys)

    def update(self, parameters: Any) -> None:
        """Add or replace parameters, from a mapping or from pairs. A plain dict is taken in the order of its keys."""
        # PyTorch sorts them, and an optimizer's saved state goes by the parameters' order.
        given, is_plain = dict(parameters), isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        for key in sorted(given) if is_plain else given:
            self[key] = given[key]

    def extra_repr(self) -> str:
        return _summary(self.items())
