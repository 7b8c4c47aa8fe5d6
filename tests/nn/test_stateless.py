import copy

import pytest
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.func import functional_call, grad, stack_module_state, vmap


def network():
    layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 2)
    return nn.Sequential(*layers).to("reference", lamina.float64)


def test_an_ensemble_trains_as_its_members_do():
    models, x = [network() for _ in range(3)], draw(5, 3)
    parameters, buffers = stack_module_state(models)
    shell = copy.deepcopy(models[0]).to("meta")

    def loss(parameters, buffers):
        return functional_call(shell, (parameters, buffers), x, strict=True).square().sum()

    gradients = vmap(grad(loss))(parameters, {name: x.clone() for name, x in buffers.items()})
    vmap(loss)(parameters, buffers).sum().backward()
    for number, model in enumerate(models):
        model(x).square().sum().backward()
        for name, parameter in model.named_parameters():
            scale = 1 if name == "0.bias" else 0  # the normalization cancels that bias
            assert_close(gradients[name][number], parameter.grad, scale=scale)
            assert_close(parameters[name].grad[number], parameter.grad, scale=scale)
        for name, buffer in model.named_buffers():
            assert_close(buffers[name][number], buffer)


def test_the_module_gets_its_own_tensors_back_even_after_an_error():
    model = network()
    before = list(model.parameters())
    with pytest.raises(RuntimeError, match="linear"):
        functional_call(model, {"0.weight": draw(4, 7), "0.extra": draw(1)}, draw(5, 3))
    assert all(a is b for a, b in zip(before, model.parameters(), strict=True))
    assert not hasattr(model[0], "extra")


def test_tied_weights_are_replaced_together():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)).to("reference", lamina.float64)
    model[1].weight, w, x = model[0].weight, draw(3, 3), draw(3)
    assert_close(functional_call(lamina.compile(model), {"1.weight": w}, (x,), strict=True), w @ w @ x)
    assert_close(functional_call(model, {"1.weight": w}, x, tie_weights=False), w @ model[0].weight @ x)
    with pytest.raises(ValueError, match=r"\['0.weight', '1.weight'\], which are tied"):
        functional_call(model, {"0.weight": w, "1.weight": w + 1}, x)


def test_a_buffer_that_the_module_assigns_goes_into_the_dict():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", draw(1) * 0)

        def forward(self, *, step):
            self.count = self.count + step

    counter, state = Counter(), {"count": draw(1) * 0 + 5}
    functional_call(counter, state, kwargs={"step": 2})
    assert (state["count"].item(), counter.count.item()) == (7, 0)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (RuntimeError, r"unexpected keys \['w'\], missing", lambda m, x: functional_call(m, {"w": x}, x, strict=True)),
        (AttributeError, "no submodule '9'", lambda m, x: functional_call(m, {"9.weight": x}, x)),
        (TypeError, "expected a tensor for '0.bias'", lambda m, x: functional_call(m, {"0.bias": 1}, x)),
        (TypeError, "is a bool, not a tensor", lambda m, x: functional_call(m, {"training": x}, x)),
        (ValueError, "more than one", lambda m, x: functional_call(m, [{"0.bias": x}] * 2, x)),
        (ValueError, "expected a dict", lambda m, x: functional_call(m, x, x)),
        (RuntimeError, "at least one", lambda m, x: stack_module_state([])),
        (RuntimeError, "training mode", lambda m, x: stack_module_state([m, network().eval()])),
        (RuntimeError, "do not both have", lambda m, x: stack_module_state([m, m[:1]])),
        (RuntimeError, "from outside", lambda m, x: vmap(m)(draw(2, 5, 3))),
    ],
)
def test_bad_input(error, message, call):
    with pytest.raises(error, match=message):
        call(network(), draw(3))
