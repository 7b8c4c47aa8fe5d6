"""One run of the passes serves many sizes, and gives each the program that it would get alone."""

import copy
import sys

import pytest
from compiler.models import assert_same_state, twins
from compiler.random_programs import RandomCell, assert_compiles_rightly
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler import runtime, template
from lamina.compiler.passes import winograd
from lamina.compiler.program import Program
from lamina.core.dispatch import forget_plans
from lamina.kernel import jit
from lamina.nn import functional as F


def described(program):
    """All that lowering is given, and so all that the results' bits depend on. An extent would show by its type."""

    def typed(x):
        return [*map(typed, x)] if isinstance(x, tuple | list) else (type(x), x)

    def places(xs):
        return typed([(x.buffer, x.offset, x.spec.dtype, x.spec.shape, x.spec.strides, repr(x.constant)) for x in xs])

    def calls(schedule):
        return places(schedule.given), [
            (x.primitive, places(x.inputs), places(x.outputs), typed([*x.params.items()]), x.hints)
            for x in schedule.calls
        ]

    return calls(program.schedule), [(x.arguments, calls(x.schedule)) for x in program.constants]


@pytest.fixture
def passes(monkeypatch):
    """A list that grows with each run of the passes. Every program is compared with one for its sizes alone."""
    runs, optimize = [], template.optimize

    def checked(segment, options):
        program = Program(segment, options)
        count = len(runs)
        assert described(program) == described(Program(segment, options, lambda *_: None))
        del runs[count:]
        return program

    forget_plans()
    monkeypatch.setattr(template, "optimize", lambda *arguments: runs.append(None) or optimize(*arguments))
    monkeypatch.setattr(runtime, "Program", checked)
    return runs


class Encoder(nn.Module):
    def __init__(self, width=64, heads=4):
        super().__init__()
        self.heads, self.tokens, self.places = heads, nn.Embedding(50, width), nn.Parameter(lamina.randn(99, width))
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, 3)

    def forward(self, ids):
        batch, length = ids.shape
        x, mask = self.tokens(ids) + self.places[:length], ids > 0
        q, k, v = (y.view(batch, length, self.heads, -1).transpose(1, 2) for y in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None]).transpose(1, 2).reshape(batch * length, -1)
        x = F.gelu(x + mixed.view(batch, length, -1)) * mask[..., None]
        return self.out(x.mean(1))


def texts(batch, length):
    ids = lamina.arange(batch * length).view(batch, length) * 7 % 49 + 1
    ids[0, length // 2 + 1 :] = 0
    return ids, lamina.arange(batch) % 3


def network():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 3))


def images(batch, side):
    return draw(batch, 3, side, side, dtype=lamina.float32, device="cpu"), lamina.arange(batch) % 3


# A model, its batches, the sizes that show what changes, and those that then need no passes.
CASES = {
    "encoder": (Encoder, texts, [(3, 7), (5, 9), (6, 11)], [(7, 10), (9, 13), (5, 21), (11, 6)]),
    "batches": (network, images, [(5, 8), (6, 8)], [(7, 8), (9, 8), (10, 8)]),
    "images": (network, images, [(5, 24), (6, 40)], [(7, 48), (5, 56)]),
}


@pytest.mark.parametrize("name", CASES)
def test_inference_at_a_new_size_runs_no_pass(name, passes):
    make, batch, first, later = CASES[name]
    lamina.manual_seed(0)
    model = make().eval()
    for size in [*first, *later]:
        count, (x, _) = len(passes), batch(*size)
        with lamina.no_grad():
            assert_close(lamina.compile(model)(x), model(x), 1e-4)
        assert len(passes) == count or size in first


@pytest.mark.parametrize("name", CASES)
def test_a_training_step_at_a_new_size_runs_no_pass(name, passes):
    make, batch, first, later = CASES[name]
    lamina.manual_seed(0)
    eager, fast = twins(make(), lr=0.01, momentum=0.9)
    for size in [first[0], *first, *later]:
        count = len(passes)
        assert_close(lamina.compile(fast.step)(*batch(*size)), eager.step(*batch(*size)), 1e-3)
        assert len(passes) == count or size in first


def test_sizes_that_coincide_or_are_one(passes):
    eager, fast = twins(Encoder(width=8, heads=2).double())
    for size in [(3, 3), (4, 4), (3, 5), (6, 7), (8, 8), (2, 4), (4, 2), (1, 5), (5, 1), (8, 3), (3, 24), (1, 1)]:
        assert_close(lamina.compile(fast.step)(*texts(*size)), eager.step(*texts(*size)))
    assert_same_state(fast.model, eager.model)


def test_bits_do_not_depend_on_the_order_of_sizes(monkeypatch):
    monkeypatch.setattr(winograd, "_SLICE_BYTES", 100_000)
    model, sizes = network(), [(2, 16), (3, 16), (9, 16), (8, 12), (11, 14), (16, 16)]

    def gradients(size):
        own = copy.deepcopy(model)
        lamina.compile(lambda x, labels: F.cross_entropy(own(x), labels).backward())(*images(*size))
        return [x.grad.tolist() for x in own.parameters()]

    alone = {size: forget_plans() or gradients(size) for size in sizes}
    for order in (sizes, sizes[::-1]):
        forget_plans()
        assert {size: gradients(size) for size in order} == alone
    forget_plans()


def test_work_that_is_repeated_at_one_size_only(passes):
    def function(x, n):
        return x[:n].exp().sum(0) + x[:4].exp().sum(0) + (x * 2)[:n].sin().mean() + (x * 2)[:4].sin().mean()

    x = draw(9, 5)
    for n in (2, 3, 5, 4, 6):
        assert_close(lamina.compile(function)(x, n), function(x, n))


def test_a_packed_weight_whose_size_changes(passes):
    x, table = draw(3, 8, device="cpu"), draw(1024, 8, device="cpu")
    for n in (192, 384, 576, 100, 768):
        assert_close(lamina.compile(lambda n: x @ table[:n].T)(n), x @ table[:n].T)


def test_the_variants_of_a_form_are_bounded(passes, monkeypatch):
    monkeypatch.setattr(template, "_MOST_VARIANTS", 1)
    for size in [(2, 3), (4, 5), (6, 6), (7, 9), (5, 5)]:
        x = draw(*size)
        assert_close(lamina.compile(lambda x: x.sum(0) * x.sum(1, True))(x), x.sum(0) * x.sum(1, True))
    assert all(len(history.keys) <= 1 for history in template._histories.values())


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs(first, passes):
    for seed in range(first, first + 10):
        for size in (5, 7, 9, 6, 2):
            assert_compiles_rightly(seed, "reference", size)


def test_the_frames_of_a_step_at_a_new_size():
    forget_plans()
    _, fast = twins(Encoder(), optimizer=lamina.optim.AdamW)
    step, frames = lamina.compile(fast.step), []
    for size in [(3, 7), (3, 7), (5, 9), (6, 11), (7, 13)]:
        step(*texts(*size))
    batch = texts(9, 15)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(None))
    try:
        step(*batch)
    finally:
        sys.setprofile(None)
    assert len(frames) < 18_000


def test_indices_are_checked_at_a_new_size_without_a_new_kernel():
    @lamina.compile
    def last(x, index):
        try:
            return x.exp()[index]
        except IndexError:
            return None

    def kernels():
        return len(jit.kernels.values())

    for rows in (9, 11, 13, 17):
        before, x = kernels(), draw(rows, 6, device="cpu")
        assert_close(last(x, lamina.tensor([-rows, rows - 1])), x.exp()[[0, -1]])
        assert last(x, lamina.tensor([0, rows])) is None and last(x, lamina.tensor([-rows - 1, 0])) is None
        assert kernels() == before or rows == 9


def test_a_template_does_not_outlive_the_default_dtype(passes):
    def above(x, counts):
        return x * ((counts + (x > 9)) > 2.0**24)

    for dtype in (lamina.float32, lamina.float64):
        lamina.set_default_dtype(dtype)
        try:
            for size in (3, 5, 7):
                x, counts = draw(size, device="cpu"), lamina.full((size,), 2**24 + 1)
                assert_close(lamina.compile(above)(x, counts), above(x, counts))
        finally:
            lamina.set_default_dtype(lamina.float32)


@pytest.mark.parametrize("seed", range(4))
def test_random_cells_at_several_sizes(seed, passes):
    for size in 32, 40, 48, 16:
        assert_compiles_rightly(seed, "reference", size, RandomCell)
