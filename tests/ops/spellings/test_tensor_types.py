import multiprocessing

import pytest
from support import draw

import lamina
from lamina.autograd import Variable


def test_tensor_types_make_and_recognize_tensors():
    x = lamina.LongTensor([[1, 2]])
    assert x.tolist() == [[1, 2]] and x.type() == "torch.LongTensor"
    assert isinstance(x, lamina.LongTensor) and not isinstance(x, lamina.FloatTensor)
    assert lamina.FloatTensor(2, 3).shape == (2, 3) and lamina.BoolTensor().shape == (0,)
    for kind in (lamina.DoubleTensor, "torch.DoubleTensor", lamina.float64):
        assert x.type(kind).dtype is lamina.float64
    assert (x.new([3.0]).tolist(), x.new(4, 1).shape, x.new(x.size()).dtype) == ([3], (4, 1), lamina.int64)
    with pytest.raises(TypeError, match="int64"):
        lamina.FloatTensor(x)
    with pytest.raises(ValueError, match="invalid type"):
        x.type("torch.WideTensor")


def test_the_default_tensor_type():
    lamina.set_default_tensor_type(lamina.DoubleTensor)
    try:
        assert lamina.tensor(1.0).dtype is lamina.float64
    finally:
        lamina.set_default_tensor_type("torch.FloatTensor")


def test_a_variable_is_a_new_leaf_on_the_same_memory():
    x = draw(2)
    variable = Variable(x, requires_grad=True)
    assert isinstance(x, Variable) and variable.requires_grad and not x.requires_grad
    assert variable.data_ptr() == x.data_ptr()


def test_storages_show_the_whole_memory():
    x = lamina.tensor([1, 2, 3], dtype=lamina.int16, device="reference")
    assert x[1:].untyped_storage().data_ptr() == x.data_ptr()
    assert (x[1:].untyped_storage().nbytes(), x[1:].storage().tolist()) == (6, [1, 2, 3])
    x.storage()[0] = 7
    assert x.tolist() == [7, 2, 3]


def test_shared_memory_is_sent_by_handle():
    x = lamina.tensor([1, 2, 3], device="reference")
    view = x[1:]
    assert not x.is_shared() and x.share_memory_() is x and view.is_shared()
    receiver, sender = multiprocessing.Pipe()
    with receiver, sender:
        sender.send(view)
        receiver.recv().mul_(10)
    assert x.tolist() == [1, 20, 30]
