"""`lamina run` tells a model from a program."""

import socket
import subprocess
import sys
import zipfile

import pytest

from lamina.cli import run

FILES = "small.gguf model/config.json quantized/a.gguf app/config.json app/__main__.py train scripts/a.py job:1"


@pytest.fixture(autouse=True)
def started(tmp_path, monkeypatch):
    """The arguments that Python was given, in a folder with some models and programs."""
    for name in FILES.split()[: -1 if sys.platform == "win32" else None]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("print('ran')\n")
    with zipfile.ZipFile(tmp_path / "bundle", "w") as archive:
        archive.writestr("__main__.py", "print('ran')\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "run_python", (calls := []).append)
    return calls


@pytest.mark.parametrize(
    "name",
    [
        *("HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen2.5-0.5B", "org/model-GGUF:Q4_K_M", "hf.co/org/model"),
        *("llama3", "llama3.2", "qwen3:0.6b", "small.gguf", "./missing.GGUF", "model", "./model/", "quantized"),
    ],
)
def test_a_model_is_sent_to_chat_in_one_line(name, started, capsys, monkeypatch):
    monkeypatch.delattr(socket, "socket")
    with pytest.raises(SystemExit, match="2"):
        run.hand_over(["run", name, "Hello"])
    output, errors = capsys.readouterr()
    assert (started, output, errors.count("\n")) == ([], "", 1)
    assert "`run` runs Python programs" in errors and f"`lamina chat {name}`" in errors


@pytest.mark.parametrize(
    "arguments",
    [
        *("missing.py", "missing/train.py", "missing.zip", "./missing", "scripts/missing", "scripts"),
        *(
            "train",
            "train llama3",
            "app",
            "bundle",
            "bundle/inner",
            "-",
            "-m llama3",
            "-c pass",
            "-u train",
            "-Xa.gguf",
        ),
        pytest.param("job:1", marks=pytest.mark.skipif(sys.platform == "win32", reason="not a name on Windows")),
    ],
)
def test_everything_else_goes_to_python(arguments, started):
    run.hand_over(["run", *arguments.split()])
    assert started == [arguments.split()]


@pytest.mark.parametrize(
    ("name", "status", "said"), [("llama3", 2, "lamina chat llama3"), ("train.py", 2, "can't open"), ("app", 0, "ran")]
)
def test_from_a_shell(name, status, said):
    done = subprocess.run([sys.executable, "-m", "lamina", "run", name], capture_output=True, text=True, timeout=60)
    assert done.returncode == status and said in done.stdout + done.stderr
