import itertools

import numpy as np
import pytest

import lamina
from lamina.core import layout
from lamina.devices.common.arena import plan_memory


def test_a_reshape_is_a_view_exactly_when_numpy_s_is():
    base = np.arange(96).reshape(4, 4, 6)
    sources = [
        base[:2, :2],
        base[::2, ::2],
        base[:, :1],
        base[:2, :, ::2],
        base[::-1, ::-1, 1:2].repeat(1, 2)[:, :, :1],
    ]
    shapes = [(-1,), (2, -1), (-1, 2), (2, 2, -1), (1, -1, 1, 2), (4, 1, -1)]
    for source, order, shape in itertools.product(sources, itertools.permutations(range(3)), shapes):
        x = source.transpose(order)
        expected = x.reshape(shape)
        strides = layout.reshaped_strides(x.shape, tuple(s // x.itemsize for s in x.strides), expected.shape)
        assert (strides is not None) == np.shares_memory(expected, x)
        if strides is not None:
            shown = np.lib.stride_tricks.as_strided(x, expected.shape, [s * x.itemsize for s in strides])
            assert shown.tolist() == expected.tolist()


def test_the_span_of_negative_and_zero_strides():
    assert layout.span((3, 4, 5), (-8, 2, 0)) == (-16, 7)
    assert layout.span((3, 0), (1, 1)) == (0, 0)


def test_an_elementwise_result_keeps_its_operands_memory_order():
    x = lamina.zeros(2, 3, 4, device="reference").permute(2, 0, 1)
    assert (x + 1).stride() == x.clone().stride() == (x[:, :1, :1] * x).stride() == (1, 12, 4)
    assert x.contiguous().stride() == (6, 3, 1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1, 1 << 20])
def test_temporaries_that_live_at_once_do_not_overlap(seed, unit):
    rng = np.random.default_rng(seed)
    sizes = dict(enumerate((unit * rng.integers(1, 1000, 30)).tolist()))
    uses = [rng.integers(step // 2, step // 2 + 5, 3).tolist() for step in range(50)]
    offsets, total = plan_memory(sizes, uses)
    steps = {buffer: [step for step, used in enumerate(uses) if buffer in used] for buffer in offsets}
    for a, b in itertools.permutations(offsets, 2):
        if steps[a][0] <= steps[b][0] <= steps[a][-1]:
            assert offsets[a] + sizes[a] <= offsets[b] or offsets[b] + sizes[b] <= offsets[a]
    assert max(offsets[buffer] + sizes[buffer] for buffer in offsets) <= total < sum(sizes.values()) / 2


def test_a_large_arena_has_no_gap_at_its_fullest_step():
    sizes = {0: 5 << 20, 1: 26 << 20, 2: 7 << 20}
    assert plan_memory(sizes, [[0], [0, 1], [1, 2]])[1] == 33 << 20
