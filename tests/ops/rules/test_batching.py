"""Every primitive's batching rule, against a loop, for every choice of batched operands."""

import itertools
from functools import partial

import pytest
from support import assert_close, draw

import lamina
import lamina.quant
from lamina.autodiff.jvp import as_tuple
from lamina.core import primitives as p
from lamina.core.primitive import PRIMITIVES
from lamina.core.primitives.products import Sliding
from lamina.nn import functional as F


def test_no_primitive_lacks_a_rule():
    """One without tensor operands has nothing to batch."""
    assert [name for name, x in PRIMITIVES.items() if not x.batching_rule and x is not p.positions] == []


def index(x, size=3):
    return (x.abs() * 1000).long() % size


def assigned(base, key, values):
    base = base.clone()
    base[key] = values
    return base


def int8_linear(x, packed):
    return p.int8_linear(index(x, 256).byte(), index(packed, 64).char(), features=5)


def int8_convolution(x, packed, zero):
    operands = index(x, 256).byte(), index(packed, 64).char(), index(zero, 256).byte()
    return p.int8_convolution(*operands, features=5, taps=(2,), sliding=SLIDING._replace(groups=1))


SLIDING = Sliding((2,), ((1, 0),), (1,), 2)
CASES = {
    "where": (lambda a, b, c: lamina.where(a > 0, b, c), (3,), (2, 1), ()),
    "reductions": (lambda x: (x.argmax(), x.prod(0), x.amin(1), x.var()), (2, 3)),
    "split": (lambda x: (*x.split([1, 2], 1), *x.unbind(0)), (2, 3)),
    "join": (lambda a, b: (lamina.cat([a, b], 1), lamina.stack([a, b], 2)), (2, 3), (2, 3)),
    "views": (lambda x: (x.unfold(1, 2, 1), x.expand(2, 3, 3), x.diagonal(), x.view(lamina.int32), x[1, None]), (3, 3)),
    "overlap_add": (partial(p.overlap_add, dim=0, length=4, step=1), (3, 2)),
    "padding": (lambda x: (F.pad(x, (1, 2)), F.max_pool1d(x, 3, 2, 1), F.pad(x, (1, 1), "reflect")), (2, 5)),
    "order": (lambda x: (*x.sort(1), x.cumsum(0), x.cumprod(1), *x.topk(2), x.flip(0), x.roll(1)), (2, 3)),
    "nonzero": (lambda x: lamina.nonzero_static(x > 0, size=4), (2, 3)),
    "gather": (lambda x, i: x.gather(1, index(i)), (2, 3), (2, 5)),
    "scatter": (lambda x, i, v: x.scatter_add(1, index(i), v), (2, 3), (1, 5), (2, 5)),
    "scatter a number": (lambda x, i: x.scatter(1, index(i), 2.0), (2, 3), (2, 1)),
    "take": (lambda x, i, j: x[:, index(i), index(j)], (2, 3, 3, 2), (4, 1), (5,)),
    "take apart": (lambda x, i, j: x[index(i), :, index(j)], (3, 2, 3), (), (5,)),
    "put": (lambda x, i, j, v: assigned(x, (slice(None), index(i), index(j)), v), (2, 3, 3, 2), (), (1,), (2,)),
    "put and add": (lambda x, i, v: x.index_add(1, index(i), v), (2, 3), (5,), (2, 5)),
    "embedding": (lambda i, w: (F.embedding(index(i), w, 1), F.one_hot(index(i), 3)), (5,), (3, 2)),
    "convolution": (partial(p.convolution, sliding=SLIDING), (2, 4, 7), (6, 2, 3)),
    "to image": (partial(p.convolution_to_image, sliding=SLIDING, size=(7,)), (2, 6, 3), (6, 2, 3)),
    "to filters": (partial(p.convolution_to_filters, sliding=SLIDING, taps=(3,)), (2, 4, 7), (2, 6, 3)),
    "int8 linear": (int8_linear, (2, 7), (1, 2, 16, 4)),
    "int8 convolution": (int8_convolution, (2, 3, 7), (1, 2, 16, 4), (2, 1, 1)),
    "attention": (partial(F.scaled_dot_product_attention, is_causal=True), (2, 3, 4), (2, 5, 4), (2, 5, 2)),
    "attention's kernel": (lambda q, k: p.attention(q, k, k, True, 0.5, is_causal=False), (1, 2, 3, 4), (1, 1, 5, 4)),
    "einsum": (partial(lamina.einsum, "ij,jk,kk->i"), (2, 3), (3, 2), (2, 2)),
    "losses": (
        lambda x, y: (F.cross_entropy(x, index(y)), F.binary_cross_entropy(x[0].sigmoid(), y.sigmoid())),
        (3, 3),
        (3,),
    ),
    "solve": (lamina.linalg.solve, (3, 3), (3, 2)),
    "fft": (lambda x: lamina.fft.irfft2(lamina.fft.rfft2(x) ** 2), (3, 4)),
    "restride": (lambda x: p.restride(p.frozen(x), shape=(2,), strides=(3,), offset=1), (2, 3)),
    "another device": (lambda x: x.to("cpu").to("reference"), (3,)),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_rule_agrees_with_a_loop(case):
    function, *shapes = case
    for dims in list(itertools.product([None, 0], repeat=len(shapes)))[1:]:
        operands = [draw(*[3] * (dim == 0), *shape, seed=n) for n, (dim, shape) in enumerate(zip(dims, shapes))]
        items = [function(*[x if dim is None else x[n] for x, dim in zip(operands, dims)]) for n in range(3)]
        results = lamina.vmap(function, dims)(*operands)
        for result, expected in zip(as_tuple(results), zip(*map(as_tuple, items)), strict=True):
            assert result.dtype is expected[0].dtype
            assert_close(result, lamina.stack(expected))


def test_an_empty_batch_of_convolutions():
    assert lamina.vmap(F.conv1d)(draw(0, 1, 2, 5), draw(0, 3, 2, 2)).shape == (0, 1, 3, 4)


def test_an_index_cannot_reach_another_item():
    with pytest.raises(IndexError, match="index 3 is out of range"):
        lamina.vmap(lambda x, i: x[i])(draw(2, 3), lamina.tensor([3, 0], device="reference"))
