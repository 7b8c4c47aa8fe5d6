"""Tensors inside tuples, lists, dicts and dataclasses: taking them out, and putting others in their places."""

from __future__ import annotations

from collections import OrderedDict, UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from lamina.core.tensor import Tensor


class Nest(NamedTuple):
    """A container, without its tensors. A part is a `Nest`, the class `Tensor` where one was, or any other value."""

    kind: type
    keys: tuple[Any, ...]
    parts: tuple[Any, ...]


def _contents(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if type(value) in (dict, OrderedDict):
        return value
    if is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def _path_to(path: str, kind: type, key: Any) -> str:
    return f"{path}.{key}" if is_dataclass(kind) else f"{path}[{key!r}]"


def take_apart(value: Any, path: str, tensors: list[tuple[str, Tensor]], check: Callable[[str, Any], None]) -> Any:
    """The value without its tensors, which go to `tensors` with their paths. `check` sees each other leaf."""
    if isinstance(value, Tensor):
        tensors.append((path, value))
        return Tensor
    if (contents := _contents(value)) is None:
        check(path, value)
        return value
    parts = [take_apart(part, _path_to(path, type(value), key), tensors, check) for key, part in contents.items()]
    return Nest(type(value), tuple(contents), tuple(parts))


def put_together(nest: Any, tensors: Iterator[Tensor]) -> Any:
    if type(nest) is not Nest:
        return next(tensors) if nest is Tensor else nest
    kind, parts = nest.kind, [put_together(part, tensors) for part in nest.parts]
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(parts)
    if issubclass(kind, dict):
        return kind(zip(nest.keys, parts))
    instance: Any = object.__new__(kind)
    for key, part in zip(nest.keys, parts):
        object.__setattr__(instance, key, part)
    return instance


def flatten(value: Any, path: str = "") -> tuple[list[str], list[Tensor], Any]:
    """The paths of a value's tensors, the tensors, and the value without them."""
    found: list[tuple[str, Tensor]] = []
    nest = take_apart(value, path, found, lambda *_: None)
    return [path for path, _ in found], [x for _, x in found], nest


def map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A nest like this one, with `function` of each of its tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, UserDict):  # such as a tokenizer's batch
        mapped = copy(value)
        mapped.data = map_tensors(value.data, function)
        return mapped
    _, tensors, nest = flatten(value)
    return put_together(nest, map(function, tensors))


class Mismatch(Exception):
    """Its arguments are a path, what is there, and what was expected there."""


def match(nest: Any, value: Any, path: str, tensors: list[Tensor]) -> None:
    """Add a value's tensors to `tensors`. Raises `Mismatch` if anything else about it differs from `nest`."""
    if nest is Tensor and isinstance(value, Tensor):
        tensors.append(value)
    elif type(nest) is Nest and type(value) is nest.kind and tuple(contents := _contents(value) or {}) == nest.keys:
        for key, part in zip(nest.keys, nest.parts):
            match(part, contents[key], _path_to(path, nest.kind, key), tensors)
    elif not _is_same(nest, value):
        raise Mismatch(path, _described(take_apart(value, path, [], lambda *_: None)), _described(nest))


def spread(prefix: Any, nest: Any, path: str, is_exact: bool = False) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of `nest` with its path, and the leaf of `prefix` that is in its place or, unless `is_exact`, above.

    Tuples and lists stand for each other, and the order of a dict's keys does not matter.
    """
    entries = _contents(prefix)
    keys = set(nest.keys) if type(nest) is Nest else None
    if (is_exact and keys is not None) if entries is None else set(entries) != keys:
        raise Mismatch(path, _described(flatten(prefix)[2]), _described(nest))
    if type(nest) is not Nest:
        yield path, nest, prefix
        return
    for key, part in zip(nest.keys, nest.parts):
        yield from spread(prefix if entries is None else entries[key], part, _path_to(path, nest.kind, key), is_exact)


def _is_same(a: Any, b: Any) -> bool:
    """The text tells 0.0 from -0.0, and makes NaN equal itself."""
    return a is b or (type(a) is type(b) and bool(repr(a) == repr(b) if isinstance(a, float | complex) else a == b))


def _described(nest: Any) -> str:
    if type(nest) is not Nest:
        return "a tensor" if nest is Tensor else repr(nest)
    if issubclass(nest.kind, Sequence):
        return f"a {nest.kind.__name__} of length {len(nest.keys)}"
    return f"a {nest.kind.__name__} with the keys {list(nest.keys)}"


def tensors_in(value: Any, parents: tuple[int, ...] = ()) -> Iterator[Tensor]:
    """The tensors in nested sequences, mappings and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif value is not None and id(value) not in parents:
        for item in _items(value):
            yield from tensors_in(item, (*parents, id(value)))


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return value.values()
    return [getattr(value, name, None) for name in getattr(type(value), "__dataclass_fields__", ())]
