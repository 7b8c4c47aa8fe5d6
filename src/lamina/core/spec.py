"""The description of a tensor that plans are keyed by: everything but where its data is."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, SupportsIndex, overload

from lamina.base.bounded_cache import InternTable
from lamina.base.public_names import PickledByPublicName
from lamina.core import dtypes, layout
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import MixedDevices, ShapeError
from lamina.core.graphs.extent import Extent, being_printed, example, substitute
from lamina.core.layout import Shape
from lamina.core.recording.symbols import KINDS


class Size(tuple[int, ...], PickledByPublicName):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: tuple[Any, ...]) -> Any:
        if not isinstance(other, tuple):
            return NotImplemented
        joined = (*other, *self)
        return Size(joined) if all(hasattr(size, "__index__") for size in other) else joined

    def __mul__(self, count: SupportsIndex) -> Size:
        return Size(tuple.__mul__(self, count))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"{dtypes.library_name}.Size({list(self)})"


class Spec:
    """A dtype, device, shape and strides. A Python number's spec has no device; a traced tensor's has no strides."""

    __slots__ = (
        "__weakref__",
        "_dense",
        "_is_contiguous",
        "_nbytes",
        "device",
        "dtype",
        "form",
        "is_number",
        "is_row_major",
        "shape",
        "size",
        "strides",
    )

    def __init__(self, dtype: DType, device: Device | None, shape: Shape, strides: Shape = ()) -> None:
        self.dtype, self.device, self.is_number = dtype, device, device is None
        self.shape, self.strides, self.size = shape, strides, Size(shape)
        # Set by `intern`, if the strides are exactly those of a new tensor. Planning takes short cuts on it.
        self.is_row_major = False
        # Set by `core/graphs/size_templates.py`: what is left of it without its sizes, and those.
        self.form: tuple[Any, tuple[int, ...]] | None = None
        self._nbytes: int | None = None
        self._dense: Spec | bool = False
        self._is_contiguous: bool | None = None

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of a buffer that holds this layout from its start."""
        if self._nbytes is None:
            self._nbytes = layout.span(self.shape, self.strides)[1] * self.dtype.itemsize
        return self._nbytes

    @property
    def is_contiguous(self) -> bool:
        if self._is_contiguous is None:
            self._is_contiguous = self.is_row_major or layout.is_dense(self.shape, self.strides, range(len(self.shape)))
        return self._is_contiguous

    def lies_like(self, other: Spec) -> bool:
        """Whether the strides of a spec of the same shape differ only where the size is 1."""
        return self is other or all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, other.strides))

    @property
    def dense(self) -> Spec:
        """The same memory order, without gaps or repeats."""
        if self._dense is False:
            order = layout.memory_order(
                len(self.shape), [layout.broadcast_strides(self.shape, self.strides, len(self.shape))]
            )
            dense = intern(self.dtype, self.device, self.shape, layout.dense_strides(self.shape, order))
            self._dense = dense is self or dense  # not `self`, which would be a cycle
        return self._dense if isinstance(self._dense, Spec) else self

    def at(self, sizes: Sequence[Any]) -> Spec:
        """The shared spec of this layout, given the values of its extents."""
        if self.is_number or self.is_row_major:  # only a shared spec is known to be that
            return self
        return intern(self.dtype, self.device, substitute(self.shape, sizes), substitute(self.strides, sizes))

    def __repr__(self) -> str:
        return self.dtype.name + ("" if self.is_number else str(list(self.shape)))


_interned: InternTable[Spec] = InternTable("specs", 1 << 15)


def intern(dtype: DType, device: Device | None, shape: Shape, strides: Shape | None = None) -> Spec:
    """The shared spec of a layout, row-major by default. It is the same object for as long as it is alive."""
    if being_printed and (extents := _printed_in((shape, strides or ()))):
        return _on_extents(extents[0].table.specs, dtype, device, shape, strides)
    if spec := _interned.get(key := (dtype, device, shape, strides)):
        return spec
    dense = layout.dense_strides(shape)
    # The types tell a stride from a dynamic size that equals it by chance, as in `mask[:t, :t]` at the largest `t`.
    if strides is not None and strides == dense and [*map(type, strides)] == [*map(type, dense)]:
        return intern(dtype, device, shape)
    if shape and min(shape) < 0:
        raise ShapeError(f"a tensor cannot have a negative size: {shape}")
    if ((numel := prod(shape)) or prod([size or 1 for size in shape])) * dtype.itemsize >> 62:
        raise ShapeError(f"a {dtype.name} tensor of shape {shape} is too large to address")
    spec = Spec(dtype, device, shape, dense if strides is None else strides)
    if strides is None:
        spec.is_row_major, spec._nbytes = True, numel * dtype.itemsize
    return _interned.put(key, spec)


def _printed_in(sizes: tuple[Shape, ...]) -> list[Any]:
    return [x for part in sizes for x in part if type(x) is Extent and x.table.specs is not None]


def _on_extents(specs: dict[Any, Spec], dtype: DType, device: Any, shape: Shape, strides: Shape | None) -> Spec:
    """`intern`, for a template. The specs of the plans that it gives are interned, and so checked, in their turn."""
    dense = layout.dense_strides(shape)
    spec = Spec(dtype, device, shape, dense if strides is None or strides == dense else strides)
    if spec.strides is dense:
        spec.is_row_major, spec._nbytes = True, spec.numel * dtype.itemsize
    numbers = [(x.number,) if type(x) is Extent else x for x in (*shape, *spec.strides)]
    return specs.setdefault((dtype, device, *numbers), spec)


NUMBER_SPECS: dict[type, Spec] = {
    kind: Spec(dtype, None, ())
    for kind, dtype in ((bool, dtypes.bool), (int, dtypes.int64), (float, dtypes.float64), (complex, dtypes.complex128))
}
NUMBER_SPECS |= {symbol: NUMBER_SPECS[kind] for symbol, kind in KINDS.items()}


def number_spec(number: Any) -> Spec:
    kind = type(example(number))
    return NUMBER_SPECS.get(kind) or NUMBER_SPECS[kind.__base__]  # type: ignore[index]


def result_type(specs: Sequence[Spec]) -> DType:
    """PyTorch's promotion: a 0-d tensor, and then a Python number, matters only if it is of a higher category."""
    tiers: list[DType | None] = [None, None, None]
    for spec in specs:
        tier = 2 if spec.is_number else 0 if spec.shape else 1
        known = tiers[tier]
        tiers[tier] = spec.dtype if known is None else dtypes.promote_types(known, spec.dtype)
    if tiers[2] and (tiers[0] or tiers[1]):  # among themselves, numbers keep Python's precision
        tiers[2] = dtypes.default_for(tiers[2].category)
    result, *weaker = filter(None, tiers)
    for other in weaker:
        if other.is_complex and result.is_floating_point:
            result = dtypes.complex_of(result)
        elif other.category > result.category:
            result = other
    return result


def common_device(name: str, specs: Sequence[Spec | None]) -> Device | None:
    found = None
    for spec in specs:
        if spec is not None and (device := spec.device) is not found and device is not None:
            if found is not None:
                raise MixedDevices(
                    f"{name}: expected tensors on one device, got {' and '.join(sorted(map(str, (found, device))))}"
                )
            found = device
    return found
