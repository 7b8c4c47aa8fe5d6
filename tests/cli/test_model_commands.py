import io
import json
import os
import re
import subprocess
import sys
from functools import partial

import pytest
from byte_models import reciting, write_tokenizer
from typer.testing import CliRunner

import lamina.models
from lamina.cli import chat as chat_command
from lamina.cli.app import app
from lamina.cli.inputs import read_all
from lamina.cli.reporting import progress_bar
from lamina.models.generation.conversation import Conversation
from lamina.models.loading.load import load
from lamina.models.perplexity import perplexity


@pytest.fixture(autouse=True)
def _on_reference_and_in_a_pipe(monkeypatch):
    monkeypatch.setitem(vars(lamina.models), "load", partial(load, device="reference"))
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    reciting(write_tokenizer(path), "Oké!", context=64).save(path)
    return path


@pytest.fixture
def said(monkeypatch):
    """The messages that conversations were given."""
    messages, reply = [], Conversation.reply
    monkeypatch.setattr(Conversation, "reply", lambda self, text: messages.append(text) or reply(self, text))
    return messages


def invoke(*arguments, input=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)


def test_generate_keeps_its_speed_off_standard_output(folder):
    result = invoke("generate", folder, "--prompt", "x=")
    assert (result.exit_code, result.stdout) == (0, "Oké!\n")
    assert re.fullmatch(r"prompt: 2 tokens in \S+ s; output: 5 tokens, \S+ tokens/s\n", result.stderr)


def test_generate_takes_its_options(folder):
    assert invoke("generate", folder, input=b"\xef\xbb\xbfx=\r\n").stdout == "Oké!\n"
    assert invoke("generate", folder, "-p", "x", "--chat", "--stop", "zz", "--stop", "é!").stdout == "Ok\n"
    result = invoke("generate", folder, "-p", "=", "-n", 9, "-n", 1)
    assert result.stdout == "O\n"
    assert result.stderr.endswith("stopped at --max-new-tokens\n")
    assert "the context is full" in invoke("generate", folder, "-p", "=", "--context", 3).stderr
    draws = [invoke("generate", folder, "-p", "x", "-n", 6, "--seed", seed).stdout for seed in (1, 1, 2)]
    assert draws[0] == draws[1] != draws[2]


def test_chat_from_a_pipe(folder, said):
    result = invoke("chat", folder, input='a\r\n\r\nb\\\r\n c\n/clear\n"""\n d\n\ne"""\n"""f"""\n/exit\nnever\n')
    assert said == ["a", "b\n c", " d\n\ne", "f"]
    assert (result.exit_code, result.stdout) == (0, "Oké!\n" * 4)


def test_chat_says_when_it_drops_turns(folder):
    result = invoke("chat", folder, "--system", "Be", input="1\n2\n3\n4\n5")
    assert result.stdout == "Oké!\n" * 5
    assert result.stderr == "The context is full: dropped the oldest 3 turns.\n"


def test_a_typed_chat_outlives_ctrl_c_and_a_message_that_is_too_long(folder, monkeypatch, capsys):
    lines = iter(["1", KeyboardInterrupt, "x" * 70, "2", EOFError])
    presses = iter([False, True])

    def typed(prompt=""):
        if not isinstance(line := next(lines), str):
            raise line
        return line

    def interruptible_print(*pieces, **options):
        print(*pieces, **options)
        if "file" not in options and next(presses, False):
            raise KeyboardInterrupt

    monkeypatch.setitem(sys.modules, "readline", None)
    monkeypatch.setattr(chat_command, "input", typed, raising=False)
    monkeypatch.setattr(chat_command, "print", interruptible_print, raising=False)
    conversation = Conversation(lamina.models.load(folder))
    chat_command._chat_in_terminal(conversation)
    assert conversation.turns == [("1", "Ok"), ("2", "Oké!")]
    assert "context holds 64" in capsys.readouterr().err


def test_quantize_inspect_and_generate_from_the_file(folder, tmp_path):
    path = tmp_path / "model.gguf"
    result = invoke("quantize", folder, path, "--type", "q8_0")
    assert (result.exit_code, result.stdout) == (0, "")
    assert re.search(r"quantizing 100%\nWrote .*model.gguf \(Q8_0, ", result.stderr)
    assert "add --force" in invoke("quantize", folder, path).stderr
    assert invoke("quantize", folder, path, "--force").exit_code == 0

    lines = [" ".join(line.split()) for line in invoke("inspect", path, "--tensors", "--metadata").stdout.splitlines()]
    assert {"architecture llama", "file type Q8_0", "token_embd.weight Q8_0 (258, 32)"} < set(lines)
    assert any(line.endswith(", ...] (258 items)") for line in lines)
    assert invoke("generate", path, "-p", "=").stdout == "Oké!\n"


def test_commands_load_in_int8(folder):
    assert invoke("generate", folder, "-p", "=", "--quantization", "int8").stdout == "Oké!\n"
    assert invoke("chat", folder, "--quantization", "INT8", input="a").stdout == "Oké!\n"
    expected = perplexity(lamina.models.load(folder, quantization="int8"), "Oké=" * 3, context=12)
    result = invoke("perplexity", folder, "--context", 12, "--quantization", "int8", input="Oké=" * 3)
    assert f"{expected.value:.4f}" in result.stdout


def test_perplexity(folder):
    text = "=Oké!" * 5
    expected = perplexity(lamina.models.load(folder), text, context=12)
    result = invoke("perplexity", folder, "--context", 12, input=text)
    assert result.stdout == f"perplexity {expected.value:.4f} +/- {expected.error:.4f} over 10 tokens\n"
    assert result.stderr == "predicting 50%\npredicting 100%\n"


class Counting:
    """A stand-in for an encoder, which has its own tests."""

    def embed(self, texts):
        return lamina.tensor([[len(text), 0.1] for text in texts], device="reference")

    def classify(self, texts, top_k):
        return [[(text.upper(), 0.75), ("other", 0.25)][:top_k] for text in texts]


def test_embed_and_classify(monkeypatch):
    monkeypatch.setitem(vars(lamina.models), "load", lambda *arguments, **options: Counting())
    result = invoke("embed", "model", input="".join(f"{'é' * length}\r\n" for length in range(200)))
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert rows == [{"text": "é" * length, "embedding": [length, 0.1]} for length in range(1, 200)]
    assert result.stderr.endswith("embedding 100%\n")
    assert invoke("classify", "model", "a").stdout == "a\n  75.00%  A\n  25.00%  other\n"
    result = invoke("classify", "model", "a", "--json", "--top-k", 1)
    assert json.loads(result.stdout) == {"input": "a", "labels": [{"label": "A", "probability": 0.75}]}


@pytest.mark.parametrize(("command", "key"), [(["embed"], "text"), (["classify", "--json"], "input")])
def test_every_file_is_read(command, key, monkeypatch, tmp_path):
    monkeypatch.setitem(vars(lamina.models), "load", lambda *arguments, **options: Counting())
    for name in "ab":
        (tmp_path / name).write_text(name)
    result = invoke(*command, "model", "c", "-f", tmp_path / "a", "--file", tmp_path / "b")
    assert [json.loads(line)[key] for line in result.stdout.splitlines()] == ["c", "a", "b"]


@pytest.mark.parametrize(
    "arguments",
    [
        "generate m -f a --file=b",
        "generate m -p a -p b",
        "chat m -s a -s b",
        "perplexity m --adapter a --adapter b",
        "finetune m d --validation a --validation b",
        "finetune m d --targets a --targets b",
    ],
)
def test_a_text_or_a_file_is_not_dropped_for_a_later_one(arguments):
    result = invoke(*arguments.split())
    assert result.exit_code == 2
    assert "takes one value, and was given 2" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "input", "cause"),
    [
        ("generate ./missing.gguf -p x", None, "missing.gguf"),
        ("generate MODEL -f missing.txt", None, "missing.txt: No such file"),
        ("generate MODEL -f x -p x", None, "not both"),
        ("generate MODEL", "x" * 65, "prompt has 65 tokens"),
        ("generate MODEL", b"caf\xe9 au lait", "standard input is not utf-8 text.*--encoding"),
        ("generate MODEL", b"GGUF\3\0\0\0", "binary data"),
        ("generate MODEL --encoding klingon", "x", "'klingon' is not a text encoding"),
        ("generate MODEL -p x --repetition-penalty 0", None, "repetition_penalty must be above 0"),
        ("chat MODEL", "x" * 65, "context holds 64"),
        ("embed MODEL x", None, "cannot embed text; try `lamina generate`"),
        ("classify MODEL", "\n", "standard input is empty"),
        ("quantize MODEL out.gguf --type Q9", None, "Q9"),
        ("quantize MODEL out.gguf --type int8", None, "int8"),
        ("generate MODEL -p x --quantization int4", None, "stored, int8"),
        ("quantize MODEL .", None, "is a folder"),
        ("perplexity MODEL --context 16", "short", "5 tokens"),
        ("inspect ./missing", None, "missing"),
    ],
)
def test_a_mistake_takes_one_line(folder, tmp_path, monkeypatch, arguments, input, cause):
    monkeypatch.chdir(tmp_path)
    result = invoke(*[folder if word == "MODEL" else word for word in arguments.split()], input=input)
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"lamina: .*{cause}.*\n", result.stderr)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, line_break):
    (path := tmp_path / "text").write_bytes(f"café {line_break}魚{line_break}".encode(encoding))
    assert read_all(path, None) == "café \n魚\n"


def test_a_terminal_gets_a_bar_on_standard_error(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("working") as progress:
        progress(1, 4)
    output, errors = capsys.readouterr()
    assert (output, "working" in errors, "25%" in errors) == ("", True, True)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe as another error")
def test_a_closed_pipe_is_quiet_and_no_model_code_is_imported_before_a_command_runs(folder):
    heavy = {"tokenizers", "jinja2", "huggingface_hub", "PIL", "lamina.models.generation.language_model"}
    code = f"import sys, lamina.cli.app; assert not {heavy} & set(sys.modules); lamina.cli.main()"
    reader, writer = os.pipe()
    os.close(reader)
    with io.FileIO(writer, "w") as closed:
        command = [sys.executable, "-c", code, "inspect", folder]
        assert subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, timeout=60).stderr == b""
