"""Devices, and what a back end must provide to be one."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, cast

from lamina.base.bounded_cache import BoundedCache
from lamina.base.public_names import PickledByPublicName, new_instance
from lamina.base.system import fork_lock
from lamina.core import dtypes
from lamina.core.errors import DeviceError, LackedDType, UnfitDevice
from lamina.core.recording.declarations import declare_modes

if TYPE_CHECKING:
    from lamina.core.dtypes import dtype as DType
    from lamina.core.graphs.launches import Itemized
    from lamina.core.graphs.schedule import Schedule
    from lamina.core.memory.storage import Storage


class WeightLayout(NamedTuple):
    """Panels of `width` columns of a dtype. Each is row-major, but for `together` rows that are interleaved."""

    dtype: DType
    width: int
    together: int = 1


class Backend(Protocol):
    """Memory and execution for one type of device."""

    # The most operands and results that one fused kernel may have, or 0 to run every primitive on its own.
    fusion_limit: int

    # How many ways to tile a product `Hints.tiling` can choose from.
    tilings: int

    # Of the codes that `int8_linear` takes, or None if the device lacks it.
    @property
    def byte_dtype(self) -> DType | None: ...

    def weight_layout(self, dtype: DType) -> WeightLayout | None:
        """How a product of this dtype reads its second operand fastest, or None if that makes no odds."""

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        """A function that gives a new storage of this size on each call."""

    def compile(self, schedule: Schedule) -> Callable[..., Any]:
        """A function that runs the schedule, given a tensor or a number for each of its arguments."""

    def describe(self, schedule: Schedule) -> tuple[list[Any], Callable[..., Any]] | None:
        """`compile` in two steps, if sizes may be extents: numbers, and what makes the function from their values."""

    def itemize(self, schedule: Schedule) -> Itemized:
        """The launches that `compile` makes of the schedule, and a way to run them one at a time."""


class Accelerator(Backend, Protocol):
    """A back end whose memory the host cannot address, and whose work goes on after a call has returned."""

    # The hardware and its driver, in words.
    description: str
    # Whether the CPU stands in for a GPU, which is good for tests alone.
    is_software: bool

    # The dtypes that its tensors cannot have.
    lacked_dtypes: frozenset[DType]

    def verify(self, name: str) -> None:
        """Raise `UnfitDevice` unless it can be trusted. It is the back end of the device `name` for this call."""

    def synchronize(self) -> None:
        """Wait for all the work that it was given, and raise the first error that this met."""

    def raise_late_errors(self) -> None:
        """`synchronize`, if any of that work can fail."""

    def empty_cache(self) -> None:
        """Give idle memory back to the driver."""


ACCELERATORS = ("cuda", "webgpu", "mps")
# Types that PyTorch has, and that programs name in order to compare with them.
_FOREIGN = ("hpu", "ipu", "mtia", "xla", "xpu")

# The back ends that are in use. An accelerator's is opened when its device is first used.
backends: dict[str, Backend] = {}
openers: dict[str, Callable[[], Accelerator]] = {}
# One that is being verified, which only the thread that holds the lock can see.
_on_trial: dict[str, Accelerator] = {}

# Names that select another device.
aliases = {"mps": "webgpu"} if sys.platform == "darwin" else {}


class device(PickledByPublicName):
    """Where a tensor lives: `device("cpu")`. Naming a device that this machine lacks is harmless; using it raises."""

    type: str
    index: int | None
    is_accelerator: bool
    _known: ClassVar[dict[tuple[str, int | None], device]] = {}

    def __new__(cls, type: str | int | device, index: int | None = None) -> device:
        if isinstance(type, device):
            return type
        if isinstance(type, int) and not isinstance(type, bool) and type >= 0:
            return device("cuda", type)
        if not isinstance(type, str):
            raise TypeError(f"device: expected a name such as 'cpu', got {type!r}")
        name, colon, number = type.partition(":")
        if name not in (*backends, *ACCELERATORS, *_FOREIGN) or (colon and not number.isdigit()):
            raise DeviceError(f"unknown device {type!r}; the devices are {_names()}")
        key = name, int(number) if colon else index
        if key not in cls._known:
            new = super().__new__(cls)
            new.type, new.index = key
            new.is_accelerator = name in ACCELERATORS
            cls._known.setdefault(key, new)
        return cls._known[key]

    @property
    def backend(self) -> Backend:
        return backends.get(self.type) or _opened(aliases.get(self.type, self.type))

    @property
    def accelerator(self) -> Accelerator:
        """The back end of a device that `is_accelerator`."""
        return cast(Accelerator, self.backend)

    def has(self, dtype: DType) -> bool:
        return not self.is_accelerator or dtype not in self.accelerator.lacked_dtypes

    def widest(self, *, is_complex: bool = False) -> DType:
        """The dtype for a calculation whose result is rounded afterwards."""
        dtype = dtypes.float64 if self.has(dtypes.float64) else dtypes.float32
        return dtypes.complex_of(dtype) if is_complex else dtype

    def require(self, name: str, dtype: DType) -> None:
        if not self.has(dtype):
            raise LackedDType(f"{name}: the {self} device lacks {dtype.name}; use a narrower dtype, or the cpu device")

    def synchronize(self) -> None:
        """Wait for the work that this device was given."""
        if self.is_accelerator:
            self.accelerator.synchronize()

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[Any, ...]:
        return new_instance, ("lamina", "device", str(self))

    def __enter__(self) -> device:
        """In a `with` block, it is this thread's default device."""
        defaults.outer = (*defaults.outer, defaults.device)
        defaults.device = self
        return self

    def __exit__(self, *exception: object) -> None:
        defaults.outer, defaults.device = defaults.outer[:-1], defaults.outer[-1]


class _Defaults(threading.local):
    device: Any = "cpu"
    outer: tuple[Any, ...] = ()


defaults = _Defaults()
declare_modes(defaults, "device", "outer")


def set_default_device(device: str | device | None) -> None:
    """Set where this thread's new tensors go unless they are given a device. None means `cpu`."""
    defaults.device = resolve(device or "cpu")


def get_default_device() -> device:
    """Where this thread's new tensors go unless they are given a device."""
    return device(defaults.device)


def _names() -> str:
    return ", ".join({**backends, **openers})


def _opened(name: str) -> Backend:
    with fork_lock:
        if name in _on_trial:
            return _on_trial[name]
        if name not in backends:
            if name not in openers:
                raise DeviceError(f"Lamina has no {name} back end; the devices are {_names()}")
            backend = openers[name]()
            try:
                _on_trial[name] = backend
                backend.verify(name)
            except BaseException:
                BoundedCache.clear_all()  # plans that were made for it would outlive it
                raise
            finally:
                _on_trial.pop(name, None)
            backends[name] = backend
        return backends[name]


@cache
def is_available(name: str) -> bool:
    """Whether a type of device can be used here. Asking opens it, if its extra is installed."""
    try:
        device(name).backend  # noqa: B018
    except UnfitDevice as error:
        warnings.warn(str(error), RuntimeWarning, stacklevel=3)
        return False
    except DeviceError:
        return False
    return True


def resolve(requested: str | device | None) -> device:
    """The device that a `device=` argument means, checked to exist."""
    requested = defaults.device if requested is None else requested
    if requested == "cpu" and (found := device._known.get(("cpu", None))):
        return found
    found = device(requested)
    found.backend  # noqa: B018
    if not found.is_accelerator:
        return found if found.index is None else device(found.type)
    if found.index:
        raise DeviceError(f"{found} cannot be used: Lamina drives one device of each type, whose index is 0")
    return device(aliases.get(found.type, found.type))


def multiplies_in_pairs(place: device, dtype: DType) -> bool:
    """Whether products of this dtype run on a processor's bfloat16 instructions."""
    layout = place.backend.weight_layout(dtype)
    return layout is not None and layout.together > 1
