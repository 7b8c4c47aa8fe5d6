"""This process's membership of an MPI job: joining it, waiting on it, and ending it all if one rank goes.

A rank that is killed is seen by `mpiexec`. One that raises aborts the job. One that just exits would leave the others
waiting, so it tells them how many operations it took part in, and a rank that waits for a later one raises.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from typing import Any

from lamina.base import system
from lamina.base.extras import how_to_install
from lamina.devices.cpu.runtime import threads
from lamina.distributed.launch import describe_job, job_size

_SPIN_SECONDS, _NAP_SECONDS = 0.02, 0.0005


class DistError(RuntimeError):
    """Processes that work together cannot go on."""


class Job:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            need = f", and {describe_job()}" if job_size() > 1 else ""
            raise ImportError(f"MPI did not load ({error}){need}. MPI comes with {how_to_install('mpi')}") from error
        self.mpi, self.world = MPI, MPI.COMM_WORLD
        # How many operations this rank has begun on each channel, and the same for each rank that has left.
        self.begun: Counter[Hashable] = Counter()
        self.departed: dict[int, Counter[Hashable]] = {}
        self._farewells, self._pid = self.world.Dup(), os.getpid()
        if self.world.size > 1:
            self._share_cores()
            self._show_exception, sys.excepthook = sys.excepthook, self._abort
            atexit.register(self._leave)

    def require_everyone(self) -> None:
        """Raise if a launcher started processes that MPI does not see, each of which would work alone."""
        if self.world.size < job_size():
            raise DistError(
                f"{describe_job()}, but MPI sees {self.world.size}, so it cannot join the others. Start them with the "
                f"mpiexec of the MPI that mpi4py loaded ({self.mpi.get_vendor()[0]}), as in: mpiexec -n {job_size()} "
                "python train.py, or with srun --mpi=pmi2. For processes that are meant to work alone, set WORLD_SIZE=1"
            )

    def _share_cores(self) -> None:
        """Unless the user has chosen a count, take an equal part of the cores that this machine's ranks share."""
        machine, own = self.world.Split_type(self.mpi.COMM_TYPE_SHARED), system.allowed_cores()
        rivals = sum(not own.isdisjoint(cores) for cores in machine.allgather(own))
        share = min(len(own) // rivals, (system.cgroup_cores() or sys.maxsize) // machine.size)
        if not os.environ.get("OMP_NUM_THREADS") and threads.get_num_threads() == system.usable_cores():
            threads.set_num_threads(max(share, 1))
        machine.Free()

    def _abort(self, *exception: Any) -> None:
        self._show_exception(*exception)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        if os.getpid() == self._pid and not self.mpi.Is_finalized():
            time.sleep(0.2)  # for mpiexec to pass the traceback on
            self.world.Abort(130 if exception[0] is KeyboardInterrupt else 1)

    def _leave(self) -> None:
        """Say farewell, and wait for everyone else's, since MPI cannot finish before that."""
        if os.getpid() != self._pid or self.mpi.Is_finalized():
            return
        others = set(range(self.world.size)) - {self.world.rank}
        sending = [self._farewells.isend(self.begun, rank) for rank in others]
        while not (self.mpi.Request.Testall(sending) and others <= self._listen().keys()):
            time.sleep(10 * _NAP_SECONDS)

    def _listen(self) -> dict[int, Counter[Hashable]]:
        while message := self._farewells.improbe(status=(status := self.mpi.Status())):
            self.departed[status.source] = message.recv()
        return self.departed

    def wait(self, name: str, request: Any, needed: Any, seconds: float, status: Any = None) -> None:
        """Spin, then nap, until a request is done. `needed(departed)` gives a rank that it waits for in vain."""
        began = time.perf_counter()
        while not request.Test(status):
            if (waited := time.perf_counter() - began) < _SPIN_SECONDS:
                system.yield_core()
                continue
            if (gone := needed(self._listen())) is not None:
                raise DistError(f"{name}: rank {gone} has exited, and rank {self.world.rank} is still waiting for it")
            if waited > seconds:
                raise DistError(f"{name}: rank {self.world.rank} has waited for the others for {seconds:g} s")
            time.sleep(_NAP_SECONDS)


@cache
def job() -> Job:
    return Job()
