"""`torch.utils.dlpack`."""

from typing import Any

from lamina.core.tensor import Tensor
from lamina.ops.tensor.dlpack import from_dlpack


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory."""
    return tensor.detach().__dlpack__()


__all__ = ["from_dlpack", "to_dlpack"]
