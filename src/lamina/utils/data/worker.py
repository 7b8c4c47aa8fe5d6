"""What runs in a loader's worker process.

The main thread loads. One more takes tasks as they come and ends the process if the parent has gone, and another sends
the results, so that neither side can block the other on a full pipe.
"""

from __future__ import annotations

import io
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from queue import SimpleQueue
from typing import Any

import numpy as np

from lamina.core.autocast import switch
from lamina.core.dispatch import state
from lamina.core.tensor import Tensor, point_at
from lamina.devices.cpu.runtime.threads import set_num_threads
from lamina.ops.random.generators import manual_seed
from lamina.utils.data.fetching import Fetcher
from lamina.utils.data.sampler import one_pass

# How often a worker looks whether its parent is alive, in seconds.
_PARENT_POLL = 0.25


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, its seed, and its own copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker process, which one it is. Elsewhere None."""
    return _info


class Exhausted:
    """In place of a batch: this worker's stream has ended."""


class _Verbatim(str):
    """A `KeyError` shows the `repr` of its message, which would put a traceback on one line."""

    __repr__ = str.__str__


class Failure:
    """In place of a batch: the class and text of the exception being handled, since the rest may not pickle."""

    def __init__(self, error: BaseException, worker_id: int) -> None:
        self.kind: type[BaseException] = type(error)
        self.message = (
            f"Caught {self.kind.__name__} in DataLoader worker process {worker_id}.\nOriginal {traceback.format_exc()}"
        )
        try:
            pickle.dumps(self.kind)
        except (pickle.PicklingError, AttributeError):  # a class that was defined in a function
            self.kind = next(kind for kind in self.kind.__mro__ if kind.__module__ == "builtins")

    def exception(self) -> BaseException:
        try:
            return self.kind(_Verbatim(self.message) if issubclass(self.kind, KeyError) else self.message)
        except Exception:  # the class needs other arguments
            return RuntimeError(self.message)


class _BatchPickler(ForkingPickler):
    def reducer_override(self, x: Any) -> Any:
        """A row of a large tensor goes without the other rows."""
        if not isinstance(x, Tensor) or x._storage.nbytes <= 2 * x.nbytes or x.is_shared():
            return NotImplemented
        return point_at(Tensor.__copy__(x), Tensor.clone(Tensor.detach(x))).__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _pickled(epoch: int, result: Any) -> memoryview:
    buffer = io.BytesIO()
    _BatchPickler(buffer, pickle.HIGHEST_PROTOCOL).dump((epoch, result))
    return buffer.getbuffer()


class _Mail:
    """The worker's end of the pipe. A task is an epoch and an item; None asks the worker to end."""

    def __init__(self, connection: Any, parent_id: int) -> None:
        self.connection, self.parent_id = connection, parent_id
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.outbox: SimpleQueue[memoryview] = SimpleQueue()
        self.epoch: int | None = None
        for target in (self._receive, self._send):
            threading.Thread(target=target, daemon=True).start()

    def _receive(self) -> None:
        try:
            # Forked siblings hold the parent's end too, so its death need not close the pipe.
            while os.getppid() == self.parent_id:
                if self.connection.poll(_PARENT_POLL):
                    task = self.connection.recv()
                    self.epoch = None if task is None else task[0]
                    self.inbox.put(task)
        except (EOFError, OSError):
            pass
        except Exception:  # an index that cannot be unpickled
            traceback.print_exc()
        os._exit(1)

    def _send(self) -> None:
        with suppress(OSError):
            while True:
                self.connection.send_bytes(self.outbox.get())

    def tasks(self) -> Iterator[tuple[int, Any]]:
        """Those of the latest epoch: nobody waits for the others."""
        return (task for task in iter(self.inbox.get, None) if task[0] == self.epoch)


def _start_afresh(info: WorkerInfo) -> None:
    global _info
    _info = info
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches every process, and the parent answers it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    state.executor = state.profiler = state.observer = None  # a fork may come from inside any block
    switch({})
    set_num_threads(1)
    manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(np.random.SeedSequence(info.seed).generate_state(4))


def work(
    connection: Any, info: WorkerInfo, fetcher: Fetcher, init: Callable[[int], None] | None, parent_id: int | None
) -> None:
    """Answer each task with its epoch and a batch, `Exhausted` or a `Failure`."""
    _start_afresh(info)
    mail, failure = _Mail(connection, parent_id or os.getppid()), None
    try:
        if init is not None:
            init(info.id)
    except Exception as error:
        failure = Failure(error, info.id)
    stream: Iterator[Any] = iter(())
    stream_epoch = None
    for epoch, item in mail.tasks():
        try:
            if fetcher.stream is not None and failure is None:
                if epoch != stream_epoch:
                    stream_epoch, stream = epoch, one_pass(fetcher.stream)
                item = next(stream, Exhausted)
            answer = _pickled(epoch, failure or (Exhausted if item is Exhausted else fetcher(item)))
        except Exception as error:
            answer = _pickled(epoch, Failure(error, info.id))
        mail.outbox.put(answer)
