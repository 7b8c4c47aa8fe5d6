"""The contestants. Each has a process of its own, and they take turns so that a busy machine slows all alike."""

import importlib
import importlib.util
import multiprocessing
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

HAS_TORCH = importlib.util.find_spec("torch") is not None

# Both libraries' threads spin for a while after their last job. That must end before the next side's turn.
SETTLING_SECONDS = 0.03


class Side(NamedTuple):
    library: str
    compiles: bool = False
    # What runs the model that PyTorch exports, in its place.
    runtime: str | None = None
    quantization: str | None = None

    def __str__(self):
        name = self.runtime or {"torch": "PyTorch", "lamina": "Lamina"}[self.library]
        return f"{name} {self.quantization}" if self.quantization else name + " compiled" * self.compiles

    @property
    def module(self):
        return importlib.import_module(self.library)

    def wrap(self, function, trains=True):
        """`function` as this side runs it."""
        if self == Side("torch", compiles=True):
            self.module.compiler.reset()  # or it takes each model for a new shape of the last one
            # Only when told that weights are constant does it fold batch norms and pack weights, as Lamina does.
            importlib.import_module("torch._inductor.config").freezing = not trains
        function = self.module.compile(function) if self.compiles else function
        return function if trains else self.module.no_grad()(function)


def chosen_sides(modes, torch_compile=True):
    """The sides that can run here, in the given values of `compiles`. The first is the one that others are held to."""
    peers = [Side("torch")] if HAS_TORCH else []
    if HAS_TORCH and torch_compile and True in modes:
        peers.append(Side("torch", compiles=True))
    return peers + [Side("lamina", compiles) for compiles in modes]


_job = None


def _start(side, threads):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    side.module.set_num_threads(threads)


def _begin(kind, *arguments):
    global _job
    _job = kind(*arguments)


def _ask(method, *arguments):
    return getattr(_job, method)(*arguments)


class Worker:
    """A side's process. It imports one library, and holds one job at a time."""

    def __init__(self, side, threads):
        self.side = side
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (side, threads))

    def _call(self, *call):
        try:
            result = self.process.submit(*call).result()
        except Exception as error:
            error.add_note(f"This happened on the side {self.side}.")
            if self.side == Side("torch", compiles=True):
                error.add_note("torch.compile needs a C++ compiler; --no-torch-compile leaves it out.")
            raise
        time.sleep(SETTLING_SECONDS)
        return result

    def begin(self, kind, *arguments):
        """Make `kind(side, *arguments)` the job."""
        self._call(_begin, kind, self.side, *arguments)

    def ask(self, method, *arguments):
        """Call a method of the job."""
        return self._call(_ask, method, *arguments)


@contextmanager
def workers_for(sides, threads):
    workers = [Worker(side, threads) for side in sides]
    with ExitStack() as stack:
        for worker in workers:
            stack.enter_context(worker.process)
        try:
            yield workers
        except KeyboardInterrupt:
            for process in multiprocessing.active_children():
                process.terminate()
            sys.exit(130)


def take_turns(workers, rounds, method, *arguments):
    """Each worker's answers over some rounds. Who goes first rotates."""
    answers = {worker.side: [] for worker in workers}
    for number in range(rounds):
        first = number % len(workers)
        for worker in workers[first:] + workers[:first]:
            answers[worker.side].append(worker.ask(method, *arguments))
    return answers
