"""Ops of several operands give PyTorch's dtypes and values when the operands' dtypes differ."""

import pytest
from peers.mixed_dtypes import disagreement, mixtures
from peers.side_by_side import programs


def pairs(text):
    return [pair.split("/") for pair in text.split()]


FLOATS = pairs("""float16/float16 bfloat16/bfloat16 float16/float32 bfloat16/float32 float16/bfloat16 float32/float64
    float16/float32() float32/float16() bfloat16/float64() float16()/float32()""")
TENSORS = FLOATS + pairs("""uint8/float32 int8/int64 uint8/int8 bool/uint8 bool/bool int32/float64 int8/float16
    int64/bfloat16 float32/uint8() uint8/int64() uint8/float64() uint8()/int64()""")
EVERY = TENSORS + pairs(
    "uint8/complex64 float64/complex64 uint8/2 uint8/300 int8/0.3 float16/70000.5 float16/0.3 bool/2"
)

BINARY = """add sub rsub mul div floor_divide remainder fmod pow float_power maximum fmin atan2 hypot copysign nextafter
    ldexp logaddexp xlogy gcd igamma eq lt logical_xor bitwise_or bitwise_left_shift isin dist outer kron block_diag
    pairwise_distance"""

ARITHMETIC = """
t.add(a, b, alpha=2)  |  t.sub(a, b, alpha=3)  |  t.rsub(a, b, alpha=-3)  |  a.add_(b, alpha=2)
a.sub_(b, alpha=3)  |  t.sub(a, a, alpha=b)  |  a.mul_(b)  |  a.remainder_(b)  |  t.div(a, b, rounding_mode="trunc")
t.addcmul(a, b, c, value=3)  |  t.addcmul(a, b, c, value=0.5)  |  t.addcdiv(a, b, c, value=3)  |  a.addcmul_(b, c)
a.addcdiv_(b, c, value=2)  |  t.addcmul(a, a, a, value=b)  |  t.lerp(a, b, c)  |  a.lerp_(b, c)  |  t.clamp(a, b, c)
t.where(ints(1, 0, 1, 0, 1, 0) > 0, a, b)  |  a.masked_fill(ints(1, 0, 1, 0, 1, 0) > 0, b)  |  t.cat([a, b])
t._foreach_add([a], [b], alpha=2)  |  t._foreach_addcmul([a], [b], [c], 2)  |  t._foreach_addcdiv([a], [b], [c], [2])
t._foreach_lerp([a], [b], [c])  |  t.addr(m(a), b[:2], c[:3], beta=2, alpha=3)  |  t.diff(a, prepend=b)
t.addmm(a[:2], m(b), m(b).T, alpha=0.001)  |  t.addmm(a[:2], m(a), m(a).T, beta=b)  |  F.linear(m(a), m(b), c[:2])
t.addmv(a[:2], m(b), c[:3], alpha=0.001)  |  t.baddbmm(a[:2], m(a)[None], m(a).T[None], alpha=2**-20)
t.addbmm(a[:2], m(a)[None], m(a).T[None], alpha=2**-20)  |  t.einsum("i,j->", a, b)  |  t.einsum("i->", a)
t.cosine_similarity(m(a), m(b))  |  t.add(a, b, alpha=0.5)
t.einsum("i,i", a, b)  |  t.searchsorted(a.sort()[0], b)  |  a.index_add(0, ints(0, 0, 0, 1, 1, 2), b, alpha=2)
a.scatter_add(0, ints(0, 0, 0, 1, 1, 2), b)  |  a.scatter_reduce(0, ints(0, 0, 0, 1, 1, 2), a, "prod")
"""

OF_TENSORS = """
t.add(a, a, alpha=2, out=b)  |  t.addcmul(a, a, a, out=b)  |  t.sum(m(a), 0, out=b[:3])  |  t.cumsum(a, 0, out=b)
t.prod(m(a), 0, out=b[:3])  |  t.nanmean(m(a), 0, out=b[:3])  |  t.var(m(a), 0, out=b[:3])  |  a.mean(dtype=b.dtype)
t.trapezoid(a, b)  |  t.cumulative_trapezoid(a, b)  |  t.gradient(a, edge_order=2)
F.mse_loss(a, b)  |  F.l1_loss(a, b)  |  F.smooth_l1_loss(a, b, reduction="none")  |  F.huber_loss(a, b, weight=c)
F.binary_cross_entropy(unit(a), unit(b), c)  |  F.binary_cross_entropy_with_logits(a, unit(b), c)
F.binary_cross_entropy_with_logits(a, unit(b), pos_weight=c)  |  F.kl_div(a, b.abs(), reduction="batchmean")
F.kl_div(a, small(b), log_target=True)  |  F.poisson_nll_loss(a * 0, b)
F.gaussian_nll_loss(a, b, 0.5)  |  F.cross_entropy(m(a), m(unit(b)))
F.margin_ranking_loss(a, b, c.sign())  |  F.cosine_embedding_loss(m(a), m(b), c[:2].sign())
F.triplet_margin_loss(m(a), m(b), m(c))  |  F.multilabel_soft_margin_loss(m(a), m(unit(b)), c[:3])
"""

OF_FLOATS = """
t.gradient(a, spacing=(b,))  |  F.mse_loss(a, b, weight=c)  |  F.soft_margin_loss(small(a), unit(b))
F.layer_norm(m(a), (3,), b[:3], c[:3])  |  F.rms_norm(m(a), (3,), b[:3])  |  t.std_mean(a)  |  t.cov(m(a))
"""

CASES = dict.fromkeys([*[f"t.{name}(a, b)" for name in BINARY.split()], *programs(ARITHMETIC)], EVERY)
CASES |= dict.fromkeys(programs(OF_TENSORS), TENSORS) | dict.fromkeys(programs(OF_FLOATS), FLOATS)


@pytest.mark.parametrize("program", CASES)
def test_mixed_dtypes(program):
    found = {kinds: disagreement(program, kinds) for kinds in mixtures(program, CASES[program])}
    compared = {kinds: fault for kinds, fault in found.items() if fault is not NotImplemented}
    assert compared and not any(compared.values()), {kinds: fault for kinds, fault in compared.items() if fault}
