"""Published PyTorch packages, unedited, give the same outputs and gradients under `lamina run` as on PyTorch."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

HERE = Path(__file__).parent
# They lie apart, since torchvision does not import beside PyTorch's CPU build, and would take transformers with it.
PACKAGES = Path(sys.prefix, "packages")
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(PACKAGES)]))}

pytestmark = pytest.mark.skipif(not PACKAGES.exists(), reason="`make test-peers` installs the packages")


def test_their_models_are_replayed():
    command = [sys.executable, "-m", "lamina", "run", HERE / "replayed_programs.py"]
    assert subprocess.run(command, env=ENVIRONMENT, timeout=600).returncode == 0


def test_packages_agree(tmp_path):
    def results(*runner):
        command = [sys.executable, *runner, HERE / "package_programs.py", tmp_path / "results"]
        subprocess.run(command, env=ENVIRONMENT, check=True, timeout=600)
        return pickle.loads((tmp_path / "results").read_bytes())

    theirs, ours = results(), results("-m", "lamina", "run")
    assert len(theirs) >= 8
    assert {name: found for name, found in [*theirs.items(), *ours.items()] if isinstance(found, str)} == {}
    for name in theirs:
        for got, want in zip(ours[name], theirs[name], strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=5e-4 * np.abs(want).max(), err_msg=name, strict=True)
