import copy
import pickle

import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.ops.tensor.subclasses import DisableTorchFunctionSubclass


class Tagged(lamina.Tensor):
    pass


class Logged(lamina.Tensor):
    seen = None

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if cls.seen is not None:
            cls.seen.append(func)
        return super().__torch_function__(func, types, args, kwargs)


class Frozen(nn.Parameter):
    def __new__(cls, data, note=""):
        new = lamina.Tensor._make_subclass(cls, data, False)
        new.note = note
        return new


def test_methods_and_operators_keep_the_class_and_the_tape():
    x = draw(2, 3).requires_grad_()
    tagged = x.as_subclass(Tagged)
    results = [tagged * 2, x + tagged, tagged.T, tagged[0], tagged.max(1).values, *tagged.chunk(2)]
    assert {type(y) for y in results} == {Tagged}
    assert type(tagged.as_subclass(lamina.Tensor)) is lamina.Tensor
    assert repr(tagged).startswith("Tagged([[")
    (tagged * tagged).sum().backward()
    assert_close(x.grad, 2 * x)


def test_torch_function_sees_each_call_once(monkeypatch):
    x = draw(2).as_subclass(Logged)
    monkeypatch.setattr(Logged, "seen", [])
    x.clone().softmax(0) + 1
    with DisableTorchFunctionSubclass():
        assert type(x.exp()) is lamina.Tensor
    assert Logged.seen == [lamina.Tensor.clone, lamina.Tensor.softmax, lamina.Tensor.__add__]


def test_unrelated_subclasses_do_not_mix():
    with pytest.raises(TypeError, match="Tagged"):
        draw(2).as_subclass(Tagged).add(draw(2).as_subclass(Logged))


def test_a_subclass_keeps_its_own_methods():
    class Loud(lamina.Tensor):
        def sum(self):
            return "sum"

    class Both(Tagged, Loud):
        pass

    assert draw(2).as_subclass(Both).sum() == "sum"


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_and_attributes(copied):
    tagged, frozen = draw(2).as_subclass(Tagged), Frozen(draw(2), "kept")
    tagged.note = "kept"
    for x in (tagged, frozen):
        assert (type(copied(x)), copied(x).note) == (type(x), "kept")
        assert_close(copied(x), x)
    assert type(frozen + 1) is lamina.Tensor
