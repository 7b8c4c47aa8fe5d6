"""What packages tell `torch.fx` and `torch.onnx` in case they are traced or exported, which they never are."""

from __future__ import annotations

from typing import Any, TypeVar

from lamina.core.tensor import Tensor
from lamina.ops.array.creation import tensor

T = TypeVar("T")


def wrap(fn_or_name: T) -> T:
    return fn_or_name


def is_fx_tracing() -> bool:
    return False


def register_custom_op_symbolic(*args: Any, **kwargs: Any) -> None:
    pass


def shape_as_tensor(x: Tensor) -> Tensor:
    return tensor(x.shape)


is_in_onnx_export = is_fx_symbolic_tracing = is_fx_tracing
register_pytree_flatten_spec = register_custom_op_symbolic

__all__ = [
    "is_fx_symbolic_tracing",
    "is_fx_tracing",
    "is_in_onnx_export",
    "register_custom_op_symbolic",
    "register_pytree_flatten_spec",
    "shape_as_tensor",
    "wrap",
]
