import copy
import json

import numpy as np
import pytest
from models.checkpoints import assert_close, logits_of, some_ids, tiny_model, write_folder, write_gguf

import lamina
from lamina import models, nn, quant
from lamina.models import ModelError
from lamina.models.generation.decoding import DecodeStatePool

IDS = some_ids()
EMBEDDING = "model.embed_tokens.weight"


def load(source, **options):
    return models.load(source, device="reference", **options)


def assert_same(loaded, original):
    assert np.array_equal(logits_of(loaded, IDS), logits_of(original, IDS))


def without(name):
    return lambda tensors: {key: x for key, x in tensors.items() if key != name}


def converted(dtype):
    return lambda tensors: {name: x.to(dtype) for name, x in tensors.items()}


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "phi3", "gemma2", "gpt2"])
def test_a_saved_model_loads_as_it_was(model_type, tmp_path):
    original, loaded = write_folder(tmp_path, model_type), load(tmp_path)
    assert list(loaded.state_dict()) == list(original.state_dict())
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert not loaded.training
    assert_same(loaded, original)


def test_loading_draws_no_random_numbers(tmp_path):
    write_folder(tmp_path)
    before = lamina.get_rng_state()
    load(tmp_path)
    assert lamina.equal(lamina.get_rng_state(), before)


def test_a_model_can_be_changed_and_saved_over_its_own_files(tmp_path):
    original, model = write_folder(tmp_path), load(tmp_path)
    with lamina.no_grad():
        model.lm_head.weight.mul_(2)
    assert_same(load(tmp_path), original)
    model.save(tmp_path, max_shard_bytes=20_000)
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_close(logits_of(load(tmp_path), IDS), 2 * logits_of(original, IDS))


def test_saving_keeps_what_only_others_read(tmp_path):
    write_folder(tmp_path / "first", config=lambda config: config | {"use_cache": False})
    (tmp_path / "first" / "generation_config.json").write_text('{"temperature": 0.3}')
    load(tmp_path / "first").save(tmp_path / "second")
    assert json.loads((tmp_path / "second" / "config.json").read_text())["use_cache"] is False
    assert (tmp_path / "second" / "generation_config.json").read_text() == '{"temperature": 0.3}'


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: tensors,
        lambda tensors: tensors | {"lm_head.weight": tensors[EMBEDDING]},
        lambda tensors: without(EMBEDDING)(tensors) | {"lm_head.weight": tensors[EMBEDDING]},
        lambda tensors: {name.removeprefix("model."): x for name, x in tensors.items()},
        lambda tensors: tensors | {"model.layers.0.self_attn.rotary_emb.inv_freq": lamina.ones(4)},
    ],
    ids=["no head", "both", "head only", "no prefix", "old table"],
)
def test_tied_embeddings_stay_tied(change, tmp_path):
    original, model = write_folder(tmp_path, tie_word_embeddings=True, tensors=change), load(tmp_path)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same(model, original)


def test_a_head_of_its_own_outranks_a_config_that_ties(tmp_path):
    original = write_folder(tmp_path, config=lambda config: config | {"tie_word_embeddings": True})
    assert_same(load(tmp_path), original)


def test_a_config_with_a_byte_order_mark_and_weights_in_pytorchs_format(tmp_path):
    original, config = write_folder(tmp_path), tmp_path / "config.json"
    config.write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b"\n", b"\r\n"))
    lamina.save(lamina.io.load_tensors(tmp_path), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert_same(load(tmp_path), original)


def test_sixteen_bit_weights_become_float32_or_what_is_asked_for(tmp_path):
    write_folder(tmp_path, tie_word_embeddings=True, tensors=converted(lamina.bfloat16))
    wide, narrow, packed = load(tmp_path), load(tmp_path, dtype=lamina.bfloat16), load(tmp_path, quantization="stored")
    assert {x.dtype for x in wide.parameters()} == {lamina.float32}
    assert {x.dtype for x in narrow.parameters()} == {lamina.bfloat16}
    assert packed.lm_head.matrix is packed.model.embed_tokens.matrix
    assert packed.lm_head.matrix.type == "BF16"
    assert_close(logits_of(packed, IDS), logits_of(wide, IDS))


def test_sixteen_bit_rows_of_any_length_load(tmp_path):
    write_folder(tmp_path, intermediate_size=41, tensors=converted(lamina.float16))
    assert_close(logits_of(load(tmp_path, quantization="stored"), IDS), logits_of(load(tmp_path), IDS))


def test_quantizing_while_loading_and_saving_the_result(tmp_path):
    original, model = write_folder(tmp_path / "first", "qwen2"), load(tmp_path / "first", quantization="q8_0")
    assert {x.type for x in model.modules() if isinstance(x, quant.QuantizedMatrix)} == {"Q8_0"}
    assert not any(isinstance(x, nn.Linear) for x in model.modules())
    assert_close(logits_of(model, IDS), logits_of(original, IDS), 0.1)
    model.save(tmp_path / "second")
    assert_close(logits_of(load(tmp_path / "second"), IDS), logits_of(original, IDS), 0.1)


def test_a_loaded_model_can_be_copied(tmp_path):
    model = load(write_gguf(tmp_path / "model.gguf", tiny_model(), "Q8_0"))
    assert_same(copy.deepcopy(model), model)


def test_context_limits_generation(tmp_path):
    write_folder(tmp_path)
    assert (load(tmp_path).context, load(tmp_path, context=8).new_cache().context) == (64, 8)
    with pytest.raises(ValueError, match="context of 65 tokens: this model's is 1 to 64"):
        load(tmp_path, context=65)


def test_cache_dtype_reaches_a_cache_that_is_already_there(tmp_path):
    write_folder(tmp_path)
    model, pool = load(tmp_path, cache_dtype=lamina.float16), DecodeStatePool()

    def logits(model, pool):
        with pool.borrow(model) as state:
            return state.prefill(model, [1, 2, 3][state.keep_prefix_of(model, [1, 2, 3]) :]).tolist()

    rounded = logits(load(tmp_path, cache_dtype=lamina.int8), DecodeStatePool())
    assert logits(model, pool) != rounded
    model.cache_dtype = lamina.int8
    assert logits(model, pool) == rounded
    with pytest.raises(ValueError, match=r"cache_dtype must be one of .*int8, not 'q4'"):
        load(tmp_path / "not read", cache_dtype="q4")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("lm_head.weight"), "lacks lm_head.weight"),
        (lambda x: x | {"score.weight": lamina.ones(2, 32)}, "holds score.weight, which the model would not use"),
        (lambda x: x | {"model.norm.weight": lamina.ones(3)}, r"model.norm.weight is \(3,\) and not \(32,\)"),
        (lambda x: x | {"norm.weight": lamina.ones(32)}, "two tensors for model.norm.weight"),
        (converted(lamina.int8), "has the type I8"),
    ],
)
def test_tensors_that_do_not_fit_are_named(change, message, tmp_path):
    write_folder(tmp_path, tensors=change)
    with pytest.raises(ModelError, match=message):
        load(tmp_path)


def test_a_missing_expert_is_named(tmp_path):
    write_folder(tmp_path, "qwen3_moe", tensors=without("model.layers.1.mlp.experts.2.up_proj.weight"))
    with pytest.raises(ModelError, match=r"lacks expert 2 of model.layers.1.mlp.experts.up_proj"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "mamba"}, "architecture 'mamba' is not supported"),
        ({"model_type": None}, "lacks model_type"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config = 'gptq'"),
        ({"num_hidden_layers": 5000}, "5000, but there are only 21 tensors"),
        ({"vocab_size": 10**12}, r"is \(96, 32\) and not \(1000000000000, 32\)"),
        ({"vocab_size": 2**62}, "sizes that no tensor can have"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(options, message, tmp_path):
    write_folder(tmp_path, config=lambda config: config | options)
    with pytest.raises(ModelError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(("name", "message"), [("config.json", "no config.json"), ("model.safetensors", "no weights")])
def test_a_folder_that_lacks_a_file_says_which(name, message, tmp_path):
    write_folder(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"quantization": "Q9"}, ValueError, "'Q9' is not one of stored, "),
        ({"quantization": "Q4_K"}, ModelError, "rows of 32 are no multiple of 256"),
        ({"quantization": "Q8_0", "dtype": lamina.float32}, ValueError, "give one of them"),
        ({"dtype": lamina.int8}, TypeError, "floating-point"),
        ({"context": 0}, ValueError, "context must be a positive number"),
    ],
)
def test_bad_options_are_refused(options, error, message, tmp_path):
    write_folder(tmp_path)
    with pytest.raises(error, match=message):
        load(tmp_path, **options)
