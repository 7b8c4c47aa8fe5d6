"""The default generator, as in `torch.random`. One generator serves every device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lamina.core.device import device as Device
from lamina.core.dispatch import flush_recorded
from lamina.ops.random.generators import (
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__all__ = ["default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextmanager
def fork_rng(
    devices: Iterable[int | str | Device] | None = None,
    enabled: bool = True,
    _caller: str = "fork_rng",
    _devices_kw: str = "devices",
    device_type: str | None = None,
) -> Iterator[None]:
    """After this block, the default generator is as it was before it, whichever `devices` are named."""
    saved = default_generator.clone_state()
    try:
        yield
        flush_recorded()  # an op that failed later would take back the return to the saved state
    finally:
        if enabled:
            default_generator.graphsafe_set_state(saved)
