import copy
import pickle

import numpy as np
import pytest
from support import draw

import lamina
from lamina.core.dtypes import DTYPES


class Labelled(lamina.Tensor):
    pass


@pytest.fixture(params=["deepcopy", 2, 5])
def duplicate(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda x: pickle.loads(pickle.dumps(x, request.param))


def test_values_and_layouts_survive(duplicate):
    tensors = [draw(3, 4, dtype=dtype).t()[1:] for dtype in DTYPES.values()]
    tensors += [draw(), draw(0, 2), draw(2).expand(3, 2), lamina.from_numpy(np.arange(4.0)[::-1])]
    for new, old in zip(duplicate(tensors), tensors):
        assert (new.dtype, new.device, new.shape, new.stride()) == (old.dtype, old.device, old.shape, old.stride())
        assert new.tolist() == old.tolist()
        assert new._storage is not old._storage


def test_shared_memory_stays_shared(duplicate):
    x = draw(2, 3)
    whole, row, again = duplicate([x, x[1], x])
    row.zero_()
    assert again is whole
    assert whole.tolist() == [x[0].tolist(), [0, 0, 0]]
    assert x[1].all()


def test_class_attributes_and_tracking_survive(duplicate):
    x = Labelled(draw(2)).requires_grad_()
    x.labels, x.itself = ["a"], x
    new = duplicate(x)
    assert (type(new), new.labels, new.requires_grad, new.is_leaf) == (Labelled, ["a"], True, True)
    assert new.itself is new
    assert new.labels is not x.labels
    new.sum().backward()
    assert (new.grad.tolist(), x.grad) == ([1, 1], None)


def test_descriptions_survive(duplicate):
    dtype, device, size = duplicate((lamina.bfloat16, lamina.device("cpu"), lamina.Size([2, 3])))
    assert (dtype, device, size, type(size)) == (lamina.bfloat16, lamina.device("cpu"), (2, 3), lamina.Size)


def test_deepcopy_copies_grad_and_refuses_a_computed_tensor():
    x = draw(2).requires_grad_()
    x.sum().backward()
    new = copy.deepcopy(x)
    x.grad.zero_()
    assert new.grad.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="only a leaf"):
        copy.deepcopy(x * 2)


def test_a_shallow_copy_shares_memory():
    x = draw(2)
    x.labels = ["a"]
    new = copy.copy(x)
    new.zero_()
    assert (x.tolist(), x._version) == ([0, 0], 1)
    assert new.labels is x.labels
