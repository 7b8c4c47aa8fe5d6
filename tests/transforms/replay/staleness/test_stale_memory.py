"""Replays equal eager calls when tensors share memory, or move in it."""

import subprocess
import sys

from transforms.replay.staleness.cases import leaf, perhaps_refused, ramp, replayed

import lamina
from lamina import nn


@perhaps_refused
def test_weights_swapped_for_the_call(twin):
    w, average = ramp(), ramp() * 10

    def f(x):
        old = w.data
        w.data = average.data
        y = x * w
        w.data = old
        return y

    twin.repeat(f, ramp())


@perhaps_refused
def test_data_moved_within_its_storage(twin):
    d = ramp(8)
    w = d[:4].data

    def f(x):
        old = w.data
        w.data = d[4:]
        y = x * w
        w.data = old
        return y

    twin.repeat(f, ramp())


@perhaps_refused
def test_view_as_a_wider_dtype(twin):
    data = lamina.arange(12, dtype=lamina.int32)

    def f(x):
        return x.view(lamina.int64) + 1

    twin.repeat(f, data[:4])
    twin.repeat(f, data[1:5])


@perhaps_refused
def test_counters_of_arguments_on_one_storage(twin):
    def f(a, b):
        a.add_(1)
        b.mul_(2)
        return b.detach()

    a = ramp()
    for b in (a.detach(), a.data, a.detach()):
        twin.repeat(f, a, b)
        twin.see(a, b)


@perhaps_refused
def test_saved_argument_that_shares_memory(twin):
    w = leaf()

    def f(a, b):
        return (a * w).sum() + (b.detach() * w).sum()

    for _ in range(5):
        a = ramp()
        b = a.data
        loss = twin.call(f, a, b)
        b.add_(1)
        twin.call(loss.backward)
        twin.see(w)


@replayed
def test_arguments_that_overlap(twin):
    def f(a, b):
        a.add_(1)
        return a * b

    d = ramp(8)
    for a, b in [(ramp(), ramp()), (d[:4], d[4:]), (d[:4], d[2:6]), (d[:4], d[:4]), (d[4:], d[:4]), (d[:4], ramp())]:
        twin.repeat(f, a, b)
        twin.see(a, b, d)


@replayed
def test_weight_written_through_numpy(twin):
    m = nn.Linear(64, 64).requires_grad_(False)
    x = lamina.randn(32, 64)
    twin.repeat(m, x)
    a = m.weight.numpy()
    a *= 2
    twin.repeat(m, x)
    a += 1
    del a
    twin.repeat(m, x)
    m.weight.data.mul_(0.5)
    twin.repeat(m, x)

    def bump():
        m.weight.data.add_(0.1)

    for _ in range(5):
        twin.call(bump)
        twin.call(m, x)


@replayed
def test_argument_that_shares_memory_through_numpy(twin):
    w = ramp()

    def f(x):
        w.add_(1)
        return x * 2

    twin.repeat(f, ramp())
    twin.repeat(f, lamina.from_numpy(w.numpy()))


@replayed
def test_storage_that_grows(twin):
    w = ramp()
    v = w[:2]

    def f(x):
        return x[:2] * v

    twin.repeat(f, ramp())
    w.resize_(100000).fill_(3)
    twin.repeat(f, ramp())


@replayed
def test_tensor_that_changes_in_every_way(twin):
    w = ramp()

    def f(x):
        return x * w

    twin.repeat(f, ramp())
    w.set_(-ramp())
    twin.repeat(f, ramp())
    w.requires_grad_()
    twin.repeat(f, ramp())
    w.requires_grad_(False)
    w.mul_(leaf())
    twin.repeat(f, ramp())
    w.detach_()
    w.unsqueeze_(0)
    twin.repeat(f, ramp())


@replayed
def test_views_of_an_argument_that_moves(twin):
    def f(x):
        return x.view(2, 2), x[1], x.t(), x.unbind(), x.expand(2, 4), x.contiguous(), x.float(), x.data, x.flip(0)

    d = ramp(12)
    for n in range(6):
        twin.call(f, d[n : n + 4])


SWAP = """
import lamina
small, large = lamina.ones(1), lamina.ones(1 << 24)

@lamina.compile
def f():
    own, small.data = small.data, large
    total = small.sum()
    small.data = own
    return total

assert [f().item() for _ in range(4)] == [1 << 24] * 4
"""


def test_a_program_does_not_read_past_a_tensor_whose_data_was_swapped():
    assert subprocess.run([sys.executable, "-c", SWAP]).returncode == 0
