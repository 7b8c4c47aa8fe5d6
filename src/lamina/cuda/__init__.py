"""Whether there is a CUDA device, and the calls that programs make around one. Most are harmless without it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lamina.core import device as _devices
from lamina.core.errors import DeviceError, OutOfMemoryError
from lamina.core.tensor import Tensor
from lamina.cuda import amp
from lamina.cuda.streams import Event, Stream
from lamina.ops import accelerators
from lamina.ops.random import generators
from lamina.ops.spellings.tensor_types import tensor_type

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "Event",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "OutOfMemoryError",
    "ShortTensor",
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "init",
    "initial_seed",
    "ipc_collect",
    "is_available",
    "is_bf16_supported",
    "is_current_stream_capturing",
    "is_initialized",
    "is_tf32_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stream",
    "synchronize",
]

BoolTensor, ByteTensor, CharTensor = (tensor_type(word, "cuda") for word in ("Bool", "Byte", "Char"))
ShortTensor, IntTensor, LongTensor = (tensor_type(word, "cuda") for word in ("Short", "Int", "Long"))
HalfTensor, BFloat16Tensor = (tensor_type(word, "cuda") for word in ("Half", "BFloat16"))
FloatTensor, DoubleTensor = (tensor_type(word, "cuda") for word in ("Float", "Double"))


def is_available() -> bool:
    """Whether tensors can be put on `cuda`."""
    return _devices.is_available("cuda")


def is_initialized() -> bool:
    """Whether the device has been opened, which `is_available` does too."""
    return "cuda" in _devices.backends


def init() -> None:
    """Raise unless there is a device."""
    accelerators.require("cuda.init", "cuda")


def device_count() -> int:
    """How many devices Lamina can use, which is at most one."""
    return int(is_available())


def current_device() -> int:
    """The index of the device."""
    accelerators.require("cuda.current_device", "cuda")
    return 0


def set_device(device: Any) -> None:
    """Choose the device, which must be the first. A negative index does nothing."""
    index = device if isinstance(device, int) else _devices.device(device).index or 0
    if index >= device_count():
        raise DeviceError(f"cuda.set_device: there is no device {index}, since Lamina finds {device_count()}")


def device(device: Any) -> AbstractContextManager[None]:
    """A block in which this is the current device. None or a negative index changes nothing."""
    if device is not None:
        set_device(device)
    return nullcontext()


def current_stream(device: Any = None) -> Stream:
    """The device's queue."""
    return Stream(device)


default_stream = current_stream


def stream(stream: Stream | None) -> AbstractContextManager[None]:
    """A block in which ops go to a stream, all of which are the same queue."""
    return nullcontext()


def set_stream(stream: Stream) -> None:
    """Nothing, since all streams are the same queue."""


def is_current_stream_capturing() -> bool:
    """False: `compile` makes its CUDA graphs while none of your code runs."""
    return False


def synchronize(device: Any = None) -> None:
    """Wait for the device."""
    accelerators.require("cuda.synchronize", "cuda")
    accelerators.wait_for("cuda")


def _ask(name: str, without_device: Any = None) -> Any:
    """Call the back end's method of this name. Until the device is opened, only some questions have an answer."""
    if without_device is not None and not is_initialized():
        return without_device
    accelerators.require(f"cuda.{name}", "cuda")
    return getattr(_devices.device("cuda").backend, name)()


def get_device_properties(device: Any = None) -> Any:
    """The device's `name`, `major` and `minor` compute capability, `total_memory` and `multi_processor_count`."""
    if device is not None and is_available():
        set_device(device)
    return _ask("get_device_properties")


def get_device_name(device: Any = None) -> str:
    """The device's name."""
    return get_device_properties(device).name


def get_device_capability(device: Any = None) -> tuple[int, int]:
    """The device's major and minor compute capability."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a device, and it can hold bfloat16."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))


def is_tf32_supported() -> bool:
    """Whether there is a device, and its tensor cores take TF32."""
    return is_bf16_supported(including_emulation=False)


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """The free bytes on the device, whoever holds the others, and all its bytes."""
    return _ask("mem_get_info")


def memory_stats(device: Any = None) -> dict[str, int]:
    """The bytes that are allocated and reserved, now and at most, under PyTorch's keys."""
    return {
        "allocated_bytes.all.current": memory_allocated(),
        "allocated_bytes.all.peak": max_memory_allocated(),
        "reserved_bytes.all.current": memory_reserved(),
        "reserved_bytes.all.peak": max_memory_reserved(),
    }


def memory_allocated(device: Any = None) -> int:
    """Bytes that tensors hold on the device."""
    return _ask("memory_allocated", 0)


def max_memory_allocated(device: Any = None) -> int:
    """The most that `memory_allocated` has been."""
    return _ask("max_memory_allocated", 0)


def memory_reserved(device: Any = None) -> int:
    """Bytes that Lamina holds on the device, idle buffers included."""
    return _ask("memory_reserved", 0)


def max_memory_reserved(device: Any = None) -> int:
    """The most that `memory_reserved` has been."""
    return _ask("max_memory_reserved", 0)


def reset_peak_memory_stats(device: Any = None) -> None:
    """Start the two maxima anew."""
    _ask("reset_peak_memory_stats", 0)


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Free the device's idle buffers."""
    _ask("empty_cache", 0)


def ipc_collect() -> None:
    """Nothing, since no device memory is shared among processes."""


def manual_seed(seed: int) -> None:
    """Seed the default generator, which all devices share. Where there is no CUDA device, nothing happens."""
    if is_available():
        generators.manual_seed(seed)


def seed() -> None:
    """`manual_seed`, with an unpredictable seed."""
    if is_available():
        generators.seed()


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    """The default generator's seed."""
    accelerators.require("cuda.initial_seed", "cuda")
    return generators.initial_seed()


def get_rng_state(device: Any = "cuda") -> Tensor:
    """The default generator's state."""
    accelerators.require("cuda.get_rng_state", "cuda")
    return generators.get_rng_state()


def set_rng_state(new_state: Tensor, device: Any = "cuda") -> None:
    """Set the default generator's state. Where there is no CUDA device, nothing happens."""
    if is_available():
        generators.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """`get_rng_state` for each device."""
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: list[Tensor]) -> None:
    """`set_rng_state` for each device."""
    for index, new_state in enumerate(new_states):
        set_rng_state(new_state, index)
