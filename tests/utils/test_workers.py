import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import lamina
from lamina.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="the datasets are closures, which need fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


class Calls:
    """Sample `i` is `function(i)`."""

    def __init__(self, function, size=6):
        self.function, self.size = function, size

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.size


def loader_of(dataset, batch_size=None, **options):
    return DataLoader(dataset, batch_size, num_workers=2, multiprocessing_context="fork", **options)


@pytest.fixture(autouse=True)
def _no_worker_is_left():
    yield
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_give_what_one_process_does(context):
    def epoch(**options):
        lamina.manual_seed(1)
        loader = DataLoader(TensorDataset(lamina.arange(10, device="reference")), 3, shuffle=True, **options)
        return [x.tolist() for (x,) in loader], lamina.get_rng_state().tolist()

    assert epoch(num_workers=2, multiprocessing_context=context) == epoch()


def test_seeds_differ_by_worker_and_epoch_and_repeat():
    def sample(index):
        info = get_worker_info()
        assert (info.id, info.seed, lamina.get_num_threads()) == (index, lamina.initial_seed(), 1)
        return random.random(), np.random.rand(), lamina.rand((), device="reference").item()

    def epochs():
        loader = loader_of(Calls(sample, 2), generator=lamina.Generator().manual_seed(4))
        return [value for _ in range(2) for values in loader for value in values]

    assert len(set(first := epochs())) == 12 and epochs() == first and get_worker_info() is None


def test_streams_are_sharded_by_worker_init_fn():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(self.values)

    def shard(worker_id):
        get_worker_info().dataset.values = [range(7), range(10, 13)][worker_id]

    loader = loader_of(Stream(), 2, worker_init_fn=shard, collate_fn=list, persistent_workers=True)
    next(iter(loader))
    assert list(loader) == list(loader) == [[0, 1], [10, 11], [2, 3], [12], [4, 5], [6]]


def test_persistent_workers_outlast_an_epoch_that_is_left_early():
    loader = loader_of(Calls(lambda index: (index, os.getpid())), persistent_workers=True)
    first = list(loader)
    next(iter(loader))
    assert list(loader) == first and len({pid for _, pid in first}) == 2


def test_leaving_the_loop_ends_the_workers():
    for _ in loader_of(Calls(lambda index: bytes(1 << 20), 100)):
        assert len(multiprocessing.active_children()) == 2
        break


def test_a_row_is_sent_without_its_tensor():
    rows = lamina.arange(40.0, device="reference").reshape(10, 4)
    row = next(iter(loader_of(Calls(rows.__getitem__))))
    assert (row.tolist(), row.untyped_storage().nbytes()) == ([0, 1, 2, 3], 16)


def test_batches_can_come_as_they_are_ready():
    seen = multiprocessing.get_context("fork").Event()
    batches = iter(loader_of(Calls(lambda index: (index or seen.wait(), index)[1], 2), in_order=False))
    assert next(batches) == 1
    seen.set()
    assert list(batches) == [0]


def test_an_exception_comes_with_its_traceback_and_the_epoch_goes_on():
    batches = iter(loader_of(Calls(lambda index: {1: "b"}[index], 2)))
    with pytest.raises(KeyError, match=r"(?s)Caught KeyError in DataLoader worker process 0\.\n.*in <lambda>"):
        next(batches)
    assert list(batches) == ["b"]
    with pytest.raises(ZeroDivisionError):
        list(loader_of(Calls(int), worker_init_fn=lambda worker_id: 1 / 0))
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(Calls(lambda index: threading.Lock())))


@pytest.mark.parametrize(
    ("sample", "timeout", "message"),
    [
        (lambda index: os.kill(os.getpid(), signal.SIGKILL), 0, "killed by signal 9"),
        (lambda index: os._exit(3) if index else threading.Event().wait(), 0, "exit code 3"),
        (lambda index: threading.Event().wait(), 0.05, "timed out"),
    ],
)
def test_a_dead_or_stuck_worker_raises(sample, timeout, message):
    with pytest.raises(RuntimeError, match=message):
        list(loader_of(Calls(sample), timeout=timeout))


STUCK = """
import os, threading
from lamina.utils.data import DataLoader
def collate(batch):
    os.write(1, b"loading\\n")
    threading.Event().wait()
list(DataLoader(range(9), num_workers=2, collate_fn=collate, multiprocessing_context="fork"))
"""


@pytest.mark.parametrize("interrupts", [True, False])
def test_workers_end_with_their_parent(interrupts):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){STUCK}"
    with subprocess.Popen([sys.executable, "-c", script], **options) as parent:
        assert parent.stdout.readline() == parent.stdout.readline() == "loading\n"
        os.killpg(parent.pid, signal.SIGINT) if interrupts else parent.kill()
        _, errors = parent.communicate(timeout=60)  # the pipes close when the last worker has gone
    assert errors.count("KeyboardInterrupt") == interrupts
