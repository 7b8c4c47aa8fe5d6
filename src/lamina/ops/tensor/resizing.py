"""Methods that change which memory a tensor shows, or how, and leave its elements alone."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape.recording import check_not_leaf
from lamina.core import dtypes, layout, memory_formats
from lamina.core.dispatch import grow, state
from lamina.core.errors import AutogradError
from lamina.core.memory_formats import memory_format as MemoryFormat
from lamina.core.recording.declarations import does
from lamina.core.spec import common_device, intern
from lamina.core.tensor import Tensor, Tracer, alias, make_tensor
from lamina.ops.array import arranging, as_strided, views
from lamina.ops.array.as_strided import Window, checked_window, whole_storage
from lamina.ops.registry import method, named, op
from lamina.ops.tensor.storages import is_storage


def _require_memory(name: str, input: Tensor) -> None:
    if isinstance(input, Tracer):
        raise NotImplementedError(f"{name}: under a transform, Lamina lacks changes of shape in place")


def _in_place(view: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """The form of a view that the tensor itself becomes. A new tensor takes over its former shape and history."""

    def become(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        _require_memory(name, input)
        if state.grad_enabled:
            check_not_leaf(name, input)
        former, history = alias(input), input._history
        is_parameter = input.requires_grad and input.is_leaf
        former._history = None if is_parameter else history
        with GradMode(True):
            shown = view(former, *args, **kwargs)
        input._history = history if is_parameter else None
        input.data = shown
        if not is_parameter:
            input._history = shown._history
        input._counter.version += 1
        return input

    named(become, name, f"`{name[:-1]}`, of the tensor itself.")
    become.__signature__ = inspect.signature(view)  # type: ignore[attr-defined]
    return method(become)


for _view in (views.squeeze, views.unsqueeze, views.t, views.transpose, arranging.swapaxes):
    _in_place(_view, f"{_view.__name__}_")
_in_place(views.transpose, "swapdims_")
as_strided_ = _in_place(as_strided.as_strided, "as_strided_")


def _show(input: Tensor, memory: Tensor, window: Window) -> Tensor:
    """Make a tensor show a window of a whole storage, which grows if that does not fit."""
    if not window.lies_within(0, len(memory)):
        if memory._storage.nbytes:
            grow("resize_", memory, window.span[1] * input.dtype.itemsize)
        else:  # no view has an element of it, and this way nothing that was recorded has to run
            memory = memory.new_empty(window.span[1])
    spec = intern(input.dtype, input.device, window.shape, window.strides)
    input.data = make_tensor(memory._storage, window.offset * input.dtype.itemsize, spec)
    if not input.requires_grad:
        input._counter = memory._counter
    return input


@method
def resize_(
    input: Tensor,
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Show the memory from the first element on in another shape. What it lacks is added, and not initialised."""
    shape = layout.as_shape(sizes if size is None else size)
    if shape == input._spec.shape and memory_format is None:
        return input
    _require_memory("resize_", input)
    if input.requires_grad:
        raise AutogradError("resize_: a tensor that requires grad cannot be resized")
    order = None if memory_format is None else memory_formats.dimension_order("resize_", memory_format, len(shape))
    window = checked_window("resize_", shape, layout.dense_strides(shape, order), input.storage_offset())
    return _show(input, whole_storage(input), window)


@method
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """`resize_` to another tensor's shape, and with `preserve_format` to its memory order."""
    if memory_format is not memory_formats.preserve_format:
        return resize_(input, the_template.shape, memory_format=memory_format)
    return as_strided_(resize_(input, the_template.shape), the_template.shape, the_template._spec.dense.strides)


@method
def resize(input: Tensor, *sizes: int) -> Tensor:
    """`reshape`, under its oldest name."""
    return views.reshape(input, *sizes)


@method
def resize_as(input: Tensor, tensor: Tensor) -> Tensor:
    """`reshape_as`, under its oldest name."""
    return views.reshape_as(input, tensor)


@method
def set_(
    input: Tensor,
    source: Any = None,
    storage_offset: int | None = None,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Show the memory of a tensor or a storage, as that does or in the given layout. Without one, show nothing."""
    _require_memory("set_", input)
    if state.grad_enabled and (input.requires_grad or getattr(source, "requires_grad", False)):
        raise AutogradError("set_: it has no derivative; call it under no_grad")
    shown = input.new_empty(0) if source is None else source._flat.view(input.dtype) if is_storage(source) else source
    if not isinstance(shown, Tensor):
        raise TypeError(f"set_: expected a tensor or a storage, got {type(source).__name__}")
    dtypes.require_same("set_", input.dtype, shown.dtype)
    common_device("set_", [input._spec, shown._spec])
    window = Window(shown._spec.shape, shown._spec.strides, shown.storage_offset())
    if size is not None:
        strides = stride or layout.dense_strides(layout.as_shape(size))
        window = checked_window("set_", size, strides, window.offset + (storage_offset or 0))
    elif storage_offset is not None or stride is not None:
        raise TypeError("set_: an offset or strides need a size")
    return _show(input, whole_storage(shown), window)


@method
@does("compares the storages of tensors")
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether both show the same memory in the same layout."""
    ours, theirs = ((x._storage, x._offset, x._spec.shape, x._spec.strides) for x in (input, tensor))
    return ours == theirs


@op(out=False)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return input.shape == other.shape
