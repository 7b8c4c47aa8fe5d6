import pytest

from lamina import nn


def network(*names):
    return nn.ModuleDict({name: nn.Linear(2, 3 + n, device="reference") for n, name in enumerate(names)})


def report(module, state, **options):
    with pytest.raises(RuntimeError) as raised:
        module.load_state_dict(state, **options)
    return str(raised.value)


def test_the_suggested_prefixes_load_the_state():
    source, target = network("fc", "out"), network("body", "head")
    state = source.state_dict()
    text = report(target, state)
    assert 'rename={"fc.": "body."} would match 2' in text
    assert 'rename={"out.": "head."} would match 2' in text
    target.load_state_dict(state, rename={"fc.": "body.", "out.": "head."})
    assert target["head"].weight.tolist() == source["out"].weight.tolist()


def test_a_common_prefix_is_found_among_other_keys():
    net = network("a", "b")
    state = net.state_dict(prefix="module.model.") | {"module.steps": 3}
    assert 'rename={"module.model.": ""} would match 4' in report(net, state)
    assert net.load_state_dict(state, rename={"module.": None, "module.model.": ""}) == ([], [])


def test_near_names_nested_states_and_shapes():
    net = network("first")
    weight, bias = net.state_dict().values()
    assert '"first.weights" may be meant for "first.weight"' in report(net, {"first.weights": weight})
    assert 'under "model"' in report(net, {"model": net.state_dict(), "epoch": 1})
    text = report(net, {"first.weight": weight.T, "first.bias": bias[None]})
    assert "(3, 2); it seems to be transposed" in text
    assert "(3,); they differ only in dimensions of size 1" in text
    assert "Hint" not in report(net, {"unrelated": weight, 5: bias})


def test_a_long_report_is_cut_short():
    assert '"19", and 980 more' in report(network("a"), dict.fromkeys(map(str, range(1000))))


def test_renaming_by_function():
    net = network("a")
    state = {key.upper(): value for key, value in net.state_dict().items()}
    assert net.load_state_dict(state, rename=str.lower) == ([], [])
    assert net.load_state_dict(state, strict=False, rename=lambda key: None) == (["a.weight", "a.bias"], [])
    with pytest.raises(ValueError, match=r'both "A\.WEIGHT" and "A\.BIAS" into "x"'):
        net.load_state_dict(state, rename=lambda key: "x")
    for rename in ("module.", len):
        with pytest.raises(TypeError, match="rename must"):
            net.load_state_dict(state, rename=rename)
