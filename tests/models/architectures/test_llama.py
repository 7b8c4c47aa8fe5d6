import copy
import pickle

import numpy as np
import pytest
from models.checkpoints import (
    FAMILIES,
    SIZES,
    VOCABULARY,
    assert_close,
    cached_logits,
    logits_of,
    some_ids,
    tiny_config,
    tiny_model,
)

import lamina
from lamina.models import Llama, LlamaConfig, ModelError
from lamina.models.generation.sampling import Sampler
from lamina.models.layers.attention_spans import Packed
from lamina.models.layers.rotary import Rope
from lamina.models.perplexity import perplexity
from lamina.nn import functional as F

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def config_of(model_type="llama", **options):
    return LlamaConfig.from_json(tiny_config(model_type, **options))


def written_out(model, ids):
    """Llama in NumPy, a head and a token at a time, with RoPE as a product of complex numbers."""
    weights = {name: x.numpy().astype(np.float64) for name, x in model.state_dict().items()}

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def turned(x):
        turns = np.exp(1j * np.arange(len(x))[:, None, None] * 1e4 ** -(np.arange(4) / 4))
        pairs = (x[..., :4] + 1j * x[..., 4:]) * turns
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = weights["model.embed_tokens.weight"][ids]
    for at in ("model.layers.0", "model.layers.1"):
        seen = norm(x, f"{at}.input_layernorm")
        query, key, value = (linear(seen, f"{at}.self_attn.{n}_proj").reshape(len(ids), -1, 8) for n in "qkv")
        query, key, mixed = turned(query), turned(key), np.zeros((len(ids), 4, 8))
        for token, head in np.ndindex(len(ids), 4):
            scores = np.exp(key[: token + 1, head // 2] @ query[token, head] / 8**0.5)
            mixed[token, head] = scores @ value[: token + 1, head // 2] / scores.sum()
        x = x + linear(mixed.reshape(len(ids), -1), f"{at}.self_attn.o_proj")
        gate, up = (linear(norm(x, f"{at}.post_attention_layernorm"), f"{at}.mlp.{n}_proj") for n in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")


def test_the_logits_follow_the_formulas():
    model, ids = tiny_model(), some_ids()
    assert_close(logits_of(model, [ids])[0], written_out(model, ids))


@pytest.mark.parametrize("model_type", ["llama", "qwen3_moe", "phi3", "gemma2", "gpt2"])
def test_the_cache_and_the_traced_step_agree_with_a_whole_sequence(model_type):
    model, ids = tiny_model(model_type), some_ids(8)
    expected = logits_of(model, ids)
    assert_close(cached_logits(model, ids, [5, 1, 2]), expected)

    cache = model.new_cache()
    tokens, places = lamina.tensor(ids, device="reference"), lamina.arange(8, device="reference")
    with lamina.no_grad():
        assert_close(model.logits_after(tokens[:6], places[:1], cache).numpy(), expected[5:6])
        step = lamina.trace(lambda ids, start: model.logits_after(ids, start, cache), tokens[6:7], places[6:7])
        for at in (6, 7):
            assert_close(step(tokens[at : at + 1], places[at : at + 1]).numpy(), expected[at : at + 1])


@pytest.mark.parametrize("model_type", ["mistral", "qwen3_moe", "gemma2", "gpt2"])
def test_a_padded_sequence_gets_the_logits_that_it_gets_alone(model_type):
    model, ids, padding = tiny_model(model_type), some_ids(6), [0, 0]
    logits = logits_of(model, [padding + ids, ids + padding], [padding + [1] * 6, [1] * 6 + padding])
    assert np.isfinite(logits).all()
    assert_close(logits[0, 2:], logits_of(model, ids))
    assert_close(logits[1, :6], logits_of(model, ids))


def test_a_window_hides_older_tokens():
    model, ids = tiny_model("mistral", num_hidden_layers=1, sliding_window=4), some_ids(8)
    changed = logits_of(model, ids) != logits_of(model, [ids[0] ^ 1, *ids[1:]])
    assert changed.any(-1).tolist() == [True] * 4 + [False] * 4


def test_a_model_that_is_built_from_a_config_learns():
    model = Llama(LlamaConfig(**SIZES, tie_word_embeddings=True), "reference")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    optimizer, ids = lamina.optim.SGD(model.parameters(), lr=0.05), lamina.tensor(some_ids(), device="reference")
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(ids[:-1]), ids[1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(np.log(VOCABULARY), rel=0.05)
    assert losses[-1] < 0.9 * losses[0]


def test_quantized_experts_compute_and_pass_gradients_as_float_ones_do():
    exact, ids = tiny_model("qwen3_moe"), some_ids()
    packed = lamina.quant.quantize(copy.deepcopy(exact), "F16")
    for model in (exact, packed):
        model(ids).square().sum().backward()
    assert_close(cached_logits(packed, ids, [11, 1]), logits_of(exact, ids), 1e-2)
    assert_close(packed.model.embed_tokens.weight.grad.numpy(), exact.model.embed_tokens.weight.grad.numpy(), 1e-2)


def test_sixteen_bit_weights_keep_exact_angles():
    model, ids = tiny_model(), some_ids(60)
    expected = logits_of(model, ids)
    assert_close(logits_of(model.half(), ids), expected, 1e-2)
    assert_close(cached_logits(model, ids, [59, 1]), expected, 1e-2)


def test_a_pickled_model_computes_the_same():
    model, ids = tiny_model("gemma2"), some_ids()
    assert np.array_equal(logits_of(pickle.loads(pickle.dumps(model)), ids), logits_of(model, ids))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[]],), RuntimeError, r"expected ids of shape \(batch, tokens\), got \(1, 0\)"),
        (([[[1]]],), RuntimeError, "expected ids of shape"),
        (([[1.0]],), RuntimeError, "ids must be int64 or int32"),
        (([[1, 2]], [[1]]), RuntimeError, r"attention_mask is \(1, 1\)"),
        (([[1] * 65],), ValueError, "got 65 tokens, but the model's context holds 64"),
        (([[VOCABULARY]],), IndexError, str(VOCABULARY)),
        (("Hello",), TypeError, "tokenizer.encode"),
    ],
)
def test_bad_ids_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        tiny_model()(*arguments)


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_theta": 500.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        {"rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 2}},
        {"rope_parameters": {"rope_theta": 500.0, "rope_type": "linear", "factor": 2.0}},
        {
            "rope_theta": 9.0,
            "rope_scaling": None,
            "rope_parameters": {"rope_theta": 500, "type": "linear", "factor": 2},
        },
    ],
)
def test_rope_is_found_wherever_it_is_written(spelling):
    assert config_of(**spelling).rope.speeds(1) == pytest.approx(500 ** -(np.arange(4) / 4) / 2)


@pytest.mark.parametrize("kind", [YARN, YARN | {"rope_type": "llama3", "low_freq_factor": 1, "high_freq_factor": 4}])
def test_a_scaling_slows_the_slow_pairs_only(kind):
    divisors = Rope.scaled(1e4, 32, kind, 256).divisors
    assert (divisors[0], divisors[-1]) == pytest.approx((1, 4))
    assert (np.diff(divisors) >= 0).all()


def test_the_context_follows_the_scaling():
    assert tiny_model(rope_scaling=YARN).context == 256
    longrope = {"type": "su", "short_factor": [1, 1], "long_factor": [2, 3]}
    model = tiny_model("phi3", rope_scaling=longrope, original_max_position_embeddings=16)
    assert (model.context, model.longest) == (16, 64)


@pytest.mark.parametrize("model_type", [name for name in FAMILIES if name != "gpt2"])
def test_a_config_reads_what_it_writes(model_type):
    written = config_of(model_type).to_json()
    assert LlamaConfig.from_json(written).to_json() == written


def test_layers_slide_and_turn_as_each_family_has_it():
    def windows(config):
        return [config.window_of(layer) for layer in range(config.num_hidden_layers)]

    assert windows(config_of("gemma2")) == [4, 0]
    assert windows(config_of("gemma3_text")) == [4, 4, 4, 4, 4, 0]
    assert windows(config_of("qwen2", sliding_window=8, max_window_layers=0)) == [0, 0]
    assert windows(config_of("qwen2", sliding_window=8, max_window_layers=1, use_sliding_window=True)) == [0, 8]
    assert [config_of("smollm3").rope_of(layer) is None for layer in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_act": "mish"}, "hidden_act = 'mish'"),
        ({"rope_scaling": {"rope_type": "mrope"}}, "RoPE scaling 'mrope'"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "alpha": 3}}, "alpha = 3"),
        ({"rope_scaling": {"type": "linear"}}, "lacks factor"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "factor should be positive"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1], "long_factor": [1]}}, "hold 4 positive numbers"),
        ({"rope_interleaved": True}, "rope_interleaved = True"),
        ({"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ({"attn_logit_softcapping": 50.0}, "attn_logit_softcapping = 50.0"),
        ({"num_local_experts": 8}, "num_experts = 8"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, "'linear_attention'"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "1 entries for 2 layers"),
        ({"model_type": "qwen3_moe", "num_experts_per_tok": 9}, "num_experts_per_tok"),
        ({"hidden_size": "32"}, "hidden_size should be a whole number, but is '32'"),
        ({"hidden_size": None}, "lacks hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads should be positive"),
        ({"num_key_value_heads": 3}, "4 attention heads cannot share 3"),
        ({"head_dim": 7}, "head_dim"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps should be a number"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1,000,000,000"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(options, message):
    with pytest.raises(ModelError, match=message):
        config_of(**options)


LONGROPE = {"type": "longrope", "short_factor": [1, 1], "long_factor": [5, 9]}


@pytest.fixture
def longrope():
    model = tiny_model("phi3", rope_scaling=LONGROPE, original_max_position_embeddings=8)
    model.context = 64
    return model


def test_longrope_generates_with_the_divisors_that_a_call_has_for_that_length(longrope, monkeypatch):
    seen, choose = [], Sampler.__call__
    monkeypatch.setattr(Sampler, "__call__", lambda self, logits: seen.append(logits.copy()) or choose(self, logits))
    for length in 6, 12, 8, 3:
        seen.clear()
        ids = some_ids(length) + longrope.generate(some_ids(length), max_new_tokens=4)
        assert_close(np.array(seen), np.array([logits_of(longrope, ids[: length + n])[-1] for n in range(4)]))


def test_longrope_goes_by_each_sequence_of_a_padded_or_a_packed_batch(longrope):
    short, long = some_ids(8), some_ids(9, seed=2)
    expected = np.concatenate([logits_of(longrope, short), logits_of(longrope, long)])
    padded = logits_of(longrope, [[0, *short], long], [[0] + [1] * 8, [1] * 9])
    assert_close(padded.reshape(18, -1)[1:], expected)
    ids, positions, needed = (
        lamina.tensor(x, device="reference") for x in ([short + long], [*range(8), *range(9)], range(17))
    )
    hidden = longrope.hidden_states(ids, Packed(positions, 64, needed, 1, False))
    assert_close(longrope.logits(hidden)[0].numpy(force=True), expected)


def test_longrope_has_the_same_perplexity_in_any_context(longrope):
    ids, short = some_ids(16), tiny_model("phi3", rope_scaling=LONGROPE, original_max_position_embeddings=8)
    assert perplexity(longrope, ids, context=8) == perplexity(short, ids, context=8)
