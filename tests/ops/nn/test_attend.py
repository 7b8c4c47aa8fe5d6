import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina.core.primitives.attention import Operands
from lamina.nn.functional import scaled_dot_product_attention
from lamina.ops.nn.attention import attend

LENGTHS = [3, 70, 1, 20]


def heads(tokens, dtype=lamina.float64, device="cpu"):
    return [draw(1, count, tokens, 4, dtype=dtype, device=device, seed=n) for n, count in enumerate((4, 2, 2))]


def bounds():
    stops, counts = np.cumsum(LENGTHS), np.array(LENGTHS)
    return {"first": lamina.tensor((stops - counts).repeat(counts)), "last": lamina.tensor(stops.repeat(counts) - 1)}


@pytest.mark.parametrize("is_causal", [False, True])
def test_packed_sequences_get_what_they_get_alone(is_causal):
    operands = heads(sum(LENGTHS), lamina.float32)
    operands[2][:, :, 73] = np.nan
    packed = attend(Operands(*operands, True, 0.5, **bounds()), is_causal=is_causal)
    for ours, *alone in zip(*[x.split(LENGTHS, 2) for x in (packed, *operands)]):
        assert_close(ours, scaled_dot_product_attention(*alone, is_causal=is_causal, enable_gqa=True))


def test_the_kernel_and_the_composite_of_transforms_have_the_same_gradients():
    def loss(query, key, value, sinks):
        it = Operands(query, key, value, True, 0.5, window=9, softcap=0.8, sinks=sinks, **bounds())
        return attend(it, is_causal=True).sin().sum()

    operands = [x.requires_grad_() for x in (*heads(sum(LENGTHS)), draw(4, dtype=lamina.float64, device="cpu"))]
    expected = lamina.func.grad(loss, (0, 1, 2, 3))(*operands)
    for ours, theirs in zip(lamina.autograd.grad(loss(*operands), operands), expected, strict=True):
        assert_close(ours, theirs)


def test_a_sink_is_a_key_without_a_value():
    (query, key, value), sinks = heads(5), lamina.tensor([0.0, 2.0, -np.inf, 800.0], dtype=lamina.float64)
    scores = query @ key.repeat_interleave(2, 1).mT
    weights = lamina.cat([scores, sinks[:, None, None].expand(1, 4, 5, 1)], -1).softmax(-1)[..., :-1]
    assert_close(attend(Operands(query, key, value, True, 1.0, sinks=sinks)), weights @ value.repeat_interleave(2, 1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": [0, 0]}, "`first`"),
        ({"last": [0.5]}, "`last`"),
        ({"sinks": [1]}, "`sinks`"),
        ({"pages": [[0]]}, "cache"),
    ],
)
def test_operands_that_do_not_fit_are_named(options, message):
    with pytest.raises(RuntimeError, match=message):
        attend(Operands(*heads(5), True, 1.0, **{name: lamina.tensor(x) for name, x in options.items()}))
