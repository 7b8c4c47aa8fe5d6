"""An op takes little more memory than its operands, results and gradients do. Allocations are counted."""

import tracemalloc
from functools import partial

import pytest

import lamina
from lamina.autodiff.jvp import as_tuple
from lamina.core.memory.pool import host_pool
from lamina.nn import functional as F
from lamina.ops import chunking

BLOCK_BYTES = 1 << 18


def floats(*shape):
    return lamina.rand(shape, requires_grad=True)


def mask(*shape):
    return lamina.rand(shape) < 0.001


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def scattered_maxima(index, src):
    return src.new_zeros(100, 64).scatter_reduce(0, index.expand_as(src), src, "amax")


def bag_operands():
    return lamina.randint(100, (100, 100)), floats(100, 128)


# A function, and what makes its operands.
CASES = {
    "x[mask]": (lambda x, where: x[where], lambda: (lamina.ones(1 << 20, dtype=lamina.int8), mask(1 << 20))),
    "x[mask] = y": (assigned, lambda: (lamina.ones(512, 1024), mask(512, 1024), lamina.ones(1))),
    "masked_select": (lamina.masked_select, lambda: (lamina.ones(512, 1024), mask(1024))),
    "nonzero": (lamina.nonzero, lambda: [mask(512, 1024)]),
    "nonzero_static": (partial(lamina.nonzero_static, size=10), lambda: [mask(512, 1024)]),
    "gather": (
        lambda x, index: x.gather(0, index.expand(-1, 512)),
        lambda: (floats(2, 512), lamina.randint(2, (2048, 1))),
    ),
    "bucketize": (lamina.bucketize, lambda: (lamina.rand(1 << 17), lamina.linspace(0, 1, 4))),
    "histc": (lamina.histc, lambda: [lamina.rand(1 << 18)]),
    "pdist": (F.pdist, lambda: [floats(150, 64)]),
    "cdist": (partial(lamina.cdist, p=1), lambda: (floats(400, 256), floats(400, 256))),
    "embedding_bag": (partial(F.embedding_bag, max_norm=1.0), bag_operands),
    "embedding_bag's maxima": (partial(F.embedding_bag, mode="max"), bag_operands),
    "grid_sample": (
        partial(F.grid_sample, align_corners=False),
        lambda: (floats(1, 3, 128, 128), floats(1, 128, 128, 2)),
    ),
    "antialias": (partial(F.interpolate, size=40, mode="bicubic", antialias=True), lambda: [floats(1, 3, 256, 256)]),
    "masked_scatter": (lamina.masked_scatter, lambda: (lamina.ones(512, 1024), mask(512, 1024), lamina.ones(1000))),
    "scatter_reduce": (scattered_maxima, lambda: (lamina.randint(100, (4096, 1)), lamina.rand(4096, 64))),
    "logcumsumexp": (partial(lamina.logcumsumexp, dim=1), lambda: [lamina.rand(128, 2048)]),
    "multinomial": (partial(lamina.multinomial, num_samples=9, replacement=True), lambda: [lamina.rand(64, 4096)]),
    "gcd": (lamina.gcd, lambda: lamina.randint(100, (2, 1 << 17))),
    "bilinear": (F.bilinear, lambda: (floats(512, 64), floats(512, 16), floats(64, 64, 16))),
    "multilabel_margin_loss": (F.multilabel_margin_loss, lambda: (floats(32, 256), lamina.randint(256, (32, 256)))),
    "area": (partial(F.interpolate, size=60, mode="area"), lambda: [floats(2, 8, 128, 128)]),
    "avg_pool": (partial(F.avg_pool2d, kernel_size=5, stride=1), lambda: [floats(2, 4, 64, 64)]),
}


def results_and_gradients(function, operands):
    results, leaves = as_tuple(function(*operands)), [x for x in operands if x.requires_grad]
    return *results, *(lamina.autograd.grad(results[0], leaves, results[0].detach()) if leaves else ())


@pytest.fixture
def measure(monkeypatch, request):
    """A function that gives a call's peak, and the bytes of its operands, results and gradients."""
    monkeypatch.setattr(chunking, "BLOCK_BYTES", BLOCK_BYTES)
    request.addfinalizer(partial(lamina.set_num_threads, lamina.get_num_threads()))
    request.addfinalizer(tracemalloc.stop)
    lamina.set_num_threads(1)  # each thread has scratch memory of its own

    def measure(function, *operands):
        needed = sum(x.nbytes for x in (*operands, *results_and_gradients(function, operands)))
        host_pool.trim(0)  # so that every buffer is allocated anew, and those that wait in the pool count too
        tracemalloc.start()
        results_and_gradients(function, operands)
        return tracemalloc.get_traced_memory()[1], needed

    return measure


@pytest.mark.parametrize("name", CASES)
def test_peak_memory(name, measure):
    function, make = CASES[name]
    peak, needed = measure(function, *make())
    assert peak < 1.5 * needed + 4 * BLOCK_BYTES


def test_unique_takes_what_a_sort_of_its_labels_must(measure):
    labels = lamina.randint(-50, 50, (1 << 16,))
    assert measure(lamina.unique, labels)[0] < 4 * labels.nbytes
    labels[7] = 1 << 40
    assert labels.unique().tolist() == [*range(-50, 50), 1 << 40]


def test_a_compiled_backward_takes_its_blocks_in_turn(measure):
    x = floats(12, 1, 32, 32)
    y = F.interpolate(x, 96, mode="bicubic")
    backward = lamina.compile(lambda cotangent: lamina.autograd.grad(y, x, cotangent, retain_graph=True))
    peak, needed = measure(backward, y.detach())
    assert peak < needed + 2 * BLOCK_BYTES
