import weakref

import numpy as np
import pytest
from support import draw

import lamina
from lamina.core.dtypes import DTYPES


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_capsules_share_every_dtype(dtype, version):
    x = draw(3, 4, dtype=dtype).t()[1:]
    capsule = x.__dlpack__(max_version=version)
    assert ("versioned" in repr(capsule)) == bool(version)
    y = lamina.from_dlpack(capsule)
    assert (y.dtype, y.stride(), y.data_ptr(), y.tolist()) == (dtype, x.stride(), x.data_ptr(), x.tolist())
    assert x._storage.is_exposed
    assert y._storage.is_exposed
    with pytest.raises(RuntimeError, match="has not been used"):
        lamina.from_dlpack(capsule)


def test_numpy_both_ways():
    x, array = draw(3), np.arange(3.0)[::-1]
    shared = np.from_dlpack(x)  # older releases of NumPy make it read-only, whatever the capsule says
    x.fill_(1)
    assert shared.tolist() == [1, 1, 1]
    assert lamina.from_dlpack(array).data_ptr() == array.ctypes.data
    assert lamina.from_dlpack(array).tolist() == [2, 1, 0]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_tensors_without_dimensions_or_elements(shape):
    x = draw(*shape)
    y = lamina.from_dlpack(x)
    assert (y.shape, y.device, y.tolist()) == (shape, x.device, x.tolist())


def test_a_producer_without_keywords():
    array = np.arange(3.0)

    class Old:
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

    assert lamina.from_dlpack(Old()).data_ptr() == array.ctypes.data


def test_memory_lives_as_long_as_its_last_user():
    x = draw(3)
    storage, unused, y = weakref.ref(x._storage), x.__dlpack__(), lamina.from_dlpack(x)
    del x, unused
    assert storage() is not None
    del y
    assert storage() is None


def test_negative_strides_are_exported_as_a_copy():
    x = lamina.from_numpy(np.arange(6.0).reshape(2, 3)[::-1, ::-1])
    array = np.from_dlpack(x)
    assert min(array.strides) > 0
    assert array.tolist() == x.tolist()
    with pytest.raises(BufferError, match="only as a copy"):
        x.__dlpack__(copy=False)


def test_copies():
    x = draw(3)
    assert lamina.from_dlpack(x.__dlpack__(copy=True)).data_ptr() != x.data_ptr()
    assert not x._storage.is_exposed
    assert lamina.from_dlpack(x, copy=True).data_ptr() != x.data_ptr()


def test_read_only_memory_is_never_shared():
    array = np.frombuffer(b"ab", np.uint8)
    with pytest.warns(UserWarning, match="not writable"):
        lamina.from_dlpack(array).numpy()[:] = 0
    assert array.tobytes() == b"ab"
    with pytest.raises(BufferError, match="read-only"):
        lamina.from_dlpack(array, copy=False)


def test_refusals():
    with pytest.raises(BufferError, match="requires grad"):
        draw(2).requires_grad_().__dlpack__()
    with pytest.raises(BufferError, match="host memory"):
        draw(2).__dlpack__(dl_device=(2, 0))
    with pytest.raises(RuntimeError, match="got list"):
        lamina.from_dlpack([1])
    with pytest.raises(TypeError, match="uint32"):
        lamina.from_dlpack(np.zeros(2, np.uint32))
