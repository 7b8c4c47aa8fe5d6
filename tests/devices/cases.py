"""Random calls of each family of primitives. Each takes a generator, and compares the devices on one call."""

from functools import partial

import numpy as np
from devices import comparing
from devices.comparing import REAL, assert_agrees, broadcastable, compare, on, pick, random_shape, values

import lamina
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.memory import numpy_views
from lamina.core.primitive import PRIMITIVES
from lamina.core.primitives.attention import PAGE, Operands, page_size
from lamina.core.primitives.elementwise import CAN_FAIL, Elementwise
from lamina.core.primitives.products import Sliding
from lamina.core.primitives.reductions import Reduction
from lamina.kernel.math import ULP_BOUNDS

REDUCTIONS = [x for x in PRIMITIVES.values() if isinstance(x, Reduction)]
ELEMENTWISE = [x for x in PRIMITIVES.values() if isinstance(x, Elementwise) and x not in (p.convert, p.fill, p.checked)]
OSCILLATING = p.j0, p.j1, p.y0, p.y1, p.airy_ai, p.airy_ai_slope
_BINARY = """add sub mul div maximum minimum pow floor_divide trunc_divide remainder fmod bitwise_and bitwise_or
    bitwise_xor shift_left shift_right threefry atan2 hypot copysign eq ne lt le complex zeta gcd"""
# Long enough for threads and for two stages of a reduction.
LARGE = [(70_001,), (3, 66_000), (66_000, 3), (301, 257), (5, 130, 131), (1100, 2, 33), (2, 40_000, 2), (4100, 17)]


def _shape(rng, large):
    return pick(rng, LARGE) if large else random_shape(rng)


def _some_axes(rng, rank):
    return tuple(axis for axis in range(rank) if rng.random() < 0.6)


def arity(primitive):
    return 3 if primitive in (p.where, p.count_at) else 2 if primitive.name in _BINARY.split() else 1


def elementwise(rng, primitive, dtype, other=None, large=False):
    """`other` is the dtype of a second operand, or a Python number."""
    shape = _shape(rng, large)
    operands = [values(rng, shape, lamina.int64 if primitive is p.threefry else dtype, special=0.2)]
    if arity(primitive) > 1:
        other = lamina.int64 if primitive is p.threefry else dtype if other is None else other
        is_dtype = isinstance(other, lamina.dtype)
        operands.append(values(rng, broadcastable(rng, shape), other, special=0.2) if is_dtype else other)
        if primitive in CAN_FAIL and is_dtype and not other.is_floating_point:
            operands[1][operands[1] == 0] = 3
        elif rng.random() < 0.3:
            operands.reverse()
    if primitive is p.where:
        operands.insert(0, values(rng, broadcastable(rng, shape), lamina.bool))
    if primitive is p.count_at:
        operands.append(values(rng, broadcastable(rng, shape), dtype))
    compare(rng, primitive, *operands)


def oscillating_in_float32(rng, primitive):
    """With no float64, and perhaps no fused multiply-add, an error is in proportion to how far rounding x moves it."""
    x = np.concatenate([rng.uniform(-5, 5, 500), rng.uniform(-100, 100, 500), [0, np.inf, np.nan]]).astype(np.float32)
    got, want = (primitive(on(device, x)).cpu().numpy() for device in (comparing.tested, "reference"))
    slopes = np.maximum(abs(x), 1) ** {p.airy_ai: 1.25, p.airy_ai_slope: 1.75}.get(primitive, 0.5)
    bounds = ULP_BOUNDS[primitive.name] * np.spacing(np.fmax(abs(want), slopes))
    is_finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~is_finite], want[~is_finite])
    assert (abs(got[is_finite] - want[is_finite]) <= bounds[is_finite]).all()


def mixed(rng):
    """Operands of two dtypes, or a tensor and a Python number."""
    primitive = pick(rng, [p.add, p.sub, p.mul, p.div, p.maximum, p.floor_divide, p.remainder, p.eq, p.lt, p.where])
    other = pick(rng, REAL if rng.random() < 0.5 else [True, 3, -2, 300, 0.1, -2.5, 1e30])
    elementwise(rng, primitive, pick(rng, REAL), other)


def conversion(rng, source, dtype):
    x = values(rng, random_shape(rng), source, special=0.2)
    if source.is_differentiable and not dtype.is_differentiable and dtype is not lamina.bool:
        x = np.asarray(abs(values(rng, x.shape, source) * 9), x.dtype)  # what does not fit has no defined result
    compare(rng, p.convert, x, dtype=dtype)


def reduction(rng, primitive, dtype, large=False):
    x = values(rng, _shape(rng, large), dtype, special=pick(rng, [0, 0, 0.002, 0.9]))
    if primitive is p.prod and dtype.is_differentiable:
        x = np.asarray(1 + values(rng, x.shape, dtype) / 500, x.dtype)
    compare(rng, primitive, x, axes=_some_axes(rng, x.ndim), slack=1)


@lamina.fused
def _two_passes(x, weight, axes: tuple):
    powers = (x - x.amax(axes, True)).exp()
    total = powers.sum(axes, True)
    return powers / total * weight, total


@lamina.fused
def _one_pass(x, weight, axes: tuple):
    scaled = x.tanh() * weight + 1
    return scaled, scaled.mean(axes, True) * 2, (x * x).sum(axes, True).sqrt()


def fusion(rng, dtype=lamina.float32, large=False):
    shape = _shape(rng, large)
    x, weight = values(rng, shape, dtype), values(rng, broadcastable(rng, shape), dtype)
    results = compare(rng, pick(rng, [_two_passes, _one_pass]), x, weight, axes=_some_axes(rng, len(shape)), slack=1)
    assert results or not x.size


def copies(rng, dtype):
    shape = random_shape(rng, rng.integers(1, 4))
    dim, step = int(rng.integers(len(shape))), int(rng.integers(1, 4))
    x = values(rng, shape, dtype)
    parts = [values(rng, (*shape[:dim], pick(rng, [0, 1, 5, 16]), *shape[dim + 1 :]), dtype) for _ in range(2)]
    compare(rng, p.concatenate, x, *parts, dim=dim)
    index = tuple((1, size, step) if rng.random() < 0.7 else (size, size, -1) for size in shape)
    compare(
        rng,
        p.pad if dtype.is_complex else pick(rng, [p.pad, p.pad_with_lowest]),
        x,
        shape=(2, *[step * size + 2 for size in shape]),
        index=(1, *index),
    )
    if shape[dim] and dtype is not lamina.bool:
        size = int(rng.integers(5))
        length = (shape[dim] - 1) * step + size + int(rng.integers(step))
        compare(rng, p.overlap_add, values(rng, (*shape, size), dtype), dim=dim, length=length, step=step, slack=1)


def indexing(rng, dtype, large=False):
    shape = pick(rng, LARGE) if large else random_shape(rng, rng.integers(1, 5))
    wraps, axes = bool(rng.integers(2)), _some_axes(rng, len(shape)) or (0,)
    if rng.random() < 0.3:
        axes, at = axes[:1], None
        shapes = [tuple(pick(rng, [1, 2, 9]) if axis in axes else size for axis, size in enumerate(shape))]
    else:
        at, picked = int(rng.integers(len(shape) - len(axes) + 1)), random_shape(rng, rng.integers(3), limit=20)
        shapes = [broadcastable(rng, picked) for _ in axes]
    indices = [
        np.asarray(rng.integers(-shape[axis] * wraps, shape[axis] or 1, size), pick(rng, [np.int64, np.int32]))
        for axis, size in zip(axes, shapes)
    ]
    x, params = values(rng, shape, dtype), {"axes": axes, "at": at, "wraps": wraps, "name": "index"}
    if taken := compare(rng, p.take, x, *indices, **params):
        written = values(rng, broadcastable(rng, taken[0].shape), dtype)
        compare(rng, p.put, x, written, *indices, adds=bool(rng.integers(2)), slack=1, **params)


def extremes(rng, dtype, large=False):
    shape = pick(rng, LARGE) if large else random_shape(rng, rng.integers(1, 4))
    dim, slots = int(rng.integers(len(shape))), pick(rng, [1, 3, 40])
    base, src = (values(rng, x, dtype, special=0.05) for x in ((*shape[:dim], slots, *shape[dim + 1 :]), shape))
    combine, with_self = pick(rng, ["amax", "amin", "prod"]), bool(rng.integers(2))
    if combine == "prod":  # of many factors, which must stay in range and need no rounding
        src = rng.choice([1, 1, 1, 1, -1], shape).astype(src.dtype)
        np.moveaxis(src, dim, 0)[:2] = values(rng, np.moveaxis(src, dim, 0)[:2].shape, dtype).round()
    index = rng.integers(slots + (rng.random() < 0.1), size=shape)
    compare(rng, p.scatter_reduce, base, index, src, dim=dim, combine=combine, with_self=with_self, name="scatter")


def compaction(rng, large=False):
    shape = pick(rng, LARGE) if large else random_shape(rng, rng.integers(1, 4))
    mask = rng.random(shape) < pick(rng, [0, 0.01, 0.5, 1])
    compare(rng, p.nonzero, mask, count=max(int(mask.sum()) + pick(rng, [0, 0, -2, 3]), 0))


def _keys(rng, shape, dtype):
    """Values of any spread: with many ties, or none in their low bits, or all over the dtype's range."""
    x = values(rng, shape, dtype, special=pick(rng, [0, 0.3]))
    if x.dtype == np.int64 and rng.random() < 0.7:
        return (rng.integers(-4, 4, shape) << pick(rng, [20, 40, 61])) + rng.integers(
            1 << pick(rng, [2, 31]), size=shape
        )
    return 1 + x * 2.0 ** pick(rng, [-20, -45]) if x.dtype == np.float64 and rng.random() < 0.5 else x


def ordering(rng, dtype, large=False):
    shape = pick(rng, [*LARGE, (70_001,)]) if large else pick(rng, [random_shape(rng, rng.integers(1, 4)), (3, 700)])
    dim, descending = int(rng.integers(len(shape))), bool(rng.integers(2))
    x, count = _keys(rng, shape, dtype), int(rng.integers(1 + shape[dim] // pick(rng, [1, 20])))
    compare(rng, p.argsort, x, dim=dim, descending=descending)
    compare(rng, p.argsort, x, dim=dim, descending=descending, count=count)
    ranks = rng.integers(-1, shape[dim] + 1, (*shape[:dim], pick(rng, [1, 3]), *shape[dim + 1 :]))
    compare(rng, p.select, x, ranks, dim=dim)
    rows = np.sort(x[(0,) * (x.ndim - 1)] if x.size and rng.random() < 0.5 else x)
    compare(
        rng,
        p.search,
        rows,
        _keys(rng, (*shape[:-1], pick(rng, [1, 19] if large else [1, 19, 1100])), dtype),
        is_right=descending,
    )


def scan(rng, dtype, large=False):
    shape = pick(rng, LARGE) if large else random_shape(rng, rng.integers(1, 4))
    params = {"dim": int(rng.integers(len(shape))), "is_reversed": bool(rng.integers(2))}
    x = values(rng, shape, dtype, special=0.001)
    compare(rng, p.scan, x, combine=pick(rng, ["sum", "prod", "logsumexp"]), slack=1, **params)
    compare(rng, p.scan, x, combine=pick(rng, ["argmax", "argmin"]), dim=params["dim"])
    factors = rng.choice([-1, 0, 1, 1, 1], shape).astype(x.dtype)
    compare(rng, p.scan, factors, values(rng, shape, dtype), combine="linear", slack=1, **params)


def sparse(rng, dtype, large=False):
    shape = pick(rng, [(2, 300, 70), (3, 40, 500)]) if large else random_shape(rng, rng.integers(1, 4), empty=0.02)
    dim, rows, taps = int(rng.integers(len(shape))), pick(rng, [1, 5, 70, 131]), pick(rng, [1, 3, 9])
    batch, sums = (
        shape[: rng.integers(min(dim, 1) + 1)],
        dtypes.widened(dtype) if dtype.is_floating_point else lamina.int64,
    )
    starts = [np.sort(rng.integers(rows * taps, size=rows + 1))] if rng.random() < 0.4 else []
    columns = rng.integers(-1, shape[dim] + 1, (*batch, rows * taps) if starts else (*batch, rows, taps))
    x, y = values(rng, shape, dtype), values(rng, (*shape[:dim], rows, *shape[dim + 1 :]), sums)
    factors = values(rng, columns.shape, sums)
    compare(rng, p.sparse_product, x, factors, columns, *starts, dim=dim, length=None, slack=1)
    compare(rng, p.sparse_product, y, factors, columns, *starts, dim=dim, length=shape[dim], slack=1)
    compare(rng, p.sampled_product, x, y, columns, *starts, dim=dim, slack=1)


def margins(rng, dtype):
    shape, mode = random_shape(rng, rng.integers(1, 4), empty=0), pick(rng, ["reflect", "replicate", "circular"])
    grown = tuple([tuple(rng.integers(min(size, 4) + (mode != "reflect"), size=2).tolist()) for size in shape])
    (padded,) = compare(rng, p.pad_from_inside, values(rng, shape, dtype), margins=grown, mode=mode)
    if dtype is not lamina.bool:
        compare(rng, p.fold_margins, values(rng, padded.shape, dtype), margins=grown, mode=mode, slack=1)


# Batches, rows, columns and depth: past a block each way, and deep enough to be summed in parts.
LARGE_PRODUCTS = [(1, 1100, 30, 20), (1, 25, 530, 300), (2, 7, 19, 4200), (1, 1, 70, 3000), (3, 101, 70, 520)]


def contraction(rng, dtype, large=False):
    """Any number of batch, row, column and summed labels, in any order."""
    if large:
        groups = [(size,) for size in pick(rng, LARGE_PRODUCTS)]
    else:
        ranks = [pick(rng, [0, 0, 1, 2]), *[pick(rng, [0, 1, 1, 1, 1, 2, 2]) for _ in range(3)]]
        groups = [random_shape(rng, rank, limit, empty=0.02) for rank, limit in zip(ranks, (6, 70, 70, 70))]
    sizes, numbers = sum(groups, ()), iter(range(8))
    batches, rows, columns, depth = ([next(numbers) for _ in group] for group in groups)
    labels = [batches + rows + depth, batches + depth + columns, batches + rows + columns]
    labels = tuple(tuple(rng.permutation(x).tolist() if rng.random() < 0.5 else x) for x in labels)
    a, b = (values(rng, [sizes[label] for label in group], dtype) for group in labels[:2])
    compare(rng, p.contract, a, b, labels=labels, name="einsum", slack=1)


# How many dimensions of size 2 or 3 are batches, rows, columns and depth: each suits another kernel or way of packing.
MANY_AXES = [(0, 6, 6, 6), (0, 11, 2, 2), (2, 2, 9, 1), (0, 2, 2, 12), (7, 2, 2, 2)]
MANY_THIN_AXES = [(0, 11, 0, 1), (11, 0, 0, 0), (0, 6, 6, 0), (9, 1, 1, 1), (1, 0, 0, 17)]


def contraction_of_many_axes(rng, dtype, ranks):
    sizes, numbers = [3, *[2] * (sum(ranks) - 1)], iter(rng.permutation(sum(ranks)).tolist())
    batches, rows, columns, depth = ([next(numbers) for _ in range(rank)] for rank in ranks)
    groups = batches + rows + depth, batches + depth + columns, batches + rows + columns
    labels = tuple(tuple(rng.permutation(group).tolist()) for group in groups)
    a, b = (values(rng, [sizes[label] for label in group], dtype) for group in labels[:2])
    dense = [on(comparing.tested, x) for x in (a, b)], [on("reference", x) for x in (a, b)]
    assert_agrees(*[p.contract(*operands, labels=labels, name="einsum") for operands in dense], 1, str(labels))
    if max(a.ndim, b.ndim) < 14:  # gaps in every dimension take much memory
        compare(rng, p.contract, a, b, labels=labels, name="einsum", slack=1)


def convolution(rng, dtype, rank, large=False, narrow=False):
    def each(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    groups, taps = pick(rng, [1, 1, 2, 3]), each(1, 4)
    sliding = Sliding(each(1, 4), tuple(zip(each(0, 4), each(0, 4))), each(1, 3), groups)
    size = each(30, 40) if large else each(1, (40, 14, 7)[rank - 1])
    inputs, outputs = (pick(rng, [17, 33] if large else [1, 1, 2, 3, 8, 17]) for _ in range(2))
    if narrow:
        sliding = sliding._replace(groups=(groups := pick(rng, [1, 2, 7, 16, 17, 40])))
        inputs, outputs = (pick(rng, [1, 1, 1, 2, 3] if groups > 1 else [1]) for _ in range(2))
        size = (pick(rng, [70, 90]) * (50 if rank == 1 else 1), *size[1:]) if large else size
    image = values(rng, (pick(rng, [0, 1, 1, 1, 2, 2, 3, 3]), groups * inputs, *size), dtype)
    filters = values(rng, (groups * outputs, inputs, *taps), dtype)
    if results := compare(rng, p.convolution, image, filters, sliding=sliding, slack=1):
        result = values(rng, results[0].shape, dtype)
        compare(rng, p.convolution_to_image, result, filters, sliding=sliding, size=size, slack=1)
        compare(rng, p.convolution_to_filters, image, result, sliding=sliding, taps=taps, slack=1)


def winograd_transform(rng):
    matrix = ((1.0, 0.0, -1.0), (0.5, 2.0, 0.0))
    x = values(rng, (3, *random_shape(rng, 1), 3, *random_shape(rng, 1)), lamina.float32)
    compare(rng, p.winograd_transform, x, matrix=matrix, dims=(0, 2), slack=1)


def attention(rng, dtype, mask, is_causal, drops, options=()):
    """`mask` is None, "bool" or "float", and `options` name more operands. The lengths reach over several blocks."""
    size = partial(pick, rng)
    batch, key_heads, group = size([1, 2]), size([1, 2]), size([1, 1, 3])
    queries, keys = size([1, 2, 7, 17, 64, 65, 150]), size([1, 3, 16, 31, 128, 129, 300, 600])
    depth, value_depth = (size([1, 3, 8, 17, 32, 70, 131]) for _ in range(2))
    query = values(rng, (batch, key_heads * group, queries, depth), dtype)
    key, value = (values(rng, (batch, key_heads, keys, last), dtype) for last in (depth, value_depth))
    it = Operands(query, key, value, _attention_mask(rng, dtype, mask, query, keys), depth**-0.5)
    it = it._replace(**_attention_options(rng, dtype, query, keys, options))
    operands = (it._replace(probability=0.25, seed=-12345, offset=1 << 40) if drops else it).passed()
    result, _ = compare(rng, p.attention, *operands, is_causal=is_causal, slack=1)
    compare(rng, _attention_gradients, values(rng, result.shape, dtype), *operands, is_causal=is_causal, slack=4)


def _attention_mask(rng, dtype, kind, query, keys):
    shape = broadcastable(rng, (*query.shape[:3], keys))
    visible = np.asarray(rng.random(shape) < pick(rng, [0.02, 0.7]))
    bias = np.where(visible, values(rng, shape, dtype), -np.inf).astype(query.dtype)
    return {None: True, "bool": visible, "float": bias}[kind]


def _attention_options(rng, dtype, query, keys, names):
    (batch, heads, queries, _), starts = query.shape, rng.integers(-2, keys + 2, 4)
    options = {
        "first": np.sort(rng.choice(starts, (pick(rng, [1, batch]), queries))),
        "last": np.asarray(rng.integers(-2, keys + 2, broadcastable(rng, (batch, queries)))),
        "window": pick(rng, [1, 5, 140]),
        "softcap": 0.7,
        "fill": -0.5,
        "sinks": values(rng, (heads,), dtype),
    }
    return {name: options[name] for name in names}


def few_queries(rng, dtype, mask, options=()):
    """With the depth side by side in memory, as the kernel for a few queries needs it."""
    batch, key_heads, group, queries = (pick(rng, x) for x in ([1, 7], [1, 2], [3], [1, 1, 3]))
    keys, depth, value_depth = pick(rng, [1, 31, 257, 600]), pick(rng, [3, 17, 32]), pick(rng, [16, 17, 70])
    query = values(rng, (batch, key_heads * group, queries, depth), dtype)
    key, value = (values(rng, (batch, key_heads, keys, last), dtype) for last in (depth, value_depth))
    it = Operands(query, key, value, _attention_mask(rng, dtype, mask, query, keys), depth**-0.5)

    def attend(query, key, value, *others, out=None):
        return p.attention(query, key.contiguous(), value.contiguous(), *others, is_causal=False, out=out)

    def gradients(cotangent, query, key, value, *others, out=None):
        runs = key.contiguous(), value.contiguous()
        return _attention_gradients(cotangent, query, *runs, *others, is_causal=False, out=out)

    it = it._replace(**_attention_options(rng, dtype, query, keys, options))
    result, _ = compare(rng, attend, *it.passed(), slack=1)
    compare(rng, gradients, values(rng, result.shape, dtype), *it._replace(fill=None).passed(), slack=4)


def paged_attention(rng, dtype, mask=None, options=()):
    """Sequences whose pages lie in any order in one cache. Some queries and some pages lie outside."""
    batch, key_heads, group, queries = (pick(rng, x) for x in ([1, 3], [1, 2], [3], [1, 1, 23]))
    depth, count = pick(rng, [3, 16, 40, 70]), pick(rng, [1, 5, 9])
    pages = rng.permutation(batch * count).reshape(batch, count)
    pages[-1, -1] = pick(rng, [pages[-1, -1], pages[-1, -1], -1, batch * count])
    key, value = (values(rng, (batch * count * PAGE, key_heads, depth), lamina.float32) for _ in range(2))
    empty = np.zeros((batch * count, key_heads, 2, page_size(depth, dtype)), dtype.numpy)
    written = [lamina.tensor(x, device="reference") for x in (empty, key, value, rng.permutation(len(key)))]
    cache = numpy_views.as_array(p.cache_write(*written))
    query = values(rng, (batch, key_heads * group, queries, depth), lamina.float32)
    last = rng.integers(-1, count * PAGE + 1 - queries // 2, (batch, 1)) + np.arange(queries)
    it = Operands(
        query, cache, cache, _attention_mask(rng, lamina.float32, mask, query, count * PAGE), 0.3, last, pages
    )
    it = it._replace(**_attention_options(rng, lamina.float32, query, count * PAGE, options))
    compare(rng, p.attention, *it.passed(), is_causal=False, slack=1)


def _attention_gradients(cotangent, *operands, is_causal, out=None):
    results = p.attention(*operands, is_causal=is_causal)
    return p.attention_backward(cotangent, *results, *operands, is_causal=is_causal, out=out)
