"""Replays equal eager calls that read values, draw them, or fail on them."""

import warnings

import pytest
from transforms.replay.staleness.cases import perhaps_refused, ramp, replayed
from transforms.replay.twins import compare

import lamina
from lamina import func, nn, optim
from lamina.nn import functional as F
from lamina.optim import lr_scheduler


@replayed
def test_read_that_flips(twin):
    w = ramp()

    def f(mask):
        w.add_(lamina.rand(4))
        return w * 2 if mask.all() else w * 3

    lamina.rand(1000)
    for k in (0, 2, 0, 2):
        twin.repeat(f, ramp() > k)
        twin.see(w, lamina.get_rng_state())


@replayed
def test_counter_tensor(twin):
    n = lamina.zeros((), dtype=lamina.int64)

    def f(x):
        n.add_(1)
        return x * 2 if n > 6 else x * int(n // 20)

    for _ in range(4):
        twin.repeat(f, ramp())


@replayed
def test_masks(twin):
    def f(x):
        return x[x > 2], x.nonzero(), x.long().unique(), x.repeat_interleave(x.long())

    for x in (ramp(), ramp().flip(0), ramp() - 1):
        twin.repeat(f, x)


@replayed
def test_bad_index_whose_result_is_unused(twin):
    w = ramp()

    def f(x, i):
        w[i]
        x.add_(1)
        return x * 2

    x = ramp()
    twin.repeat(f, x, lamina.tensor([1]))
    twin.repeat(f, x, lamina.tensor([9]))
    twin.see(x)


@perhaps_refused
def test_bad_index_caught(twin):
    w = ramp()

    def f(i):
        w.add_(lamina.rand(4))
        try:
            return w[i]
        except IndexError:
            return -w

    for i in (1, 9, 1):
        twin.repeat(f, lamina.tensor([i]))
        twin.see(w, lamina.get_rng_state())


@replayed
def test_singular_matrix(twin):
    w = nn.Parameter(ramp(2, 2))
    optimizer = optim.Adam([w])
    schedule = lr_scheduler.StepLR(optimizer, 2)
    count = lamina.zeros(())

    def f(a):
        count.add_(1)
        optimizer.zero_grad()
        (lamina.linalg.inv(a) * F.dropout(w)).sum().backward()
        optimizer.step()
        schedule.step()

    lamina.rand(1000)
    for a in (ramp(2, 2), lamina.zeros(2, 2), ramp(2, 2)):
        twin.repeat(f, a)
        twin.repeat(f, a)
        twin.see(
            w.data, count, [x.data for x in optimizer.state[w].values()], schedule.state_dict(), lamina.get_rng_state()
        )


@perhaps_refused
def test_warning_of_an_op(twin):
    def f(x):
        return F.softmax(x), x[:1].std(), F.mse_loss(x, x[:, None]), lamina.tensor(x)

    with warnings.catch_warnings(record=True) as w:
        warnings.simplefilter("always")
        twin.repeat(f, ramp())
    twin.see(len(w))


DRAWS = {
    "rand": lambda x, generator: lamina.rand(4, generator=generator),
    "randperm": lambda x, generator: lamina.randperm(9, generator=generator),
    "multinomial": lambda x, generator: lamina.multinomial(x[0], 2, generator=generator),
    "dropout": lambda x, _: F.dropout(x),
    "attention": lambda x, _: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    "vmap": lambda x, _: func.vmap(lambda row: row + lamina.rand(4), randomness="different")(x[0]),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_with_seeding_between_calls(name):
    def program(twin):
        generator = lamina.Generator()
        for seed in (5000, -99, 7):
            for each in (generator, lamina.default_generator):
                each.manual_seed(seed).set_offset(1000)
            twin.repeat(DRAWS[name], ramp(1, 2, 4) / 9, generator)
            twin.see(generator.get_offset(), lamina.default_generator.get_offset())

    assert compare(program) >= 8
