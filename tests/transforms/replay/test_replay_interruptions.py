"""Signals, threads and `fork`, during a study and during a replay."""

import contextlib
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from transforms.replay.counting import paths_taken

import lamina
from lamina import nn
from lamina.transforms.replay.events import Events
from lamina.transforms.replay.guards import Guards

needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs timers and fork")


def is_replayed_soon():
    compiled = lamina.compile(lambda x: x + 1)
    with paths_taken() as taken:
        results = [compiled(lamina.ones(1) * n).item() for n in range(4)]
    return results == [1, 2, 3, 4] and taken.count("replayed") == 2


def counted_step():
    """After each whole step, the weight has fallen by one, and the schedule has gone on by one."""
    weight = nn.Parameter(lamina.zeros(4))
    optimizer = lamina.optim.SGD([weight], lr=1.0)
    schedule = lamina.optim.lr_scheduler.ExponentialLR(optimizer, 1.0)

    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
        schedule.step()

    return lamina.compile(step), lambda: (-weight[0].item(), schedule.last_epoch)


@contextlib.contextmanager
def handling(number, handler):
    former = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, former)


@contextlib.contextmanager
def switching_often():
    former = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(former)


@pytest.mark.parametrize("guard", [0, 5, 30, 100])
def test_ctrl_c_in_a_study_leaves_nothing_behind(monkeypatch, guard):
    (step, _), warn, add, numbers = counted_step(), warnings.warn, Guards._add, count()

    def interrupted(*arguments):
        if next(numbers) == guard:
            signal.raise_signal(signal.SIGINT)
        return add(*arguments)

    step()
    monkeypatch.setattr(Guards, "_add", interrupted)
    with handling(signal.SIGINT, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        step()
    assert warnings.warn is warn
    assert not Events.is_watched()
    assert is_replayed_soon()


@pytest.mark.parametrize("method", ["resume", "close"])
@pytest.mark.parametrize("raises", [False, True])
def test_a_signal_as_a_study_begins_or_ends_leaves_nothing_behind(monkeypatch, method, raises):
    (step, _), warn, switch, heard = counted_step(), warnings.warn, getattr(Events, method), []

    def interrupted(events):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        return switch(events)

    def handler(*_):
        heard.append(None)
        if raises:
            raise KeyboardInterrupt

    step()
    monkeypatch.setattr(Events, method, interrupted)
    with handling(signal.SIGINT, handler), pytest.raises(KeyboardInterrupt) if raises else contextlib.nullcontext():
        step()
    assert len(heard) == 1
    assert warnings.warn is warn
    assert not Events.is_watched()
    assert is_replayed_soon()


@needs_posix
def test_a_handler_sees_whole_replayed_steps():
    (step, progress), seen = counted_step(), []
    for _ in range(4):
        step()

    def handler(*_):
        seen.append(progress())
        if len(seen) < 50:
            signal.setitimer(signal.ITIMER_REAL, 3e-4)

    with handling(signal.SIGALRM, handler), paths_taken() as taken:
        signal.setitimer(signal.ITIMER_REAL, 3e-4)
        while len(seen) < 50:
            step()
    assert "replayed" in taken
    assert all(steps == epoch for steps, epoch in seen)


def test_threads_share_a_function_and_a_grad():
    weight = nn.Parameter(lamina.ones(4))
    weight.grad = lamina.zeros(4)

    @lamina.compile
    def accumulate(x):
        (weight * x).sum().backward()
        return x * 2

    def work(n):
        return all(accumulate(lamina.full((4,), float(n))).tolist() == [2 * n] * 4 for _ in range(200))

    with switching_often(), paths_taken() as taken, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 5)))
    assert "replayed" in taken
    assert weight.grad.tolist() == [2000] * 4


def test_threads_have_their_own_locals_and_modes():
    local, weight = threading.local(), nn.Parameter(lamina.ones(1))
    compiled = lamina.compile(lambda: weight * local.scale)

    def work(n):
        local.scale = n
        with lamina.set_grad_enabled(n % 2 == 0):
            return {(x.item(), x.requires_grad) for x in [compiled() for _ in range(100)]}

    with switching_often(), paths_taken() as taken, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{(n, n % 2 == 0)} for n in range(4)]
    assert "replayed" in taken


def test_threads_never_draw_the_same_numbers():
    """The value that is read differs now and then, and a replay then takes its draw back."""
    compiled = lamina.compile(lambda flag: lamina.rand(256, dtype=lamina.float64) * (1 if flag else -1))
    flags = lamina.tensor(False), lamina.tensor(True)
    lamina.rand(1000)

    def work(_):
        return [abs(compiled(flags[n % 5 != 4])[0].item()) for n in range(1000)]

    with switching_often(), paths_taken() as taken, ThreadPoolExecutor(4) as pool:
        draws = [x for each in pool.map(work, range(4)) for x in each]
    assert "replayed" in taken
    assert len(set(draws)) == len(draws)


@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_replays_although_another_thread_was_studying(monkeypatch):
    step, progress = counted_step()
    for _ in range(4):
        step()
    is_studying, may_go_on, item = threading.Event(), threading.Event(), Guards.item

    def waiting(*arguments):
        if not is_studying.is_set():
            is_studying.set()
            may_go_on.wait()
        return item(*arguments)

    monkeypatch.setattr(Guards, "item", waiting)
    other = lamina.compile(lambda: lamina.ones(1) + 1)
    (thread := threading.Thread(target=lambda: [other() for _ in range(2)])).start()
    assert is_studying.wait(30)
    if not (child := os.fork()):
        try:
            signal.alarm(30)
            step()
            os._exit(0 if progress() == (5, 5) and is_replayed_soon() else 1)
        finally:
            os._exit(2)
    may_go_on.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
