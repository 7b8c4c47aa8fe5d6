"""Unpickling that builds listed types and does nothing else."""

from __future__ import annotations

import pickle
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any, ClassVar

from lamina.core.tensor import Tensor
from lamina.io.pytorch.bounded_pickles import BoundedUnpickler


class NotAllowedError(pickle.UnpicklingError):
    """A pickle asks for something that is not listed."""


def from_items(container: Callable[..., Any]) -> Callable[..., Any]:
    """A container's constructor that takes only items that are there already, and not a count or a lazy iterable."""

    def build(items: Any = ()) -> Any:
        if not isinstance(items, list | tuple | dict | bytes):
            raise TypeError(f"a {container.__name__} cannot be made from {type(items).__name__}")
        return container(items)

    return build


def _encode(text: str, encoding: str) -> bytes:
    """How old protocols spell bytes. Any other encoding would import its module."""
    if encoding != "latin1":
        raise NotAllowedError(f"it asks for the encoding {encoding!r}")
    return str.encode(text, encoding)


_BUILDERS: dict[str, Any] = {
    f"{container.__module__}.{container.__name__}": from_items(container)
    for container in (OrderedDict, Counter, set, frozenset, bytes, bytearray)
} | {"builtins.complex": complex, "_codecs.encode": _encode}


def modern_name(module: str, name: str) -> str:
    """The dotted name of a global that an old protocol may spell as Python 2 did."""
    return ".".join(NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name)))


class RestrictedUnpickler(BoundedUnpickler):
    """Finds only plain containers, the format's own `names`, and what the user has `allowed`.

    Listing names is not enough, as pickle can also set attributes, which could point a tensor at any memory or change
    a dtype for the whole process. Only Python's own unpickler lets its instructions be checked.
    """

    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(BoundedUnpickler.dispatch)

    def __init__(self, file: BytesIO, names: Mapping[str, Any], allowed: Mapping[str, Any], encoding: str) -> None:
        super().__init__(file, len(file.getvalue()), encoding)
        self.names = {**_BUILDERS, **allowed, **names}
        self.allowed = {id(x) for x in allowed.values() if not _is_tensor_class(x)}
        self.callable = {id(x) for x in self.names.values() if not _is_tensor_class(x)}

    def find_class(self, module: str, name: str, /) -> Any:
        if (dotted := modern_name(module, name)) not in self.names:
            raise NotAllowedError(f"it names {dotted}")
        return self.names[dotted]

    def _check_call(self) -> None:
        if id(self.stack[-2]) not in self.callable:
            raise NotAllowedError(f"it calls {_name_of(self.stack[-2])}")
        if id(self.stack[-2]) not in self.allowed:
            self.weigh(self.stack[-1:])

    def _check_new(self, depth: int) -> None:
        if id(self.stack[-depth]) not in self.allowed:
            raise NotAllowedError(f"it makes an instance of {_name_of(self.stack[-depth])}")

    def _check_state(self) -> None:
        kind = type(self.stack[-2])
        if kind not in (OrderedDict, Counter) and id(kind) not in self.allowed:
            raise NotAllowedError(f"it sets the state of a {_name_of(kind)}")
        if id(kind) not in self.allowed:
            self.weigh(self.stack[-1:])

    def _refuse(self) -> None:
        raise NotAllowedError("it has a pickle instruction that no checkpoint needs")


def _is_tensor_class(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, Tensor)


def _name_of(x: Any) -> str:
    named = x if hasattr(x, "__qualname__") else type(x)
    return f"{named.__module__}.{named.__qualname__}"


_guard = RestrictedUnpickler.guard
_guard(pickle.REDUCE, RestrictedUnpickler._check_call)
_guard(pickle.NEWOBJ, lambda unpickler: unpickler._check_new(2))
_guard(pickle.NEWOBJ_EX, lambda unpickler: unpickler._check_new(3))
_guard(pickle.BUILD, RestrictedUnpickler._check_state)
for _opcode in (pickle.INST, pickle.OBJ, pickle.EXT1, pickle.EXT2, pickle.EXT4, pickle.BYTEARRAY8):
    _guard(_opcode, RestrictedUnpickler._refuse)
