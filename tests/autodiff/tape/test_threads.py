"""`backward()` on several threads at once loses no gradient."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import lamina
from lamina.autodiff.tape.accumulation import lock_of

THREADS, ROUNDS, SIZE = 4, 25, 100_000


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def together(*functions, rounds=ROUNDS):
    start = threading.Barrier(THREADS)

    def work(number):
        start.wait()
        for _ in range(rounds):
            functions[number % len(functions)]()

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


@pytest.mark.parametrize("how", ["eager", "compiled", "both", "inputs"])
def test_threads_add_into_one_leaf(how):
    w = lamina.ones(SIZE, requires_grad=True)

    def step():
        (w * 2).sum().backward(inputs=[w] if how == "inputs" else None)

    compiled = lamina.compile(step)
    together(*{"compiled": [compiled], "both": [compiled, step]}.get(how, [step]))
    assert (w.grad == 2 * THREADS * ROUNDS).all()


def test_threads_share_a_graph_and_a_retained_gradient():
    w = lamina.ones(SIZE, requires_grad=True)
    hidden = w * 3
    hidden.retain_grad()
    loss = (hidden * 2).sum()
    together(lambda: loss.backward(retain_graph=True))
    assert (hidden.grad == 2 * THREADS * ROUNDS).all() and (w.grad == 6 * THREADS * ROUNDS).all()


def test_another_pass_does_not_write_to_a_cotangent_that_a_gradient_took_over():
    older = lamina.ones(3, requires_grad=True)
    hidden, pause = older * 1, older * 1
    younger = lamina.ones(3, requires_grad=True)  # backward reaches this, then `pause`, and then `hidden`
    pause.register_hook(lambda _: together(lambda: younger.sum().backward(), rounds=1))
    (((hidden + younger) * 2).sum() + pause.sum()).backward()
    assert older.grad.tolist() == [3] * 3 and younger.grad.tolist() == [2 + THREADS] * 3


def test_threads_make_one_node_for_a_leaf_and_for_a_stale_view():
    for _ in range(30):
        w, base = lamina.ones(2), lamina.ones(4, requires_grad=True) * 1
        view = base[:2]
        view.retain_grad()
        base.mul_(2)
        together(lambda w=w, view=view: (w.requires_grad_() + view).sum().backward(retain_graph=True), rounds=1)
        assert w.grad.tolist() == view.grad.tolist() == [THREADS] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_a_thread_that_it_lacks():
    w = lamina.ones(2, requires_grad=True)
    lock = lock_of(w)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lock.acquire).result()
        if not (child := os.fork()):
            os._exit(not lock_of(w).acquire(blocking=False))
        pool.submit(lock.release).result()
    assert os.waitpid(child, 0)[1] == 0
