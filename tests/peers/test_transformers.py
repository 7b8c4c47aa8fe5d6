"""`transformers`' pipelines give the same under `lamina run`, and its Trainer goes on from PyTorch's checkpoint."""

import json
import subprocess
import sys

import pytest
from peers import transformers_programs as programs


@pytest.mark.filterwarnings("ignore")
def test_pipelines_and_a_resumed_trainer_agree(tmp_path):
    programs.make_models(tmp_path)
    theirs = programs.pipelines(tmp_path) | programs.train(tmp_path, tmp_path / "run")
    subprocess.run([sys.executable, "-m", "lamina", "run", programs.__file__, tmp_path], check=True, timeout=600)
    ours = json.loads((tmp_path / "results.json").read_text())
    assert [len(theirs[name]) for name in ours] == [4, 3, 3, 1]
    for name, results in theirs.items():
        assert ours[name] == [[[word, pytest.approx(x, rel=1e-3)] for word, x in each] for each in results], name
