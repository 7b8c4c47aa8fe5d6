"""Subclasses of `Tensor`, and `__torch_function__`.

A subclass gets its own copy of each method, which asks `__torch_function__` first. Plain tensors therefore pay nothing,
and functions such as `lamina.add` ask nobody. Under the alias they do: see `compat/overriding.py`.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, wraps
from importlib import import_module
from typing import Any

from lamina.core.recording.declarations import declare_modes
from lamina.core.recording.tracing import active_traces, note_used
from lamina.core.tensor import Tensor, Tracer, point_at
from lamina.ops.registry import METHODS, method
from lamina.ops.tensor.pickling import make_leaf

# These make or copy the object itself, or answer another library.
_UNSEEN = {"data_ptr", "__new__", "__copy__", "__deepcopy__", "__reduce_ex__", "__repr__", "__format__", "as_subclass"}
_UNSEEN |= {"__array__", "__array_function__", "__array_wrap__", "__dlpack__", "__dlpack_device__"}
# The properties that are seen: those that give views.
_VIEWS = {"H", "T", "data", "imag", "mH", "mT", "real"}
# The commonest arguments, none of which has a say.
_PLAIN = frozenset([Tensor, bool, int, float, str, type(None)])


class _Protocol(threading.local):
    is_disabled = False


_protocol = _Protocol()
declare_modes(_protocol, "is_disabled")
# These are called with each new subclass that takes part.
listeners: list[Callable[[type], None]] = []


class DisableTorchFunctionSubclass:
    """In this block, subclasses' methods do what `Tensor`'s do, and `__torch_function__` is not called."""

    def __enter__(self) -> None:
        self._outer, _protocol.is_disabled = _protocol.is_disabled, True

    def __exit__(self, *exception: object) -> None:
        _protocol.is_disabled = self._outer


def disabled_torch_function(func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """A subclass that has this as its `__torch_function__` stays out of the protocol: its ops give plain tensors."""
    with DisableTorchFunctionSubclass():
        return func(*args, **kwargs or {})


def takes_part(kind: type) -> bool:
    """Whether a class has a say in the calls that its instances are passed to."""
    handler = getattr(kind, "__torch_function__", disabled_torch_function)
    return kind is not Tensor and not issubclass(kind, Tracer) and handler is not disabled_torch_function


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if type(value) in (tuple, list) else (value,)


def overriders(values: Sequence[Any]) -> list[Any]:
    """The first argument of each class that has a say: from left to right, but a subclass before its base."""
    found: list[Any] = []
    if _protocol.is_disabled or _PLAIN.issuperset(map(type, values)):
        return found
    for value in _flattened(values):
        if (kind := type(value)) not in _PLAIN and takes_part(kind) and kind not in map(type, found):
            found.insert(next((n for n, x in enumerate(found) if issubclass(kind, type(x))), len(found)), value)
    return found


def hand_over(name: str, function: Callable[..., Any], asked: Sequence[Any], args: Any, kwargs: Any) -> Any:
    """The answer of the first `__torch_function__` that takes a call."""
    types = tuple(map(type, asked))
    for argument in asked:
        if (result := argument.__torch_function__(function, types, args, kwargs)) is not NotImplemented:
            return result
    if name.startswith("__"):
        return NotImplemented
    raise TypeError(f"{name}: no __torch_function__ of {[kind.__name__ for kind in types]} implements it")


def _overridable(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (asked := overriders((*args, *kwargs.values()))):
            return function(*args, **kwargs)
        return hand_over(name, function, asked, args, kwargs)

    return call


@cache
def _overridable_members() -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, member in METHODS.items():
        if isinstance(member, property) and name in _VIEWS:
            members[name] = member.getter(_overridable(member.__get__, name))
        elif callable(member) and not isinstance(member, staticmethod) and name not in _UNSEEN:
            members[name] = _overridable(member, name)
    return members


def __init_subclass__(cls: type[Tensor], **kwargs: Any) -> None:
    super(Tensor, cls).__init_subclass__(**kwargs)
    if not takes_part(cls):
        return
    for listener in listeners:
        listener(cls)
    for name, overridable in _overridable_members().items():
        definitions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        own = next(x for x in definitions if x is not overridable)
        if (wanted := overridable if own is METHODS[name] else own) is not inspect.getattr_static(cls, name):
            setattr(cls, name, wanted)


def _as_instances(cls: type[Tensor], result: Any) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls | Tracer) else as_subclass(result, cls)
    if isinstance(result, tuple | list):
        items = [_as_instances(cls, item) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return result


def _own_function(pytorchs: Callable[..., Any]) -> Any:
    """Lamina's function of the same name as one of PyTorch's, or None."""
    modules = {
        "torch": "",
        "torch.functional": "",
        "torch.nn.functional": ".nn.functional",
        "torch._C._nn": ".nn.functional",
    }
    path = modules.get(getattr(pytorchs, "__module__", ""))
    return None if path is None else getattr(import_module(f"lamina{path}"), pytorchs.__name__, None)


def __torch_function__(
    cls: type[Tensor], func: Callable[..., Any], types: Sequence[Any], args: Any = (), kwargs: Any = None
) -> Any:
    """Call `func`, and give the tensors among its results as instances of this class."""
    if Tensor in types:  # only PyTorch itself asks a plain tensor, and `func` would ask again
        own = _own_function(func)
        return NotImplemented if own is None else own(*args, **kwargs or {})
    if not all(issubclass(cls, kind) for kind in types):
        return NotImplemented
    with DisableTorchFunctionSubclass():
        return _as_instances(cls, func(*args, **kwargs or {}))


@method
def as_subclass(input: Tensor, cls: Any) -> Any:
    """A view of the whole tensor, on the tape if it is, as an instance of `cls`."""
    if not isinstance(cls, type) or not issubclass(cls, Tensor):
        raise TypeError(f"as_subclass: expected a subclass of Tensor, got {cls!r}")
    view = Tensor.__getitem__(input, ...)
    if cls is Tensor:
        return view
    if isinstance(view, Tracer):
        raise NotImplementedError(f"as_subclass: Lamina lacks subclasses such as {cls.__name__} under a transform")
    result = point_at(object.__new__(cls), view)
    result._counter, result._history = view._counter, view._history
    return result


def _make_subclass(cls: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    """A leaf of class `cls` on the memory of `data`."""
    if active_traces:
        note_used(data)
    leaf = make_leaf(cls, data._storage, data._offset, data._spec, require_grad)
    leaf._counter = data._counter
    return leaf


method(classmethod(__init_subclass__), "__init_subclass__")  # type: ignore[type-var]
method(classmethod(__torch_function__), "__torch_function__")  # type: ignore[type-var]
method(staticmethod(_make_subclass), "_make_subclass")
