"""`cpu` against `reference`, on seeded random calls. A call may need a new kernel, so each family gets only a few."""

import zlib

import numpy as np
import pytest
from devices import cases, comparing
from devices.comparing import DTYPES, FLOATS, compare, pick, rounds, values

import lamina
from lamina.core import primitives as p
from lamina.core.spec import Spec


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


def each(name, options):
    return pytest.mark.parametrize(name, options, ids=lambda x: getattr(x, "name", None))


def takes(primitive, dtype):
    operands = [Spec(dtype, lamina.device("cpu"), (2,))] * cases.arity(primitive)
    try:
        primitive.shape_rule(*operands, **({"axes": (0,)} if primitive in cases.REDUCTIONS else {}))
    except RuntimeError:
        return False
    return True


def some_dtypes(rng, primitive):
    """A float, an integer or boolean, and a complex dtype, as far as the primitive takes them."""
    taken = [dtype for dtype in DTYPES if takes(primitive, dtype) or primitive is p.where]
    kinds = [[dtype for dtype in taken if max(dtype.category, 1) == category] for category in (1, 2, 3)]
    return [pick(rng, kind) for kind in kinds if kind]


@each("primitive", cases.ELEMENTWISE)
def test_elementwise(rng, primitive):
    if primitive in cases.OSCILLATING and not comparing.tested.has(lamina.float64):
        return cases.oscillating_in_float32(rng, primitive)
    for dtype in some_dtypes(rng, primitive):
        cases.elementwise(rng, primitive, dtype)


def test_large_elementwise(rng):
    for _ in rounds(8):
        cases.elementwise(rng, p.sub, lamina.float32, large=True)


def test_mixed_dtypes_and_numbers(rng):
    for _ in rounds(30):
        cases.mixed(rng)


@each("source", DTYPES)
def test_conversion(rng, source):
    for _ in rounds(2):
        cases.conversion(rng, source, pick(rng, DTYPES))


@each("primitive", cases.REDUCTIONS)
def test_reduction(rng, primitive):
    for dtype in some_dtypes(rng, primitive):
        for large in (False, False, True):
            cases.reduction(rng, primitive, dtype, large)


@each("large", [False, True])
def test_sums_of_any_shape(rng, large):
    for _ in rounds(15):
        cases.reduction(rng, p.sum, lamina.float32, large)


@each("large", [False, True])
def test_fusion(rng, large):
    for _ in rounds(8):
        cases.fusion(rng, large=large)


@each("dtype", [lamina.bool, lamina.float32])
def test_copies(rng, dtype):
    for _ in rounds(5):
        cases.copies(rng, dtype)


@each("dtype", [lamina.bool, lamina.bfloat16, lamina.float32, lamina.complex64])
def test_indexing(rng, dtype):
    for number in rounds(10):
        cases.indexing(rng, dtype, large=number == 0)


@each("dtype", [lamina.bool, lamina.int64, lamina.bfloat16, lamina.float32])
def test_extremes(rng, dtype):
    for number in rounds(4):
        cases.extremes(rng, dtype, large=number == 0)


def test_compaction(rng):
    for number in rounds(30):
        cases.compaction(rng, large=number < 4)


@each("dtype", [lamina.uint8, lamina.int64, lamina.float16, lamina.float32, lamina.float64])
def test_ordering(rng, dtype):
    for number in rounds(12):
        cases.ordering(rng, dtype, large=number < 3)


@each("dtype", [lamina.int32, lamina.int64, lamina.bfloat16, lamina.float32, lamina.complex128])
def test_scan(rng, dtype):
    for number in rounds(6):
        cases.scan(rng, dtype, large=number == 0)


@each("dtype", [lamina.uint8, lamina.float16, lamina.float32])
def test_sparse(rng, dtype):
    for number in rounds(8):
        cases.sparse(rng, dtype, large=number < 2)


@each("dtype", [lamina.bool, lamina.bfloat16, lamina.float32])
def test_margins(rng, dtype):
    for _ in rounds(8):
        cases.margins(rng, dtype)


@each("dtype", [*FLOATS, lamina.int8, lamina.int32, lamina.int64, lamina.complex64, lamina.complex128])
def test_contraction(rng, dtype):
    for number in rounds({lamina.float32: 30, lamina.complex64: 10}.get(dtype, 4)):
        cases.contraction(rng, dtype, large=number % 3 == 0)


@each("dtype", [lamina.float64, lamina.complex64])
def test_contraction_of_many_axes(rng, dtype):
    for ranks in cases.MANY_AXES + cases.MANY_THIN_AXES:
        cases.contraction_of_many_axes(rng, dtype, ranks)


@each("dtype", [lamina.bfloat16, lamina.int32])
def test_thin_contraction_of_many_axes(rng, dtype):
    cases.contraction_of_many_axes(rng, dtype, (0, 9, 0, 3))


def test_a_product_with_a_broadcast_operand(rng):
    def product(row, b):
        return row.expand(9, 40, 30) @ b

    row, b = values(rng, (30,), lamina.float32), values(rng, (30, 50), lamina.float32)
    compare(rng, product, row, b, takes_out=False, slack=1)


@pytest.mark.parametrize("rows", [8, 14, 50, 203])
def test_a_product_whose_operands_are_fetched_ahead(rng, rows):
    """Both lie along a depth that is cut in two, with the batch inside it, and both outgrow the second cache."""
    a, b = (rng.standard_normal((601, 3, size)).astype(np.float32) for size in (rows, 277))
    product = lamina.from_numpy(a).permute(1, 2, 0) @ lamina.from_numpy(b).permute(1, 0, 2)
    np.testing.assert_allclose(product.numpy(), np.einsum("kbi,kbj->bij", a, b, dtype=np.float64), atol=2e-4)


def test_a_product_of_more_chunks_than_the_pool_can_count(rng, monkeypatch):
    monkeypatch.setattr("lamina.devices.cpu.runtime.program.MAX_CHUNKS", 100)
    a, b = values(rng, (2, 101, 16, 16), lamina.float32)
    compare(rng, lamina.bmm, a, b, slack=1)


@each("rank", [1, 2, 3])
def test_convolution(rng, rank):
    for number in rounds(6):
        cases.convolution(rng, lamina.float32, rank, large=rank == 2 and number == 0)


@pytest.mark.parametrize(
    ("dtype", "mask", "is_causal", "drops", "options"),
    [
        (lamina.float32, None, True, False, ()),
        (lamina.float32, "bool", False, True, ("first", "last", "window", "softcap", "sinks")),
        (lamina.float64, "float", True, False, ("first",)),
        (lamina.bfloat16, "float", False, False, ("window",)),
    ],
    ids=str,
)
def test_attention(rng, dtype, mask, is_causal, drops, options):
    for _ in rounds(8):
        cases.attention(rng, dtype, mask, is_causal, drops, options)


@pytest.mark.parametrize(
    ("dtype", "mask", "options"),
    [(lamina.float32, "bool", ("last", "window", "softcap", "sinks", "fill")), (lamina.bfloat16, None, ())],
    ids=str,
)
def test_attention_of_a_few_queries(rng, dtype, mask, options):
    for _ in rounds(8):
        cases.few_queries(rng, dtype, mask, options)


@pytest.mark.parametrize(
    ("dtype", "mask", "options"),
    [(lamina.float16, None, ()), (lamina.int8, "float", ("first", "window", "softcap", "sinks"))],
    ids=str,
)
def test_attention_over_a_page_table(rng, dtype, mask, options):
    for _ in rounds(8):
        cases.paged_attention(rng, dtype, mask, options)


def test_attention_skips_the_keys_that_a_mask_hides():
    rng, distance = np.random.default_rng(0), np.arange(300)[:, None] - np.arange(300)
    mask = (distance >= 0) & (distance <= np.r_[:37, :190, :73][:, None])
    mask[64:128] = False
    results = []
    arrays = rng.standard_normal((3, 1, 2, 300, 8), np.float32)
    for device in ("reference", "cpu"):
        operands = [lamina.tensor(x, device=device, requires_grad=True) for x in arrays]
        mixed = lamina.nn.functional.scaled_dot_product_attention(*operands, lamina.tensor(mask, device=device), 0.0)
        gradients = lamina.autograd.grad(mixed, operands, operands[0].detach())
        results.append([x.detach().cpu().numpy() for x in (mixed, *gradients)])
    np.testing.assert_allclose(*results, atol=1e-4)


@each("width", [2, 3, 4, 7, 8])
@each("dtype", [lamina.uint8, lamina.bfloat16, lamina.float32, lamina.complex64])
def test_many_short_rows(rng, width, dtype):
    x, row = values(rng, (1100, width), dtype), values(rng, (width,), dtype)
    compare(rng, p.add, x, row)
    for reduction in [p.sum] if dtype.is_complex else [p.amax, p.argmin]:
        compare(rng, reduction, x, axes=(1,), slack=1)
