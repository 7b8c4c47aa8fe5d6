import copy
import gc
import io
import pickle
import weakref
from collections import OrderedDict

import pytest
from support import assert_close, draw

import lamina
from lamina import nn

ON_REFERENCE = {"device": "reference", "dtype": lamina.float64}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3, 3, **ON_REFERENCE)
        self.rest = nn.Sequential(nn.BatchNorm1d(3, **ON_REFERENCE), nn.Linear(3, 3, bias=False, **ON_REFERENCE))
        self.rest[1].weight = self.first.weight
        self.gain = nn.Parameter(draw(3))
        self.shift = nn.Buffer(draw(3, seed=1))
        self.scratch = nn.Buffer(draw(2), persistent=False)

    def forward(self, x, times=1):
        return (self.rest(self.first(x)) * self.gain + self.shift) * times


def names(pairs):
    return [name for name, _ in pairs]


def through_a_file(value):
    lamina.save(value, file := io.BytesIO())
    return lamina.load(io.BytesIO(file.getvalue()), weights_only=False, map_location="reference")


def test_a_parameter_is_a_leaf_on_the_memory_of_its_data():
    data = draw(3).requires_grad_() * 2
    parameter = nn.Parameter(data)
    assert parameter.is_leaf and parameter.requires_grad and parameter.data_ptr() == data.data_ptr()
    assert type(parameter * 2) is type(parameter.detach()) is lamina.Tensor
    assert repr(nn.Parameter(lamina.tensor([1.0]))) == "Parameter containing:\ntensor([1.], requires_grad=True)"
    assert nn.Parameter().shape == (0,)
    with pytest.raises(TypeError, match="expected a tensor, got list"):
        nn.Parameter([1.0])
    with pytest.raises(RuntimeError, match="floating-point"):
        nn.Parameter(lamina.tensor([1]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), through_a_file])
def test_a_copy_keeps_classes_ties_and_values_and_is_independent(duplicate):
    net = Net()
    net.gain.requires_grad_(False).note = "frozen"
    twin = duplicate(net)
    assert twin.rest[1].weight is twin.first.weight is not net.first.weight
    assert [(type(x), x.requires_grad) for x in twin.parameters()] == [
        (nn.Parameter, x.requires_grad) for x in net.parameters()
    ]
    assert twin.gain.note == "frozen" and list(twin.state_dict()) == list(net.state_dict())
    assert_close(twin(draw(4, 3)), net(draw(4, 3)))
    twin.gain.zero_()
    assert_close(net.gain, draw(3))


def test_a_deep_copy_has_no_gradients():
    net = Net()
    net(draw(4, 3)).sum().backward()
    assert all(x.grad is None for x in copy.deepcopy(net).parameters())


def test_a_shallow_copy_shares_members_but_not_their_list():
    net = Net()
    twin = copy.copy(net)
    del twin.gain
    assert twin.first is net.first and "gain" in net.state_dict() and "gain" not in twin.state_dict()


def test_members_are_listed_once_in_order():
    net = Net()
    assert names(net.named_parameters()) == ["gain", "first.weight", "first.bias", "rest.0.weight", "rest.0.bias"]
    assert names(net.named_parameters(remove_duplicate=False))[-1] == "rest.1.weight"
    assert names(net.named_parameters("net", recurse=False)) == ["net.gain"]
    assert names(net.named_buffers())[:3] == ["shift", "scratch", "rest.0.running_mean"]
    net.again = net.first
    assert names(net.named_modules()) == ["", "first", "rest", "rest.0", "rest.1"]
    assert names(net.named_modules(remove_duplicate=False))[-1] == "again"
    assert list(net.children()) == [net.first, net.rest]


def test_assignment_replaces_in_place_and_can_change_the_kind():
    net = Net()
    net.first = nn.Identity()
    net.shift = nn.Parameter(draw(3))
    net.scratch = draw(5)
    net.gain = None
    assert names(net.named_children()) == ["first", "rest"]
    assert names(net.named_parameters(recurse=False)) == ["shift"]
    assert names(net.named_buffers(recurse=False)) == ["scratch"] and "scratch" not in net.state_dict()
    del net.rest
    assert list(net.state_dict()) == ["shift"] and not hasattr(net, "rest")


def test_the_private_mappings_and_the_attributes_are_one():
    net = Net()
    net._modules["first"] = layer = nn.Tanh()
    del net._parameters["gain"]
    assert net.first is layer and not hasattr(net, "gain") and not net._parameters
    net._modules = OrderedDict(last=net.rest)
    assert list(net._modules) == ["last"] and not hasattr(net, "first") and len(net.last) == 2


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda net: setattr(net, "gain", draw(3)), TypeError, "Tensor as parameter 'gain'"),
        (lambda net: setattr(net, "gain", nn.ReLU()), TypeError, "ReLU as parameter 'gain'"),
        (lambda net: setattr(net, "first", 3), TypeError, "int as module 'first'"),
        (lambda net: setattr(net, "shift", 3), TypeError, "int as buffer 'shift'"),
        (lambda net: net.register_buffer("gain", None), KeyError, "already has"),
        (lambda net: net.register_parameter("a.b", None), KeyError, "dot"),
        (lambda net: net.add_module(1, None), TypeError, "string"),
        (lambda net: net.get_submodule("rest.2"), AttributeError, "Sequential has no submodule '2'"),
        (lambda net: net.get_parameter("shift"), AttributeError, "no parameter 'shift'"),
        (lambda net: net.to(lamina.int32), TypeError, "floating-point"),
        (lambda net: net.to("cuda:1"), RuntimeError, "cuda"),
        (lambda net: net.train("yes"), ValueError, "'yes'"),
        (lambda net: net.load_state_dict([]), TypeError, "mapping"),
        (lambda net: nn.Module()(1), NotImplementedError, "no forward"),
        (lambda net: setattr(object.__new__(Net), "x", net), AttributeError, r"before Module.__init__\(\)"),
    ],
)
def test_mistakes_are_named(act, error, message):
    with pytest.raises(error, match=message):
        act(Net())


def test_members_are_found_by_path():
    net = Net()
    assert net.get_submodule("") is net and net.get_submodule("rest.1") is net.rest[1]
    assert net.get_parameter("first.bias") is net.first.bias and net.get_buffer("shift") is net.shift


def test_a_module_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        net = Net()
        net(draw(4, 3)).sum().backward()
        weight = weakref.ref(net.first.weight)
        del net
        assert weight() is None
    finally:
        gc.enable()


def test_a_state_dict_shares_memory_and_loads_into_another_module():
    source, target = Net(), Net()
    source(draw(4, 3))
    state, weight = source.state_dict(), target.first.weight
    assert {"shift", "first.weight", "rest.1.weight"} <= set(state) and "scratch" not in state
    assert not state["gain"].requires_grad and state["gain"].data_ptr() == source.gain.data_ptr()
    assert source.state_dict(prefix="a.", keep_vars=True)["a.gain"] is source.gain
    assert repr(target.load_state_dict(state)) == "<All keys matched successfully>"
    assert target.first.weight is weight and weight.data_ptr() != source.first.weight.data_ptr()
    assert_close(target.eval()(draw(2, 3)), source.eval()(draw(2, 3)))


def test_a_failed_load_lists_everything_and_writes_nothing():
    net, state = Net(), Net().state_dict()
    before = net.first.weight.detach().clone()
    del state["gain"], state["rest.0.num_batches_tracked"]
    assert net.load_state_dict({"extra": draw(1)} | net.state_dict(), strict=False) == ([], ["extra"])
    with pytest.raises(RuntimeError) as raised:
        net.load_state_dict(state | {"extra": draw(1), "first.bias": draw(4), "shift": 1.0})
    assert str(raised.value).split("\n\t") == [
        "Error(s) in loading state_dict for Net:",
        'Missing key(s) in state_dict: "gain"',
        'Unexpected key(s) in state_dict: "extra"',
        "shift should be a tensor, but is builtins.float",
        "size mismatch for first.bias: the state dict has (4,) and the module has (3,)",
    ]
    with pytest.raises(RuntimeError, match="size mismatch"):
        net.load_state_dict(state | {"first.bias": draw(1)}, strict=False)
    assert_close(net.first.weight, before)
    assert net.load_state_dict(state, strict=False).missing_keys == ["gain"]
    assert_close(net.first.weight, state["first.weight"])


def test_a_prefix_that_one_side_lacks_is_pointed_out():
    layer = nn.Linear(2, 2, **ON_REFERENCE)
    with pytest.raises(RuntimeError, match=r"the state dict's keys start with \"module\.\""):
        layer.load_state_dict(layer.state_dict(prefix="module."))
    with pytest.raises(RuntimeError, match=r"the module's keys start with \"0\.\""):
        nn.Sequential(layer).load_state_dict(layer.state_dict())


def test_assign_adopts_the_tensors():
    net, state = Net(), Net().float().state_dict()
    net.gain.requires_grad_(False)
    net.load_state_dict(state, assign=True)
    assert type(net.gain) is nn.Parameter and net.gain.data_ptr() == state["gain"].data_ptr()
    assert net.shift is state["shift"] and net.first.bias.dtype is lamina.float32
    assert net.first.bias.requires_grad and not net.gain.requires_grad


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (nn.Module.float, lamina.float32),
        (nn.Module.half, lamina.float16),
        (nn.Module.bfloat16, lamina.bfloat16),
        (lambda net: net.float().double(), lamina.float64),
        (lambda net: net.to("reference", lamina.float32, True), lamina.float32),
        (lambda net: net.to(draw(1, dtype=lamina.float16)), lamina.float16),
    ],
)
def test_conversion_keeps_parameters_and_converts_their_gradients(convert, dtype):
    net = Net()
    net(draw(4, 3)).square().sum().backward()
    gain, gradient = net.gain, net.gain.grad.clone()
    assert convert(net) is net and net.gain is gain and net.rest[1].weight is net.first.weight
    assert {gain.dtype, gain.grad.dtype, net.scratch.dtype, net.rest[0].running_var.dtype} == {dtype}
    assert net.rest[0].num_batches_tracked.dtype is lamina.int64
    assert_close(gain.grad, gradient.float())
    net(draw(4, 3, dtype=dtype)).sum().backward()
    assert net.first.weight.grad.dtype is dtype


def test_a_moved_module_computes_the_same():
    layer = nn.Linear(3, 2, device="reference")
    expected = layer(x := draw(4, 3, dtype=lamina.float32))
    output = layer.cpu()(x.cpu())
    output.sum().backward()
    assert_close(output, expected)
    assert layer.weight.device == layer.weight.grad.device == lamina.device("cpu")


def test_modes_gradients_and_apply_reach_every_module():
    net, visited = Net(), []
    assert not any(module.training for module in net.eval().modules())
    assert all(module.training for module in net.train().modules())
    assert net.apply(visited.append) is net and visited == [net.first, *net.rest, net.rest, net]
    net(draw(4, 3)).square().sum().backward()
    net.zero_grad(set_to_none=False)
    assert not any(x.grad.any() for x in net.parameters())
    net.zero_grad()
    assert all(x.grad is None for x in net.parameters())
    assert not net.requires_grad_(False)(draw(4, 3)).requires_grad


def test_hooks_change_arguments_and_outputs_in_order_until_removed():
    layer = nn.Identity()
    handles = [
        layer.register_forward_pre_hook(lambda module, args: args[0] + "b"),
        layer.register_forward_pre_hook(lambda module, args: (args[0] + "a",), prepend=True),
        layer.register_forward_hook(lambda module, args, output: output + "c"),
        layer.register_forward_hook(lambda module, args, output: handles[3].remove()),
        layer.register_forward_hook(lambda module, args, output: f"{output}({args[0]})"),
    ]
    assert layer("") == "abc(ab)" and layer.forward("") == ""
    for handle in handles:
        handle.remove()
    assert layer("") == ""


def test_hooks_can_see_keyword_arguments_and_errors():
    net, x, seen = Net(), draw(4, 3), []
    expected = net(x, times=2)
    net.register_forward_pre_hook(lambda module, args, kwargs: (args, {"times": 2}), with_kwargs=True)
    net.register_forward_hook(lambda module, args, kwargs, output: seen.append(kwargs), with_kwargs=True)
    net.register_forward_hook(lambda module, args, output: seen.append(output is None), always_call=True)
    assert_close(net(x), expected)
    with pytest.raises(RuntimeError):
        net(draw(4, 5))
    assert seen == [{"times": 2}, False, True]


def test_repr_nests():
    assert repr(nn.ModuleDict({"blocks": nn.ModuleList([nn.ReLU(), nn.ReLU(), nn.ELU(2.0, True)])})).splitlines() == [
        "ModuleDict(",
        "  (blocks): ModuleList(",
        "    (0-1): 2 x ReLU()",
        "    (2): ELU(alpha=2.0, inplace=True)",
        "  )",
        ")",
    ]
