"""PyTorch's older ways to make tensors and to name their types: `FloatTensor`, `x.type()`, `x.new()`, `Variable`."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.core import dtypes, memory_formats
from lamina.core.device import device as Device
from lamina.core.device import set_default_device
from lamina.core.dtypes import dtype as DType
from lamina.core.recording.learning import warn
from lamina.core.spec import Size
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import to
from lamina.ops.array.creation import DeviceLike, empty, set_default_dtype, tensor
from lamina.ops.array.nested_data import has_items
from lamina.ops.registry import method

_WORDS = {"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"}
_WORDS |= {"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64"}
_WORDS |= {"ComplexFloat": "complex64", "ComplexDouble": "complex128"}
_WORD_OF = {dtypes.DTYPES[name]: word for word, name in _WORDS.items()}


def constructed(name: str, args: tuple[Any, ...], dtype: DType | None, device: DeviceLike) -> Tensor:
    """A view of one tensor, a copy of one sequence or array, or else a tensor of these sizes, not initialised."""
    if len(args) == 1 and isinstance(args[0], Tensor):
        if dtype not in (None, args[0].dtype):
            raise TypeError(f"{name}: expected a tensor of {dtype}, got one of {args[0].dtype}")
        return Tensor.__getitem__(to(args[0], device=device), ...)
    if len(args) == 1 and has_items(args[0]) and not isinstance(args[0], Size):
        return tensor(args[0], dtype=dtype or dtypes.get_default_dtype(), device=device)
    if not all(isinstance(size, int | np.integer | Size | Tensor) for size in args):
        raise TypeError(f"{name}: expected a sequence, an array or sizes, got {args}; lamina.tensor takes numbers too")
    return empty(*args or (0,), dtype=dtype, device=device)


class TensorType(builtins.type):
    """The class of `FloatTensor` and its kin, whose instances are the tensors of one dtype on one type of device."""

    dtype: DType
    device_type: str
    layout, is_sparse = memory_formats.strided, False

    @property
    def is_cuda(cls) -> bool:
        return cls.device_type == "cuda"

    def __call__(cls, *args: Any, size: Sequence[int] | None = None, device: DeviceLike = None) -> Tensor:
        if device is not None and Device(device).type != cls.device_type:
            raise RuntimeError(f"{cls.__name__}: expected a device of type {cls.device_type}, got {device}")
        return constructed(cls.__name__, args if size is None else (Size(size),), cls.dtype, device or cls.device_type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and (instance.dtype, instance.device.type) == (cls.dtype, cls.device_type)


def tensor_type(word: str, device_type: str = "cpu") -> TensorType:
    dtype, module = dtypes.DTYPES[_WORDS[word]], "lamina" if device_type == "cpu" else f"lamina.{device_type}"
    doc = f"Makes {dtype.name} tensors on {device_type}, from data or sizes; `isinstance` tests for them."
    return TensorType(
        f"{word}Tensor", (), {"dtype": dtype, "device_type": device_type, "__module__": module, "__doc__": doc}
    )


BoolTensor, ByteTensor, CharTensor = map(tensor_type, ("Bool", "Byte", "Char"))
ShortTensor, IntTensor, LongTensor = map(tensor_type, ("Short", "Int", "Long"))
HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor = map(tensor_type, ("Half", "BFloat16", "Float", "Double"))


def _meaning(name: str, kind: Any) -> tuple[DType, str]:
    """The dtype and the device of a tensor type, or of its name."""
    if kind is Tensor:
        return dtypes.get_default_dtype(), "cpu"
    if isinstance(kind, TensorType):
        return kind.dtype, kind.device_type
    if not isinstance(kind, str):
        raise TypeError(f"{name}: expected a tensor type such as lamina.FloatTensor, or its name, got {kind!r}")
    library, *middle, last = kind.split(".") if "." in kind else ("", kind)
    word = last.removesuffix("Tensor")
    if library not in ("torch", "lamina") or len(middle) > 1 or word == last or (word and word not in _WORDS):
        raise ValueError(f"{name}: invalid type {kind!r}")
    return dtypes.DTYPES[_WORDS[word]] if word else dtypes.get_default_dtype(), middle[0] if middle else "cpu"


@method
def type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor as a dtype, a tensor type or its name. Without one, the name of its own type, as PyTorch spells it."""
    if dtype is None:
        place = "" if input.device.type == "cpu" else f"{input.device.type}."
        return f"torch.{place}{_WORD_OF[input.dtype]}Tensor"
    return to(input, dtype) if isinstance(dtype, DType) else to(input, *_meaning("type", dtype))


@method
def new(input: Tensor, *args: Any, size: Sequence[int] | None = None, device: DeviceLike = None) -> Tensor:
    """A tensor with this one's dtype and device: a copy of a sequence, or of these sizes and not initialised."""
    return constructed("new", args if size is None else (Size(size),), input.dtype, device or input.device)


def set_default_tensor_type(t: TensorType | str, /) -> None:
    """Set the default dtype and the default device to those of a floating-point tensor type."""
    dtype, device = _meaning("set_default_tensor_type", t)
    Device(device).backend  # noqa: B018  (an absent device must fail before anything has changed)
    set_default_dtype(dtype)
    set_default_device(device)


class _VariableType(builtins.type):
    def __call__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Variable: data has to be a tensor, not {builtins.type(data).__name__}")
        if volatile:
            warn("Variable: volatile has no effect; use lamina.no_grad()")
        return (empty(0) if data is None else data).detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(x, requires_grad)` is `x.detach().requires_grad_(requires_grad)`. Every tensor is an instance."""
