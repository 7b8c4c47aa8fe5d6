"""A GPU's errors come late. Whatever was queued in between, no tensor that had values is changed."""

import copy

import pytest
from support import assert_close, draw

import lamina
from lamina import nn, optim

either_way = pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile], ids=["eager", "compiled"])


def floats(*shape, device):
    return draw(*shape, dtype=lamina.float32, device=device)


def fail(device):
    return lamina.ones(3, device=device)[lamina.tensor([3], device=device)]


def raises_at_the_next_wait(device, error=IndexError):
    with pytest.raises(error):
        lamina.device(device).synchronize()


OPTIMIZERS = {
    "AdamW": lambda parameters: optim.AdamW(parameters, 0.1),
    "SGD": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9),
}


@either_way
@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("good_steps", "culprit"), [(0, "token"), (2, "label")])
def test_a_bad_batch_reaches_neither_weights_nor_statistics_nor_moments(device, wrap, name, good_steps, culprit):
    model = nn.Sequential(nn.Embedding(9, 8), nn.BatchNorm1d(8), nn.Linear(8, 5)).to(device)
    model[1].train(culprit == "token")  # its statistics are updated before the labels are read, as on `cpu`
    optimizer = OPTIMIZERS[name](model.parameters())
    tokens, labels = lamina.arange(6, device=device), lamina.arange(6, device=device) % 5

    @wrap
    def step(tokens, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), labels).backward()
        optimizer.step()

    def moments():
        return [x.cpu() for state in optimizer.state.values() for key, x in state.items() if key != "step"]

    for _ in range(good_steps):
        step(tokens, labels)
    weights, before = copy.deepcopy(model.state_dict()), moments()
    step(tokens + 4 * (culprit == "token"), labels + (culprit == "label"))
    step(tokens, labels)
    raises_at_the_next_wait(device)
    assert all(lamina.equal(x, weights[key]) for key, x in model.state_dict().items())
    assert all(map(lamina.equal, moments(), before or map(lamina.zeros_like, moments())))
    step(tokens, labels)
    assert not lamina.equal(model[2].weight, weights["2.weight"]) and model[2].weight.isfinite().all()


@either_way
def test_a_bad_label_does_not_reach_a_weight_that_is_replaced(device, wrap):
    weight, labels = floats(2, 3, device=device).requires_grad_(), lamina.tensor([0, 3], device=device)
    before = weight.detach().cpu()

    def step():
        (grad,) = lamina.autograd.grad(nn.functional.cross_entropy(weight, labels), weight)
        weight.data = weight.data - grad

    with pytest.raises(IndexError):
        wrap(step)()
    assert lamina.equal(weight.detach().cpu(), before)


WRITES = {
    "elementwise": lambda w, x, index: w.add_(x),
    "a number": lambda w, x, index: w.zero_(),
    "a slice": lambda w, x, index: w[1:, ::2].copy_(x[1:, ::2]),
    "a reduction": lambda w, x, index: lamina.sum(x, 0, out=w[0]),
    "softmax": lambda w, x, index: w.copy_(x.softmax(1)),
    "a product": lambda w, x, index: lamina.mm(x, x, out=w),
    "an epilogue": lambda w, x, index: w.copy_((x @ x).relu()),
    "a scan": lambda w, x, index: w.cumsum_(1),
    "concatenation": lambda w, x, index: lamina.cat([x[3:], x[:3]], out=w),
    "index_add": lambda w, x, index: w.index_add_(0, index, x[:3]),
    "index_put": lambda w, x, index: w.index_put_((index,), x[:3]),
    "a scatter into a copy": lambda w, x, index: w.copy_(x.index_add(0, index, x[:3])),
}


@either_way
@pytest.mark.parametrize("name", WRITES)
def test_every_kind_of_write_waits_for_the_error_to_be_raised(device, wrap, name):
    w, x, index = floats(20, 20, device=device), floats(20, 20, device=device), lamina.tensor([4, 1, 4], device=device)
    expected, write = w.cpu(), wrap(WRITES[name])
    fail(device)
    write(w, x, index)
    raises_at_the_next_wait(device)
    assert lamina.equal(w.cpu(), expected)
    write(w, x, index)
    WRITES[name](expected, x.cpu(), index.cpu())
    assert_close(w, expected, scale=20)


@either_way
def test_a_write_that_fails_itself_changes_nothing(device, wrap):
    counts, divisors = lamina.full((600,), 12, device=device), lamina.arange(600, device=device) - 300
    wrap(lambda: counts.floor_divide_(divisors))()
    raises_at_the_next_wait(device, ZeroDivisionError)
    wrap(lambda: counts.index_add_(0, divisors + 301, divisors))()
    raises_at_the_next_wait(device)
    assert counts.tolist() == [12] * 600


@either_way
def test_new_tensors_that_owe_nothing_to_the_failure_are_right(device, wrap):
    x = floats(4, 5, device=device)
    expected = x.cpu()

    def make():
        return x * 2, x.clone(), lamina.empty_like(x).copy_(x), lamina.empty_like(x).fill_(3)

    fail(device)
    made = wrap(make)()
    raises_at_the_next_wait(device)
    for ours, right in zip(made, (expected * 2, expected, expected, lamina.full((4, 5), 3.0))):
        assert lamina.equal(ours.cpu(), right)
