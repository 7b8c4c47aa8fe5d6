"""Training among threads, forks, signals and exits. tests/test_processes.py does the like for single ops."""

import os
import signal
import textwrap

import pytest
from hardening.effort import EFFORT
from test_processes import finish, run, start

TRAINING = f"""
import hashlib
from lamina import nn

STEPS = {6 * EFFORT}

class Training:
    '''Its products are large enough for the pool, and its result depends only on its seed.'''

    def __init__(self, seed, is_compiled, rows=96):
        self.generator, self.rows = lamina.Generator().manual_seed(seed), rows + seed
        self.model = nn.Sequential(nn.Linear(128, 256), nn.LayerNorm(256), nn.GELU(), nn.Linear(256, 10))
        for weight in self.model.parameters():
            nn.init.normal_(weight, std=0.1, generator=self.generator)
        self.optimizer = lamina.optim.AdamW(self.model.parameters())
        self.step = lamina.compile(self.step, disable=not is_compiled)

    def step(self):
        x = lamina.randn(self.rows, 128, generator=self.generator)
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(x), x[:, :10].argmax(1)).backward()
        self.optimizer.step()

    def go(self, steps=STEPS):
        for _ in range(steps):
            self.step()
        return hashlib.sha1(repr([x.tolist() for x in self.model.parameters()]).encode()).hexdigest()

def train(seed):
    return Training(seed, is_compiled=seed % 2).go()

def in_background(*seeds):
    def work(training):
        while True:
            training.step()
    for seed in seeds:
        threading.Thread(target=work, args=[Training(seed, seed % 2)], daemon=True).start()
"""


def training(script):
    return TRAINING + textwrap.dedent(script)


def test_eight_threads_train_at_once_and_get_the_bits_that_each_gets_alone():
    script = """
    from concurrent.futures import ThreadPoolExecutor
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(8) as pool:  # first, so that they race to import, trace, plan and load
        together = list(pool.map(train, range(8)))
    assert together == [train(seed) for seed in range(8)] and len(set(together)) == 8
    """
    assert run(training(script)) == ""


def test_more_threads_than_cores_give_the_same_bits_and_then_sleep():
    script = """
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    results = set()
    for count in (1, 2, 7, 32):
        lamina.set_num_threads(count)
        results.add((train(0), train(1)))
    assert len(results) == 1 and len(os.listdir("/proc/self/task")) > 8
    for _ in range(100):  # a busy machine may put off the workers' last spins
        before = time.process_time()
        time.sleep(0.3)
        if (burnt := time.process_time() - before) < 0.002:
            break
    assert burnt < 0.002 and (train(0), train(1)) in results
    """
    assert run(training(script)) == ""


def test_a_child_forked_in_mid_run_goes_on_as_its_parent_does():
    script = """
    in_background(2, 3)
    for attempt in range(STEPS):
        (mine := Training(attempt % 2, attempt % 2)).go(1)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            signal.alarm(100)
            os.write(writer, mine.go(2).encode())
            os._exit(0)
        os.close(writer)
        assert os.read(reader, 99).decode() == mine.go(2) and os.waitpid(child, 0)[1] == 0
        os.close(reader)
    """
    assert run(training(script)) == ""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_spawned_in_mid_run_goes_on_as_its_parent_does(method, tmp_path):
    (tmp_path / "trainings.py").write_text("import threading, lamina\n" + TRAINING)
    script = f"""
    import multiprocessing
    sys.path.insert(0, {str(tmp_path)!r})
    from trainings import Training, in_background
    in_background(1)
    (mine := Training(0, False)).go(2)
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        del mine.step  # which leaves the method
        assert pool.apply(Training.go, [mine]) == mine.go()
    """
    assert run(script) == ""


@pytest.mark.parametrize("delay", [0.02, 0.4, None])
def test_exit_while_threads_compile_and_train(delay, tmp_path):
    """After a short delay with an empty cache they are inside LLVM, and without one they are inside programs."""
    script = "in_background(0, 1, 2, 3); " + (f"time.sleep({delay})" if delay else "train(0), train(1)")
    for attempt in range(EFFORT):
        cache = {"LAMINA_CACHE_DIR": str(tmp_path / str(attempt))} if delay else {}
        assert run(training(script), **cache) == ""


def test_ctrl_c_inside_a_long_compiled_step_lets_it_end_and_training_goes_on():
    script = """
    from lamina.compiler.program import Program
    hit, alone = Training(1, True, rows=20_000), Training(1, True, rows=20_000)
    hit.go(2)
    def signalled(*arguments, run=Program.attempt):
        Program.attempt = run
        # The thread gets Python's lock when the native loop lets go of it.
        (sender := threading.Timer(0.002, os.kill, [os.getpid(), signal.SIGINT])).start()
        has_run = run(*arguments)
        sender.join()
        return has_run
    Program.attempt = signalled
    try:
        hit.go(5)
    except KeyboardInterrupt:
        print(hit.go(0) == alone.go(3), hit.go(1) == alone.go(1))
    """
    assert run(training(script)) == "True True"


def test_ctrl_c_that_nothing_catches_ends_the_process():
    process = start(training("(long := Training(1, True, rows=20_000)).go(2); print(flush=True); long.go(10**9)"))
    process.stdout.readline()
    os.kill(process.pid, signal.SIGINT)
    with pytest.raises(AssertionError, match="KeyboardInterrupt"):
        finish(process)
    assert process.returncode == -signal.SIGINT
