import operator

import numpy as np
import pytest
from kernel.running import TYPES, assert_identical, elementwise
from ml_dtypes import bfloat16

from lamina.kernel.ir import f32, u32

INTEGERS = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float32, np.float64]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def pairs(dtype):
    if dtype in FLOATS:
        values = np.array([0, -0.0, 1, -1, 0.5, 1.5, -2.5, 7.3, 1e-40, 3e38, np.inf, -np.inf, np.nan], dtype)
    else:
        info = np.iinfo(dtype)
        values = np.array([0, 1, 2, 7, 100, info.max, info.max - 6, info.min, info.min + 121], dtype)
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def check(functions, *arrays, references=None, lanes=8):
    """Hold functions against NumPy. They share one kernel, since compiling is what takes the time."""
    expected = np.concatenate([reference(*arrays) for reference in references or functions])

    def chosen(which, *values):
        result = functions[0](*values)
        for index, function in enumerate(functions[1:], 1):
            result = which.k.select(which == index, function(*values), result)
        return result

    which = np.arange(len(functions), dtype=np.int32).repeat(len(arrays[0]))
    tiled = [np.tile(x, len(functions)) for x in arrays]
    assert_identical(elementwise(chosen, which, *tiled, lanes=lanes, dtype=expected.dtype), expected)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
@pytest.mark.parametrize("lanes", [1, 8])
def test_arithmetic(dtype, lanes):
    functions = [operator.add, operator.sub, operator.mul, lambda a, _: -a, lambda a, _: abs(a), lambda a, _: 3 - a]
    if dtype in FLOATS:
        functions += [operator.truediv, lambda a, _: 0.1 / a]
    else:
        functions += [operator.and_, operator.or_, operator.xor, lambda a, _: ~a]
        functions += [lambda a, b: a << (b & 7), lambda a, b: a >> (b & 7), lambda a, _: a >> 3]
    check(functions, *pairs(dtype), lanes=lanes)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
def test_comparisons(dtype):
    check(COMPARISONS, *pairs(dtype))


def test_logic():
    a, b = np.array([[False, False, True, True], [False, True, False, True]])
    check([operator.and_, operator.or_, operator.xor, operator.eq, operator.lt, lambda a, _: ~a], a, b)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_rounds_toward_zero(dtype):
    a, b = pairs(dtype)
    references = [lambda a, b: (a - np.fmod(a, b)) // b, np.fmod]
    check([operator.floordiv, operator.mod], a[b != 0], b[b != 0], references=references, lanes=2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions(dtype):
    cases = {
        lambda a, _: a.k.sqrt(a): lambda a, _: np.sqrt(a),
        lambda a, _: a.k.floor(a): lambda a, _: np.floor(a),
        lambda a, _: a.k.ceil(a): lambda a, _: np.ceil(a),
        lambda a, _: a.k.trunc(a): lambda a, _: np.trunc(a),
        lambda a, _: a.k.round(a): lambda a, _: np.rint(a),
        lambda a, b: a.k.copysign(a, b): np.copysign,
        lambda a, b: a.k.min(a, b): lambda a, b: np.where(a < b, a, b),
        lambda a, b: a.k.max(a, b): lambda a, b: np.where(a > b, a, b),
        operator.mod: np.fmod,
    }
    check(list(cases), *pairs(dtype), references=list(cases.values()))


def test_only_fma_is_fused():
    x = np.array([1 + 2.0**-20], np.float32)
    assert elementwise(lambda x: x * x - 1, x) == 2.0**-19
    assert elementwise(lambda x: x.k.fma(x, x, -1), x) == 2.0**-19 + 2.0**-40


@pytest.mark.parametrize("target", TYPES, ids=str)
@pytest.mark.parametrize("lanes", [1, 8])
def test_conversion_from_every_type(target, lanes):
    numbers = np.array([0, 1, 2.75, 100, 127])
    functions = [lambda x, source=source: x.to(source).to(TYPES[target]) for source in TYPES.values()]
    references = [lambda x, source=source: x.astype(source).astype(target) for source in TYPES]
    check(functions, numbers, references=references, lanes=lanes)


@pytest.mark.parametrize(
    ("source", "target", "numbers"),
    [
        (np.int8, np.uint64, [-1, -128]),
        (np.uint8, np.int32, [255, 128]),
        (np.int64, np.int8, [300, -129]),
        (np.uint64, np.float32, [2**64 - 1, 2**63]),
        (np.int64, np.float64, [-(2**53) - 1, 2**63 - 1]),
        (np.float32, np.int8, [-2.9, -128]),
        (np.float64, np.uint32, [4e9]),
        (np.float64, np.float32, [1e300, 1e-45, -0.0, np.nan]),
        (np.float32, bool, [np.nan, -0.0, 1e-45]),
        (np.int32, bool, [256, 0]),
    ],
)
def test_conversion_at_the_edges(source, target, numbers):
    x = np.array(numbers, source)
    assert_identical(elementwise(lambda x: x.to(TYPES[np.dtype(target)]), x, dtype=target), x.astype(target))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("lanes", [1, 8])
def test_every_16_bit_float_and_every_tie_between_them(dtype, lanes):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    assert_identical(elementwise(lambda x: x.to(f32), every, lanes=lanes, dtype=np.float32), wide)

    ties = wide[:-1] / 2 + wide[1:] / 2
    # The NaNs that careless rounding turns into an infinity or a zero, and what rounds up to infinity.
    extremes = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F7FFFFF, 0x477FF000], np.uint32).view(np.float32)
    x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), extremes])
    assert_identical(elementwise(lambda x: x.to(TYPES[every.dtype]), x, lanes=lanes, dtype=dtype), x.astype(dtype))


def test_reading_bits_as_another_type():
    x = np.array([1.5, -0.0, np.inf, 3e-300])
    flipped = elementwise(lambda x: (x.bits_as(u32) ^ 1).bits_as(x.type), x, lanes=4)
    assert_identical(flipped, (x.view(np.uint32) ^ 1).view(np.float64))
