"""`DataParallel`, on one device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

from lamina.core.device import device as Device
from lamina.nn.module import Module
from lamina.transforms.pytree import map_tensors

__all__ = ["DataParallel", "data_parallel"]


def moved(value: Any, device: Any) -> Any:
    """A nest of tensors on a device. A number names a GPU."""
    return map_tensors(value, lambda x: x.to(Device(device)))


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Any] | None = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """Call a module as `DataParallel` does. `inputs` is a tuple of arguments, or the only one."""
    args, kwargs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,), module_kwargs or {}
    first = next(chain(module.parameters(), module.buffers()), None)
    if first is None or not first.is_cuda:
        return module(*args, **kwargs)
    if device_ids and len(device_ids) > 1:
        raise NotImplementedError(f"DataParallel: Lamina lacks replicas within one process; got devices {device_ids}")
    output = module(*moved(args, first.device), **moved(kwargs, first.device))
    return output if output_device is None else moved(output, output_device)


class DataParallel(Module):
    """Calls `module` on the whole batch, whose tensors it first moves to the module's GPU, if that is on one."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.output_device, self.dim = module, list(device_ids or ()), output_device, dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        # PyTorch's files have no more than the module and its devices, if they were saved without a GPU.
        return data_parallel(
            self.module, inputs, self.device_ids, vars(self).get("output_device"), module_kwargs=kwargs
        )
