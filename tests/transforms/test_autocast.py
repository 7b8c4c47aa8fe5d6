import threading

import pytest
from support import assert_close, draw

import lamina
from lamina import amp, nn
from lamina.nn import functional as F

LOW, FULL = lamina.bfloat16, lamina.float32


def floats(*shape, device="reference"):
    return draw(*shape, dtype=FULL, device=device)


def test_products_are_low_and_losses_full():
    x, weight, bias = floats(2, 3), floats(4, 3).requires_grad_(), floats(4)
    with lamina.autocast("reference"):
        y = F.linear(x, weight, bias)
        loss = F.mse_loss(y, y * 0)
        assert [z.dtype for z in (y, x @ weight.T, y.relu(), x + 1, loss)] == [LOW, LOW, LOW, FULL, FULL]
        assert (x.double() @ x.double().T).dtype is lamina.float64
        assert lamina.mm(x, x.T, out=floats(2, 2)).tolist() == x.double().mm(x.double().T).float().tolist()
        (inside,) = lamina.autograd.grad(loss, weight, retain_graph=True)
    assert y.tolist() == F.linear(x.to(LOW), weight.to(LOW), bias.to(LOW)).tolist()
    assert inside.dtype is FULL and inside.tolist() == lamina.autograd.grad(loss, weight)[0].tolist()


def test_what_only_resembles_a_product_keeps_its_precision():
    x = floats(1, 2, 3)

    def results():
        return F.interpolate(x, 5, mode="linear"), lamina.einsum("i,j->ij", x[0, 0], x[0, 1])

    with lamina.autocast("reference"):
        found = results()
    assert [y.tolist() for y in found] == [y.tolist() for y in results()]


def test_blocks_nest_and_belong_to_a_thread_and_a_device():
    x, elsewhere = floats(2, 2), []
    with lamina.autocast("reference", dtype=lamina.float16):
        with lamina.autocast("reference", enabled=False):
            assert (x @ x).dtype is FULL and not lamina.is_autocast_enabled("reference")
        assert (x @ x).dtype is lamina.get_autocast_dtype("reference") is lamina.float16
        thread = threading.Thread(target=lambda: elsewhere.append((x @ x).dtype))
        thread.start()
        thread.join()
    assert [*elsewhere, amp.autocast("cpu")(lambda: x @ x)().dtype, (x @ x).dtype] == [FULL] * 3


def test_what_cannot_be_on_is_off_with_a_warning():
    for device_type, dtype in (("xpu", None), ("cpu", FULL)):
        with pytest.warns(UserWarning, match="Disabling"), lamina.autocast(device_type, dtype):
            assert not lamina.is_autocast_enabled(device_type)


def test_fused_functions_and_transforms():
    @lamina.fused
    def layer(x, weight):
        return (x @ weight).tanh()

    def loss(weight, x):
        return F.linear(x, weight, weight[0]).float().sum()

    x, weight = floats(2, 3), floats(3, 3)
    with lamina.autocast("reference"):
        assert layer(x, weight).dtype is lamina.vmap(F.linear, (0, None, None))(x, weight, weight[0]).dtype is LOW
        each = lamina.vmap(lamina.func.grad(loss), (None, 0))(weight, x)
        whole = lamina.func.grad(loss)(weight, x)
    assert layer(x, weight).dtype is FULL
    assert_close(each.sum(0), whole, 2e-2)
    assert_close(whole, lamina.func.grad(loss)(weight, x), 2e-2)


def test_a_compiled_step_agrees_with_an_eager_one():
    model, x = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)), floats(2, 3, device="cpu")

    def step():
        with lamina.autocast("cpu"):
            y = model(x)
            loss = F.cross_entropy(y, lamina.tensor([0, 3]))
        return y, *lamina.autograd.grad(loss, model[0].weight)

    for found, expected in zip(lamina.compile(step)(), step()):
        assert found.dtype is expected.dtype
        assert_close(found, expected, 3e-2)


@pytest.mark.parametrize(("cast_inputs", "expected"), [(None, LOW), (FULL, FULL)])
def test_custom_functions(cast_inputs, expected):
    seen = []

    class Square(lamina.autograd.Function):
        @staticmethod
        @amp.custom_fwd(device_type="reference", cast_inputs=cast_inputs)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        @amp.custom_bwd(device_type="reference")
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            seen.append(gradient := grad @ x.T + x.T @ grad)
            return gradient

    x = floats(2, 2).requires_grad_()
    with lamina.autocast("reference"):
        y = Square.apply(x)
    y.sum().backward()
    assert (y.dtype, seen[0].dtype) == (expected, expected)
    assert_close(x.grad, lamina.autograd.grad((x @ x).sum(), x)[0], 2e-2)


def test_the_scaler_skips_steps_that_overflow_and_grows_again():
    weight = lamina.ones(2, device="reference", requires_grad=True)
    optimizer, scaler, scales = lamina.optim.SGD([weight], lr=1), amp.GradScaler("cpu", 8, growth_interval=2), []
    for slope in (1, float("inf"), 1, 1):
        optimizer.zero_grad()
        scaler.scale((weight * slope).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    assert (scales, weight.tolist()) == ([8, 4, 4, 8], [-2, -2])
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.unscale_(optimizer)
    restored = amp.GradScaler("cpu")
    restored.load_state_dict(scaler.state_dict())
    assert (restored.get_scale(), restored.get_growth_interval()) == (8, 2)


@pytest.mark.parametrize("name", ["linear", "convolution", "mse_loss", "prod"])
@pytest.mark.parametrize("dtype", [LOW, FULL])
def test_a_users_op_is_not_known_by_its_name(name, dtype):
    def body(x):
        return x * 2

    def in_kernel(k, x):
        return x * 2

    body.__name__ = in_kernel.__name__ = name
    body.__module__ = F.linear.__module__  # as `wraps` leaves it
    with_rule, elementwise = lamina.fused(body), lamina.custom.elementwise(in_kernel)
    with_rule.jvp(lambda y, x, dot: dot * 2)
    elementwise.reference(body)
    function = type(name, (lamina.autograd.Function,), {"forward": staticmethod(lambda ctx, x: x * 2)})
    for op in lamina.fused(body), with_rule, elementwise, function.apply:
        with lamina.autocast("reference"):
            assert [each(floats(2, 3).to(dtype)).dtype for each in (op, lamina.vmap(op))] == [dtype, dtype]
