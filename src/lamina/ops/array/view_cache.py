"""Making a view again without its checks, where nothing but its layout matters.

In inference, half of a transformer's calls are views, and each would take a dozen frames to find the same strides.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from lamina.base.bounded_cache import BoundedCache
from lamina.core.dispatch import state
from lamina.core.recording.tracing import active_traces
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_layouts: BoundedCache[Spec] = BoundedCache("views", 1 << 12)
# Not `2.0` or `True`, which are equal to integers as keys, and are refused as arguments.
_are_integers = frozenset([int]).issuperset
_new = object.__new__


def remembered(function: F) -> F:
    """For a function of a tensor and integers, whose views start at the tensor's first element."""

    @wraps(function)
    def view(input: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or state.grad_enabled or state.observer is not None or active_traces or type(input) is not Tensor:
            return function(input, *args, **kwargs)
        if not _are_integers(map(type, args[0] if len(args) == 1 and isinstance(args[0], tuple) else args)):
            return function(input, *args)
        if (spec := _layouts.get(key := (view, input._spec, args))) is None:
            result = function(input, *args)
            if result is not input and result._storage is input._storage:
                _layouts.put(key, result._spec)
            return result
        result = _new(Tensor)
        result._storage = input._storage
        result._counter = input._counter
        result._offset = input._offset
        result._spec = spec
        result._history = None
        return result

    return view  # type: ignore[return-value]
