import copy
import io
import pickle

import numpy as np
import pytest

import lamina
from lamina import nn
from lamina.nn import functional as F


def meta(*shape, **options):
    return lamina.ones(*shape, device="meta", **options)


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile], ids=["eager", "compiled"])
def test_billions_of_parameters_train_without_memory(wrap):
    misses = lamina.caches.statistics().pool.misses
    model = nn.Sequential(nn.Linear(50_000, 50_000, device="meta"), nn.LayerNorm(50_000, device="meta"), nn.Dropout())
    optimizer = lamina.optim.SGD(model.parameters(), 0.1, momentum=0.9)

    @wrap
    def step(x, target):
        loss = F.cross_entropy(model(x), target)
        loss.backward()
        optimizer.step()
        return loss

    for _ in range(2):
        loss = step(meta(10**6, 50_000), meta(10**6, dtype=lamina.int64))
    assert loss.is_meta
    assert model[0].weight.grad.shape == (50_000, 50_000)
    assert lamina.caches.statistics().pool.misses <= misses + 8


def test_layouts_are_those_of_other_devices():
    def results(x):
        return x.T * 2, x[1:, ::2], x.sum(0), x.T @ x, x.argmax(1), x.T.reshape(-1), x[lamina.tensor(1)], x[[0, 1]]

    for a, b in zip(results(meta(3, 4)), results(lamina.ones(3, 4, device="reference"))):
        assert (a.shape, a.stride(), a.dtype, a.storage_offset()) == (b.shape, b.stride(), b.dtype, b.storage_offset())
        assert a.is_meta


def test_moving_to_meta_keeps_the_layout_and_drops_the_memory():
    x = lamina.empty(2, 3).T.requires_grad_().to("meta")
    assert (x.stride(), x.requires_grad, x.data_ptr()) == ((1, 3), True, 0)
    assert lamina.tensor([1, 2], device="meta").data_ptr() == 0
    assert nn.BatchNorm1d(3).to("meta")(meta(4, 3)).shape == (4, 3)


def test_shared_memory_moves_to_meta_in_a_verified_program():
    with lamina.fusion(verify=True):
        x = lamina.from_numpy(np.ones(3)).to("meta") + 1
    assert (x.is_meta, x.shape) == (True, (3,))


def test_printing():
    assert repr(meta(2, 3)) == "tensor(..., device='meta', size=(2, 3))"
    assert repr(meta(2, dtype=lamina.int64)) == "tensor(..., device='meta', size=(2,), dtype=lamina.int64)"
    assert f"{meta(())}" == "tensor(..., device='meta', size=())"


def test_copies():
    x = meta(10**6, 10**6)
    for a, b in (copy.deepcopy([x, x.T]), pickle.loads(pickle.dumps([x, x.T]))):
        assert a.is_meta
        assert a._storage is b._storage is not x._storage
    assert copy.deepcopy(nn.Linear(10**6, 10**6, device="meta")).weight.is_meta


def test_a_file_loads_onto_meta():
    file = io.BytesIO()
    lamina.save(lamina.empty(2, 3), file)
    file.seek(0)
    loaded = lamina.load(file, map_location="meta")
    assert (loaded.is_meta, loaded.shape) == (True, (2, 3))


def test_checks_of_values_pass():
    x = meta(2, 3)
    assert F.binary_cross_entropy(x, x).shape == ()
    assert nn.init.trunc_normal_(x) is nn.init.orthogonal_(x) is x
    assert lamina.multinomial(x, 2).shape == (2, 2)
    assert lamina.bernoulli(x).shape == lamina.normal(x, x).shape == (2, 3)


READS = [bool, int, float, np.asarray, np.from_dlpack]
READS += [lamina.Tensor.item, lamina.Tensor.tolist, lamina.Tensor.numpy, lamina.Tensor.cpu, lambda x: x.equal(x)]
READS += [lambda x: lamina.empty(1).copy_(x), lambda x: lamina.empty(2)[x.long()]]


@pytest.mark.parametrize("read", READS)
def test_reads_raise(read):
    with pytest.raises(RuntimeError, match="meta device has no values"):
        read(meta(1))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("nonzero", lamina.nonzero),
        ("masked_select", lambda x: x.masked_select(x > 0)),
        ("indexing with a mask", lambda x: x[x > 0]),
        ("one_hot", lambda x: F.one_hot(x.long())),
    ],
)
def test_shapes_that_depend_on_values_raise(name, call):
    with pytest.raises(NotImplementedError, match=f"^{name}.*depends on values"):
        call(meta(3))


def test_graphs():
    traced = lamina.trace(lambda x: (x @ x).tanh(), meta(10**6, 10**6))
    assert "contract" in str(traced.graph)
    assert traced(meta(10**6, 10**6)).is_meta
