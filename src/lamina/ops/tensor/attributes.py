"""What a tensor says about its kind and its place. Most kinds are PyTorch's alone, so most answers are no."""

from __future__ import annotations

from typing import Any

from lamina.core import memory_formats
from lamina.core.device import aliases
from lamina.core.device import device as Device
from lamina.core.layout import memory_order
from lamina.core.memory_formats import layout as Layout
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import clone, converted
from lamina.ops.registry import attribute, method, op


def _device_test(device_type: str) -> None:
    def test(input: Tensor) -> bool:
        return input.device.type == aliases.get(device_type, device_type)

    test.__name__, test.__doc__ = f"is_{device_type}", f"Whether the tensor is on a device of type `{device_type}`."
    attribute(test)


def _kind_test(kind: str) -> None:
    def test(input: Tensor) -> bool:
        return False

    test.__name__, test.__doc__ = f"is_{kind}", f"False, since Lamina has no {kind} tensors."
    attribute(test)


for _device_type in ("cpu", "ipu", "maia", "mps", "mtia", "vulkan", "xla", "xpu"):
    _device_test(_device_type)
for _kind in ("mkldnn", "nested", "quantized", "sparse", "sparse_csr"):
    _kind_test(_kind)


@op(out=False)
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one."""
    return input.dtype.is_floating_point


@op(out=False)
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input.dtype.is_complex


@op(out=False)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative values."""
    return input.dtype.is_signed


@attribute
def is_cuda(input: Tensor) -> bool:
    """Whether the tensor is on a CUDA device."""
    return input.device.type == "cuda"


@attribute
def is_meta(input: Tensor) -> bool:
    """Whether the tensor is on the meta device, where it has a shape and no values."""
    return input.device.type == "meta"


@attribute
def nbytes(input: Tensor) -> int:
    """The size of all the elements."""
    return input.numel() * input.element_size()


def is_tensor(obj: object, /) -> bool:
    """Whether an object is a tensor."""
    return isinstance(obj, Tensor)


@attribute
def layout(input: Tensor) -> Layout:
    """`strided`, as for every tensor."""
    return memory_formats.strided


@attribute
def itemsize(input: Tensor) -> int:
    """Bytes per element."""
    return input.dtype.itemsize


@attribute
def names(input: Tensor) -> tuple[None, ...]:
    """None for each dimension, since dimensions have no names."""
    return (None,) * input.ndim


@method
def ndimension(input: Tensor) -> int:
    """The number of dimensions."""
    return input.ndim


@method
def nelement(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@method
def dense_dim(input: Tensor) -> int:
    """The number of dimensions, all of which are dense."""
    return input.ndim


@method
def sparse_dim(input: Tensor) -> int:
    """Zero, since no dimension is sparse."""
    return 0


@method
def to_dense(input: Tensor, dtype: Any = None, *, masked_grad: bool | None = None) -> Tensor:
    """The tensor, which is dense already."""
    return converted(input, dtype)


@method
def dim_order(input: Tensor) -> tuple[int, ...]:
    """The dimensions as they lie in memory, from outermost to innermost."""
    return tuple(memory_order(input.ndim, [input._spec.strides]))


@op(out=False)
def is_inference(input: Tensor) -> bool:
    """False: the tensors that `inference_mode` makes are ordinary ones."""
    return False


@op(out=False)
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 if it is on none."""
    return -1 if input.device.type in ("cpu", "meta", "reference") else input.device.index or 0


@method
def pin_memory(input: Tensor, device: str | Device | None = None) -> Tensor:
    """A copy. No device reads host memory directly, so none is locked."""
    return clone(input)


@method
def is_pinned(input: Tensor) -> bool:
    """False, since no memory is locked."""
    return False


@method
def __delitem__(input: Tensor, index: Any) -> None:
    raise TypeError("a tensor's elements cannot be deleted")
