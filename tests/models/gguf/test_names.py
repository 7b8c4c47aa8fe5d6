import numpy as np
import pytest
from models.checkpoints import FAMILIES, assert_close, logits_of, some_ids, tiny_model, write_gguf

import lamina
from lamina import models, nn, quant
from lamina.models import ModelError
from lamina.models.gguf.names import to_gguf
from lamina.models.loading.weights import Weight, weights_of

IDS = some_ids()
ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 16}


def load(source, **options):
    return models.load(source, device="reference", **options)


def translated(model):
    return to_gguf(model.config, weights_of(model))


@pytest.mark.parametrize("model_type", FAMILIES)
def test_a_file_gives_back_the_state_and_the_logits(model_type, tmp_path):
    original = tiny_model(model_type)
    model = load(write_gguf(tmp_path / "model.gguf", original))
    assert list(model.state_dict()) == list(original.state_dict())
    for ours, theirs in zip(model.parameters(), original.parameters(), strict=True):
        assert_close(ours.numpy(force=True), theirs.numpy(force=True), 1e-6)
    assert_close(logits_of(model, IDS), logits_of(original, IDS))


@pytest.mark.parametrize(
    ("model_type", "scaling"),
    [
        ("llama", {"type": "linear", "factor": 2.0}),
        ("llama", {"type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL}),
        ("qwen2", {"type": "yarn", "attention_factor": 1.5, **ORIGINAL}),
        ("phi3", {"type": "longrope", "short_factor": [1.5, 2.0], "long_factor": [3.0, 4.0]}),
    ],
)
def test_a_scaling_survives_a_file_and_then_a_folder(model_type, scaling, tmp_path):
    original = tiny_model(model_type, rope_scaling=scaling, original_max_position_embeddings=16)
    load(write_gguf(tmp_path / "model.gguf", original)).save(tmp_path / "folder")
    ours, theirs = load(tmp_path / "folder").config.rope, original.config.rope
    assert ours.magnitude == pytest.approx(theirs.magnitude)
    assert ours.speeds(16) == pytest.approx(theirs.speeds(16))
    assert ours.speeds(17) == pytest.approx(theirs.speeds(17))


@pytest.mark.parametrize("pattern", [[True, True, True, False], [False, True, False, True]])
def test_a_file_may_list_the_layers_that_have_positions(pattern, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", tiny_model("smollm3"), metadata={"smollm3.attention.rope_pattern": pattern})
    expected = tiny_model("smollm3", no_rope_layers=list(map(int, pattern)))
    assert_close(logits_of(load(path), IDS), logits_of(expected, IDS))


def test_llamas_rows_are_interleaved_and_qwens_are_not():
    for model_type, order in ("llama", [0, 4, 1, 5, 2, 6, 3, 7]), ("qwen2", list(range(8))):
        model = tiny_model(model_type)
        own = model.model.layers[0].self_attn.k_proj.weight.numpy(force=True)
        assert np.array_equal(translated(model)[1]["blk.0.attn_k.weight"].values()[8:], own[8:][order])


def test_gemmas_norms_are_stored_with_one_added():
    model = tiny_model("gemma2")
    own = model.model.layers[1].pre_feedforward_layernorm.weight.numpy(force=True)
    assert np.array_equal(translated(model)[1]["blk.1.ffn_norm.weight"].values(), own + 1)


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "gpt2"])
def test_matrices_stay_packed_unless_a_dtype_is_asked_for(model_type, tmp_path):
    original = tiny_model(model_type)
    path = write_gguf(tmp_path / "model.gguf", original, "F16")
    packed, plain = load(path), load(path, dtype=lamina.float32)
    assert not any(isinstance(x, nn.Linear) for x in packed.modules())
    assert not any(isinstance(x, quant.QuantizedMatrix) for x in plain.modules())
    assert_close(logits_of(packed, IDS), logits_of(plain, IDS))
    assert_close(logits_of(packed, IDS), logits_of(original, IDS), 1e-2)


def test_types_are_mixed_in_one_file(tmp_path):
    original = tiny_model(tie_word_embeddings=True)
    norm = Weight.of(original.model.norm.weight.bfloat16())
    model = load(write_gguf(tmp_path / "model.gguf", original, "Q8_0", tensors={"output_norm.weight": norm}))
    assert model.lm_head.matrix is model.model.embed_tokens.matrix
    assert model.model.norm.weight.dtype is lamina.float32
    assert_close(logits_of(model, IDS), logits_of(original, IDS), 0.1)


UNKNOWN_TYPE = Weight((96, 32), "MXFP4", lambda: np.zeros((96, 17), np.uint8))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metadata": {"general.architecture": "rwkv7"}}, "architecture 'rwkv7' is not supported"),
        ({"metadata": {"general.architecture": None}}, "no general.architecture"),
        ({"metadata": {"general.type": "adapter"}}, "'adapter'"),
        ({"metadata": {"llama.block_count": None}}, "llama.block_count should be one positive number"),
        ({"metadata": {"llama.feed_forward_length": [64, 32]}}, "llama.feed_forward_length should be one"),
        ({"metadata": {"llama.block_count": 2**31}}, "num_hidden_layers is 2,147,483,648"),
        ({"metadata": {"llama.expert_count": 8}}, "llama.expert_count = 8"),
        ({"metadata": {"llama.attention.causal": False}}, "llama.attention.causal = False"),
        ({"metadata": {"llama.attention.value_length": 4}}, "llama.attention.value_length = 4"),
        ({"metadata": {"llama.attention.rope_pattern": [True, False]}}, "llama.attention.rope_pattern"),
        ({"metadata": {"llama.logit_scale": 0.5}}, "llama.logit_scale = 0.5"),
        ({"metadata": {"llama.rope.scaling.type": "spiral"}}, "RoPE scaling 'spiral'"),
        ({"metadata": {"llama.rope.scaling.type": "longrope"}}, "lacks rope_factors_short"),
        ({"tensors": {"blk.0.attn_sinks.weight": np.ones(4, np.float32)}}, "holds blk.0.attn_sinks.weight"),
        ({"tensors": {"blk.1.attn_v.weight": None}}, "lacks model.layers.1.self_attn.v_proj.weight"),
        ({"tensors": {"token_embd.weight": None}}, "lacks the matrix token_embd.weight"),
        ({"tensors": {"output.weight": UNKNOWN_TYPE}}, "the type MXFP4, which is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(changes, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        load(write_gguf(tmp_path / "model.gguf", tiny_model(), **changes))


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("gemma2", {"query_pre_attn_scalar": 5}, "query_pre_attn_scalar"),
        ("qwen3_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3", {"use_sliding_window": True, "max_window_layers": 1}, "sliding_window"),
        ("qwen2", {"rope_scaling": {"type": "yarn", "beta_fast": 2.0, **ORIGINAL}}, "RoPE scaling"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
    ],
)
def test_a_model_that_a_file_would_change_is_not_translated(model_type, options, message):
    with pytest.raises(ModelError, match=f"cannot express this model's {message}"):
        translated(tiny_model(model_type, **options))
