"""Reading `trace`'s `dynamic` argument, in the forms of PyTorch's `dynamic_axes` and `dynamic_shapes` too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lamina.core.errors import DimensionError
from lamina.core.tensor import Tensor
from lamina.transforms.pytree import Nest, children


class Axis(NamedTuple):
    """An axis of one of the inputs' tensors, whose size may differ from call to call."""

    tensor: int
    dim: int
    name: str | None = None
    # Whether the function may fix its size. Otherwise that is an error.
    is_optional: bool = False


def dynamic_axes(
    dynamic: Any, nests: Sequence[Any], names: Sequence[str], paths: Sequence[str], tensors: Sequence[Tensor]
) -> list[Axis]:
    """`nests` and `names` are the inputs', and `paths` name the `tensors` in them."""
    if dynamic is None or dynamic is False:
        return []
    if dynamic is True:  # a size of 1 is taken to be meant, unless it is a batch's
        sizes = [(number, dim, size) for number, x in enumerate(tensors) for dim, size in enumerate(x.shape)]
        return [Axis(number, dim, is_optional=True) for number, dim, size in sizes if size > 1 or not dim]
    if type(dynamic) is int:
        return [Axis(n, dynamic % x.ndim) for n, x in enumerate(tensors) if -x.ndim <= dynamic < x.ndim]
    axes = {}
    for position, entry in _by_input(dynamic, names):
        for path, dim, name in _entries(entry, nests[position], names[position]):
            rank = tensors[number := paths.index(path)].ndim
            if not -rank <= dim < rank:
                raise DimensionError(f"trace: dynamic names axis {dim} of {path}, which has {rank} dimensions")
            axes[number, dim % rank] = Axis(number, dim % rank, name)
    return list(axes.values())


def _by_input(dynamic: Any, names: Sequence[str]) -> Iterator[tuple[int, Any]]:
    if isinstance(dynamic, Mapping):
        for key, entry in dynamic.items():
            if key not in names and not (type(key) is int and -len(names) <= key < len(names)):
                raise ValueError(f"trace: dynamic names the input {key!r}, but the inputs are {', '.join(names)}")
            yield names.index(key) if key in names else key, entry
    elif not isinstance(dynamic, tuple | list):
        raise TypeError(f"trace: dynamic must be True, an axis, a dict such as {{'x': 0}} or a tuple, not {dynamic!r}")
    elif len(dynamic) != len(names):
        raise ValueError(f"trace: dynamic needs an entry or None for each of {len(names)} inputs, not {len(dynamic)}")
    else:
        yield from enumerate(dynamic)


def _entries(entry: Any, nest: Any, path: str) -> Iterator[tuple[str, int, str | None]]:
    """A container's entry has one for each of its parts, or is an axis of all its tensors."""
    if entry is None:
        return
    if nest is Tensor:
        yield from [(path, dim, name) for dim, name in _axes(entry, path)]
        return
    if type(nest) is not Nest:
        raise TypeError(f"trace: dynamic names {path}, which is not a tensor")
    parts = dict(zip(nest.context, children(nest, path)))
    by_key = dict(enumerate(entry)) if isinstance(entry, tuple | list) and len(entry) == len(parts) else entry
    is_by_part = isinstance(by_key, Mapping) and by_key.keys() <= parts.keys()
    if is_by_part and not any(isinstance(x, str) for x in by_key.values()):
        for key, each in by_key.items():
            yield from _entries(each, parts[key][1], parts[key][0])
        return
    for where, part in parts.values():
        if part is Tensor or type(part) is Nest:
            yield from _entries(entry, part, where)


def _axes(entry: Any, path: str) -> list[tuple[int, str | None]]:
    if isinstance(entry, Mapping):
        named = {dim: name for dim, name in entry.items() if name is not None and name is not False}
    elif not isinstance(entry, tuple | list | set | range):
        named = {entry: True}
    elif any(x is None or isinstance(x, str) for x in entry):  # a name or None for each axis
        named = {dim: name for dim, name in enumerate(entry) if name is not None}
    else:
        named = dict.fromkeys(entry, True)
    if not all(type(dim) is int and (name is True or isinstance(name, str)) for dim, name in named.items()):
        raise TypeError(f"trace: dynamic must give {path} an axis, a list of axes or {{axis: name}}, not {entry!r}")
    return [(dim, None if name is True else name) for dim, name in named.items()]
