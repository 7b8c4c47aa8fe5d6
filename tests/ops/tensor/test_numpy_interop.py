import gc
import operator

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina.core.dtypes import DTYPES
from lamina.core.memory.storage import pending_storage
from lamina.core.tensor import make_tensor

LAYOUTS = {
    "rows": lambda a: a,
    "columns": lambda a: a.T,
    "gaps": lambda a: a[::2, 1::2],
    "backwards": lambda a: a[::-1, ::-2],
    "0-d": lambda a: a[1, 2, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_from_numpy_shares_any_strides(layout):
    array = LAYOUTS[layout](np.arange(12.0).reshape(3, 4))
    x = lamina.from_numpy(array)
    array += 1
    assert x.tolist() == array.tolist()
    x.numpy()[...] = 7
    assert (array == 7).all()
    assert x.numpy().strides == array.strides


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_every_dtype_passes_through_numpy(dtype):
    x = draw(2, 3, dtype=dtype)
    back = lamina.from_numpy(x.numpy())
    assert (x.numpy().dtype.name, back.dtype, back.data_ptr()) == (dtype.name, dtype, x.data_ptr())
    assert back.tolist() == x.tolist()
    assert type(x[0, 0].item()) is (bool, int, float, complex)[dtype.category]


def test_a_read_only_array_is_copied(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4.0))
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    with pytest.warns(UserWarning, match="not writable"):
        x = lamina.from_numpy(mapped)
    assert x.fill_(5).tolist() == [5] * 4
    assert mapped.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("array", "error"),
    [
        ([1.0], TypeError),
        (np.array(["a"]), TypeError),
        (np.zeros(2, np.uint16), TypeError),
        (np.zeros(2, ">f4"), ValueError),
        (np.zeros(2, "f4,u1")["f0"], ValueError),
    ],
)
def test_from_numpy_refuses(array, error):
    with pytest.raises(error):
        lamina.from_numpy(array)


def test_an_array_keeps_pooled_memory_from_reuse():
    array = lamina.ones(100).numpy()
    gc.collect()
    others = [lamina.zeros(100) for _ in range(3)]
    assert array.sum() == 100
    assert not np.shares_memory(array, others[0].numpy())


def test_numpy_of_a_tracked_tensor_needs_force():
    x = draw(2).requires_grad_()
    for convert in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(RuntimeError, match="requires grad"):
            convert()
    assert x.numpy(force=True).tolist() == x.tolist()
    with lamina.no_grad():
        assert x.numpy().tolist() == x.tolist()


def test_only_handing_out_memory_marks_it_shared():
    x, y = draw(1), draw(1)
    x.item(), x.tolist(), repr(x), np.array(x), np.asarray(x, np.float32)
    assert not x._storage.is_exposed
    arrays = x.numpy(), np.asarray(y)
    assert x._storage.is_exposed and y._storage.is_exposed
    del arrays
    assert not (x._storage.is_exposed or y._storage.is_exposed)


@pytest.mark.parametrize("read", [lamina.Tensor.tolist, lamina.Tensor.numpy, np.from_dlpack])
def test_reading_computes_a_pending_tensor(read):
    value = draw(3)
    storage = pending_storage(value.nbytes, lambda: storage.settle(value._storage))
    assert list(read(make_tensor(storage, 0, value._spec))) == value.tolist()


def test_array_protocol_honours_copy():
    x = draw(3)
    assert np.shares_memory(np.asarray(x, copy=False), x.numpy())
    assert not np.shares_memory(np.array(x), x.numpy())
    with pytest.raises(ValueError, match="copy"):
        np.asarray(x, np.float32, copy=False)
    assert np.array([x, x]).shape == (2, 3)


@pytest.mark.parametrize("apply", [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt])
@pytest.mark.parametrize("other", [np.float32(2), np.int64(2), np.array([1.0, 2, 3]), np.broadcast_to(2.0, 3)])
def test_numpy_operands_on_either_side(apply, other):
    x = draw(3)
    assert_close(apply(x, other), apply(x.numpy(), other))
    assert_close(apply(other, x), apply(other, x.numpy()))
    assert isinstance(apply(other, x), lamina.Tensor)


@pytest.mark.parametrize("reduce", [np.sum, np.mean, np.std, np.var, np.max, np.min, np.prod, np.all, np.argmax])
def test_numpy_reductions(reduce):
    x = draw(2, 3)
    assert_close(reduce(x), reduce(x.numpy()))
    assert_close(reduce(x, axis=1, keepdims=True), reduce(x.numpy(), axis=1, keepdims=True))


def test_other_numpy_functions():
    x = draw(2, 3)
    for function in (np.exp, np.isnan, lambda a: np.transpose(a, (1, 0))):
        assert isinstance(function(x), lamina.Tensor)
        assert_close(function(x), function(x.numpy()))
    assert np.concatenate([x, x]).shape == (4, 3)
    assert np.allclose(x, x)
    assert np.shape(x.requires_grad_()) == (2, 3)


def test_item_and_numel():
    assert lamina.numel(draw(2, 3)) == 6
    with pytest.raises(RuntimeError, match=r"item.*\(2,\)"):
        draw(2).item()
