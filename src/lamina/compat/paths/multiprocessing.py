"""`torch.multiprocessing`: Python's own, and `spawn`. Tensors cross between processes as copies."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from multiprocessing import *  # noqa: F403
from multiprocessing.connection import wait
from typing import Any


class ProcessExitedException(Exception):
    """A process that `spawn` started has failed."""


class ProcessContext:
    """The processes that `spawn` started."""

    def __init__(self, processes: Sequence[Any]) -> None:
        self.processes = processes

    def pids(self) -> list[int]:
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None) -> bool:
        """Wait for one to end, and give whether all have. If it failed, end the others and raise."""
        if running := [process for process in self.processes if process.exitcode is None]:
            ended = wait([process.sentinel for process in running], timeout)
            for process in running:
                process.join(None if process.sentinel in ended else 0)
        for index, process in enumerate(self.processes):
            if process.exitcode:
                for other in self.processes:
                    other.kill()
                    other.join()
                raise ProcessExitedException(f"process {index} ended with status {process.exitcode}")
        return all(process.exitcode == 0 for process in self.processes)


def spawn(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Call `fn(index, *args)` in each of `nprocs` new processes."""
    kind: Any = multiprocessing.get_context(start_method)
    context = ProcessContext([kind.Process(target=fn, args=(i, *args), daemon=daemon) for i in range(nprocs)])
    for process in context.processes:
        process.start()
    while join and not context.join():
        pass
    return None if join else context


def set_sharing_strategy(new_strategy: str) -> None:
    """Copies need no strategy."""


start_processes = spawn

__all__ = ["ProcessContext", "ProcessExitedException", "set_sharing_strategy", "spawn", "start_processes"]
__all__ += multiprocessing.__all__
