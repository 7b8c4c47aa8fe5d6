import itertools
import json
import re
import shutil
import signal
from functools import partial

import pytest
from byte_models import random_llama, write_tokenizer
from typer.testing import CliRunner

import lamina.models
from lamina.cli.app import app
from lamina.models.loading.load import load
from lamina.train.finetuning import finetune
from lamina.train.finetuning.answer_loss import answer_loss


@pytest.fixture(autouse=True)
def _on_reference_and_in_a_folder_with_a_model(monkeypatch, tmp_path):
    monkeypatch.setitem(vars(lamina.models), "load", partial(load, device="reference"))
    monkeypatch.chdir(tmp_path)
    random_llama(write_tokenizer(tmp_path), width=32).save("model")
    records = [{"prompt": prompt, "completion": "Zo"} for prompt in ("a", "bc", "d", "ef", "g", "hi", "j" * 20)]
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, records)))


def invoke(command, input=None):
    return CliRunner().invoke(app, command.split(), input=input, catch_exceptions=False)


def test_what_is_taught_is_said_with_the_adapter_and_after_merging():
    result = invoke("finetune model facts.jsonl --epochs 12 --lr 0.03 --max-length 16 --rank 4")
    assert result.exit_code == 0, result.output
    assert "Data: 5 records of" in result.stderr
    assert "1 held out; 1 truncated to 16 tokens (the first is facts.jsonl, line 7), of which 1 kept" in result.stderr
    after, before = map(float, re.search(r"held-out loss (\S+), from (\S+) before", result.stdout).groups())
    assert after < before / 4
    assert result.stderr.endswith("Try it with: lamina chat model --adapter facts-adapter\n")

    assert invoke("generate model --chat -p a -n 4").stdout != "Zo\n"
    assert invoke("generate model --chat -p a -n 4 --adapter facts-adapter").stdout == "Zo\n"
    assert invoke("chat model -n 4 --adapter facts-adapter", "a").stdout == "Zo\n"
    for merged in ("merged", "merged.gguf"):
        assert invoke(f"merge model facts-adapter {merged}").exit_code == 0
        assert invoke(f"generate {merged} --chat -p a -n 4").stdout == "Zo\n"
    assert "add --force" in invoke("merge model facts-adapter merged").stderr
    assert "is the base model" in invoke("merge model facts-adapter model --force").stderr


def test_adapters_are_trained_on_int8():
    result = invoke("finetune model facts.jsonl --quantization int8 --epochs 1 --lr 0.03")
    after, before = map(float, re.search(r"held-out loss (\S+), from (\S+) before", result.stdout).groups())
    assert after < before
    assert result.stderr.endswith("--quantization int8\n")


def test_a_table_is_learned_without_its_empty_answers(tmp_path):
    (tmp_path / "rows.csv").write_text("instruction;response\na;Zo\nb;\nc; \n")
    result = invoke("finetune model rows.csv --epochs 1")
    assert "Data: 1 record of" in result.stderr and result.exit_code == 0
    assert "2 empty answers left out (the first is rows.csv, line 3)" in result.stderr


def test_a_run_resumes_from_checkpoints_that_hold_only_the_adapters(monkeypatch, tmp_path):
    command = "finetune model facts.jsonl --quantization Q8_0 --epochs 2 --batch-tokens 30 --dropout 0.1 -o"
    assert invoke(f"{command} whole").exit_code == 0
    weights = lamina.load(max(tmp_path.glob("whole/checkpoints/checkpoint-*")))["model"]
    assert {name.rpartition(".")[2] for name in weights} == {"lora_A", "lora_B"}

    def interrupted(model, pack, checkpointing, calls=itertools.count()):  # noqa: B008
        if next(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return answer_loss(model, pack, checkpointing)

    monkeypatch.setattr(finetune, "answer_loss", interrupted)
    assert invoke(f"{command} broken").exit_code == 130
    assert "Resuming" in invoke(f"{command} broken").stderr
    whole, broken = [(tmp_path / name / "adapter_model.safetensors").read_bytes() for name in ("whole", "broken")]
    assert whole == broken

    assert "has already finished" in invoke(f"{command} whole").stderr
    assert "epoch 3/3" in invoke(f"{command} broken --epochs 3").stderr
    assert re.search("config.data was .* Pass --no-resume to", invoke(f"{command} whole --max-length 20").stderr)
    assert "rank cannot be changed" in invoke("finetune model facts.jsonl --adapter whole --rank 2").stderr
    shutil.rmtree("whole/checkpoints")
    assert "holds an adapter and no checkpoints; --no-resume" in invoke(f"{command} whole").stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("finetune model missing.jsonl", "missing.jsonl: No such file"),
        ("finetune model model/config.json", "config.json, line 1: a record needs"),
        ("finetune model facts.jsonl --targets q_proj,value", "the target 'value' matches no layer"),
        ("finetune model facts.jsonl --max-length 3", "nothing to learn"),
        ("finetune model facts.jsonl --lr 0", "must be positive"),
        ("finetune model facts.jsonl --held-out 0.5 --validation facts.jsonl", "not both"),
        ("generate model -p a --adapter model", "model has no adapter_config.json"),
        ("merge model adapter out --type Q4_0", "--type is for a GGUF file"),
    ],
)
def test_a_mistake_takes_one_line(command, message):
    result = invoke(command)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
