import math

import numpy as np
import pytest

from lamina.models.sampling import Sampler, Sampling, choose_sampling, defaults_in_config, defaults_in_gguf


def probabilities_by_sorting(logits, sampling):
    order = np.argsort(-logits)
    weights = np.exp((logits[order].astype(float) - logits.max()) / sampling.temperature)
    weights[sampling.top_k or len(logits) :] = 0
    weights[weights.cumsum() - weights >= sampling.top_p * weights.sum()] = 0
    weights[weights < sampling.min_p] = 0
    return (weights / weights.sum())[np.argsort(order)]


def draws(logits, count, seed=0, prompt=(), **settings):
    sampler = Sampler(Sampling(**settings), prompt, seed)
    return [sampler(np.array(logits, np.float32)) for _ in range(count)]


@pytest.mark.parametrize("size", [12, 3000])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 5},
        {"top_k": 1500},
        {"top_p": 0.7},
        {"top_p": 0.2, "temperature": 2},
        {"min_p": 0.2},
        {"temperature": 1.5, "top_k": 9, "top_p": 0.8, "min_p": 0.3},
    ],
    ids=str,
)
def test_draws_follow_the_filtered_distribution(size, settings):
    logits = np.random.default_rng(1).normal(size=size).astype(np.float32)
    logits[[0, size // 2, -2, -1]] += math.log(size) - 1  # the last block is a short one
    expected, count = probabilities_by_sorting(logits, Sampling(**settings)), 600
    found = np.bincount(draws(logits, count, **settings), minlength=size) / count
    assert not found[expected == 0].any()
    assert found[expected > 0.02].all()
    order = np.argsort(-logits)
    assert np.abs(found[order].cumsum() - expected[order].cumsum()).max() < 1.7 / math.sqrt(count)


def test_a_large_vocabulary_draws_what_a_small_one_does():
    logits = np.random.default_rng(2).normal(size=2000)
    padded = np.append(logits, np.full(20000, -math.inf))
    assert draws(padded, 20, temperature=0.7, top_p=0.9) == draws(logits, 20, temperature=0.7, top_p=0.9)


@pytest.mark.parametrize(
    "settings",
    [{"temperature": 0}, {"temperature": 1e-40}, {"temperature": 1e-29}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}],
)
def test_extremes_take_the_likeliest(settings):
    assert set(draws([1, -1e20, 3, 2.9, -math.inf], 30, **settings)) == {2}


def test_a_masked_token_is_never_drawn():
    assert set(draws([-math.inf, 0, 5, -math.inf], 50, temperature=1e300)) == {1, 2}


def test_a_seed_repeats():
    assert draws(np.zeros(50), 20, seed=3) == draws(np.zeros(50), 20, seed=3) != draws(np.zeros(50), 20, seed=4)


def test_the_penalty_lowers_tokens_of_the_prompt_and_the_output_once():
    assert draws([4, 3, 2.5, 1.9], 4, prompt=[0, 0], temperature=0, repetition_penalty=2) == [1, 2, 0, 0]
    assert draws([-1, -1.5], 2, prompt=[0], temperature=0, repetition_penalty=2) == [1, 0]


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_logits_that_are_not_finite_are_refused(bad):
    with pytest.raises(FloatingPointError, match=f"logits hold {bad}"):
        draws([1, bad, 2], 1, temperature=0)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("temperature", -1, ValueError),
        ("temperature", math.nan, ValueError),
        ("temperature", "hot", TypeError),
        ("top_k", -1, ValueError),
        ("top_k", 0.5, TypeError),
        ("top_p", 90, ValueError),
        ("min_p", -0.1, ValueError),
        ("repetition_penalty", 0, ValueError),
    ],
)
def test_a_bad_setting_is_named(name, value, error):
    with pytest.raises(error, match=f"{name} must be .*{value}"):
        Sampling(**{name: value})


def test_published_defaults():
    assert defaults_in_config({"do_sample": True, "top_k": -1, "top_p": None}) == {"temperature": 1, "top_k": 0}
    assert defaults_in_config({"do_sample": False, "temperature": 0.7, "top_p": 0.9}) == {"top_p": 0.9}
    assert defaults_in_config({"eos_token_id": 2}) == {}
    metadata = {"general.sampling.temp": 0.5, "general.sampling.penalty_repeat": 1.25, "general.name": "x"}
    assert defaults_in_gguf(metadata) == {"temperature": 0.5, "repetition_penalty": 1.25}


def test_the_caller_outranks_the_model_and_silence_is_greedy():
    published = {"temperature": 0.6, "top_p": 0.9}
    assert choose_sampling(published, {"top_p": 1, "temperature": None}, is_seeded=False) == Sampling(0.6)
    assert choose_sampling(published, {"temperature": 0}, is_seeded=True).temperature == 0
    assert choose_sampling({"top_k": 5}, {}, is_seeded=False).temperature == 0
    assert choose_sampling({}, {"top_k": 5}, is_seeded=False).temperature == 1
    assert choose_sampling({}, {}, is_seeded=True).temperature == 1
