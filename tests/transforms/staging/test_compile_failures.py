"""Errors, Ctrl-C, threads and forks leave a compiled program's tensors as eager code would."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from compiler.models import assert_same_state, batch, mlp, twins
from support import assert_close, draw
from test_processes import needs_fork, run

import lamina
from lamina.compiler import runtime
from lamina.compiler.lazy_recorder import LazyRecorder
from lamina.core.dispatch import state
from lamina.core.memory.storage import PendingStorage


def late(index):
    """The same integers, computed from floats, so that a recording cannot know them before it runs."""
    return index.double().long()


def test_a_python_error_keeps_the_writes_before_it(device):
    def function(x):
        x.add_(1)
        x.view(7)
        x.add_(1)

    x = lamina.zeros(3, device=device)
    with pytest.raises(RuntimeError, match="7"):
        lamina.compile(function)(x)
    assert x.tolist() == [1, 1, 1] and state.executor is None


FAILURES = {
    "read": lambda x, n: x.add_(x[n + 3]),
    "unused": lambda x, n: x[n + 3].sum() is None,
    "write": lambda x, n: x.index_put_((n + 3,), x[:1] * 0),
    "division": lambda x, n: (3 // n + 1) is None,
    "emptied": lambda x, n: x[:0].add_(3 // n),
}


@pytest.mark.parametrize("known", [lamina.clone, late])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_check_keeps_the_writes_before_it_and_no_others(failure, known, device):
    def function(x, y, n):
        x.mul_(2)
        FAILURES[failure](x, known(n))
        y.add_(1)

    x, y, fast = lamina.ones(3, device=device), lamina.ones(3, device=device), lamina.compile(function)
    with pytest.raises((IndexError, ZeroDivisionError)):
        fast(x, y, lamina.tensor([0], device=device))
    assert (x.tolist(), y.tolist()) == ([2] * 3, [1] * 3)
    fast(x, y, lamina.tensor([-1], device=device))
    assert y.tolist() == [2] * 3


def test_what_depends_on_a_failure_has_no_value():
    x, kept = draw(3), {}

    def function():
        kept["failed"] = x[late(lamina.tensor([3], device="reference"))]
        kept["sum"] = x + kept["failed"]
        kept["independent"] = x * 2

    with pytest.raises(IndexError):
        lamina.compile(function)()
    assert_close(kept["independent"], x * 2)
    for name in ("failed", "sum"):
        with pytest.raises(RuntimeError, match="no value"):
            kept[name].tolist()


def test_a_recording_goes_on_after_it_is_given_a_tensor_without_a_value(device):
    x = lamina.ones(3, device=device)
    with lamina.fusion():
        failed = x[late(lamina.tensor([3], device=device))]
        with pytest.raises(IndexError):
            failed.item()
        before = x * 2
        with pytest.raises(RuntimeError, match="no value"):
            lamina.where(x > 0, 5.0, failed)
        after = before * 3
    assert after.tolist() == [6] * 3


def test_an_interrupted_op_is_no_part_of_the_program(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def function(x, y):
        x.add_(1)
        monkeypatch.setattr(LazyRecorder, "_on_write", interrupt)
        y.add_(x, alpha=2)

    x, y = (lamina.zeros(2, device="reference") for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        lamina.compile(function)(x, y)
    assert (x.tolist(), y.tolist(), state.executor) == ([1, 1], [0, 0], None)


def test_ctrl_c_during_compilation_lets_the_step_finish(monkeypatch):
    class Interrupted(runtime.Program):
        def __init__(self, *arguments):
            signal.raise_signal(signal.SIGINT)
            super().__init__(*arguments)

    eager, fast = twins(mlp(), momentum=0.9)
    runtime.programs.clear()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(runtime, "Program", Interrupted)
            lamina.compile(fast.step)(*batch())
    finally:
        signal.signal(signal.SIGINT, handler)
    lamina.compile(fast.step)(*batch())
    eager.step(*batch()), eager.step(*batch())
    assert_same_state(fast.model, eager.model)


@needs_fork
def test_ctrl_c_at_any_moment_leaves_no_recorder_and_no_half_done_op():
    script = """
    from lamina.core.dispatch import state
    weight, counts = lamina.ones(3, device="reference", requires_grad=True), lamina.zeros(2, device="reference")
    @lamina.compile
    def forward():
        counts[0].add_(1), counts[1].add_(1)
        return (weight * 2).sum()
    forward().backward()
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for attempt in range(1500):
        try:
            counts.zero_()
            signal.setitimer(signal.ITIMER_REAL, 1e-5 + attempt * 5e-7)
            for _ in range(2000):
                forward().backward()
            print("lost")
        except KeyboardInterrupt:
            assert state.executor is None
        assert counts[0] - counts[1] in (0, 1) and weight.grad[0] > 0
    """
    assert run(script) == ""


def test_ctrl_c_at_each_call_in_a_block_leaves_no_recorder_while_its_traceback_is_kept():
    """Python looks for signals as a function begins, and after a built-in one."""
    script = """
    from lamina.core.dispatch import state
    x = lamina.zeros(2, device="reference")
    def interrupt(frame, event, argument):
        global countdown
        if event in ("call", "c_return") and (countdown := countdown - 1) == 0:
            signal.raise_signal(signal.SIGINT)
    def block():
        with lamina.fusion():
            x.add_(1)
    block()
    for moment in range(1, 10_000):
        try:
            countdown = moment
            sys.setprofile(interrupt)
            block()
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert state.executor is None, moment
            assert x[0] == x[1]
    assert 30 < moment < 9999
    """
    assert run(script) == ""


def test_a_block_in_an_exit_stack():
    with ExitStack() as stack:
        stack.enter_context(lamina.fusion())
        doubled = lamina.ones(2, device="reference") * 2
        assert type(doubled._storage) is PendingStorage
    assert type(doubled._storage) is not PendingStorage and state.executor is None


@needs_fork
def test_a_child_can_use_what_was_pending_at_the_fork():
    script = """
    x = lamina.ones(70_000)
    double = lamina.compile(lambda x: (x + x).sum())
    double(x)
    with lamina.fusion():
        pending = x.add_(1) + 1
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(pending[0].item() != 3 or double(x).item() != 280_000)
    assert os.waitpid(child, 0)[1] == 0 and x[0] == 2
    """
    assert run(script) == ""


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def test_threads_share_a_compiled_model(device, frequent_switches):
    eager = mlp().eval()
    expected = [eager(batch(seed)[0]) for seed in range(40)]
    fast = lamina.no_grad()(lamina.compile(eager.to(device)))
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(fast, [batch(seed, device=device)[0] for seed in range(40)]))
    for got, wanted in zip(results, expected):
        assert_close(got, wanted)


def test_threads_that_write_the_same_tensors_neither_hang_nor_fail(frequent_switches):
    a, b = (lamina.zeros(2, device="reference") for _ in range(2))
    finished = []

    def work(first, second):
        for _ in range(300):
            with lamina.fusion():
                first.add_(1), second.add_(first * 0)
        finished.append(first.tolist())

    threads = [threading.Thread(target=work, args=pair, daemon=True) for pair in ((a, b), (b, a))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(20)
    assert len(finished) == 2


def test_another_thread_can_read_what_is_pending():
    x = lamina.ones(2, device="reference")
    with ThreadPoolExecutor(1) as other, lamina.fusion():
        y = x.add_(1) * 3
        assert other.submit(lamina.compile(lambda: (x + y).tolist())).result() == [8, 8]
        z = y + x.add_(1)
    assert z.tolist() == [9, 9]


def test_collecting_an_abandoned_block_runs_no_program():
    """A finalizer swallows any Ctrl-C that strikes in it."""
    block = lamina.fusion()
    block.__enter__()
    doubled = lamina.ones(2, device="reference") * 2
    del block
    assert type(doubled._storage) is PendingStorage
    assert doubled.tolist() == [2, 2]
    assert type((doubled * 2)._storage) is not PendingStorage
