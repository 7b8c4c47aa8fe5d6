"""Published settings of generation, beside transformers and llama.cpp."""

import json

import numpy as np
import pytest
import torch
import transformers
from llama_cpp import _internals, llama_cpp
from models.checkpoints import some_ids, write_folder

from lamina.models import load
from lamina.models.generation.sampling import Sampler
from lamina.models.generation.sampling_defaults import choose_sampling, defaults_in_config, defaults_in_gguf

PROMPT = some_ids(5)


def settings_that_matter(plain):
    """Each changes the greedy text `plain`."""
    end = {"eos_token_id": plain[2]}
    return [
        {"temperature": 9.0, "top_p": 0.99, "repetition_penalty": 3.0},
        {"suppress_tokens": plain[1:4]},
        {"begin_suppress_tokens": plain[:3]},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"bad_words_ids": [[PROMPT[-1], *plain[:2]], plain[5:6]]},
        {"sequence_bias": [[plain[:2], -9.0], [[7], 1.0]]},
        end | {"min_new_tokens": 3},
        end | {"min_length": len(PROMPT) + 3},
        {"max_new_tokens": None, "max_length": 9},
    ]


def test_a_generation_config_gives_the_tokens_of_transformers(tmp_path):
    plain = write_folder(tmp_path).generate(PROMPT, max_new_tokens=18)
    config, own_file = json.loads((tmp_path / "config.json").read_text()), tmp_path / "generation_config.json"

    def assert_same():
        theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        expected = theirs.generate(torch.tensor([PROMPT]))[0, len(PROMPT) :].tolist()
        if expected[-1] == theirs.generation_config.eos_token_id:
            expected.pop()
        assert load(tmp_path, device="reference").generate(PROMPT) == expected != plain

    for settings in settings_that_matter(plain):
        own_file.write_text(json.dumps({"max_new_tokens": 18} | settings))
        assert_same()
    own_file.unlink()
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_new_tokens": 18, "no_repeat_ngram_size": 1}))
    assert_same()


def shares(draws):
    return np.bincount(draws, minlength=200) / len(draws)


def our_shares(defaults, logits):
    sampler = Sampler(choose_sampling(defaults, {}, is_seeded=True), [], 0)
    return shares([sampler(logits.copy()) for _ in range(3000)])


def test_a_config_that_samples_keeps_the_fifty_likeliest():
    top_k = transformers.GenerationConfig._get_default_generation_params()["top_k"]
    found = our_shares(defaults_in_config({"do_sample": True}), np.linspace(0, -1, 200, dtype=np.float32))
    assert np.flatnonzero(found).tolist() == list(range(top_k))


@pytest.mark.parametrize(("spread", "temperature"), [(1, 0.8), (40, 4.0), (90, 4.0)])
def test_a_gguf_file_draws_as_the_chain_of_llama_cpp_does(spread, temperature):
    logits = np.linspace(0, -spread, 200, dtype=np.float32)
    chain = _internals.LlamaSampler()
    chain.add_top_k(40), chain.add_top_p(0.95), chain.add_min_p(0.05), chain.add_temp(temperature), chain.add_dist(0)
    candidates = _internals.LlamaTokenDataArray(n_vocab=200)
    candidates.copy_logits(logits)
    llama_cpp.llama_sampler_apply(chain.sampler, candidates.candidates)
    kept, expected = candidates.candidates_data[: candidates.candidates.size], np.zeros(200)
    expected[kept.id] = kept.p
    found = our_shares(defaults_in_gguf({"general.sampling.temp": temperature}), logits)
    assert np.array_equal(found > 0, expected > 0)
    assert np.abs(found.cumsum() - expected.cumsum()).max() < 0.03
