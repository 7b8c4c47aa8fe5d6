"""Hooks, overrides and the private parts of `Module` that libraries reach into."""

import copy
import io
import pickle
import pickletools
import zipfile

import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.nn import hooks

ON_REFERENCE = {"device": "reference", "dtype": lamina.float64}


def linear(inputs=3, outputs=2):
    return nn.Linear(inputs, outputs, **ON_REFERENCE)


class Scale(nn.Module):
    def forward(self, x, factor, unused):
        return x * factor, 3 * x


def test_full_backward_hooks_see_and_change_gradients():
    module, seen = Scale(), []
    x, unused = draw(2).requires_grad_(), draw(2).requires_grad_()
    module.register_full_backward_pre_hook(lambda module, of_outputs: (2 * of_outputs[0], None))
    module.register_full_backward_hook(lambda module, of_inputs, of_outputs: seen.extend([of_inputs, of_outputs]))
    module.register_full_backward_hook(lambda module, of_inputs, _: (of_inputs[0] + 1, *of_inputs[1:]))
    module(x, 5, unused)[0].sum().backward()
    listed = [[None if x is None else x.tolist() for x in gradients] for gradients in seen]
    assert listed == [[[10, 10], None, [0, 0]], [[2, 2], None]] and x.grad.tolist() == [11, 11]
    with pytest.raises(RuntimeError, match="both"):
        module.register_backward_hook(print)


def test_backward_hooks_run_when_only_parameters_need_gradients():
    layer, seen = linear(), []
    layer.register_full_backward_hook(
        lambda module, of_inputs, of_outputs: seen.append((of_inputs, of_outputs[0].shape))
    )
    layer(draw(4, 3)).sum().backward()
    assert seen == [((None,), (4, 2))]


def test_an_old_style_backward_hook_guides_a_relu():
    layer, x = nn.ReLU(), lamina.tensor([1.0, 2.0, -1.0], device="reference", requires_grad=True)
    layer.register_backward_hook(lambda module, of_inputs, of_outputs: (of_inputs[0].clamp(min=0),))
    layer(x).backward(lamina.tensor([-1.0, 4.0, 1.0], device="reference"))
    assert x.grad.tolist() == [0, 4, 0]


def test_global_hooks_run_first_and_on_every_module(monkeypatch):
    monkeypatch.setattr(hooks.Hooked, "_is_intercepted", False)
    chain, names = nn.Sequential(nn.Identity()), []
    chain.register_forward_hook(lambda module, args, output: output + "c")
    with hooks.register_module_forward_hook(lambda module, args, output: output + type(module).__name__[0]):
        assert chain("") == "ISc"
    with hooks.register_module_parameter_registration_hook(lambda module, name, parameter: names.append(name)):
        linear()
    assert chain("") == "c" and names == ["weight", "bias"]


def test_the_tables_of_hooks_can_be_written_to():
    first, second = nn.Identity(), nn.Identity()
    first._forward_hooks[0] = lambda module, args, output: output + 1
    second._forward_hooks = first._forward_hooks
    assert first(1) == second(1) == copy.deepcopy(second)(1) == 2


def test_members_lie_where_pytorch_has_them():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def __getattr__(self, name):
            if name == "gain":
                return 2 * super().__getattr__(name)
            return super().__getattr__(name) if name == "inner" else getattr(self.inner, name)

    layer = linear()
    wrapper = Wrapper(layer)
    wrapper._parameters["gain"] = nn.Parameter(draw(1))
    assert_close(wrapper.gain, 2 * draw(1))
    assert wrapper.weight is vars(layer)["_parameters"]["weight"] is layer.__getattr__("weight")
    twin = nn.Linear.__new__(nn.Linear)
    vars(twin).update(vars(layer))
    twin.bias = None
    assert twin.bias is None and list(twin.state_dict()) == ["weight"] and layer.bias is not None


class Renamed(nn.Module):
    _version = 2

    def __init__(self):
        super().__init__()
        self.layer, self.note = linear(), None

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[f"{prefix}layer.weight"] = state.pop(f"{prefix}matrix")
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def test_a_module_can_load_older_layouts_and_extra_state():
    source, target = nn.Sequential(Renamed()), nn.Sequential(Renamed())
    source[0].note = "hello"
    state = source.state_dict()
    assert list(state) == ["0._extra_state", "0.layer.weight", "0.layer.bias"] and state._metadata["0"]["version"] == 2
    target.load_state_dict(state)
    assert target[0].note == "hello"
    older = {"0.matrix": draw(2, 3), "0.other": draw(1)}
    assert target.load_state_dict(older, strict=False) == (["0._extra_state", "0.layer.bias"], ["0.other"])
    assert_close(target[0].layer.weight, draw(2, 3))
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.layer\.bias"):
        target.load_state_dict(older)


def test_state_dict_hooks_follow_a_copy():
    def on_save(module, state, prefix, metadata):
        state[f"{prefix}w"] = state.pop(f"{prefix}weight")

    def on_load(module, state, prefix, *rest):
        state[f"{prefix}weight"], module.was_loaded = state.pop(f"{prefix}w"), True

    layer = linear()
    layer.register_state_dict_post_hook(on_save)
    layer.register_load_state_dict_pre_hook(on_load)
    layer.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.clear())
    twin = copy.deepcopy(layer)
    twin.load_state_dict({"w": draw(2, 3)})
    assert_close(twin.state_dict()["w"], draw(2, 3))
    assert twin.was_loaded and not hasattr(layer, "was_loaded")


def test_submodules_are_set_by_path():
    chain, new = nn.Sequential(nn.Sequential(nn.ReLU())), nn.Tanh()
    chain.set_submodule("0.0", new, strict=True)
    assert chain[0][0] is new
    with pytest.raises(AttributeError, match="no submodule 'other'"):
        chain.set_submodule("0.other", new, strict=True)


def test_a_module_compiles_in_place():
    layer, x = nn.Linear(3, 2), draw(4, 3, dtype=lamina.float32, device="cpu")
    expected, executors = layer(x), []
    layer.register_forward_hook(lambda *_: executors.append(lamina.core.dispatch.state.executor is not None))
    layer.compile()
    assert_close(layer(x), expected)
    assert_close(copy.deepcopy(layer)(x), expected)
    assert executors == [True, False]


def test_memory_is_given_without_values():
    layer = nn.utils.skip_init(nn.Linear, 3, 2, device="reference")
    assert layer.weight.device.type == "reference" and layer.weight.shape == (2, 3) and layer.weight.requires_grad
    assert layer.type(lamina.float64).bias.dtype is lamina.float64


def test_data_parallel_calls_its_module():
    wrapped = nn.DataParallel(layer := linear())
    assert_close(wrapped(input=draw(4, 3)), layer(draw(4, 3)))
    assert list(wrapped.state_dict()) == ["module.weight", "module.bias"]


@pytest.mark.parametrize("duplicate", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_lazy_layers_take_their_sizes_from_an_input_or_a_state_dict(duplicate):
    def make():
        layers = nn.LazyConv1d(4, 3, groups=2), nn.LazyBatchNorm1d(), nn.LazyConvTranspose1d(3, 2), nn.LazyLinear(5)
        return duplicate(nn.Sequential(*layers).to("reference", lamina.float64))

    model, loaded, x = make(), make(), draw(2, 6, 9)
    weight = model[0].weight
    with pytest.raises(RuntimeError, match="no shape"):
        weight.shape  # noqa: B018
    with pytest.raises(ValueError, match="uninitialized"):
        weight.sum()
    loaded.load_state_dict(model.state_dict())
    output = model(x)
    assert [type(layer) for layer in model] == [nn.Conv1d, nn.BatchNorm1d, nn.ConvTranspose1d, nn.Linear]
    assert model[0].weight is weight and type(weight) is nn.Parameter and weight.shape == (4, 3, 3)
    loaded.load_state_dict(model.state_dict())
    assert_close(loaded(x), output)
    assert repr(loaded) == repr(model) and output.any()
    output.sum().backward()
    assert weight.grad.shape == weight.shape


def test_a_whole_module_is_saved_under_public_names():
    model, x = nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", **ON_REFERENCE), draw(3, 2, 4)
    model.norm2.weight = model.norm1.weight
    lamina.save(model, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    modules = {argument.split()[0] for op, argument, _ in pickletools.genops(pickled) if op.name == "GLOBAL"}
    assert {name for name in modules if "lamina" in name} == {"lamina.nn", "lamina.nn.functional"}
    classes = [type(module) for module in model.modules()]
    with lamina.serialization.safe_globals(classes):
        with pytest.raises(pickle.UnpicklingError, match="gelu"):
            lamina.load(io.BytesIO(file.getvalue()))
        with lamina.serialization.safe_globals([nn.functional.gelu]):
            loaded = lamina.load(io.BytesIO(file.getvalue()))
    assert loaded.norm2.weight is loaded.norm1.weight and loaded.activation is nn.functional.gelu
    assert_close(loaded(x), model(x))
