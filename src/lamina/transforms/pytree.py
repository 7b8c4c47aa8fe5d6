"""Pytrees: taking the leaves out of nested containers, and putting others in their places.

For Lamina's transforms the containers are tuples, lists, dicts and dataclasses, and the leaves are the tensors.
`torch.utils._pytree` gives `take_apart` its own containers and leaves.
"""

from __future__ import annotations

from collections import OrderedDict, UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from lamina.core.tensor import Tensor


@dataclass
class Nest:
    """A container without its leaves, under PyTorch's names. For Lamina's transforms, the `context` is the keys.

    A child is a `Nest`, the class `Tensor` where one was, or any other value. A `Nest` without a `type` is a leaf too.
    """

    type: Any = None
    context: Any = None
    children_specs: tuple[Any, ...] = ()

    def join(self, parts: list[Any]) -> Any:
        """The container, with these parts."""
        if issubclass(self.type, tuple | list):
            return getattr(self.type, "_make", self.type)(parts)
        if issubclass(self.type, dict):
            return self.type(zip(self.context, parts))
        instance = object.__new__(self.type)
        for key, part in zip(self.context, parts):
            object.__setattr__(instance, key, part)
        return instance


@dataclass
class Variable:
    """In a nest, a number that may be any other of its kind."""

    kind: type
    example: Any


def _split(value: Any) -> tuple[Iterable[Any], tuple[Any, ...]] | None:
    if isinstance(value, tuple | list):
        return value, tuple(range(len(value)))
    if type(value) in (dict, OrderedDict):
        return value.values(), tuple(value)
    if not isinstance(value, Tensor) and hasattr(type(value), "__dataclass_fields__"):
        keys = tuple([field.name for field in fields(value)])
        return [getattr(value, key) for key in keys], keys
    return None


def take_apart(value: Any, split: Callable[[Any], Any], on_leaf: Callable[[Any], Any], kind: type[Nest] = Nest) -> Any:
    """`split` gives a container's parts and context, or None for a leaf, in whose place goes what `on_leaf` gives."""
    if (found := split(value)) is None:
        return on_leaf(value)
    return kind(type(value), found[1], tuple([take_apart(part, split, on_leaf, kind) for part in found[0]]))


def put_together(nest: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(nest, Nest):
        return next(leaves) if nest is Tensor else nest
    return next(leaves) if nest.type is None else nest.join([put_together(x, leaves) for x in nest.children_specs])


def flatten(value: Any) -> tuple[list[Tensor], Any]:
    """A value's tensors, and the value without them."""
    tensors: list[Tensor] = []

    def on_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        tensors.append(leaf)
        return Tensor

    return tensors, take_apart(value, _split, on_leaf)


def map_leaves(nest: Any, function: Callable[[Any], Any]) -> Any:
    if type(nest) is not Nest:
        return function(nest)
    return Nest(nest.type, nest.context, tuple([map_leaves(x, function) for x in nest.children_specs]))


def children(nest: Nest, path: str) -> Iterable[tuple[str, Any]]:
    """Each with its path."""
    form = "{}.{}" if hasattr(nest.type, "__dataclass_fields__") else "{}[{!r}]"
    return zip(map(partial(form.format, path), nest.context), nest.children_specs)


def map_tensors(value: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A nest like this one, with `function` of each of its tensors."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, UserDict):  # such as a tokenizer's batch
        mapped = copy(value)
        mapped.data = map_tensors(value.data, function)
        return mapped
    tensors, nest = flatten(value)
    return put_together(nest, map(function, tensors))


class Mismatch(Exception):
    """Its arguments are a path, what is there, and what was expected there."""


def match(nest: Any, value: Any, path: str, tensors: list[Tensor], numbers: list[Any]) -> None:
    """Add a value's tensors and variables to the lists. Raises `Mismatch` if anything else differs from `nest`."""
    if nest is Tensor and isinstance(value, Tensor):
        tensors.append(value)
    elif type(nest) is Variable and isinstance(value, nest.kind):
        numbers.append(value)
    elif type(nest) is Nest and type(value) is nest.type and (found := _split(value)) and found[1] == nest.context:
        for (where, child), part in zip(children(nest, path), found[0]):
            match(child, part, where, tensors, numbers)
    elif not _is_same(nest, value):
        raise Mismatch(path, _described(flatten(value)[1]), _described(nest))


def spread(prefix: Any, nest: Any, path: str, is_exact: bool = False) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of `nest` with its path, and the leaf of `prefix` that is in its place or, unless `is_exact`, above.

    Tuples and lists stand for each other, and the order of a dict's keys does not matter. A `prefix` of None
    just lists the leaves.
    """
    entries = (found := _split(prefix)) and dict(zip(found[1], found[0]))
    keys = set(nest.context) if type(nest) is Nest else None
    if (is_exact and keys is not None) if entries is None else set(entries) != keys:
        raise Mismatch(path, _described(flatten(prefix)[1]), _described(nest))
    if type(nest) is not Nest:
        yield path, nest, prefix
        return
    for key, (where, child) in zip(nest.context, children(nest, path)):
        yield from spread(prefix if entries is None else entries[key], child, where, is_exact)


def _is_same(a: Any, b: Any) -> bool:
    """The text tells 0.0 from -0.0, and makes NaN equal itself."""
    return a is b or (type(a) is type(b) and bool(repr(a) == repr(b) if isinstance(a, float | complex) else a == b))


def _described(nest: Any) -> str:
    if type(nest) is Variable:
        return repr(nest.example)
    if type(nest) is not Nest:
        return "a tensor" if nest is Tensor else repr(nest)
    if issubclass(nest.type, Sequence):
        return f"a {nest.type.__name__} of length {len(nest.context)}"
    return f"a {nest.type.__name__} with the keys {list(nest.context)}"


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
