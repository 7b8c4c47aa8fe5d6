"""A loader's worker processes, as the process that iterates sees them."""

from __future__ import annotations

import os
import signal
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from multiprocessing.connection import wait
from typing import Any, NamedTuple, NoReturn, Self

from lamina.core.dispatch import flush_recorded
from lamina.utils.data.fetching import Fetcher
from lamina.utils.data.sampler import one_pass
from lamina.utils.data.worker import Exhausted, Failure, WorkerInfo, work

# How long workers have to finish what they are loading before they are killed, in seconds.
_GRACE = 2.0


class Settings(NamedTuple):
    """What a `DataLoader` says about its workers."""

    context: Any
    num_workers: int
    prefetch_factor: int
    timeout: float
    init: Callable[[int], None] | None
    in_order: bool
    is_persistent: bool


class _Worker(NamedTuple):
    process: Any
    connection: Any


def _stop(workers: list[_Worker], owner_id: int) -> None:
    if os.getpid() != owner_id:  # a fork has a copy of the iterator, but the workers are not its own
        return
    try:
        for worker in workers:
            with suppress(OSError):
                worker.connection.send(None)
        deadline = time.monotonic() + _GRACE
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.connection.close()


class Workers:
    """An iterator over batches, which owns the processes that load them and ends them when it is dropped.

    Each worker has `prefetch_factor` tasks, and gets the next when one is answered. So they take turns, and as each
    answers in order, the batches need no sorting.
    """

    def __init__(self, fetcher: Fetcher, settings: Settings, base_seed: int) -> None:
        self._is_stream, self._settings, self._epoch = fetcher.stream is not None, settings, 0
        self._workers: list[_Worker] = []
        self._awaited: deque[_Worker] = deque()  # for each task that is out, who has it
        self._stop = weakref.finalize(self, _stop, self._workers, os.getpid())
        flush_recorded()  # a fork could not compute the tensors that are pending here
        context = settings.context
        parent_id = None if context.get_start_method() == "forkserver" else os.getpid()
        try:
            for number in range(settings.num_workers):
                own, theirs = context.Pipe()
                info = WorkerInfo(number, settings.num_workers, base_seed + number, fetcher.dataset)
                with theirs:
                    arguments = theirs, info, fetcher, settings.init, parent_id
                    process = context.Process(target=work, args=arguments, daemon=True)
                    process.start()
                self._workers.append(_Worker(process, own))
        except BaseException:
            self._stop()
            raise

    @property
    def are_running(self) -> bool:
        return self._stop.alive

    def begin(self, source: Any) -> Self:
        """Start an epoch, and drop what is left of the last. `source` has an item for each batch."""
        self._epoch, self._source = self._epoch + 1, source
        self._items: Iterator[Any] = repeat(None) if self._is_stream else one_pass(source)
        self._awaited.clear()
        for worker in self._workers * self._settings.prefetch_factor:
            self._give_task(worker)
        return self

    def _give_task(self, worker: _Worker) -> None:
        for item in islice(self._items, 1):
            with suppress(OSError):  # it has died, as waiting for it will show
                worker.connection.send((self._epoch, item))
            self._awaited.append(worker)

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._source)

    def __next__(self) -> Any:
        while self._awaited:
            try:
                worker, result = self._receive()
            except BaseException:  # Ctrl-C too, which may have left half a message in a pipe
                self._awaited.clear()
                for each in self._workers:
                    each.process.kill()
                self._stop()
                raise
            if result is not Exhausted:
                self._give_task(worker)
                if isinstance(result, Failure):
                    raise result.exception()
                return result
        if not self._settings.is_persistent:
            self._stop()
        raise StopIteration

    def _receive(self) -> tuple[_Worker, Any]:
        timeout = self._settings.timeout
        deadline = time.monotonic() + timeout
        wanted = {x.connection: x for x in islice(self._awaited, 1 if self._settings.in_order else None)}
        sentinels = {x.process.sentinel: x for x in self._workers}
        while ready := wait([*wanted, *sentinels], max(deadline - time.monotonic(), 0) if timeout else None):
            if (worker := next((wanted[x] for x in ready if x in wanted), None)) is None:
                _report_death(sentinels[ready[0]])
            try:
                epoch, result = worker.connection.recv()
            except (EOFError, ConnectionError):
                _report_death(worker)
            except OSError:  # the pipe ended inside a message, or else unpickling failed
                worker.process.join(_GRACE)
                if worker.process.is_alive():
                    raise
                _report_death(worker)
            if epoch == self._epoch:
                self._awaited.remove(worker)
                return worker, result
        raise RuntimeError(f"DataLoader timed out after {timeout} seconds")


def _report_death(worker: _Worker) -> NoReturn:
    worker.process.join(_GRACE)
    code = worker.process.exitcode
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"had exit code {code}"
    raise RuntimeError(
        f"DataLoader worker (pid {worker.process.pid}) exited unexpectedly: it {how}. "
        "With num_workers=0, the error may say more"
    ) from None
