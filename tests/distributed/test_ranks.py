import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lamina
from lamina import distributed as dist

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))


def launch(count, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parent), os.getenv("PYTHONPATH")]))
    command = [MPIEXEC, "-n", str(count), sys.executable, "-m", "lamina", "run", HERE / "ranks.py", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_three_ranks(tmp_path):
    done = launch(3, "everything", tmp_path)
    assert done.stdout.count("rank done") == 3 and done.returncode == 0, done.stderr


@pytest.mark.parametrize(("how", "said"), [("raise", "ZeroDivisionError"), ("exit", "rank 1 has exited"), ("kill", "")])
def test_a_rank_that_dies_ends_the_job(how, said):
    done = launch(2, "die", how)
    assert done.returncode != 0 and said in done.stderr


def test_mistakes_before_there_is_a_group():
    assert dist.is_available() and not dist.is_initialized()
    with pytest.raises(ValueError, match="call init_process_group first"):
        dist.all_reduce(lamina.ones(1))
    with pytest.raises(NotImplementedError, match="Lamina lacks the back end 'nccl'"):
        dist.init_process_group("nccl")
