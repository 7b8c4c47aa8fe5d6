"""Adapters beside PEFT: each side loads what the other wrote, and agrees on the logits."""

import warnings

import peft
import pytest
import torch
import transformers
from models.checkpoints import assert_close, logits_of, some_ids, tiny_config, write_folder, write_gguf

import lamina
from lamina.models import ModelError, add_adapters, load, save_adapters

IDS = [some_ids()]


def theirs(folder, kind=transformers.AutoModelForCausalLM):
    return kind.from_pretrained(folder, attn_implementation="eager")


def their_logits(model):
    with torch.no_grad():
        return model.eval()(torch.tensor(IDS)).logits.numpy()


def write_adapter(model, folder, targets=None):
    for parameter in add_adapters(model, 3, alpha=5, targets=targets).parameters():
        if parameter.requires_grad:
            lamina.nn.init.normal_(parameter, std=0.2)
    save_adapters(model, folder)
    return logits_of(model, lamina.tensor(IDS, device="reference"))


@pytest.mark.parametrize(
    ("family", "targets"), [("llama", None), ("phi3", None), ("gpt2", None), ("qwen3_moe", None), ("gemma2", "1.mlp.*")]
)
def test_peft_loads_an_adapter_that_was_made_on_a_gguf_file(tmp_path, family, targets):
    path = write_gguf(tmp_path / "base.gguf", write_folder(tmp_path / "base", family))
    expected = write_adapter(model := load(path, device="reference"), tmp_path / "adapter", targets)
    assert_close(
        their_logits(peft.PeftModel.from_pretrained(theirs(tmp_path / "base"), tmp_path / "adapter")), expected
    )
    model.save(tmp_path / "merged")
    assert_close(their_logits(theirs(tmp_path / "merged")), expected)


def test_an_encoder_has_the_names_of_transformers(tmp_path):
    config = transformers.BertConfig(
        vocab_size=96, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path / "base")
    expected = write_adapter(load(tmp_path / "base", device="reference"), tmp_path / "adapter")
    base = theirs(tmp_path / "base", transformers.BertForSequenceClassification)
    assert_close(their_logits(peft.PeftModel.from_pretrained(base, tmp_path / "adapter")), expected)


def written_by_peft(tmp_path, family, **options):
    write_folder(tmp_path / "base", family)
    torch.manual_seed(0)
    options = {"r": 4, "lora_alpha": 6, "init_lora_weights": False, "target_modules": "all-linear"} | options
    with warnings.catch_warnings(action="ignore"):  # PEFT remarks on transposed matrices and on saved embeddings
        model = peft.get_peft_model(theirs(tmp_path / "base"), peft.LoraConfig(task_type="CAUSAL_LM", **options))
        model.save_pretrained(tmp_path / "adapter")
    return model


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\.up_proj": 20}}),
        ("llama", {"target_modules": ["q_proj", "lm_head"], "lora_dropout": 0.5}),
        ("phi3", {"target_modules": ["qkv_proj", "gate_up_proj"], "layers_to_transform": [1]}),
        ("gpt2", {}),
    ],
)
def test_lamina_loads_what_peft_wrote_and_writes_it_back(tmp_path, family, options):
    expected = their_logits(written_by_peft(tmp_path, family, **options))
    model = load(tmp_path / "base", device="reference", adapter=tmp_path / "adapter")
    assert_close(logits_of(model, IDS), expected)
    save_adapters(model, tmp_path / "again")
    assert_close(their_logits(peft.PeftModel.from_pretrained(theirs(tmp_path / "base"), tmp_path / "again")), expected)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
    ],
)
def test_other_kinds_are_refused(tmp_path, options, name):
    written_by_peft(tmp_path, "llama", **options)
    with pytest.raises(ModelError, match=name):
        load(tmp_path / "base", device="reference", adapter=tmp_path / "adapter")


def test_an_adapter_of_the_whole_of_gemma_3(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(
        text_config=tiny_config("gemma3_text"), vision_config=vision, mm_tokens_per_image=1
    )
    torch.manual_seed(0)
    (base := transformers.Gemma3ForConditionalGeneration(config)).save_pretrained(tmp_path / "base")
    model = peft.get_peft_model(base, peft.LoraConfig(init_lora_weights=False, target_modules=["q_proj", "v_proj"]))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    ours = load(tmp_path / "base", device="reference", adapter=tmp_path / "adapter")
    assert_close(logits_of(ours, IDS), their_logits(model))
