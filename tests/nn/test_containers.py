from collections import OrderedDict

import pytest
from support import assert_close, draw

from lamina import nn


def test_sequential_chains_and_keeps_names_in_slices():
    x, tanh = draw(5), nn.Tanh()
    chain = nn.Sequential(OrderedDict(a=nn.ReLU(), b=tanh, c=tanh))
    assert_close(chain(x), x.relu().tanh().tanh())
    assert chain.b is chain[1] is chain[-1] and list(chain[1:]._modules) == ["b", "c"]
    chain[0] = nn.Sigmoid()
    assert_close((chain[:1] + 2 * chain[2:])(x), x.sigmoid().tanh().tanh())
    assert nn.Sequential()(x) is x


def test_appending_to_a_slice_overwrites_nothing():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    assert list(nn.Sequential(a, b)[1:].append(c)) == [b, c]


@pytest.mark.parametrize(
    ("make", "item"),
    [
        (lambda items: nn.Sequential(*items), nn.ReLU),
        (nn.ModuleList, nn.ReLU),
        (nn.ParameterList, lambda: nn.Parameter(draw(1))),
    ],
)
def test_lists_behave_as_lists(make, item):
    a, b, c, d = (item() for _ in range(4))
    items = make([a, b])
    items += items
    items.insert(-1, c)
    items.append(d)
    assert items.pop(0) is a
    del items[1:2]
    items[0] = a
    assert list(map(id, items)) == list(map(id, [a, c, b, d])) and len(items) == 4
    assert getattr(items, "3") is items[-1] is d and not hasattr(items, "4")
    assert type(items[::2]) is type(items) and items[::2][1] is b
    with pytest.raises(IndexError, match="index 4 is out of range for 4"):
        items[4]


def test_a_list_of_modules_takes_nothing_else():
    modules = nn.ModuleList([nn.ReLU()])
    with pytest.raises(TypeError, match="int as module"):
        modules.insert(0, 3)
    assert len(modules) == 1


def test_parameter_containers_keep_other_values_and_act_as_builtins():
    values = nn.ParameterList([draw(2), "text"])
    assert values[1] == "text" and len(values) == 2 and list(values.state_dict()) == ["0"]
    named = nn.ParameterDict({"a": draw(1)}) | {"b": 3}
    assert named.setdefault("a") is named.a and list(reversed(named)) == ["b", "a"]
    assert named.copy().popitem() == ("b", 3) and len(named) == 2 and list(named.state_dict()) == ["a"]


def test_module_dict_keeps_its_order():
    a, b = nn.ReLU(), nn.Linear(1, 1, bias=False, device="reference")
    modules = nn.ModuleDict({"z": a})
    modules.update([("b", b)])
    assert list(modules.items()) == [("z", a), ("b", b)] and list(modules) == list(modules.keys())
    assert list(modules.state_dict()) == ["b.weight"] and modules.b is modules["b"]
    assert modules.pop("z") is a and "z" not in modules and list(modules.values()) == [b]
    with pytest.raises(KeyError, match="already has"):
        modules["keys"] = a
    with pytest.raises(KeyError):
        modules["training"]
    modules.clear()
    assert not modules and not hasattr(modules, "b")


def test_parameter_containers_register_plain_tensors():
    module = nn.Module()
    module.list, module.dict = nn.ParameterList([draw(2)]), nn.ParameterDict({"b": draw(3), "a": draw(4)})
    assert [(name, len(x), x.requires_grad) for name, x in module.named_parameters()] == [
        ("list.0", 2, True),
        ("dict.a", 4, True),
        ("dict.b", 3, True),
    ]
    assert module.dict.get("a") is module.dict.a and module.dict.get("c") is None
    assert list(nn.ParameterDict(OrderedDict(b=draw(1), a=draw(1)))) == ["b", "a"]
    assert "(0): Parameter containing: [lamina.float64 of size 2]" in repr(module)
