"""Lamina in a process that is interrupted, forks, runs threads, shares or lacks a cache, idles and exits."""

import os
import subprocess
import sys
import textwrap

import pytest

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows affinity and native threads")

PRELUDE = """
import os, signal, sys, threading, time
import lamina

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits it ignored

def compute(n=70_000):
    assert (lamina.ones(n) + 1).sum().item() == 2 * n
"""
SMALL = """
from lamina.kernel import jit
assert (lamina.tensor([1.0, 2.0]) * 2).tolist() == [2, 4]
print(jit.counts["compiled"])
"""


def start(script, **environment):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    environment = os.environ | {"OMP_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"} | environment
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    try:
        output = process.communicate(timeout=120)[0].strip()
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run(script, **environment):
    return finish(start(script, **environment))


def test_processes_share_an_empty_cache_and_damage_to_it_costs_a_compilation(tmp_path):
    cache = {"LAMINA_CACHE_DIR": str(tmp_path)}
    for process in [start(SMALL, **cache) for _ in range(3)]:
        assert finish(process).isdigit()
    files = sorted(tmp_path.iterdir())
    assert {file.suffix for file in files} == {".kernel"}
    assert run(SMALL, **cache) == "0"

    whole = files[0].read_bytes()
    files[0].write_bytes(whole[:-50] + bytes([whole[-50] ^ 1]) + whole[-49:])
    files[1].write_bytes(files[1].read_bytes()[:100])
    files[2].write_bytes(b"")
    assert run(SMALL, **cache) == "3"
    assert files[0].read_bytes() == whole


def test_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    assert int(run(SMALL, LAMINA_CACHE_DIR=str(tmp_path / "file" / "cache"))) > 0


@needs_fork
def test_ctrl_c_always_stops_a_loop_of_ops_and_harms_nothing():
    script = """
    weight = lamina.ones(70_000, requires_grad=True)
    def step(n):
        compute(n)
        (weight[:n] * 2).sum().backward()
    step(70_000), step(69_999)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for attempt in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + attempt * 2e-5)
            for n in range(2000):
                step(70_000 if attempt % 2 else 69_000 - n - 10 * attempt)
            print("lost")
        except KeyboardInterrupt:
            pass
    weight.grad = None
    step(70_000)
    assert weight.grad.sum().item() == 140_000
    """
    assert run(script) == ""


def test_ctrl_c_waits_for_a_compilation_to_end():
    script = """
    from lamina.kernel import jit
    @jit.kernel
    def interrupted(k):
        signal.raise_signal(signal.SIGINT)
        print("built", end=" ")
    try:
        interrupted().address
    except KeyboardInterrupt:
        print("stopped", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run(script) == "built stopped True"


@needs_fork
def test_fork_while_another_thread_imports_compiles_plans_and_computes():
    script = """
    def work():
        for n in range(10**9):
            compute(70_000 + n)
    sys.setswitchinterval(1e-5)
    threading.Thread(target=work, daemon=True).start()
    for attempt in range(25):
        time.sleep(0.002)
        if not (child := os.fork()):
            signal.alarm(30)
            compute(60_000)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0, attempt
    """
    assert run(script) == ""


@needs_linux
def test_the_count_of_threads_applies_to_known_ops_and_after_a_fork():
    script = """
    x, threads = lamina.ones(200_000, requires_grad=True), lambda: len(os.listdir("/proc/self/task"))
    x.exp()
    assert threads() == lamina.get_num_threads() == 1
    lamina.set_num_threads(4)
    x.exp()
    assert threads() == lamina.get_num_threads() == 4
    if not (child := os.fork()):
        x.exp()
        os._exit(threads())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run(script, OMP_NUM_THREADS="1") == "4"


@needs_linux
@pytest.mark.parametrize(("setting", "expected"), [("", "1"), ("5,2", "5"), ("many", "not a positive integer")])
def test_the_default_count_of_threads(setting, expected):
    script = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(lamina.get_num_threads())"
    assert expected in run(script, OMP_NUM_THREADS=setting)


def test_python_threads_compute_at_once():
    script = """
    from concurrent.futures import ThreadPoolExecutor
    def work(number):
        x = lamina.full((70_000 + number,), float(number), requires_grad=True)
        for _ in range(100):
            with lamina.set_grad_enabled(number % 2 == 1):
                total = (x + 1).sum()
            assert total.item() == (number + 1) * len(x) and total.requires_grad == number % 2
            if total.requires_grad:
                total.backward()
        assert x.grad is None or x.grad.sum().item() == 100 * len(x)
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    """
    assert run(script) == ""


def test_exit_while_daemon_threads_run_kernels():
    script = """
    def work():
        while True:
            compute(3_000_000)
    compute(3_000_000)
    for _ in range(2):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.05)
    """
    assert [finish(process) for process in [start(script) for _ in range(2)]] == ["", ""]


def test_an_idle_process_burns_no_time_and_wakes_again():
    script = """
    compute()
    for _ in range(20):  # a busy machine may put off the workers' last spins
        before = time.process_time()
        time.sleep(0.2)
        if (burnt := time.process_time() - before) < 0.002:
            break
    compute()
    print(burnt)
    """
    assert float(run(script)) < 0.002


@needs_linux
def test_memory_stays_flat_in_training_without_the_garbage_collector():
    script = """
    import gc
    from lamina import nn
    gc.disable()
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
    optimizer = lamina.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    def train(steps):
        for _ in range(steps):
            x = lamina.randn(8, 16)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), x).backward()
            optimizer.step()
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), sys.getallocatedblocks()
    before, after = train(2500), train(2000)  # CPython first fills its free lists, of up to 2,000 tuples each
    print(after[0] - before[0], after[1] - before[1])
    """
    resident_bytes, objects = map(int, run(script).split())
    assert resident_bytes < 1 << 20
    assert objects < 1000
