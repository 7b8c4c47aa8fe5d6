"""A model's folder is replaced as a whole, and holds the settings that the model has."""

import os
from dataclasses import replace

import pytest
from interruptions import act_as_windows, left_by_kills, needs_linux
from models.checkpoints import tiny_model

import lamina
from lamina.models import Bert, ResNet, ViT, add_adapters, load, save_adapters
from lamina.models.architectures.bert_config import BertConfig
from lamina.models.architectures.resnet import ResNetConfig
from lamina.models.architectures.vit import ViTConfig
from lamina.models.encoders.image_processing import Preprocessing
from lamina.models.encoders.sentence_pooling import Pooling
from lamina.models.export import export_gguf
from lamina.models.lora.layers import adapters_in
from lamina.models.tokenizer import load_tokenizer

SMALL = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]


@pytest.fixture(params=["linux", "windows"])
def system(request, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if request.param == "windows":
        act_as_windows(monkeypatch)


def bert_in(folder):
    Bert(BertConfig(vocab_size=len(WORDS), max_position_embeddings=12, **SMALL), device="reference").save(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return load(folder, device="reference")


def summary(model):
    return model.config.layer_norm_eps, model.tokens.weight.tolist(), model.pooling.modes, model.tokenizer.chat_template


@needs_linux
def test_a_model_that_is_killed_while_saving_over_its_source_is_the_old_or_the_new(system, tmp_path):
    model = bert_in(folder := tmp_path / "model")
    old = summary(model)
    model.tokens.weight.detach().numpy()[:] += 1
    model.config, model.pooling = replace(model.config, layer_norm_eps=0.5), Pooling(("cls",))
    model.tokenizer.chat_template = "new"
    copies = left_by_kills(folder, lambda: model.save(folder))[::2]
    is_new = [[old, summary(model)].index(summary(load(left, device="reference"))) for left in [*copies, folder]]
    assert is_new == sorted(is_new) and is_new[0] < is_new[-2]
    model.save(middle := copies[len(copies) // 2])
    assert sorted(os.listdir(middle)) == sorted(os.listdir(folder))


@needs_linux
def test_adapters_are_replaced_with_their_config(system, tmp_path):
    bert_in(base := tmp_path / "base")
    old, new = (add_adapters(load(base, device="reference"), rank=rank) for rank in (1, 2))
    save_adapters(old, folder := tmp_path / "adapter")
    copies = left_by_kills(folder, lambda: save_adapters(new, folder))[::2]
    loaded = [load(base, adapter=left, device="reference") for left in copies]
    assert {layer.rank for model in loaded for layer in adapters_in(model).values()} == {1, 2}


@pytest.mark.parametrize(
    "pooling",
    [
        Pooling(("cls", "mean"), normalize=True, max_tokens=5, lower_case=True, prompt="b "),
        Pooling(("mean", "max"), max_tokens=12),
    ],
)
def test_a_changed_pooling_is_saved(pooling, tmp_path):
    model = bert_in(tmp_path / "a")
    model.pooling = pooling
    model.save(tmp_path / "b")
    again = load(tmp_path / "b", device="reference")
    assert again.pooling == pooling and lamina.equal(again.embed("a b"), model.embed("a b"))
    load(tmp_path / "a", device="reference").save(tmp_path / "b")
    assert load(tmp_path / "b", device="reference").pooling == Pooling()


def test_a_setting_that_no_file_can_hold_is_named(tmp_path):
    model = bert_in(tmp_path)
    model.pooling = lambda hidden, mask: hidden[:, 0]
    with pytest.warns(UserWarning, match="pooling is left out"):
        model.save(tmp_path)


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(),
        Preprocessing(resize=(8, 12), filter="box", scale=1.0, mean=(1.0, 2.0, 3.0), std=(0.5,)),
        Preprocessing(resize=11, crop=(8, 8), rounds_margin=True),
    ],
)
def test_a_changed_preprocessing_is_saved(preprocessing, tmp_path):
    model = ViT(ViTConfig(image_size=8, patch_size=8, **SMALL), device="reference")
    model.preprocessing = preprocessing
    model.save(tmp_path)
    assert load(tmp_path, device="reference").preprocessing == preprocessing


def test_a_changed_preprocessing_outranks_that_of_a_timm_config(tmp_path):
    published = {"input_size": [3, 8, 8], "interpolation": "bicubic", "mean": [0.5], "std": [0.5]}
    raw = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": published}
    model = ResNet(ResNetConfig.from_json(raw), device="meta")
    model.preprocessing = changed = replace(model.preprocessing, resize=20)
    model.published_weights = dict
    model.save(tmp_path)
    again = ResNet(model.config, device="meta")
    again.source = lamina.models.loading.sources.resolve(tmp_path)
    assert again.preprocessing == changed


def test_what_an_earlier_tokenizer_left_does_not_override_a_later_one(tmp_path):
    tokenizer = bert_in(tmp_path).tokenizer
    tokenizer.templates |= {"default": "first", "tool_use": "tools"}
    tokenizer.save(tmp_path)
    (tmp_path / "special_tokens_map.json").write_text('{"pad_token": "[UNK]"}')
    tokenizer.templates.clear()
    tokenizer.save(tmp_path)
    again = load_tokenizer(tmp_path)
    assert (again.templates, again.pad_id) == ({}, 0)


@pytest.mark.filterwarnings("ignore:the model has no tokenizer")
def test_an_export_does_not_replace_the_parts_that_it_reads(tmp_path):
    whole = lamina.io.gguf.read(export_gguf(tiny_model(), tmp_path / "whole.gguf", "F32").path)
    parts = lamina.io.gguf.write(tmp_path / "m.gguf", whole.metadata, whole.tensors, max_bytes=1 << 16)
    with pytest.raises(ValueError, match="is part of the model that is being exported"):
        export_gguf(parts[0], tmp_path / "m.gguf", "F16")
    assert len(parts) > 1 and all(part.exists() for part in parts)
