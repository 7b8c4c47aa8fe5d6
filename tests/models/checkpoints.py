"""Tiny language models with random weights, in memory and in files. None has a tokenizer."""

import json

import numpy as np

import lamina
from lamina.io import gguf
from lamina.models import GPT2, GPT2Config, Llama, LlamaConfig
from lamina.models.gguf.names import to_gguf
from lamina.models.loading.weights import Weight, weights_of
from lamina.quant.encoding import encode

VOCABULARY = 96
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
_GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": 4}

# For each `model_type`, a config that uses what sets it apart, and that a GGUF file can express.
FAMILIES = {
    "llama": SIZES,
    "mistral": {**SIZES, "sliding_window": 4, "head_dim": 16},
    "qwen2": {**SIZES, "rope_theta": 1e6, "tie_word_embeddings": True},
    "qwen3": {**SIZES, "head_dim": 16},
    "qwen3_moe": {**SIZES, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"norm_topk_prob": True},
    "smollm3": {**SIZES, "num_hidden_layers": 4},
    "phi3": {**SIZES, "partial_rotary_factor": 0.5},
    "gemma2": {**SIZES, **_GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": {**SIZES, **_GEMMA, "num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64},
}


def tiny_config(model_type="llama", **options):
    """What `config.json` would hold."""
    no_tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    return {"model_type": model_type, **no_tokens, **FAMILIES[model_type], **options}


def random_values(name, shape, rng):
    """Large enough that every weight, bias and norm shows in the logits."""
    values = rng.standard_normal(shape).astype(np.float32)
    if len(shape) > 1:
        return values / np.float32(shape[-1] ** 0.5)
    return values * np.float32(0.2) + (not name.endswith("bias"))


def tiny_model(model_type="llama", *, device="reference", seed=0, **options):
    family, config = (GPT2, GPT2Config) if model_type == "gpt2" else (Llama, LlamaConfig)
    model = family(config.from_json(tiny_config(model_type, **options)), "meta")
    rng, made = np.random.default_rng(seed), {}
    state = model.state_dict(keep_vars=True)
    for name, old in state.items():
        values = lamina.tensor(random_values(name, tuple(old.shape), rng), device=device)
        made.setdefault(old, lamina.nn.Parameter(values))
    model.load_state_dict({name: made[old] for name, old in state.items()}, assign=True)
    return model.eval()


def write_folder(folder, model_type="llama", *, tensors=None, config=None, **options):
    """Save a tiny model, and return it. `tensors` and `config` are functions that change what the files hold."""
    model = tiny_model(model_type, **options)
    model.save(folder)
    if tensors:
        path = folder / "model.safetensors"
        lamina.io.save_tensors(path, tensors(lamina.io.load_tensors(path)))
    if config:
        path = folder / "config.json"
        path.write_text(json.dumps(config(json.loads(path.read_text()))))
    return model


def write_gguf(path, model, type="F32", *, metadata=None, tensors=None):
    """Write a model with its matrices in one type. `metadata` and `tensors` add, replace or, with None, remove."""
    keys, weights = to_gguf(model.config, weights_of(model))
    keys |= {"tokenizer.ggml.model": "none", f"{keys['general.architecture']}.vocab_size": model.vocab_size}
    weights |= {name: x if x is None or isinstance(x, Weight) else Weight.of(x) for name, x in (tensors or {}).items()}
    blocks = {}
    for name, weight in weights.items():
        if weight is None:
            continue
        is_exact = type == "F32" or len(weight.shape) == 1 or "ffn_gate_inp" in name or "position_embd" in name
        data = weight.read() if is_exact else encode(weight.floats().reshape(-1, weight.shape[-1]), type)
        blocks[name] = gguf.Blocks(weight.type if is_exact else type, weight.shape, data.copy)
    gguf.write(path, {key: x for key, x in (keys | (metadata or {})).items() if x is not None}, blocks)
    return path


def some_ids(count=12, seed=1):
    return np.random.default_rng(seed).integers(VOCABULARY, size=count).tolist()


def logits_of(model, ids, attention_mask=None):
    with lamina.no_grad():
        return model(ids, attention_mask).float().numpy(force=True)


def cached_logits(model, ids, pieces):
    """The logits after every token, with the cache filled in pieces of these lengths."""
    device = next(model.parameters()).device
    cache, start, rows = model.new_cache(), 0, []
    with lamina.no_grad():
        for count in pieces:
            piece, position = (lamina.tensor(x, device=device) for x in (ids[start : start + count], [start]))
            rows.append(model.logits_after(piece, position, cache, every=True).numpy(force=True))
            start += count
    return np.concatenate(rows)


def assert_close(actual, expected, share=1e-4):
    """Within a share of the largest value."""
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= share * np.abs(expected).max()
