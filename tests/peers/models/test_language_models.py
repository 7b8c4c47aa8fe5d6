"""Language models beside transformers, from its folders, and beside llama.cpp, from GGUF files."""

import copy
import json

import llama_cpp
import numpy as np
import pytest
import torch
import transformers
from models.checkpoints import (
    FAMILIES,
    assert_close,
    cached_logits,
    logits_of,
    random_values,
    some_ids,
    tiny_config,
    tiny_model,
    write_gguf,
)

import lamina
from lamina.models import load

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 32}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {"type": "longrope", "short_factor": [1.1, 1.5], "long_factor": [2.0, 9.0]}
LINEAR = {"type": "linear", "factor": 3.0}

CASES = {name: (name, {}) for name in FAMILIES} | {
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_scaling": LLAMA3, "head_dim": 32, "rope_theta": 500.0}),
    "linear": ("llama", {"rope_scaling": LINEAR}),
    "yarn": ("qwen2", {"rope_scaling": YARN, "rope_theta": 100.0}),
    "local theta": ("gemma3_text", {"rope_local_base_freq": 50.0}),
    "yarn factor": ("llama", {"rope_scaling": YARN | {"attention_factor": 1.4}}),
    "longrope": ("phi3", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 32}),
}
# What no GGUF file can say, or llama.cpp does not heed.
FOLDER_CASES = {
    "dynamic": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}, "hidden_act": "gelu"}),
    "yarn options": ("llama", {"rope_scaling": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 1.0}}),
    "yarn for others": ("qwen3", {"rope_scaling": YARN | {"attn_factor": 0.5, "extrapolation_factor": 1.0}}),
    "yarn betas": ("llama", {"rope_scaling": YARN | {"beta_fast": 2.0, "beta_slow": 0.1}}),
    "qwen windows": ("qwen3", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
    "smollm windows": ("smollm3", {"use_sliding_window": True, "sliding_window": 3, "no_rope_layer_interval": 2}),
    "phi window": ("phi3", {"sliding_window": 5}),
    "dense layers": ("qwen3_moe", {"mlp_only_layers": [0], "norm_topk_prob": False}),
    "gemma scale": ("gemma3_text", {"query_pre_attn_scalar": 5, "sliding_window_pattern": 2}),
    "gpt2 scales": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False, "n_inner": 48}),
}


def their_logits(model, ids, **options):
    with torch.no_grad():
        return model(torch.tensor(ids), **options).logits.numpy()


def reopened(folder):
    # Only the eager attention caps its scores.
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def random_model(config, make=transformers.AutoModelForCausalLM):
    theirs = make.from_config(transformers.AutoConfig.for_model(**copy.deepcopy(config)), attn_implementation="eager")
    rng = np.random.default_rng(0)
    for name, parameter in theirs.named_parameters():
        parameter.data = torch.tensor(random_values(name, tuple(parameter.shape), rng))
    return theirs.eval()


@pytest.mark.parametrize("case", CASES | FOLDER_CASES)
def test_a_random_checkpoint_gives_the_logits_of_transformers(case, tmp_path):
    model_type, options = (CASES | FOLDER_CASES)[case]
    config, ids = tiny_config(model_type, **options), some_ids(20)
    theirs = random_model(config)
    theirs.save_pretrained(tmp_path / "theirs")
    expected = their_logits(theirs, [ids])[0]

    model = load(tmp_path / "theirs", device="reference")
    assert_close(logits_of(model, [ids])[0], expected)
    assert_close(cached_logits(model, ids, [9, 1, 10]), expected)
    model.save(tmp_path / "ours")
    assert_close(their_logits(reopened(tmp_path / "ours"), [ids])[0], expected)

    # The config as it was given above is in the older style, and leaves out what has a default.
    (tmp_path / "theirs" / "config.json").write_text(json.dumps(config))
    assert_close(logits_of(load(tmp_path / "theirs", device="reference"), [ids])[0], expected)


def test_longrope_changes_its_divisors_for_a_long_text(tmp_path):
    theirs = random_model(tiny_config("phi3", **CASES["longrope"][1]))
    theirs.save_pretrained(tmp_path)
    ids = some_ids(40)
    expected = their_logits(theirs, [ids])[0]
    assert_close(logits_of(load(tmp_path, device="reference"), ids), expected)
    assert_close(cached_logits(load(tmp_path, device="reference", context=64), ids, [30, 10]), expected)


def test_experts_that_are_saved_in_one_array(tmp_path):
    theirs = random_model(tiny_config("qwen3_moe"))
    theirs.save_pretrained(tmp_path, save_original_format=False)
    assert any("gate_up_proj" in name for name in lamina.io.open_tensors(tmp_path))
    assert_close(logits_of(load(tmp_path, device="reference"), [some_ids()]), their_logits(theirs, [some_ids()]))


def test_the_language_model_of_a_gemma_that_also_sees(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = {"model_type": "gemma3", "text_config": tiny_config("gemma3_text"), "mm_tokens_per_image": 1}
    config["vision_config"] = vision | {"image_size": 8, "patch_size": 4}
    theirs = random_model(config, transformers.AutoModelForImageTextToText)
    theirs.save_pretrained(tmp_path)
    assert_close(logits_of(load(tmp_path, device="reference"), [some_ids()]), their_logits(theirs, [some_ids()]))


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "gemma2"])
def test_gradients_are_those_of_transformers(model_type, tmp_path):
    theirs, ids = random_model(tiny_config(model_type)), [some_ids(), some_ids(seed=2)]
    theirs.save_pretrained(tmp_path)
    theirs(torch.tensor(ids)).logits.square().sum().backward()
    model = load(tmp_path, device="reference")
    model(ids).square().sum().backward()
    expected = dict(theirs.named_parameters())
    for name, parameter in model.named_parameters():
        if ".experts." not in name:  # they are arranged differently, and what lies before them depends on theirs
            assert_close(parameter.grad.numpy(), expected[name].grad.numpy(), 1e-3)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def test_a_published_model_gives_the_logits_and_greedy_tokens_of_transformers(name):
    model, theirs = load(name), transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = model.tokenizer.encode("The three laws of motion, which Newton published in 1687, say that")
    ids = prompt + model.generate(prompt, max_new_tokens=12, temperature=0, ignore_eos=True)
    expected = their_logits(theirs, [ids])[0]
    assert_close(logits_of(model, ids), expected, 1e-3)
    assert expected.argmax(-1)[len(prompt) - 1 : -1].tolist() == ids[len(prompt) :]


def llama_cpp_logits(path, ids, context=32):
    theirs = llama_cpp.Llama(str(path), n_ctx=context, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    theirs.eval(ids)
    logits = np.array(theirs.scores[: len(ids)])
    theirs.close()
    return logits


@pytest.mark.parametrize("case", CASES)
def test_a_gguf_file_gives_the_logits_of_llama_cpp(case, tmp_path):
    model_type, options = CASES[case]
    if case == "mistral":
        options = {"sliding_window": None}  # llama.cpp has no window for this architecture
    if case == "longrope":  # it rounds a context up to 256, and chooses the divisors by that
        options = options | {"original_max_position_embeddings": 256, "max_position_embeddings": 1024}
    original, ids = tiny_model(model_type, **options), some_ids(20)
    path = write_gguf(tmp_path / "model.gguf", original)
    expected = llama_cpp_logits(path, ids)
    # Its keys and values are in float16.
    assert_close(logits_of(original, ids), expected, 1e-2)
    assert_close(logits_of(load(path, device="reference"), ids), expected, 1e-2)

    path = write_gguf(tmp_path / "quantized.gguf", original, "Q8_0")
    ours = cached_logits(load(path, device="reference"), ids, [19, 1])
    assert np.corrcoef(ours.ravel(), llama_cpp_logits(path, ids).ravel())[0, 1] > 0.995


def test_the_keys_that_llama_cpp_writes_for_yarn_and_smollm3(tmp_path):
    yarn = {"attn_factor": 0.5, "ext_factor": 1.0, "log_multiplier": 0.1, "beta_fast": 32.0, "truncate": True}
    metadata = {f"smollm3.rope.scaling.yarn_{key}": value for key, value in yarn.items()}
    metadata["smollm3.attention.rope_pattern"] = [True, True, True, False]
    path = write_gguf(tmp_path / "model.gguf", tiny_model("smollm3", rope_scaling=YARN), metadata=metadata)
    assert_close(logits_of(load(path, device="reference"), some_ids(20)), llama_cpp_logits(path, some_ids(20)), 1e-2)
