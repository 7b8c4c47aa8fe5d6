"""A fused function or a custom op computes with the values that its Python would read now."""

import copy
import functools
import gc
import sys
import threading
import weakref
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import lamina
from lamina import Tensor, custom, fused, nn
from lamina.kernel.jit import kernels
from lamina.transforms.staging.captured_values import _Survey

GAIN = 2.0
THIS = sys.modules[__name__]


def ones(device="reference"):
    return lamina.ones(3, device=device)


def gain():
    return GAIN


class Settings:
    gain = 2.0

    @property
    def doubled(self):
        return 2 * self.gain

    def __call__(self, x):
        return x * self.gain


@dataclass(slots=True)
class Slotted:
    gain: float


def set_gain(x):
    x.gain = 5.0


def set_byte(x):
    np.asarray(x._storage)[0] = 5


def set_item(key):
    return lambda x: x.__setitem__(key, 5.0)


HOLDERS = {
    "attribute": (lambda: SimpleNamespace(gain=2.0), lambda x, h: x * h.gain, set_gain),
    "slot": (lambda: Slotted(2.0), lambda x, h: x * h.gain, set_gain),
    "class": (lambda: type("Sub", (Settings,), {})(), lambda x, h: x * h.gain, lambda h: set_gain(type(h))),
    "property": (Settings, lambda x, h: x * h.doubled / 2, set_gain),
    "call": (Settings, lambda x, h: h(x), set_gain),
    "new attribute": (SimpleNamespace, lambda x, h: x * getattr(h, "gain", 2.0), set_gain),
    "thread": (threading.local, lambda x, h: x * getattr(h, "gain", 2.0), set_gain),
    "context": (lambda: ContextVar("gain"), lambda x, h: x * h.get(2.0), lambda h: h.set(5.0)),
    "built name": (lambda: SimpleNamespace(gain=2.0), lambda x, h: x * getattr(h, f"g{'ain'.lower()}"), set_gain),
    "default": (lambda: lambda n=2.0: n, lambda x, h: x * h(), lambda h: setattr(h, "__defaults__", (5.0,))),
    "code": (lambda: lambda: 2.0, lambda x, h: x * h(), lambda h: setattr(h, "__code__", (lambda: 5.0).__code__)),
    "vars": (lambda: SimpleNamespace(gain=2.0), lambda x, h: x * sum(vars(h).values()), set_gain),
    "list": (lambda: [2.0], lambda x, h: x * h[-1], lambda h: h.append(5.0)),
    "deque": (lambda: deque([2.0]), lambda x, h: x * h[0], set_item(0)),
    "dict": (lambda: {"a": 2.0}, lambda x, h: x * h.get("a"), set_item("a")),
    "nested": (lambda: ({"a": [Slotted(2.0)]},), lambda x, h: x * h[0]["a"][0].gain, lambda h: set_gain(h[0]["a"][0])),
    "array": (lambda: np.array([2.0]), lambda x, h: x * h[0], set_item(0)),
    "tensor": (lambda: lamina.tensor(2.0), lambda x, h: x * h.item(), lambda h: h.fill_(5.0)),
    "shared": (lambda: lamina.frombuffer(bytearray([2]), dtype=lamina.uint8), lambda x, h: x * h.item(), set_byte),
    "module": (lambda: nn.LeakyReLU(2.0), lambda x, h: -h(-x), lambda h: setattr(h, "negative_slope", 5.0)),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_value_that_a_closure_holds(name):
    make, use, change = HOLDERS[name]
    holder = make()
    function = fused(lambda x: use(x, holder))
    assert function(ones()).tolist() == [2] * 3
    change(holder)
    assert function(ones()).tolist() == [5] * 3


inner, partial_gain = fused(lambda x: x * GAIN), functools.partial(gain)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x * GAIN,
        lambda x: x * gain(),
        lambda x: x * THIS.GAIN,
        lambda x: sum([x * GAIN for _ in range(1)]),
        lambda x: inner(x),
        lambda x: x * partial_gain(),
        lamina.enable_grad()(lambda x: x * GAIN),
    ],
)
def test_a_global_in_forward_and_backward(body, monkeypatch):
    function = fused(body)
    for value in (2.0, 5.0, 2, 2.0):
        monkeypatch.setattr(THIS, "GAIN", value)
        x = ones().requires_grad_()
        (y := function(x)).sum().backward()
        assert y.tolist() == x.grad.tolist() == lamina.compile(function)(ones()).tolist() == [value] * 3


def test_backward_uses_the_value_that_forward_did():
    scale = 2.0
    function, x = fused(lambda x: x * x * scale), ones().requires_grad_()
    y = function(x)
    scale = 5.0
    (y + function(x)).sum().backward()
    assert x.grad.tolist() == [14] * 3


def test_an_attribute_of_a_static_argument_and_a_rule():
    class Layer:
        gain = slope = 2.0

        @fused
        def apply(self: "Layer", x: Tensor):
            return x * self.gain

        @apply.jvp
        def _(result, self, x, dot):
            return dot * self.slope

    layer = Layer()
    for layer.gain, layer.slope in (2.0, 2.0), (5.0, 2.0), (5.0, 7.0):
        x = ones().requires_grad_()
        (y := layer.apply(x)).sum().backward()
        assert (y[0].item(), x.grad[0].item()) == (layer.gain, layer.slope)


def test_only_a_new_value_that_is_read_costs_a_trace_and_a_third_no_kernel():
    settings, traces = SimpleNamespace(gain=2.0, step=0), []

    @fused
    def function(x):
        traces.append(1)
        return x * settings.gain + 1

    for settings.step in range(3):
        settings.gain = float("2")
        function(ones("cpu"))
    assert len(traces) == 1
    counts = []
    for settings.gain in (3.0, 4.0):
        assert function(ones("cpu")).tolist() == [settings.gain + 1] * 3
        counts.append(kernels.statistics().misses)
    assert counts[0] == counts[1]


def test_a_model_that_trains_costs_no_trace_if_only_a_setting_is_read():
    model, traces = nn.BatchNorm1d(3, device="reference"), []

    @fused
    def function(x, layer: nn.Module):
        traces.append(1)
        return x * model.momentum + layer.eps

    for _ in range(3):
        function(model(lamina.randn(2, 3, device="reference")).detach(), model)
    assert len(traces) == 1


def test_another_package_is_not_searched():
    def function(x):
        assert x.ndim == 1 or pytest.fail("pytest's functions lead to its whole session")
        return x * GAIN

    assert len(_Survey((function,)).key) < 100


def test_an_object_that_was_replaced_is_not_kept():
    settings = Settings()
    function, first = fused(lambda x: settings(x)), weakref.ref(settings)
    function(ones())
    settings = Settings()
    function(ones())
    gc.collect()
    assert first() is None


def test_custom_ops():
    settings = SimpleNamespace(gain=2.0, slope=2.0, count=3)
    scaled = custom.elementwise(lambda k, x: x * settings.gain)
    scaled.jvp(lambda y, x, dot: dot * settings.slope)

    @custom.kernel(results=lambda x: (x.dtype, (settings.count,)))
    def repeated(k, item, x, y):
        for i in k.loop(y.shape[0]):
            y[i] = x[0] * settings.gain

    assert copy.deepcopy(scaled) is scaled
    outer = fused(lambda x: scaled(x) + 1)
    for settings.gain, settings.slope, settings.count in (2.0, 2.0, 3), (5.0, 7.0, 2):
        x = ones("cpu").requires_grad_()
        (y := scaled(x)).sum().backward()
        assert (y[0].item(), x.grad[0].item()) == (settings.gain, settings.slope)
        assert outer(x.detach()).tolist() == [settings.gain + 1] * 3
        assert repeated(x.detach()).tolist() == [settings.gain] * settings.count


def test_a_value_that_is_gone_when_the_kernel_is_built():
    settings = SimpleNamespace(gain=2.0)
    scaled = custom.elementwise(lambda k, x: x * settings.gain)
    with pytest.raises(RuntimeError, match="pass the value as an operand"):
        lamina.compile(lambda x: (scaled(x), set_gain(settings)))(ones("cpu"))


def test_built_in_ops_are_not_watched():
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("lamina.")]
    own = {x for module in modules for x in vars(module).values() if type(x) is type(inner)}
    assert len(own) > 100 and [x.name for x in own if x._surroundings] == []
