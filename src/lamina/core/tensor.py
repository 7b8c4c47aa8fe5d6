"""The tensor itself: a storage, an offset, a spec, and one slot for autodiff."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, overload

from lamina.core import memory_formats
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.layout import is_dense, wrap_dim
from lamina.core.memory.storage import Storage, VersionCounter
from lamina.core.methods import TensorMethods
from lamina.core.recording.declarations import Deed, does, studying
from lamina.core.recording.learning import steady
from lamina.core.recording.tracing import active_traces, note_used, tracing
from lamina.core.spec import Size, Spec, number_spec

Number: TypeAlias = bool | int | float | complex
Operand: TypeAlias = "Tensor | Number"
T = TypeVar("T", bound="Tensor")

_offset_of = attrgetter("_offset")


class Tensor(TensorMethods):
    """An array of numbers of one dtype on one device, which can track the ops applied to it."""

    __slots__ = ("__dict__", "__weakref__", "_counter", "_history", "_offset", "_spec", "_storage")

    _storage: Storage
    _offset: int  # in bytes
    _spec: Spec
    _counter: Storage | VersionCounter
    _history: Any

    # Whether it shows its memory with a sign changed. See `autodiff/conjugate_views.py`.
    _is_conj_or_neg = False

    # NumPy then leaves `array + tensor` and `scalar * tensor` to the tensor.
    __array_priority__ = 1000
    __hash__ = object.__hash__

    @property
    def shape(self) -> Size:
        """The size of each dimension."""
        return self._spec.size

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return self._spec.device  # type: ignore[return-value]

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self._spec.shape)

    def dim(self) -> int:
        """The number of dimensions."""
        return len(self._spec.shape)

    def numel(self) -> int:
        """The number of elements."""
        return prod(self._spec.shape)

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    @overload
    def size(self, *, axis: int) -> int: ...
    def size(self, dim: int | None = None, axis: int | None = None) -> Size | int:
        """The shape, or the size of one dimension."""
        if dim is None:
            return self._spec.size if axis is None else self.size(axis)
        return self._spec.shape[wrap_dim("size", dim, self.ndim)]

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    @overload
    def stride(self, *, axis: int) -> int: ...
    def stride(self, dim: int | None = None, axis: int | None = None) -> tuple[int, ...] | int:
        """How many elements apart neighbours are in memory, along every dimension or along one."""
        if dim is None:
            return self._spec.strides if axis is None else self.stride(axis)
        return self._spec.strides[wrap_dim("stride", dim, self.ndim)]

    def is_contiguous(self, memory_format: memory_formats.memory_format | None = None) -> bool:
        """Whether the elements lie without gaps, in row-major order or in a format's."""
        spec = self._spec
        if memory_format is None or memory_format is memory_formats.preserve_format:
            return spec.is_contiguous
        return memory_formats.RANKS.get(memory_format, self.ndim) == self.ndim and is_dense(
            spec.shape, spec.strides, memory_formats.dimension_order("is_contiguous", memory_format, self.ndim)
        )

    @does(Deed.READS_OFFSET)
    def storage_offset(self) -> int:
        """Where the first element lies in the storage, in elements."""
        return steady(_offset_of, self) // self._spec.dtype.itemsize

    def element_size(self) -> int:
        """Bytes per element."""
        return self._spec.dtype.itemsize

    @property
    def _version(self) -> int:
        return self._counter.version

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._spec.shape[0]


class Tracer(Tensor):
    """A tensor that an observer made to stand for a value. It has a spec and no memory."""

    __slots__ = ()

    def __init__(self, spec: Spec) -> None:
        self._spec, self._history = spec, None

    @property
    def _storage(self) -> Storage:  # type: ignore[override]
        raise RuntimeError("a traced tensor has no memory: it cannot be read, written, kept or used on another thread")

    def _parts(self) -> tuple[Tensor, ...]:
        """The tensors that it carries for the observers beneath its own, the one that holds its values first."""
        return ()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._spec})"


def layers(x: Any) -> Iterator[Tensor]:
    """A tensor, and all those that it carries if it is traced."""
    if isinstance(x, Tensor):
        yield x
        for part in x._parts() if isinstance(x, Tracer) else ():
            yield from layers(part)


def untraced(x: Tensor) -> Tensor:
    """The tensor that holds a traced one's values, for every item of any batch. One without values is itself."""
    while isinstance(x, Tracer) and (parts := x._parts()):
        x = parts[0]
    return x


def make_tensor(storage: Storage, offset: int, spec: Spec, counter: Storage | VersionCounter | None = None) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._storage = storage
    tensor._offset = offset
    tensor._spec = spec
    tensor._counter = counter or storage
    tensor._history = None
    return tensor


def allocate(spec: Spec) -> Tensor:
    """A tensor whose memory is not initialised."""
    assert spec.device is not None
    if spec.device.is_accelerator:
        spec.device.require("empty", spec.dtype)
    if tracing.listener is not None:
        return tracing.listener.allocate(spec)
    tensor = make_tensor(spec.device.backend.allocator(spec.nbytes)(), 0, spec)
    if studying.listener is not None:
        studying.listener.made(tensor, has_values=False)
    return tensor


def alias(tensor: Tensor) -> Tensor:
    """The same memory and version counter, without the history."""
    if active_traces:
        note_used(tensor)
    return make_tensor(tensor._storage, tensor._offset, tensor._spec, tensor._counter)


def point_at(tensor: T, source: Tensor) -> T:
    """Make `tensor` show the memory of `source`."""
    if active_traces:
        note_used(source)
    tensor._storage, tensor._offset, tensor._spec = source._storage, source._offset, source._spec
    return tensor


def spec_of(operand: Any) -> Spec:
    return operand._spec if isinstance(operand, Tensor) else number_spec(operand)
