"""One trace serves all the sizes of its dynamic axes, or says which line stands in the way."""

import math

import pytest
from support import assert_close, draw

import lamina
from lamina import nn, trace
from lamina.autograd import grad
from lamina.nn import functional as F
from lamina.transforms.staging import trace as trace_module

SIZES = [(3, 5), (4, 4), (2, 8), (1, 6), (6, 1)]
TABLE, CAUSAL = draw(8, 4), lamina.ones(8, 8, device="reference").tril().bool()


def counted(function):
    def wrapper(*inputs):
        wrapper.calls += 1
        return function(*inputs)

    wrapper.calls = 0
    return wrapper


def layer(module, call=lambda module, x: module(x)):
    module.double().to("reference")
    return lambda x: call(module, x)


def attention(x):
    b, t, width = x.shape
    heads = (x + TABLE[:t]).view(b, t, 2, -1).transpose(1, 2)
    scores = heads @ heads.mT / math.sqrt(heads.size(-1))
    weights = scores.masked_fill(~CAUSAL[:t, :t], -math.inf).softmax(-1)
    return (weights @ heads).transpose(1, 2).contiguous().view(b, t, width)


def padded(x):
    result = x.new_zeros(x.shape[0], x.shape[1] + 1, 4)
    result[:, 1:] = x
    result[:, -1] += 1
    return result


FUNCTIONS = {
    "attention": attention,
    "padded": padded,
    "means": lambda x: x.view(x.shape[0] * x.shape[1], -1).mean(0) + x.mean() + x.sum() / x.numel() ** 0.5,
    "positions": lambda x: x[:, -1:] * lamina.arange(x.shape[1], device=x.device)[:, None],
    "halves": lambda x: lamina.sub(*lamina.cat([x, x * x]).chunk(2)),
    "einsum": lambda x: lamina.einsum("btd,bsd,ed->bte", x, x, TABLE),
    "vmap": lamina.vmap(lambda rows: rows.flatten().softmax(0)),
    "loss": lambda x: F.cross_entropy(x.flatten(0, 1), x.argmin(-1).flatten()),
    "embedding": layer(nn.Embedding(4, 4), lambda module, x: module(x.argmax(-1)) * x),
    "encoder": layer(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    "convolution": layer(
        nn.Sequential(nn.Conv2d(1, 2, 3, 2, 1), nn.BatchNorm2d(2).eval(), nn.MaxPool2d(1), nn.AdaptiveAvgPool2d(1)),
        lambda module, x: module(x[:, None]),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_python_runs_once_for_all_sizes(name):
    function = FUNCTIONS[name]
    traced = trace(wrapper := counted(function), draw(3, 5, 4), dynamic={0: [0, 1]})
    for sizes in SIZES:
        results = []
        for each in (traced, function):
            lamina.manual_seed(0)
            with lamina.no_grad():
                results.append(each(draw(*sizes, 4)))
        assert_close(*results)
    assert wrapper.calls == 1


@pytest.mark.parametrize("name", ["attention", "means", "encoder", "convolution"])
def test_gradients_for_all_sizes(name):
    function, counts = FUNCTIONS[name], []
    traced = trace(wrapper := counted(function), draw(3, 5, 4), dynamic={0: [0, 1]})
    for sizes in SIZES[:4]:
        x, gradients = draw(*sizes, 4).requires_grad_(), []
        for each in (traced, function):
            lamina.manual_seed(0)
            gradients.append(grad(each(x).sin().sum(), x)[0])
        assert_close(*gradients)
        counts.append(wrapper.calls)
    assert counts[0] == counts[2]


@pytest.mark.parametrize("example", [1, 3])
@pytest.mark.parametrize(
    "dynamic",
    [
        True,
        0,
        {0: 0, 1: -1},
        {"x": {0: "batch"}, "y": {0: "batch"}},
        {"x": [0, 1], "y": [0]},
        ({0: "batch", 1: None}, ["batch"]),
        [0, 0],
    ],
)
def test_spellings(dynamic, example, device):
    weight = TABLE.T.to(device)

    def function(x, y):
        return x @ weight * y[:, None]

    traced = trace(function, draw(example, 4, device=device), draw(example, device=device), dynamic=dynamic)
    for size in (1, 2, 7, 0):
        inputs = draw(size, 4, device=device), draw(size, device=device)
        assert_close(traced(*inputs), function(*inputs))


@pytest.mark.parametrize("dynamic", [{"batch": 0}, {"batch": {0: "n"}}, ({"a": {0: "n"}, "b": [0, 0]},)])
def test_axes_of_nested_inputs(dynamic):
    def batch_of(size):
        return {"a": draw(size), "b": [draw(size, 2), draw(size, 3)], "scale": size / 2}

    def function(batch):
        return lamina.cat([batch["a"][:, None], *batch["b"]], 1) * batch["scale"], batch["a"].shape

    result, shape = trace(function, batch_of(3), dynamic=dynamic)(batch_of(5))
    assert_close(result, function(batch_of(5))[0])
    assert shape == (5,) and type(shape[0]) is int


@pytest.mark.parametrize(
    ("dynamic", "error", "message"),
    [
        ({"z": 0}, ValueError, "names the input 'z', but the inputs are x, n"),
        ({"x": 2}, IndexError, "axis 2 of x, which has 1 dimensions"),
        ({"n": 0}, TypeError, "n, which is not a tensor"),
        ({"x": 0.5}, TypeError, "must give x an axis"),
        ((0,), ValueError, "each of 2 inputs"),
        ("x", TypeError, "must be True, an axis, a dict"),
    ],
)
def test_bad_spellings(dynamic, error, message):
    with pytest.raises(error, match=message):
        trace(lambda x, n: x * n, draw(3), 2, dynamic=dynamic)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: x * int(x.shape[0] * 2),
        lambda x: x / len(x),
        lambda x: x / math.sqrt(x.size(0)),
        lambda x: sum(x),
        lambda x: x * {3: 1}[x.shape[0]],
        lambda x: x if x.shape[0] == 3 else -x,
    ],
)
def test_what_fixes_a_size_is_refused_when_it_is_traced(function):
    line = function.__code__.co_firstlineno
    with pytest.raises(RuntimeError, match=rf"axis 0 of x \('n'\) cannot be dynamic, since .*_dynamic.py, line {line}"):
        trace(function, draw(3, 2), dynamic={"x": {0: "n"}})
    traced = trace(function, draw(3, 2), dynamic=True)
    assert_close(traced(draw(3, 5)), function(draw(3, 5)))
    with pytest.raises(RuntimeError, match="axis 0 of x is 4, but was 3"):
        traced(draw(4, 2))


def test_calls_that_are_refused():
    def function(x, y):
        return x + y if x.shape[0] > 2 else x

    traced = trace(function, draw(3, 2), draw(3, 2), dynamic=({0: "n"}, {0: "n"}))
    assert_close(traced(draw(9, 2), draw(9, 2)), draw(9, 2) * 2)
    with pytest.raises(RuntimeError, match=r"axis 0 of x \('n'\) is 2, but was 3.*`return x \+ y if x.shape"):
        traced(draw(2, 2), draw(2, 2))
    with pytest.raises(RuntimeError, match="named 'n' must be equal, but axis 0 of x is 4 and axis 0 of y is 1"):
        traced(draw(4, 2), draw(1, 2))
    with pytest.raises(RuntimeError, match=r"argument x is float64\[4, 3\]"):
        traced(draw(4, 3), draw(4, 3))


def test_sizes_at_which_an_op_works_differently():
    def function(x, y):
        return (x + y).squeeze()[:4]

    traced = trace(function, draw(5, 2), draw(5, 2), dynamic=(0, 0))
    for a, b in [(1, 5), (5, 1), (1, 1), (3, 3)]:
        assert_close(traced(draw(a, 2), draw(b, 2)), function(draw(a, 2), draw(b, 2)))
    with pytest.raises(RuntimeError, match="sizes 3 and 4 differ"):
        traced(draw(3, 2), draw(4, 2))


def test_an_example_of_size_one_works_where_the_function_treats_it_apart():
    def function(x):
        return x[0] if x.shape[0] == 1 else x.mean(0) * 2

    traced = trace(function, draw(1, 3), dynamic={0: [0, 1]})
    for shape in [(1, 3), (4, 2), (1, 5)]:
        assert_close(traced(draw(*shape)), function(draw(*shape)))


def test_sizes_that_are_equal_by_chance():
    def function(x, y):
        return x.new_ones(lamina.broadcast_shapes(x.shape, y.shape))

    assert trace(function, draw(3), draw(3), dynamic=0)(draw(1), draw(4)).shape == (4,)


def test_an_op_checks_each_size():
    with pytest.raises(RuntimeError, match="square"):
        trace(lamina.det, draw(3, 3), dynamic=True)(draw(2, 5))


def test_a_slice_cannot_outgrow_its_table():
    traced = trace(wrapper := counted(attention), draw(2, 8, 4), dynamic={0: 1})
    assert_close(traced(draw(2, 3, 4)), attention(draw(2, 3, 4)))
    assert wrapper.calls == 1
    with pytest.raises(RuntimeError, match=r"cannot take these sizes.* is float64\[2, 9, 4\]"):
        traced(draw(2, 9, 4))


def test_a_function_that_has_changed_is_not_traced_again():
    gain = 2
    traced = trace(lambda x: x.squeeze() * gain, draw(3, 2), dynamic={0: 0})
    gain = 3
    assert_close(traced(draw(4, 2)), draw(4, 2) * 2)
    with pytest.raises(RuntimeError, match="trace it again"):
        traced(draw(1, 2))


def test_writes_and_closed_over_tensors(device):
    cache, weight = lamina.zeros(8, device=device), lamina.ones(8, device=device)

    def step(x):
        cache[-x.shape[0] :] += x.mul_(weight[: x.shape[0]])
        return cache[: x.shape[0]]

    traced, x = trace(step, lamina.ones(3, device=device), dynamic={0: 0}), lamina.ones(10, device=device)
    traced(x[:2])
    weight.data = weight * 3
    assert traced(x[::2]).tolist() == [0, 0, 0, 3, 3]
    assert (cache.tolist(), cache._version) == ([0, 0, 0, 3, 3, 3, 4, 4], 2)
    assert x.tolist() == [3, 1] * 5


@pytest.mark.parametrize("create_graph", [False, True])
def test_gradients_inside(create_graph):
    def function(x, y):
        return grad((F.layer_norm(x.requires_grad_() * y, (2,)) ** 3).mean(), x, create_graph=create_graph)[0].detach()

    traced = trace(function, draw(3, 2), draw(3, 2), dynamic=(0, 0))
    for a, b in [(5, 5), (1, 4), (1, 1)]:
        assert_close(traced(draw(a, 2), draw(b, 2, seed=1)), function(draw(a, 2), draw(b, 2, seed=1)))


def test_inside_compile_and_trace():
    inner, fixed = trace(attention, draw(2, 3, 4), dynamic={0: 0}), trace(attention, draw(2, 3, 4))
    x = draw(5, 3, 4)
    for outer in lamina.compile(inner), trace(inner, x), trace(inner, draw(2, 3, 4), dynamic={0: 0}):
        assert_close(outer(x), attention(x))
    with pytest.raises(RuntimeError, match=r"argument x is float64\[5, 3, 4\]"):
        trace(fixed, draw(2, 3, 4), dynamic={0: 0})(x)


def test_programs_are_bounded(monkeypatch):
    monkeypatch.setattr(trace_module, "_MAX_SIZES", 3)
    traced = trace(wrapper := counted(lamina.sum), draw(2), dynamic=True)
    for size in [*range(2, 9), 2]:
        assert_close(traced(draw(size)), draw(size).sum())
    assert (len(traced._programs), wrapper.calls) == (3, 1)


def test_libraries_can_tell_that_they_are_traced():
    assert trace(lamina.jit.is_tracing)() and not lamina.jit.is_tracing()
