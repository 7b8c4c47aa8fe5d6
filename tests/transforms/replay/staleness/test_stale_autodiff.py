"""Replays leave the gradients and the tape that eager calls leave."""

from transforms.replay.staleness.cases import Box, leaf, perhaps_refused, ramp, replayed

import lamina
from lamina import nn
from lamina.utils.checkpoint import checkpoint


@perhaps_refused
def test_under_checkpointing(twin):
    m = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout())
    block = twin.compile(m)
    lamina.rand(999)
    for reentrant in (False, True):
        for n in range(6):
            x = leaf()
            checkpoint(lambda x: block(block(x)).sin(), x * n * 0.1, use_reentrant=reentrant).sum().backward()
            twin.see(x, m[0].weight.grad)


@perhaps_refused
def test_saved_tensor_hooks_after_save_on_cpu(twin):
    w = leaf()
    f = twin.compile(lambda x: (x * w * w).sum())
    log = []
    for _n in range(5):
        with lamina.autograd.graph.save_on_cpu():
            y = f(ramp())
        y.backward()
    for _n in range(5):
        with lamina.autograd.graph.saved_tensors_hooks(lambda x: log.append(1) or x, lambda x: x):
            y = f(ramp())
        y.backward()
        twin.see(w, log)


@perhaps_refused
def test_attribute_set_on_a_new_grad(twin):
    w = leaf()

    def f(x):
        w.grad.seen = True
        return w.grad * x

    for _n in range(5):
        w.grad = ramp()
        twin.call(f, ramp())
        twin.see(w)


@perhaps_refused
def test_saved_tensor_hooks_that_are_ops(twin):
    w = leaf()

    def f(x):
        w.grad = None
        (x * w * w).sum().backward()
        return w.grad

    for pack in (lamina.clone, lamina.neg):
        with lamina.autograd.graph.saved_tensors_hooks(pack, lamina.clone):
            twin.repeat(f, ramp())


@perhaps_refused
def test_anomaly_detection_that_begins_to_check_nan(twin):
    w = leaf()

    def f(x):
        w.grad = None
        (x * w).sqrt().sum().backward()

    twin.repeat(f, ramp())
    with lamina.autograd.set_detect_anomaly(True, check_nan=False):
        twin.repeat(f, ramp())
    with lamina.autograd.set_detect_anomaly(True):
        twin.repeat(f, ramp())
        twin.repeat(f, -ramp())


@replayed
def test_argument_is_the_weight(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()

    v = leaf()
    for x in (v, w, v, w.detach()):
        twin.repeat(f, x)
        twin.see(w, v)


@replayed
def test_argument_is_the_grad(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()
        return x + 1

    twin.repeat(f, ramp())
    twin.repeat(f, w.grad)
    twin.see(w)
    twin.repeat(f, w.grad[:])
    twin.see(w)


@replayed
def test_grads_that_are_one_tensor(twin):
    v, w = leaf(), leaf()

    def f(x):
        (x * w + v * v).sum().backward()

    twin.repeat(f, ramp())
    v.grad = w.grad
    twin.repeat(f, ramp())
    twin.see(v, w)
    flat = lamina.zeros(8)
    v.grad, w.grad = flat[:4], flat[4:]
    twin.repeat(f, ramp())
    twin.see(flat)
    v.grad = w.grad = None
    twin.repeat(f, ramp())
    twin.see(v, w)


@replayed
def test_grad_kept_by_caller(twin):
    w = leaf()

    def f(x):
        old = w.grad
        w.grad = None
        (x * w).sum().backward()
        return old, w.grad

    for n in range(8):
        twin.call(f, ramp() * n)


@perhaps_refused
def test_zero_grad_outside(twin):
    w = leaf()

    def f(x):
        (x * w).sum().backward()

    for _ in range(8):
        w.grad = None
        twin.call(f, ramp())
        twin.see(w)


@replayed
def test_hook_added_later(twin):
    w, calls = leaf(), []

    def f(x):
        w.grad = None
        (x * w).sum().backward()
        return w.grad

    twin.repeat(f, ramp())
    h = w.register_hook(lambda g: g * 2)
    twin.repeat(f, ramp())
    h2 = w.register_hook(lambda g: g + 2)
    twin.repeat(f, ramp())
    h.remove()
    twin.repeat(f, ramp())
    h2.remove()
    w.register_post_accumulate_grad_hook(lambda p: calls.append(1))
    twin.repeat(f, ramp())
    twin.see(calls)


@replayed
def test_hook_inside(twin):
    w, log = leaf(), []

    def f(x):
        h = x * w
        count = [0]

        def hook(g):
            count[0] += 1
            log.append(count[0])
            return g * 2

        h.register_hook(hook)
        h.retain_grad()
        return h.sum(), h

    for _n in range(6):
        loss, h = twin.call(f, ramp())
        loss.backward()
        twin.see(w, log, h)


@replayed
def test_outside_backward(twin):
    w = leaf()

    def f(x):
        h = (x * w).tanh()
        return h, (h * h).sum(), h[1:]

    for _n in range(6):
        x = leaf()
        h, loss, v = twin.call(f, x * 0.1)
        h.retain_grad()
        h.register_hook(lambda g: g * 2)
        (g,) = lamina.autograd.grad(loss, h, create_graph=True)
        (g.sum() + v.sum()).backward(retain_graph=True)
        loss.backward()
        twin.see(h, w, x)
        twin.call(loss.backward)


@replayed
def test_write_to_result_views(twin):
    w = leaf()

    def f(x):
        h = x * w
        return h, h[1:], x[1:], w[1:]

    for _n in range(6):
        x = leaf()
        y = x * 1
        h, v, u, _ = twin.call(f, y)
        v.mul_(2)
        twin.see(h)
        h.sum().backward(retain_graph=True)
        u.mul_(3)
        y.sum().backward()
        twin.see(w, x, y)


@replayed
def test_weight_written_before_backward(twin):
    w = leaf()

    def f(x):
        return (w * w * x).sum()

    for _n in range(6):
        loss = twin.call(f, ramp())
        with lamina.no_grad():
            w.add_(1)
        twin.call(loss.backward)


@replayed
def test_custom_function(twin):
    box = Box(k=2.0, calls=0)

    class Scale(lamina.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.k = box.k
            ctx.notes = []
            return x * box.k, x + 1

        @staticmethod
        def backward(ctx, g, h):
            ctx.notes.append(1)
            return g * ctx.k * ctx.saved_tensors[0] * len(ctx.notes) * box.k + h

    def f(x):
        return Scale.apply(x)[0].sum()

    def g(x):
        f(x).backward()

    for n in range(14):
        box.k = 2.0 + n // 5
        x = leaf()
        twin.call(f, x).backward()
        twin.call(g, x)
        twin.see(x)


@replayed
def test_input_gradient(twin):
    def f(x):
        x = x.detach().requires_grad_()
        y = (x**3).sum()
        (g,) = lamina.autograd.grad(y, x, create_graph=True)
        return x, g

    for n in range(6):
        x, g = twin.call(f, ramp() * n)
        g.sum().backward()
        twin.see(x)
