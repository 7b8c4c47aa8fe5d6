"""What a replay keeps: nothing of the user's, and a bounded amount."""

import contextvars
import functools
import gc
import threading
import weakref
from types import SimpleNamespace

import pytest
from transforms.replay.counting import paths_taken

import lamina
from lamina import nn


@pytest.fixture
def taken():
    """With the collector off, so that a cycle counts as a leak."""
    gc.collect()
    gc.disable()
    try:
        with paths_taken() as taken:
            yield taken
    finally:
        gc.enable()


def references(*tensors):
    return [weakref.ref(part) for x in tensors for part in (x, x._storage)]


def alive(references):
    return [x for reference in references if (x := reference()) is not None]


@pytest.mark.parametrize("trains", [False, True])
def test_a_function_outlives_its_model_and_its_batches(taken, trains):
    world = SimpleNamespace(model=nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU()))
    world.optimizer = lamina.optim.AdamW(world.model.parameters())

    @lamina.compile
    def step(batch):
        loss = world.model(batch["x"]).sum()
        if trains:
            world.optimizer.zero_grad()
            loss.backward()
            world.optimizer.step()
        return loss

    for _ in range(5):
        batch = references(x := lamina.randn(3, 4), loss := step({"x": x}))
        del x, loss
        assert not alive(batch)
    model = [weakref.ref(world.model), *references(*world.model.parameters(), *world.model.buffers())]
    vars(world).clear()
    assert "replayed" in taken
    assert not alive(model)


def test_an_old_weight_goes(taken):
    layer = nn.Linear(64, 64).requires_grad_(False)
    compiled = lamina.compile(layer)
    for _ in range(4):
        compiled(lamina.ones(32, 64))
    old = weakref.ref(layer.weight._storage)
    layer.weight.data = lamina.ones(64, 64)
    assert "replayed" in taken
    assert old() is None


def test_a_compiled_module_goes_with_its_last_reference(taken):
    compiled = lamina.compile(nn.Linear(4, 4))
    for _ in range(4):
        compiled(lamina.ones(4)).sum().backward()
    weight = references(compiled.weight, compiled.weight.grad)
    del compiled
    assert "replayed" in taken
    assert not alive(weight)


def in_a_cache(weight):
    weights = [weight]
    table = functools.cache(lambda: (weights.pop(), 1))
    return lambda x: x * table()[0], table.cache_clear


def in_a_context_variable(weight):
    (variable := contextvars.ContextVar("weights")).set([weight])
    return lambda x: x * variable.get()[0], lambda: variable.set(None)


def in_a_set(weight):
    pairs = {(weight, 1)}
    return lambda x: x * next(iter(pairs))[0], pairs.clear


def in_a_thread_local(weight):
    world = SimpleNamespace(local=threading.local())
    world.local.weight = weight
    return lambda x: x * world.local.weight, vars(world).clear


def in_a_custom_function(weight):
    class Scale(lamina.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x * weight

    weights = [weight]
    return lambda x: Scale.apply(x, weights[0]), weights.clear


@pytest.mark.parametrize(
    "keep",
    [in_a_cache, in_a_context_variable, in_a_set, in_a_thread_local, in_a_custom_function],
)
def test_a_weight_goes_when_its_holder_lets_go(taken, keep):
    function, let_go = keep(weight := nn.Parameter(lamina.ones(4)))
    compiled, weight = lamina.compile(function), references(weight)
    for _ in range(5):
        compiled(lamina.ones(4))
    let_go()
    assert not alive(weight)


def test_a_refused_call_keeps_no_batch(taken):
    compiled = lamina.compile(lambda x: x * x.sum().item())
    for _ in range(4):
        batch = references(x := lamina.ones(4), result := compiled(x))
        del x, result
        assert not alive(batch)


def test_few_replays_are_kept_for_many_signatures_and_states(taken):
    world, x, made = SimpleNamespace(scale=0), lamina.ones(4), set()
    compiled = lamina.compile(lambda x, shift: x * world.scale + shift)
    for world.scale in range(40):
        for _ in range(70):
            compiled(x, 0)
        made.update([weakref.ref(ticket()) for case in compiled._paths._cases.values() for ticket in case.replays])
    assert taken.count("replayed") > 2000
    assert len(alive(made)) <= 4
    for shift in range(1000):
        compiled(x, shift)
    assert len(compiled._paths._cases) <= 256


def test_replays_go_with_their_function(taken):
    compiled = lamina.compile(lambda x: x + lamina.tensor([1.0, 2.0]))
    for _ in range(3):
        compiled(lamina.ones(2))
    (case,) = compiled._paths._cases.values()
    kept = [weakref.ref(ticket()) for ticket in case.replays]
    del compiled, case
    assert len(kept) == 1
    assert not alive(kept)
