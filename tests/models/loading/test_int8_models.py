"""Each family of models, loaded with `quantization="int8"`."""

import numpy as np
import pytest
from models.architectures import test_bert as bert
from models.checkpoints import assert_close, cached_logits, logits_of, some_ids, write_folder, write_gguf
from models.encoders import test_image_encoder as images
from models.exportable import speaking_model, tiny_tokenizer
from models.test_lora import adapted
from support import array, draw

import lamina
from lamina import nn
from lamina.models import load, merge_adapters, save_adapters
from lamina.models.export import export_gguf
from lamina.quant import Int8Matrix, QuantizedConv, QuantizedEmbedding, QuantizedLinear

IDS = [some_ids()]
# A Llama with biases and a tied head, a model that stores its matrices transposed, and one with experts.
LANGUAGE_MODELS = pytest.mark.parametrize("model_type", ["qwen2", "gpt2", "qwen3_moe"])
# How far a tiny random model in int8 may be from float32, as a share of its largest result.
ROUNDING = 6e-2


def in_int8(source, **options):
    return load(source, quantization="int8", device="reference", **options)


def kinds_in(model):
    return {type(each) for each in model.modules()}


def written(folder, model_type, **options):
    """With every expert chosen, so that rounding cannot change the choice."""
    every_expert = {"num_experts_per_tok": 4} if model_type == "qwen3_moe" else {}
    return write_folder(folder, model_type, **every_expert | options)


@LANGUAGE_MODELS
def test_a_language_model_is_near_float32_and_generates(model_type, tmp_path):
    original, model = written(tmp_path, model_type), in_int8(tmp_path)
    assert {Int8Matrix, QuantizedLinear} <= kinds_in(model)
    assert_close(logits_of(model, IDS), logits_of(original, IDS), ROUNDING)
    assert_close(cached_logits(model, IDS[0], (9, 1, 2)), logits_of(original, IDS)[0], ROUNDING)
    generated = model.generate(IDS[0], max_new_tokens=3, temperature=0)
    assert generated == cached_logits(model, IDS[0] + generated, (12, 1, 1))[11:].argmax(1).tolist()


@pytest.mark.parametrize(("model_type", "options"), [("llama", {}), ("qwen3_moe", {"moe_intermediate_size": 21})])
def test_sizes_that_no_block_divides(model_type, options, tmp_path):
    sizes = {"hidden_size": 24, "intermediate_size": 37, "vocab_size": 99, "num_hidden_layers": 1}
    original = written(tmp_path, model_type, **sizes, **options)
    assert_close(logits_of(in_int8(tmp_path), IDS), logits_of(original, IDS), ROUNDING)


def test_a_tied_head_is_stored_once(tmp_path):
    written(tmp_path, "qwen2")
    model = in_int8(tmp_path)
    (table,) = [each for each in model.modules() if type(each) is QuantizedEmbedding]
    assert sum(getattr(each, "matrix", None) is table.matrix for each in model.modules()) == 2


def test_a_gguf_file_is_quantized_again(tmp_path):
    original = written(tmp_path, "llama")
    model = in_int8(write_gguf(tmp_path / "model.gguf", original, "Q8_0"))
    assert Int8Matrix in kinds_in(model)
    assert_close(logits_of(model, IDS), logits_of(original, IDS), ROUNDING)


@LANGUAGE_MODELS
def test_a_language_model_is_saved_as_floats(model_type, tmp_path):
    original = written(tmp_path / "a", model_type)
    in_int8(tmp_path / "a").save(tmp_path / "b")
    again = load(tmp_path / "b", device="reference")
    assert again.state_dict().keys() == original.state_dict().keys()
    assert_close(logits_of(again, IDS), logits_of(original, IDS), ROUNDING)


@LANGUAGE_MODELS
def test_a_language_model_is_exported(model_type, tmp_path):
    original = written(tmp_path / "a", model_type, vocab_size=speaking_model().vocab_size)
    model = in_int8(tmp_path / "a")
    model.tokenizer = tiny_tokenizer()
    export_gguf(model, tmp_path / "model.gguf", "Q8_0")
    again = load(tmp_path / "model.gguf", device="reference")
    assert_close(logits_of(again, IDS), logits_of(original, IDS), ROUNDING)


@LANGUAGE_MODELS
def test_adapters_train_load_and_merge(model_type, tmp_path):
    written(tmp_path / "base", model_type)
    model = adapted(in_int8(tmp_path / "base"))
    expected = logits_of(model, IDS)
    model(IDS).square().mean().backward()
    trained = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    assert trained
    assert all("lora_" in name and gradient.abs().max() > 0 for name, gradient in trained.items())
    save_adapters(model, tmp_path / "adapter")
    np.testing.assert_array_equal(logits_of(in_int8(tmp_path / "base", adapter=tmp_path / "adapter"), IDS), expected)
    model.save(tmp_path / "merged")
    assert_close(logits_of(load(tmp_path / "merged", device="reference"), IDS), expected, ROUNDING)
    assert_close(logits_of(merge_adapters(model), IDS), expected, ROUNDING)


def check_encoder(folder, x):
    original, model = load(folder, device="reference"), in_int8(folder)
    assert not {nn.Linear, nn.Conv2d} & kinds_in(model)
    assert_close(array(model(x)), array(original(x)), ROUNDING)
    model.save(folder / "again")
    again = load(folder / "again", device="reference")
    assert again.config == original.config
    assert_close(array(again(x)), array(original(x)), ROUNDING)
    return original, model


@pytest.mark.parametrize("head", [None, "sequence", "masked"])
def test_bert(head, tmp_path):
    bert.saved(tmp_path, **bert.CLASSIFIER if head == "sequence" else {"head": head})
    original, model = check_encoder(tmp_path, ids := bert.ids_of([[2, 5, 6, 3]]))
    if head is None:
        assert_close(array(model.embed(bert.TEXTS)), array(original.embed(bert.TEXTS)), ROUNDING)
    if head == "sequence":
        assert dict(model.classify("a b")) == pytest.approx(dict(original.classify("a b")), abs=1e-2)
    adapted(model)(ids).square().sum().backward()
    assert any(each.grad is not None for each in model.parameters())


@pytest.mark.parametrize("name", images.MODELS)
def test_image_models(name, tmp_path):
    images.opened(tmp_path, name)
    original, model = check_encoder(tmp_path, draw(2, 3, 16, 16, dtype=lamina.float32))
    assert QuantizedConv in kinds_in(model)
    if model.config.labels:
        image = images.noise(20, 30)
        assert dict(model.classify(image)) == pytest.approx(dict(original.classify(image)), abs=1e-2)


def test_int8_and_a_dtype_exclude_each_other(tmp_path):
    with pytest.raises(ValueError, match="give one of them"):
        in_int8(tmp_path, dtype=lamina.float16)
    with pytest.raises(ValueError, match="'int4' is not one of stored, int8"):
        load(tmp_path, quantization="int4")
