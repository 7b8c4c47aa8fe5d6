"""Memory is shared for as long as something outside its tensors can write it, and no longer."""

import ctypes
import weakref

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina.compiler.lazy_recorder import LazyRecorder


def is_exposed(x):
    return x._storage.is_exposed


@pytest.mark.parametrize(
    "hand_out",
    [
        lambda x: x.numpy(),
        lambda x: x[1:].numpy()[::2].T,
        lambda x: memoryview(np.asarray(x)),
        lambda x: x.__dlpack__(),
        lambda x: lamina.from_numpy(x.numpy()),
        lambda x: x.untyped_storage()[8:16],
    ],
)
def test_what_was_handed_out_ends_the_sharing_when_it_dies(hand_out):
    x = draw(4)
    outside = hand_out(x)
    assert is_exposed(x)
    writes = x._storage.writes
    del outside
    assert not is_exposed(x) and x._storage.writes > writes


@pytest.mark.parametrize(
    "keep", [lambda a: a, lambda a: a.base, lambda a: a.base[::2], memoryview, weakref.ref, lamina.from_numpy]
)
def test_an_array_that_was_taken_in_is_shared_while_anything_leads_to_it(keep):
    array = np.zeros(6)[1:]
    x, kept = lamina.from_numpy(array), keep(array)
    del array
    assert is_exposed(x)
    del kept
    assert not is_exposed(x)


def test_memory_of_an_unknown_owner_stays_shared(tmp_path):
    view = memoryview(bytearray(8))
    assert is_exposed(lamina.frombuffer(view, dtype=lamina.uint8))
    assert is_exposed(lamina.from_file(tmp_path / "bytes", shared=True, size=2))
    assert not is_exposed(lamina.from_file(tmp_path / "bytes", shared=False, size=2))
    assert is_exposed(lamina.from_numpy(lamina.ones(2).numpy()))


def test_parts_of_a_storage_are_shared_while_the_whole_or_an_overlapping_part_is_used():
    whole = lamina.UntypedStorage(range(16))
    first, second, third, fourth = (lamina.asarray(whole[a:b]) for a, b in ((0, 4), (4, 12), (6, 8), (12, 16)))
    inner = lamina.asarray(fourth.untyped_storage()[1:3])
    third.fill_(99)
    assert whole[6] == second[2] == 99 and all(map(is_exposed, (first, second, third, fourth, inner)))
    del whole
    assert list(map(is_exposed, (first, second, third, fourth, inner))) == [False, True, True, True, True]
    del second, fourth
    assert not (is_exposed(third) or is_exposed(inner)) and inner.tolist() == [13, 14]


def test_a_part_of_an_array_is_shared_while_the_array_is_used():
    array = np.zeros(8, np.uint8)
    part = lamina.asarray(lamina.from_numpy(array).untyped_storage()[2:4])
    assert is_exposed(part)
    del array
    assert not is_exposed(part)


def write_by_array(weight):
    weight.numpy()[...] += 1


def write_by_address(weight):
    ctypes.c_float.from_address(weight.data_ptr()).value += 1


@pytest.mark.parametrize("write", [write_by_array, write_by_address])
def test_a_packed_weight_follows_a_write_from_outside(write):
    weight, x = (draw(n, 32, dtype=lamina.float32, device="cpu") for n in (192, 5))
    fast = lamina.compile(lambda: x @ weight.T)
    for _ in range(2):
        assert_close(fast(), x @ weight.T)
        assert weight._storage.derived
        write(weight)


@pytest.mark.parametrize("rows", [2, 50_000])
def test_a_read_of_shared_memory_does_not_see_a_later_write(rows, monkeypatch):
    """A small operand is copied. With a large one, the op runs at once."""
    copies, snapshot = [], LazyRecorder._snapshot
    monkeypatch.setattr(LazyRecorder, "_snapshot", lambda *given: copies.append(snapshot(*given)) or copies[-1])
    array = np.ones((rows, 2))
    shared = lamina.from_numpy(array)

    def function():
        total = shared.sum() * 2
        array[:] = 0
        return total

    assert lamina.compile(function)().item() == 4 * rows and len(copies) == (rows == 2)


@pytest.mark.filterwarnings("ignore:.*was resized")
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x.resize_(50),
        lambda x: x.resize_as_(x.new_empty(5, 10)),
        lambda x: x.set_(x.untyped_storage(), 0, (50,)),
        lambda x: lamina.neg(x.new_ones(50), out=x),
    ],
)
def test_views_follow_a_storage_that_grows(grow, is_compiled, device):
    def function():
        x = lamina.ones(4, device=device) * 2
        view = x[1:3]
        grow(x)
        view.fill_(7)
        x.view(-1)[2] += 1
        return x.view(-1)[1:3].tolist(), view.tolist()

    assert lamina.compile(function, disable=not is_compiled)() == ([7, 8], [7, 8])


def test_shared_memory_cannot_grow():
    array = np.ones(2)
    with pytest.raises(RuntimeError, match="not resizable"):
        lamina.from_numpy(array).resize_(3)
    assert lamina.from_numpy(np.ones(2)).resize_(3)[:2].tolist() == [1, 1]
