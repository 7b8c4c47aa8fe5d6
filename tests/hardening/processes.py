"""A fault here would end a process, so each test has one of its own."""

import os
import subprocess
import sys

from hardening.effort import EFFORT


def run_module(name, *arguments, **environment):
    """What a module among the tests prints."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"} | environment
    command = [sys.executable, "-m", name, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600 * EFFORT)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout.strip()
