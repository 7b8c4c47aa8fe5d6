import os
import subprocess
import sys

import pytest

from lamina.distributed.launch import job_size, job_variables

BATCH = {"SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
STEP = BATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}
TORCHRUN = {"WORLD_SIZE": "2", "RANK": "1", "LOCAL_RANK": "1"}


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({}, 1),
        ({"WORLD_SIZE": ""}, 1),
        (TORCHRUN, 2),
        (TORCHRUN | {"PMI_SIZE": "1"}, 2),
        ({"OMPI_COMM_WORLD_SIZE": "5"}, 5),
        ({"FLUX_JOB_SIZE": "5"}, 5),
        ({"SLURM_NTASKS": "4"}, 1),
        (BATCH, 1),
        (BATCH | {"SLURM_PROCID": "1"}, 4),
        (BATCH | {"SLURM_STEPID": "2"}, 4),
        (BATCH | {"SLURM_STEP_ID": "4294967290"}, 1),
        (STEP, 3),
        (STEP | {"SLURM_STEP_NUM_TASKS": "1"}, 1),
        (STEP | {"SLURM_PTY_PORT": "4000"}, 1),
        (STEP | {"WORLD_SIZE": "1"}, 1),
        (STEP | {"PMI_SIZE": "8"}, 8),
    ],
)
def test_the_size_of_a_job(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", variables)
    assert job_size() == size


def test_a_program_gets_pytorchs_names(monkeypatch):
    monkeypatch.setattr(os, "environ", STEP | {"SLURM_PROCID": "2", "SLURM_LOCALID": "1"})
    assert job_variables() == {"WORLD_SIZE": "3", "RANK": "2", "LOCAL_RANK": "1"}
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "many"})
    with pytest.raises(ValueError, match="WORLD_SIZE must be a whole number, not 'many'"):
        job_size()


PROGRAM = f"""
import os, pytest, lamina
from typer.testing import CliRunner
from lamina import distributed
from lamina.cli.app import app

model = lamina.nn.Linear(1, 1)
for variables in {TORCHRUN}, {STEP}:
    os.environ.update(variables)
    with pytest.raises(distributed.DistError, match="WORLD_SIZE.*but MPI sees 1"):
        distributed.init_process_group("gloo")
    with pytest.raises(distributed.DistError, match="WORLD_SIZE"):
        lamina.train.Learner(model, lamina.optim.SGD(model.parameters()))
    for command in ["finetune", "model", "data.jsonl"], ["demo"]:
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 1 and "WORLD_SIZE" in result.stderr
    for name in variables:
        del os.environ[name]
os.environ.update({BATCH})
distributed.init_process_group("gloo")
print(distributed.get_world_size())
"""


def test_processes_that_cannot_join_each_other_do_not_train_alone():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "1\n", done.stderr
