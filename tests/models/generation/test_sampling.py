import math

import numpy as np
import pytest

import lamina
from lamina.models.generation.sampling import Sampler, Sampling


def probabilities_by_sorting(logits, sampling):
    order = np.argsort(-logits)
    below = logits[order].astype(float) - logits.max()
    odds = np.exp(below / (1 if sampling.is_temperature_last else sampling.temperature))
    odds[sampling.top_k or len(logits) :] = 0
    odds[odds.cumsum() - odds >= sampling.top_p * odds.sum()] = 0
    odds[odds < sampling.min_p] = 0
    weights = np.exp(below / sampling.temperature) * (odds > 0)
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
        {"temperature": 3, "top_p": 0.3, "is_temperature_last": True},
        {"temperature": 3, "top_k": 9, "min_p": 0.2, "is_temperature_last": True},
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


def test_without_a_seed_the_default_generator_gives_one_unless_nothing_is_drawn():
    lamina.manual_seed(-1)
    first, second = draws(np.zeros(50), 20, seed=None), draws(np.zeros(50), 20, seed=None)
    lamina.manual_seed(-1)
    draws([0, 1], 1, seed=None, temperature=0), draws([0, 1], 1, seed=3)
    assert first == draws(np.zeros(50), 20, seed=None) != second


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"suppress_tokens": [0, 1, 99]}, [2, 2, 2, 2]),
        ({"begin_suppress_tokens": [0]}, [1, 0, 0, 0]),
        ({"no_repeat_ngram_size": 1}, [1, 3, 4, 5]),
        ({"no_repeat_ngram_size": 2}, [1, 0, 0, 1]),
        ({"bad_words_ids": [[0, 0], [2, 0], [2, 1, 0]]}, [1, 1, 0, 1]),
        ({"sequence_bias": [[[2, 4], 9.0], [[1], 1.5]]}, [4, 1, 1, 1]),
        ({"repetition_penalty": 9, "repetition_window": 1}, [0, 1, 0, 1]),
        ({"repetition_penalty": 9, "repetition_window": 3}, [1, 3, 0, 2]),
        ({"repetition_penalty": 9, "repetition_window": 0}, [0, 0, 0, 0]),
    ],
    ids=str,
)
def test_rules(rules, expected):
    assert draws([6, 5, 4, 3, 2, 1], 4, prompt=[2, 0, 2], temperature=0, **rules) == expected


def test_rules_that_leave_no_token_are_an_error():
    with pytest.raises(FloatingPointError, match="forbid every token"):
        draws([1, 2], 3, no_repeat_ngram_size=1)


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
        ("no_repeat_ngram_size", -1, ValueError),
        ("suppress_tokens", 3, TypeError),
        ("bad_words_ids", "word", TypeError),
    ],
)
def test_a_bad_setting_is_named(name, value, error):
    with pytest.raises(error, match=f"{name} must be .*{value}"):
        Sampling(**{name: value})
