"""The derivatives of `lamina.func`: alone, in each other, and with the tape and the compiler."""

import gc
import itertools
import weakref

import pytest
from support import assert_close, draw

import lamina
from lamina.core.dispatch import state
from lamina.core.tensor import untraced
from lamina.func import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp, vmap

A = draw(3, 3, seed=7)


def energy(x):
    return (A @ x).sin().sum()


def gradient(x):
    return A.T @ (A @ x).cos()


def curvature(x):
    return -A.T @ (A @ x).sin().diag() @ A


def beneath_vmap(function):
    """The same function, where reverse mode cannot use the tape."""
    return lambda x: vmap(function)(x[None])[0]


PLACES = pytest.mark.parametrize("place", [lambda function: function, beneath_vmap], ids=["tape", "transposed"])


def test_arguments_are_chosen_and_nested():
    x, y = draw(3), draw(3, seed=1)

    def function(pair, label, z, *, power):
        return (pair["x"] * z**power).sum(), {"label": label, "twice": 2 * z}

    (of_z, of_pair), (value, aux) = grad_and_value(function, (-1, 0), True)({"x": x, "unused": y}, "a", y, power=2)
    assert_close(of_z, 2 * x * y)
    assert_close(of_pair["x"], y * y)
    assert_close(of_pair["unused"], 0 * y)
    assert_close(value, x @ y**2)
    assert_close(aux["twice"], 2 * y)
    assert aux["label"] == "a"
    assert not any(t.requires_grad for t in (of_z, value, aux["twice"], x, y))


def test_products_with_the_jacobian():
    x, v, calls = draw(3), draw(3, seed=1), []
    value, dot, aux = jvp(lambda x: (gradient(x), x + 1), (x,), (v,), has_aux=True)
    assert_close(lamina.stack([value, dot, aux]), lamina.stack([gradient(x), curvature(x) @ v, x + 1]))
    _, pull_back = vjp(lambda x: {"a": gradient(x), "b": x}, x)
    _, push_forward = linearize(lambda x: calls.append(1) or gradient(x), x)
    for u in (v, x):
        assert_close(pull_back({"b": x, "a": u})[0], curvature(x) @ u + x)
        assert_close(push_forward(u), curvature(x) @ u)
    assert_close(vmap(push_forward)(A), A @ curvature(x))
    assert len(calls) == 1


@PLACES
def test_complex_gradients_are_conjugated(place):
    z, w = (draw(3, dtype=lamina.complex128, seed=n) for n in range(2))
    assert_close(place(grad(lambda z: (w * z).sum().real))(z), w.conj())


def pulled(function):
    return lambda x: vmap(lambda row: vjp(function, x)[1](row)[0])(basis(function(x))).view(*function(x).shape, 3)


def pushed(function):
    return lambda x: vmap(linearize(function, x)[1], out_dims=-1)(basis(x))


def basis(like):
    return lamina.eye(like.numel(), dtype=like.dtype, device=like.device).view(-1, *like.shape)


def compiled(function):
    return lamina.compile(jacrev(lamina.compile(function)))


@pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product([jacrev, jacfwd, pulled, pushed, compiled], repeat=2))
)
def test_transforms_nest_in_any_order(outer, inner):
    xs = draw(2, 3)
    assert_close(outer(inner(energy))(xs[0]), curvature(xs[0]))
    assert_close(vmap(outer(inner(energy)))(xs), lamina.stack([curvature(x) for x in xs]))
    assert_close(outer(lambda x: vmap(inner(energy))(lamina.stack([x, xs[1]]))[0])(xs[0]), curvature(xs[0]))


@PLACES
def test_higher_orders_do_not_confuse_their_variables(place):
    x = draw()
    assert_close(place(grad(grad(grad(grad(lamina.sin)))))(x), x.sin())
    assert_close(place(grad(lambda x: x * grad(lambda y: x * y * y)(x)))(x), 6 * x * x)


@pytest.mark.parametrize("transform", [jacrev, jacfwd, lambda *args, **kwargs: jacrev(*args, **kwargs, chunk_size=2)])
def test_jacobians_are_nested_by_output_and_then_by_input(transform):
    m, x = draw(2, 3), draw(3)
    blocks, aux = transform(lambda m, x: ([m @ x, x.sum()], m), (0, 1), has_aux=True)(m, x)
    assert_close(blocks[0][0], basis(m[:, 0])[:, :, None] * x)
    assert_close(blocks[0][1], m)
    assert_close(blocks[1][0], 0 * m)
    assert_close(blocks[1][1], x**0)
    assert_close(aux, m)
    assert transform(lambda x: x.sum() + m)(draw(0)).shape == (2, 3, 0)


def test_hessian():
    assert_close(hessian(energy)(draw(3)), curvature(draw(3)))


@PLACES
def test_no_grad_counts_inside_and_not_outside(place):
    x, w = draw(3), draw(3, seed=1).requires_grad_()
    function = place(grad(lambda x: (w * x * lamina.no_grad(lamina.sin)(x)).softmax(0)[0]))
    with lamina.no_grad():
        result = function(x)
    assert not result.requires_grad
    assert_close(result, grad(lambda y: (w * y * x.sin()).softmax(0)[0])(x))
    assert_close(jvp(lamina.no_grad(lamina.sin), (x,), (x,))[1], x * x.cos())


@PLACES
def test_the_tape_goes_through_a_transform(place):
    x, w = draw(3).requires_grad_(), draw(3, seed=1).requires_grad_()
    place(grad(lambda y: (w * y**3).sum()))(x).sum().backward()
    assert_close(x.grad, 6 * w * x)
    assert_close(w.grad, 3 * x * x)


def test_values_can_be_read_under_derivatives():
    def function(x):
        return x[x > 0].sum() * (2 if x.sum().item() > 100 else 3)

    for transform in (grad, jacfwd):
        assert_close(transform(function)(draw(5)), 3 * (draw(5) > 0).double())


def test_derivatives_cross_devices():
    for transform in (jacrev, jacfwd):
        assert_close(
            vmap(transform(lambda x: energy(x.to("reference"))))(draw(1, 3, device="cpu"))[0], gradient(draw(1, 3)[0])
        )


def test_the_derivative_of_a_graph_is_a_graph(device):
    def function(x):
        return (x.sin() * x.detach()).sum()

    x = draw(5, device=device)
    traced = lamina.trace(function, x)
    for derivative in (grad(traced), grad(lamina.compile(function)), lambda x: vmap(grad(function))(x[None])[0]):
        report = lamina.explain(derivative, x)
        (program,) = report.programs
        assert_close(report.result, x * x.cos())
        assert "cos" in str(report)
        assert "sin" not in str(list(program.passes.values())[-1])  # nothing needs the value
        assert len(program.kernels) <= 2 or device == "reference"
    assert_close(lamina.trace(jacfwd(traced), x)(2 * x), 2 * x * (2 * x).cos())


@lamina.custom.elementwise
def underived(k, x):
    return x * x


underived.reference(lambda x: x * x)


@pytest.mark.parametrize("transform", [grad, jacfwd, lambda f: beneath_vmap(grad(f))])
def test_a_missing_derivative_raises(transform):
    with pytest.raises(RuntimeError, match="derivative of underived is not implemented"):
        transform(lambda x: underived(x).sum())(draw(3))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (r"real scalar, got float64\[3\]", lambda x: grad(lamina.sin)(x)),
        ("real scalar, got int64", lambda x: grad(lamina.argmax)(x)),
        ("return one tensor", lambda x: grad(lambda x: (x.sum(), x))(x)),
        ("expected output to be a tensor, got float", lambda x: grad(lambda x: 1.0)(x)),
        (r"args\[0\] must be floating-point", lambda x: grad(energy)(x.long())),
        (r"expected args\[1\] to be a tensor", lambda x: grad(lamina.mul, 1)(x, 2.0)),
        ("only 1 positional", lambda x: grad(energy, 1)(x)),
        ("names an argument twice", lambda x: grad(energy, (0, -1))(x)),
        ("argnums must be", lambda x: jacrev(energy, ())(x)),
        (r"tuple \(output, aux\)", lambda x: grad(energy, has_aux=True)(x)),
        ("primals to be a tuple", lambda x: jvp(energy, x, x)),
        ("tuple of length 1, but its tangent is a tensor", lambda x: jvp(energy, (x,), x)),
        (r"shape \(3,\), but its tangent has \(1,\)", lambda x: jvp(energy, (x,), (x[:1],))),
        ("output is independent", lambda x: jvp(lambda x: A, (x,), (x,), strict=True)),
        ("its cotangent is a tuple", lambda x: vjp(lamina.sin, x)[1]((x,))),
        ("its cotangent is lamina.complex128", lambda x: vjp(lamina.sin, x)[1](x * 1j)),
        ("output must be floating-point", lambda x: vjp(lamina.argmax, x)),
        ("to be real", lambda x: jacfwd(lamina.abs)(x * 1j)),
        ("to be real", lambda x: jacrev(lambda x: x * 1j)(x)),
    ],
)
def test_bad_input(message, call):
    with pytest.raises(RuntimeError, match=message):
        call(draw(3))
    assert state.observer is None and lamina.is_grad_enabled()


@PLACES
def test_saved_tensors_go_without_the_collector(place):
    memory = []

    def function(x):
        memory.append(weakref.ref(untraced(y := x.exp())._storage))
        return (y * y).sum()

    gc.disable()
    try:
        place(grad(function))(draw(3))
        assert memory[0]() is None
    finally:
        gc.enable()


def test_attention_drops_the_same_weights_in_every_mode():
    def total(x):
        lamina.manual_seed(1)
        return lamina.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.3).sum()

    x = draw(2, 3, 4)
    expected = grad(total)(x)
    assert_close(vmap(grad(total), randomness="same")(x[None])[0], expected)
    assert_close(jvp(total, (x,), (x,))[1], (expected * x).sum())
