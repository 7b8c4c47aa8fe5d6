"""What a kind of GPU must provide. Everything else is shared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from lamina.core.errors import Overflow
from lamina.core.memory.storage import Bytes
from lamina.devices.gpu.runtime.arguments import GpuKernel
from lamina.kernel import ir
from lamina.kernel.ir import Type
from lamina.kernel.target import Target

# A program runs on a list of slots: the address of the status, that of each arena, and then its own arguments, with an
# address for a tensor and a Python number as it is.
STATUS_SLOT, FIRST_ARENA_SLOT = 0, 1

_OVERFLOWS_FLOAT32 = 2.0**128 - 2.0**103


class Limits(NamedTuple):
    """Every GPU is taken to have groups of 256 threads with 16 kB of shared memory, and any number of groups."""

    # How many pointers a kernel may take, and how many bytes it may reach through one.
    buffers: int
    reach: int
    # The size of the largest allocation, and the most that idle ones may hold.
    allocation: int
    idle_bytes: int
    # How often one thread may go round loops, in all.
    iterations: int = 1 << 62


class Argument(NamedTuple):
    """One argument of a kernel: `value` if it has no slot, and else what is in the slot.

    For a pointer, whose type is `address`, `value` is a byte offset from the slot's address, and the kernel touches
    only the bytes from `span[0]` to before `span[1]`, counted from the pointer. `part` names a complex number's half.
    """

    type: Type
    slot: int | None
    value: Any = 0
    span: tuple[int, int] = (0, 0)
    part: str | None = None

    def number(self, slots: Sequence[Any]) -> Any:
        """The value as `struct` can pack it: a float that is too large for its type is infinite."""
        number = self.value if self.slot is None else slots[self.slot]
        number = getattr(number, self.part) if self.part else number
        if self.type is ir.f32:
            return number if abs(number) < _OVERFLOWS_FLOAT32 else number * float("inf")
        if self.type is not ir.f64 and not -(1 << 63) <= number < 1 << 63:
            raise Overflow(f"the integer {number} does not fit 64 bits")
        return number


class GpuLaunch(NamedTuple):
    kernel: GpuKernel
    groups: int
    arguments: list[Argument]


class Driver(Protocol):
    """Work runs in the order in which it is given, so memory may be used again as soon as its last launch is queued."""

    description: str
    # What tells this hardware, driver and libraries from any others.
    identity: str
    is_software: bool
    target: Target
    limits: Limits

    def allocate(self, nbytes: int) -> int:
        """The address of new memory, which is not 0 and is aligned to 256 bytes; or `OutOfMemoryError`."""

    def spare_bytes(self) -> int:
        """How much more can be allocated before the GPU's memory is full, as far as that is known."""

    def free(self, address: int) -> None:
        """Release an allocation, once the work that was queued is done with it."""

    def write(self, address: int, contents: Bytes) -> None:
        """Copy to the start of an allocation. `contents` may change as soon as this returns."""

    def read(self, address: int, nbytes: int) -> Bytes:
        """Wait for the work that was queued, and copy from any address."""

    def link(self, launches: Sequence[GpuLaunch]) -> Callable[[Sequence[Any]], None]:
        """Compile the kernels. The function that this gives queues the launches, given the slots."""

    def synchronize(self) -> None:
        """Wait for the work that was queued."""

    def source(self, kernel: GpuKernel) -> str:
        """The text that the driver is given for a kernel."""
