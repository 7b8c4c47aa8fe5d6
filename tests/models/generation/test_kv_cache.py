import itertools
import math

import pytest
from support import assert_close, draw

import lamina
from lamina.core.primitives.attention import page_size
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
        positions = lamina.arange(cache.length, end, device="reference")
        results.append(cache.attend(0, *[x[cache.length : end] for x in everything], positions, scale=0.5))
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


def in_pieces(everything, pieces, dtype, **options):
    cache, ends = caches.KVCache(1, 2, 8, context=2048, dtype=dtype), [0, *itertools.accumulate(pieces)]
    results = [
        cache.attend(0, *[x[start:end] for x in everything], lamina.arange(start, end), scale=0.5, **options)
        for start, end in itertools.pairwise(ends)
    ]
    return lamina.cat(results)


@pytest.mark.parametrize(("dtype", "options"), [(lamina.float32, {}), (lamina.int8, {"window": 300})], ids=str)
def test_decode_gives_the_bits_of_prefill(dtype, options):
    everything = operands(800, "cpu")
    whole = in_pieces(everything, [800], dtype, **options)
    for pieces in [1] * 800, [3, 252, 1, 1, 500, 43]:
        assert lamina.equal(in_pieces(everything, pieces, dtype, **options), whole)


def test_an_int8_cache_is_close_and_about_half_the_size_of_float16():
    query, key, value = operands(100, "cpu")
    key[5], value[6], value[7] = 0, 0, 1e4 * value[7]
    exact, rounded = (in_pieces((query, key, value), [99, 1], dtype) for dtype in (lamina.float32, lamina.int8))
    for part in slice(7), slice(7, None):
        assert (rounded - exact)[part].norm() < 0.02 * exact[part].norm()
    assert page_size(128, lamina.int8) / (2 * page_size(128, lamina.float16)) == 33 / 64


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_an_int8_cache_keeps_what_is_not_finite_to_its_head(bad):
    query, key, value = operands(20, "cpu")
    key[10, 0, 3] = bad
    result = in_pieces((query, key, value), [20], lamina.int8)
    assert result[10:, :2].isnan().all()
    assert result[:10].isfinite().all()
    assert result[:, 2:].isfinite().all()
