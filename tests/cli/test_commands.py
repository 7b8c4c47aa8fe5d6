import os
import re
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import lamina
from lamina.cli.app import app

# A job in the background inherits Ctrl-C ignored.
INTERRUPTIBLE = (
    "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "runpy.run_module('lamina', run_name='__main__')"
)


@pytest.fixture(autouse=True)
def _in_a_pipe(monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def rhyme(tmp_path):
    path = tmp_path / "rhyme.txt"
    path.write_bytes(("[red]é fish, 魚 fish\r\n" * 20).encode("utf-16"))
    return path


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def start(*arguments, **environment):
    command = [sys.executable, "-c", INTERRUPTIBLE, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def test_version():
    assert invoke("--version").output == f"lamina {lamina.__version__}\n"


def test_info():
    facts = dict(line.split(maxsplit=1) for line in invoke("info").output.splitlines())
    assert facts["Lamina"] == lamina.__version__
    assert facts["Threads"].split()[0] == str(lamina.get_num_threads())
    assert facts["Cache"].startswith(os.environ["LAMINA_CACHE_DIR"])
    assert re.match("avx2|avx512|neon", facts["Target"])


@pytest.mark.parametrize("command", ["info", "demo"])
def test_a_bad_target_takes_one_line(command):
    process = start(command, LAMINA_CPU="z80")
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (1, "")
    assert re.fullmatch(r"lamina: LAMINA_CPU=z80 is not available on this processor; choose from .*\n", errors)


def test_the_demo_learns_a_file_and_repeats_under_one_seed_in_any_output_encoding(rhyme):
    arguments = "demo", str(rhyme), "--steps", "12", "--length", "80"
    output = invoke(*arguments).output
    losses, sample = losses_in(output), output.split("Sample:\n")[1][:-1]
    assert "400 characters, 14 of them distinct" in output
    assert losses[-1] < losses[0] - 0.3
    assert len(sample) == 80
    assert {"é", "魚"} & set(sample)
    assert set(sample) <= set("[red]é fish, 魚\n")

    again, errors = start(*arguments, PYTHONIOENCODING="ascii").communicate(timeout=120)
    assert (losses_in(again), errors) == (losses, "")
    assert again.endswith(sample.encode("ascii", "replace").decode() + "\n")
    assert losses_in(invoke(*arguments, "--seed", 1).output)[0] != losses[0]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("missing.txt", "missing.txt: No such file"), (".", "is a directory"), ("short.txt", "needs 65 .* it has 5")],
)
def test_a_bad_file_takes_one_line(tmp_path, name, cause):
    (tmp_path / "short.txt").write_text("tiny\n")
    result = invoke("demo", tmp_path / name)
    assert result.exit_code == 1
    assert re.fullmatch(f"lamina: .*{cause}.*\n", result.output)


@pytest.mark.parametrize("option", [("--steps", 0), ("--length", 0), ("--seed", -1), ("--seed", 2**64)])
def test_options_out_of_range_are_refused(option):
    assert invoke("demo", *option).exit_code == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_the_demo_without_a_traceback(rhyme):
    with start("demo", rhyme, "--steps", "500") as process:
        next(line for line in process.stdout if line.startswith("epoch"))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "lamina: interrupted\n"
    assert process.returncode == 130


@pytest.mark.parametrize(("steps", "epochs"), [(1, 1), (11, 1), (12, 6)])
def test_a_pipe_gets_a_plain_line_an_epoch_and_no_file_is_written(rhyme, monkeypatch, steps, epochs):
    monkeypatch.chdir(rhyme.parent)
    lines = invoke("demo", rhyme, "--steps", steps, "--length", 1).output.split("\n\n")[1].splitlines()
    ends = [re.fullmatch(r"epoch (\d+/\d+)  loss \S+  \S+ s", line) for line in lines if "  step " not in line]
    assert [end[1] for end in ends] == [f"{epoch}/{epochs}" for epoch in range(1, epochs + 1)]
    assert list(rhyme.parent.iterdir()) == [rhyme]


def test_a_terminal_gets_a_bar(rhyme, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    output = invoke("demo", rhyme, "--steps", 12, "--length", 1).output
    assert "━" in output and "step 12/12" in output
