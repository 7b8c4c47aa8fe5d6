"""What a call's arguments are like. Calls with equal signatures differ only in their tensors' elements."""

from __future__ import annotations

from collections import OrderedDict, UserDict
from types import MethodType, SimpleNamespace
from typing import Any

from lamina.autodiff.tape.nodes import Leaf
from lamina.autodiff.tape.recording import edge_of
from lamina.core.tensor import Tensor
from lamina.transforms.replay.kinds import ATOMS

MOST_VALUES = 4096

_PLAIN_ATOMS = frozenset([kind for kind in ATOMS if not hasattr(kind, "conjugate")] + [bool, int])


def parts_of(x: Any) -> list[Any] | None:
    """What is in a container that is compared by its contents, as a new batch is. None for any other object."""
    if (kind := type(x)) is tuple or kind is list:
        return x
    if kind is dict:
        return [*x, *x.values()]
    if kind is OrderedDict:
        return [*x, *x.values(), vars(x)]
    if kind is MethodType:
        return [x.__func__, x.__self__]
    if kind is slice:
        return [x.start, x.stop, x.step]
    if issubclass(kind, tuple) and not kind.__dictoffset__:
        return [*tuple.__iter__(x)]
    if kind is SimpleNamespace:
        return [vars(x)]
    is_record = hasattr(kind, "__dataclass_fields__") and kind.__hash__ is not object.__hash__
    has_only_a_dict = kind.__dictoffset__ and kind.__basicsize__ <= UserDict.__basicsize__ and not kind.__itemsize__
    return [vars(x)] if has_only_a_dict and (is_record or issubclass(kind, UserDict)) else None


def signature(values: list[Any], given: list[Any], key: list[Any]) -> tuple[Any, ...] | None:
    """The rest of a key, or None if there are too many values. Each that is not a constant is added to `given`."""
    seen: dict[int, int] = {}
    for x in values:  # which grows
        if (kind := type(x)) in _PLAIN_ATOMS:
            key += kind, x
        elif kind in ATOMS:
            key += kind, repr(x)  # 0.0 is not -0.0, and NaN is itself
        elif (number := seen.setdefault(id(x), len(given))) != len(given):
            key.append(number)
        elif issubclass(kind, Tensor):
            given.append(x)
            key += kind, x._spec, x._history and _history_of(x)
            if x.__dict__:
                key.append(None)
                values.append(x.__dict__)
        else:
            given.append(x)
            if (parts := parts_of(x)) is None:
                key += kind, id(x)
            elif len(values) + len(parts) > MOST_VALUES:
                return None
            else:
                key += kind, len(parts)
                values += parts
    return tuple(key)


def _history_of(x: Tensor) -> tuple[Any, ...]:
    """Its kind; and if it requires a gradient, that of its node, and whether that is a leaf with hooks."""
    if (edge := edge_of(x)) is None:
        return (type(x._history),)
    return type(x._history), type(edge[0]), type(edge[0]) is Leaf and edge[0].hooks is not None


def arguments_signature(args: tuple[Any, ...], kwargs: dict[str, Any], given: list[Any]) -> tuple[Any, ...] | None:
    return signature([*args, *kwargs, *kwargs.values()], given, [len(args), len(kwargs)])
