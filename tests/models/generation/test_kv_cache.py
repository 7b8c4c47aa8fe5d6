import pytest
from support import assert_close, draw

import lamina
from lamina.models.generation import kv_cache as caches
from lamina.nn.functional import scaled_dot_product_attention


def operands(tokens, device="reference"):
    return [draw(tokens, heads, 8, dtype=lamina.float32, device=device, seed=n) for n, heads in enumerate((4, 2, 2))]


def causal(query, key, value):
    heads = [x.to("reference").transpose(0, 1)[None] for x in (query, key, value)]
    return scaled_dot_product_attention(*heads, is_causal=True, scale=0.5, enable_gqa=True)[0].transpose(0, 1)


def test_a_cache_that_grows_gives_causal_attention(monkeypatch):
    monkeypatch.setattr(caches, "_FIRST_CAPACITY", 64)
    cache, everything, results, moved = caches.KVCache(1, 2, 8, context=100, device="reference"), operands(100), [], []
    for end in (60, 61, 100):
        moved.append(cache.reserve(end))
        start = lamina.tensor([cache.length], device="reference")
        results.append(cache.attend(0, *[x[cache.length : end] for x in everything], start, scale=0.5))
        cache.length = end
    assert moved == [False, False, True]
    assert_close(lamina.cat(results), causal(*everything))
    with pytest.raises(ValueError, match="101 tokens do not fit the context of 100"):
        cache.reserve(101)


def test_a_gpu_takes_little_at_first_and_at_most_twice_what_it_needs(monkeypatch):
    monkeypatch.setattr(caches, "ACCELERATORS", ["reference"])
    cache, capacities = caches.KVCache(1, 1, 8, context=1 << 17, device="reference"), []
    for positions in 1, 257, 3000, 3001:
        cache.reserve(positions)
        capacities.append(cache.capacity)
    assert capacities == [256, 512, 3000, 6000]


def test_one_traced_step_serves_every_position_and_copies_no_cache():
    cache, everything = caches.KVCache(1, 2, 8, context=4096), operands(70, "cpu")
    heads = lamina.arange(4)

    def step(query, key, value, start):
        return cache.attend(0, query, key, value, start, scale=0.5)[:, heads]  # an index check after the write

    arguments = [[*[x[n : n + 1] for x in everything], lamina.tensor([n])] for n in range(70)]
    traced = lamina.trace(step, *arguments[0])
    assert_close(lamina.cat([traced(*each) for each in arguments]), causal(*everything))
    assert lamina.explain(step, *arguments[0]).programs[0].arena_bytes < 1 << 16
