import ctypes
import operator

import numpy as np
import pytest
from kernel.running import build, call

from lamina.base import system
from lamina.kernel.ir import f16, f32, f64, i32, i64, u8


@pytest.mark.parametrize("n", [1, 2, 4, 8, 16])
def test_transpose(n):
    def transpose(k):
        x = k.pointer(f32)
        for i, row in enumerate(k.transpose([(x + i * n).load(n) for i in range(n)])):
            (x + i * n).store(row)

    x = np.arange(n * n, dtype=np.float32).reshape(n, n)
    expected = x.T.copy()
    call(build(transpose), x)
    np.testing.assert_array_equal(x, expected)


def test_across_lanes():
    def mix(k):
        x, out = k.pointer(i64).load(4), k.pointer(i64)
        scalars = [k.across(operator.add, x), k.across(k.max, x), k.any(x > 8).to(i64), k.any(x > 9).to(i64)]
        out.store(k.vector(scalars))
        (out + 4).store(k.shuffle(x, k.lane_numbers(4), [7, 0, 2, 5]))
        (out + 8).store(k.select(k.first_lanes(x[0], 4), x[1], -1))

    out = np.zeros(12, np.int64)
    call(build(mix), np.array([3, 9, -4, 5]), out)
    assert out.tolist() == [13, 9, 1, 0, 3, 3, -4, 1, 9, 9, 9, -1]


def test_loop_is_range():
    def total(k):
        result = k.var(0)
        for i in k.loop(k.argument(), k.argument(), k.argument()):
            result += i
        k.finish(result)

    kernel = build(total)
    for bounds in [(0, 10, 1), (-5, 20, 7), (3, 3, 1), (9, 2, 1), (2**40, 2**40 + 3, 2)]:
        assert call(kernel, *bounds) == sum(range(*bounds))


def test_branches_inside_a_loop():
    def collatz_steps(k):
        n, steps = k.var(k.argument()), k.var(0)
        with k.forever():
            k.break_if(n == 1)
            with k.when(n % 2 == 0):
                n.set(n // 2)
            with k.otherwise():
                n.set(3 * n + 1)
            steps += 1
        k.finish(steps)

    kernel = build(collatz_steps)
    assert [call(kernel, n) for n in (1, 6, 27)] == [0, 8, 111]


def test_break_leaves_only_the_inner_loop_and_finish_leaves_all():
    def triangle(k):
        n, total = k.argument(), k.var(0)
        for i in k.loop(n):
            for j in k.loop(n):
                k.break_if(j > i)
                total += 1
            with k.when(total > 50):
                k.finish(-total)
        k.finish(total)

    kernel = build(triangle)
    assert [call(kernel, n) for n in (0, 4, 100)] == [0, 10, -55]


def test_get_keeps_a_variables_present_value():
    def difference(k):
        x = k.var(k.argument())
        before = x.get()
        x *= 3
        k.finish(x - before)

    assert call(build(difference), 5) == 10


def test_calling_kernels_addresses_and_c():
    def square(k):
        x = k.argument()
        k.finish(x * x)

    def caller(k, callee):
        text, function = k.pointer(u8), k.argument()
        k.call(system.c_function("memset"), text, k.constant(0x41, i32), 2)
        length = k.call(system.c_function("strlen"), text, result=i64)
        k.finish(k.call(function, k.call(callee, length, result=i64), result=i64) + k.call(callee, 2, result=i64))

    text, squarer = np.array([*b"xyz", 0], np.uint8), build(square)
    assert call(build(caller, squarer), text, squarer.address) == 3**4 + 4
    assert text.tobytes() == b"AAz\0"


def test_float_arguments_and_results():
    def product(k):
        k.finish(k.argument(f32).to(f64) * k.argument(f64))

    kernel = build(product)
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_float, ctypes.c_double)(kernel.address)(1.5, 0.1) == 1.5 * 0.1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda k: k.argument(f32) + k.argument(f64), "expected f32, got f64"),
        (lambda k: k.pointer(f32).store(k.argument(i32)), "expected f32, got i32"),
        (lambda k: k.pointer(f32) + k.argument(i32), "expected i64, got i32"),
        (lambda k: k.select(k.argument(), 1, 2), "expected bool, got i64"),
        (lambda k: k.lane_numbers(4) + k.lane_numbers(8), "vectors of 4 and 8 lanes"),
        (lambda k: bool(k.argument() > 0), "use k.when or k.select"),
        (lambda k: k.otherwise().__enter__(), "must directly follow"),
        (lambda k: k.argument() + 0.5, "0.5 is not an i64"),
        (lambda k: k.argument() / 2, "div is not defined on i64"),
        (lambda k: k.argument(f32) & k.argument(f32), "and is not defined on f32"),
        (lambda k: k.argument(f16) + k.argument(f16), "add is not defined on f16"),
        (lambda k: k.pointer(f16).store(1.0), "must be written as an f32"),
    ],
)
def test_mistakes_are_reported_before_anything_runs(body, message):
    def mistaken(k):
        body(k)

    with pytest.raises(TypeError, match=message):
        call(build(mistaken))
