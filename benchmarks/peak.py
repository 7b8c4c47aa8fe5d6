"""This machine's limits, from kernels on Lamina's thread pool: float32 multiply-adds, and memory bandwidth.

Each figure is the best of several runs. Bandwidth counts the bytes that a kernel reads and writes, and not the read
that a cache may make before it writes a line.
"""

import ctypes
from functools import reduce
from operator import add
from time import perf_counter

import numpy as np
from report import describe_machine, new_parser, positive, print_row, write_json

from lamina.devices.cpu.runtime.task import Task
from lamina.devices.cpu.runtime.threads import pool, run_job
from lamina.kernel.ir import f32
from lamina.kernel.jit import kernel
from lamina.kernel.target import host_target

CHUNKS_PER_THREAD = 16
VECTORS_PER_STEP = 4
LINE_BYTES, PREFETCH_BYTES = 64, 1536


def chain_count(target):
    """As many independent sums as fit in registers, so that no multiply-add waits for the one before it."""
    return target.registers - 2


@kernel
def multiply_adds(k):
    task, lanes = Task(k), k.target.lanes(f32)
    results, ones, steps = task.pointer(f32), task.pointer(f32), task.param()
    a, b = ones.load(lanes), (ones + lanes).load(lanes)
    chains = [k.var(a * number) for number in range(chain_count(k.target))]
    for _ in k.loop(steps):
        for chain in chains:
            chain.set(k.fma(a, b, chain))
    results[task.chunk] = k.across(add, reduce(add, chains))
    task.done()


@kernel
def read(k, is_prefetching):
    task, lanes = Task(k), k.target.lanes(f32)
    results, x, size = task.pointer(f32), task.pointer(f32), task.param()
    sums = [k.var(k.constant(0, f32, lanes)) for _ in range(VECTORS_PER_STEP)]
    for start in k.loop(task.chunk * size, (task.chunk + 1) * size, VECTORS_PER_STEP * lanes):
        for line in range(0, VECTORS_PER_STEP * lanes, LINE_BYTES // 4) if is_prefetching else ():
            (x + start + (PREFETCH_BYTES // 4 + line)).prefetch()
        for number, total in enumerate(sums):
            total += (x + start + number * lanes).load(lanes)
    results[task.chunk] = k.across(add, reduce(add, sums))
    task.done()


@kernel
def write_sum(k, count):
    """Add `count` arrays into another. With one, that is a copy."""
    task, lanes = Task(k), k.target.lanes(f32)
    result, arrays, size = task.pointer(f32), [task.pointer(f32) for _ in range(count)], task.param()
    for start in k.loop(task.chunk * size, (task.chunk + 1) * size, lanes):
        (result + start).store(reduce(add, [(x + start).load(lanes) for x in arrays]))
    task.done()


def filled(size, value):
    """An array that starts on a cache line."""
    array = np.full(size + LINE_BYTES, value, np.float32)
    return array[-array.ctypes.data % LINE_BYTES // array.itemsize :][:size]


def best_time(job, arrays, param, threads, runs):
    launch = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 9)(run_job().keep_forever())
    operands, params = np.array([array.ctypes.data for array in arrays], np.int64), np.array([param], np.int64)
    arguments = job.address, operands.ctypes.data, params.ctypes.data, CHUNKS_PER_THREAD * threads, threads, 0, 0
    pool.start(threads)
    times = []
    for _ in range(runs):
        start = perf_counter()
        launch(pool.address, *arguments)
        times.append(perf_counter() - start)
    return min(times)


def arithmetic(threads, options):
    chunks, lanes, chains = CHUNKS_PER_THREAD * threads, host_target().lanes(f32), chain_count(host_target())
    results, steps = filled(chunks, 0), 200_000
    seconds = best_time(multiply_adds(), [results, filled(2 * lanes, 1)], steps, threads, options.runs)
    np.testing.assert_allclose(results, lanes * sum(steps + number for number in range(chains)), rtol=1e-5)
    return {"float32 multiply-adds, GFLOP/s": 2 * lanes * chains * steps * chunks / seconds / 1e9}


def bandwidth(threads, options):
    chunks = CHUNKS_PER_THREAD * threads
    size = max((options.megabytes << 18) // chunks // 1024, 1) * 1024
    x, y, z, sums = filled(chunks * size, 1), filled(chunks * size, 2), filled(chunks * size, 0), filled(chunks, 0)
    rates = {}
    for name, job, arrays, passes, expected in [
        ("read", read(False), [sums, x], 1, size),
        ("read with prefetches", read(True), [sums, x], 1, size),
        ("copy", write_sum(1), [z, x], 2, 1),
        ("add two arrays", write_sum(2), [z, x, y], 3, 3),
    ]:
        rates[f"{name}, GB/s"] = passes * x.nbytes / best_time(job, arrays, size, threads, options.runs) / 1e9
        assert (arrays[0] == expected).all(), f"the kernel for {name} is wrong"
    return rates


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--megabytes", type=positive, default=512, help="of each array; default: %(default)s")
    parser.add_argument("--runs", type=positive, default=15, help="default: %(default)s")
    options = parser.parse_args()
    machine = describe_machine(options.threads)
    peaks = {count: arithmetic(count, options) | bandwidth(count, options) for count in sorted({1, options.threads})}
    print()
    print_row("threads", peaks)
    for name in peaks[1]:
        print_row(name, [f"{figures[name]:.1f}" for figures in peaks.values()])
    write_json(options.json, machine | {"peaks_by_threads": peaks})


if __name__ == "__main__":
    main()
