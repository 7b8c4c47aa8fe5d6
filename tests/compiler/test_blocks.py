"""A block of steps is appended whole, and leaves all as recording its ops one by one would."""

import gc
import weakref
from functools import partial
from itertools import product

import numpy as np
import pytest
from compiler.models import Recording, Trainer, assert_blocks_change_nothing, batch, mlp
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler import lazy_recorder
from lamina.core.dispatch import forget_plans
from lamina.core.memory.storage import ReorderedStorage
from lamina.core.recording.blocks import as_one_step


@pytest.fixture(scope="module", autouse=True)
def room_for_plans():
    """Segments are equal only while their plans are the same objects."""
    forget_plans()


def block(function, *operands):
    with lamina.no_grad():
        return list(as_one_step(function.__code__, lambda given: function(*given), operands))


def update(x, y, rate):
    x.add_(y * rate)
    total = x[1:] + y[:-1]
    return total.mul_(2), total[1:], x, y[2:], None


def test_the_function_stops_running_and_numbers_stay_operands():
    calls = []

    def scaled(x, whole, real, is_negated):
        calls.append(is_negated)
        return [-x * whole if is_negated else x * whole + real]

    x, fast = draw(3), lamina.compile(block)
    for whole, real, is_negated in product((1, 2, 0), (1.0, -0.5), (False, True)):
        assert_close(fast(scaled, x, whole, real, is_negated)[0], -x * whole if is_negated else x * whole + real)
    assert calls == [False, True, False]  # op by op, and then for each block


def test_operands_that_differ_only_in_where_they_lie():
    def read_before(x, other):
        other.sum()
        return x

    def function(choose):
        x, y = choose(draw(12), draw(12, seed=1))
        results = block(update, x, y, 0.5)
        return [*results, y, results[2] is x, results[1]._storage is results[0]._storage, x._storage.writes]

    for choose in [
        lambda a, b: (a[:4], b[:4]),
        lambda a, b: (a[4:8], b[1:5]),
        lambda a, b: (a[:4], a[:4]),
        lambda a, b: (a[:4], a[4:8]),
        lambda a, b: (a[:4], a[2:6]),
        lambda a, b: (a[2:6], a[:4].data),
        lambda a, b: (a[:4] * 2, b[:4]),
        lambda a, b: (a[:4], (b * 2)[:4]),
        lambda a, b: (a[:4], (b * 2)[3:7]),
        lambda a, b: (a[:4], b[::3]),
        lambda a, b: (read_before(a[:4], a[:4]), b[:4]),
        lambda a, b: (read_before(a[:4], a[1:4]), b[:4]),
        lambda a, b: (read_before(a[:4], a[2:5]), b[:4]),
        lambda a, b: (a.mul_(2)[:4], b.mul_(2)[:4]),
    ]:
        assert_blocks_change_nothing(partial(function, choose))


def test_the_default_dtype_counts():
    whole = lamina.arange(3, device="reference")
    try:
        for dtype in (lamina.float32, lamina.float64):
            lamina.set_default_dtype(dtype)
            assert_blocks_change_nothing(lambda: block(lambda x: [x * 0.5], whole))
    finally:
        lamina.set_default_dtype(lamina.float32)


def test_shared_memory_is_read_when_the_block_is_recorded_and_written_at_once():
    def function(is_written):
        array, other = np.arange(4.0), draw(4, device="cpu")
        shared = lamina.from_numpy(array)
        results = block(update, *((shared, other) if is_written else (other, shared)), 2.0)
        seen = array.tolist()
        array[:] = -1
        return [*results[:2], seen]

    assert_blocks_change_nothing(lambda: function(False))
    assert_blocks_change_nothing(lambda: function(True), has_blocks=False)


def test_a_reordered_operand_stays_so():
    layer, x = nn.Conv2d(16, 16, 3, padding=1), draw(2, 16, 8, 8, dtype=lamina.float32, device="cpu")
    forward, recordings = lamina.compile(lambda: layer(x).relu().detach()), []
    for takes_blocks in (False, True, True, True):
        y = forward()
        recordings.append(Recording(block, lambda y: [y[1] * 2 + y[0]], y, takes_blocks=takes_blocks))
        assert type(y._storage) is ReorderedStorage
        assert_close(recordings[-1].result[0], y[1] * 2 + y[0])
    assert recordings[0].segments == recordings[3].segments and not recordings[3].single_ops


def gather(x, counts, index):
    counts.add_(1)
    return [x[index] * 2]


@pytest.mark.parametrize("is_pending", [False, True])
def test_a_bad_index_raises_at_its_line(is_pending):
    def function(last):
        x, counts, index = draw(3), draw(1), lamina.tensor([0.0, last], device="reference")
        index = (index * 1).long() if is_pending else lamina.tensor([0, last], device="reference")
        try:
            return [*block(gather, x, counts, index), counts]
        except IndexError:
            return ["raised", counts]

    assert_blocks_change_nothing(lambda: function(2), has_blocks=not is_pending)
    assert_blocks_change_nothing(lambda: function(3), has_blocks=False)


def test_an_error_comes_after_the_ops_before_it():
    def mismatched(x, y):
        x.add_(1)
        return [x + y]

    for _ in range(3):
        x = lamina.zeros(3, device="reference")
        with pytest.raises(RuntimeError, match="sizes 3 and 4 differ"):
            lamina.compile(block)(mismatched, x, draw(4))
        assert x.tolist() == [1, 1, 1]


def test_what_a_block_cannot_repeat_goes_op_by_op(monkeypatch):
    outside = draw(3)
    assert_blocks_change_nothing(lambda: block(lambda x: [x * outside], draw(3)), has_blocks=False)
    assert_blocks_change_nothing(lambda: block(lambda x: [x * x.sum().item()], draw(3)), has_blocks=False)
    monkeypatch.setattr(lazy_recorder, "MAX_STEPS", 3)
    assert_blocks_change_nothing(lambda: block(update, draw(4), draw(4, seed=1), 2.0), has_blocks=False)


def test_a_block_holds_no_tensor():
    x, y = draw(5), draw(5, seed=1)
    lamina.compile(block)(update, x, y, 2.0)
    storages = [weakref.ref(each._storage) for each in (x, y, lamina.compile(block)(update, x, y, 2.0)[0])]
    del x, y
    gc.collect()
    assert not any(storage() for storage in storages)


OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "maximize": 0}),
    ("SGD", {"momentum": 0.9, "maximize": 1}),
    ("AdamW", {"amsgrad": True, "weight_decay": np.float64(0.1)}),
    *[(name, {}) for name in ("NAdam", "RMSprop", "Adafactor")],
]


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_an_optimizers_group_and_clipping_are_blocks(name, settings):
    parameters = [draw(3, 2), draw(2, seed=1), draw(2, seed=2)]

    def function():
        own = [nn.Parameter(x.clone()) for x in parameters]
        optimizer = getattr(lamina.optim, name)(own, lr=0.1, **settings)
        for step in range(3):
            for x in own[: 2 + step]:  # the last one joins late, and so has a count of its own
                x.grad = x.detach().cos()
            norm = nn.utils.clip_grad_norm_(own, 0.5)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.5
            norm.item()
        return [norm, *own]

    assert_blocks_change_nothing(function)


def test_only_the_forward_pass_of_a_step_is_recorded_op_by_op():
    trainer, data = Trainer(mlp(), optimizer=lamina.optim.Adam), batch()
    forward = Recording(lambda: nn.functional.cross_entropy(trainer.model(data[0]), data[1]))
    trainer.step(*data)
    Recording(trainer.step, *data)
    assert Recording(trainer.step, *data).single_ops <= forward.single_ops + 1  # and the seed of backward
