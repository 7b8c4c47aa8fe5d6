"""Whatever else goes through the caches, a program that is cached is found again."""

import pytest
from support import array, assert_close, draw

import lamina
from lamina import nn
from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.runtime import programs
from lamina.core.spec import intern
from lamina.utils.data import DataLoader, TensorDataset


def misses():
    return {name: cache.misses for name, cache in lamina.caches.statistics().caches.items()}


@pytest.mark.parametrize("mode", [lamina.enable_grad, lamina.no_grad])
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("key", [lambda i: i, lambda i: -1 - i, lambda i: slice(i, i + 3), lambda i: (None, i, i % 4)])
def test_a_new_offset_adds_to_no_cache(key, requires_grad, mode):
    data = draw(30, 4).requires_grad_(requires_grad)
    with mode():
        data[key(0)]
        before, views = misses(), [data[key(i)] for i in range(20)]
    assert misses() == before
    for i, view in enumerate(views):
        assert_close(view, array(data)[key(i)])


def test_a_loader_adds_to_no_cache_after_its_first_batch():
    batches = iter(DataLoader(TensorDataset(lamina.randn(64, 3), lamina.arange(64)), batch_size=4))
    next(batches)
    before = misses()
    assert len(list(batches)) == 15
    assert misses() | {"shortcuts": 0} == before | {"shortcuts": 0}
    assert misses()["shortcuts"] - before["shortcuts"] < 15  # which are not for its rows


@pytest.mark.parametrize("has_backward", [False, True])
def test_a_flood_of_shapes_evicts_no_program(has_backward, monkeypatch):
    model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.GELU()).double().to("reference")
    optimizer = lamina.optim.SGD(model.parameters(), 0.1)

    @lamina.compile
    def step(x):
        optimizer.zero_grad()
        loss = lamina.einsum("ij,ik->", model(x)[:, 1:], lamina.einsum("ij,kj,kl->il", x, x, x))
        if has_backward:
            loss.backward()
            optimizer.step()
        return loss

    for _ in range(2):
        step(draw(5, 3))
    for name in ("plans", "tracked plans", "specs", "recipes", "shortcuts", "einsums"):
        monkeypatch.setattr(BoundedCache.named[name], "limit", 4)
    compiled = programs.statistics().misses
    for n in range(6, 50):
        lamina.einsum("i,i", x := draw(n).requires_grad_(), x.exp()).backward()
    step(draw(5, 3))
    assert programs.statistics().misses == compiled


def test_a_spec_that_is_alive_outlasts_clearing():
    x = draw(7, 11)
    lamina.caches.clear()
    assert intern(x.dtype, x.device, (7, 11)) is x._spec
