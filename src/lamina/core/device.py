"""Devices, and what a back end must provide to be one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from lamina.core.errors import DeviceError

if TYPE_CHECKING:
    from lamina.core.dtypes import dtype as DType
    from lamina.core.launches import Itemized
    from lamina.core.schedule import Schedule
    from lamina.core.storage import Storage


class Backend(Protocol):
    """Memory and execution for one type of device."""

    # The most operands and results that one fused kernel may have, or 0 to run every primitive on its own.
    fusion_limit: int

    # How many ways to tile a product `Hints.tiling` can choose from.
    tilings: int

    def panel_width(self, dtype: DType) -> int:
        """A product reads a matrix fastest as panels of this many columns, each row-major; 0 if it makes no odds."""

    def allocator(self, nbytes: int) -> Callable[[], Storage]:
        """A function that gives a new storage of this size on each call."""

    def compile(self, schedule: Schedule) -> Callable[..., Any]:
        """A function that runs the schedule, given a tensor or a number for each of its arguments."""

    def itemize(self, schedule: Schedule) -> Itemized:
        """The launches that `compile` makes of the schedule, and a way to run them one at a time."""


backends: dict[str, Backend] = {}


class device:
    """Where a tensor lives: `device("cpu")`. Naming a device that this machine lacks is harmless; using it raises."""

    type: str
    index: int | None
    _known: ClassVar[dict[tuple[str, int | None], device]] = {}

    def __new__(cls, type: str | device, index: int | None = None) -> device:
        if isinstance(type, device):
            return type
        if not isinstance(type, str):
            raise TypeError(f"device: expected a name such as 'cpu', got {type!r}")
        name, colon, number = type.partition(":")
        if name not in (*backends, "cuda", "mps") or (colon and not number.isdigit()):
            raise DeviceError(f"unknown device {type!r}; the devices are {', '.join(backends)}")
        key = name, int(number) if colon else index
        if key not in cls._known:
            new = super().__new__(cls)
            new.type, new.index = key
            cls._known.setdefault(key, new)
        return cls._known[key]

    @property
    def backend(self) -> Backend:
        if self.type not in backends:
            raise DeviceError(f"Lamina has no {self.type} back end; the devices are {', '.join(backends)}")
        return backends[self.type]

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (")" if self.index is None else f", index={self.index})")

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    def __enter__(self) -> device:
        """In a `with` block, it is this thread's default device."""
        _default.outer = (*_default.outer, _default.device)
        _default.device = self
        return self

    def __exit__(self, *exception: object) -> None:
        _default.outer, _default.device = _default.outer[:-1], _default.outer[-1]


class _Default(threading.local):
    device: Any = "cpu"
    outer: tuple[Any, ...] = ()


_default = _Default()


def set_default_device(device: str | device | None) -> None:
    """Set where this thread's new tensors go unless they are given a device. None means `cpu`."""
    _default.device = resolve(device or "cpu")


def get_default_device() -> device:
    """Where this thread's new tensors go unless they are given a device."""
    return device(_default.device)


def is_available(type: str) -> bool:
    """Whether tensors can be put on a device of this type."""
    try:
        resolve(type)
    except DeviceError:
        return False
    return True


def resolve(requested: str | device | None) -> device:
    """The device that a `device=` argument means, checked to exist."""
    found = device(_default.device if requested is None else requested)
    found.backend  # noqa: B018
    return found if found.index is None else device(found.type)
