"""A plan from a template must be the very plan that planning makes."""

import warnings

import numpy as np
import pytest

import lamina
from benchmarks import op_calls
from lamina.base.bounded_cache import BoundedCache
from lamina.core.dispatch import forget_plans
from lamina.core.graphs import size_templates
from lamina.core.plan import Plan
from lamina.devices.cpu.runtime import program
from lamina.kernel.jit import Kernel

OPS = """add sum mean argmax softmax layer_norm F.gelu F.linear bmm mv cat stack reshape permute narrow split unbind
    flip Tensor.contiguous gather index_add index_select F.embedding F.cross_entropy cumsum sort topk masked_fill var
    tril F.pad constant_pad_nd F.conv1d F.conv2d F.max_pool2d F.batch_norm F.scaled_dot_product_attention
    F.dropout rand F.interpolate einsum""".split()  # noqa: SIM905


def branches(branch):
    return [branch, *[x for child in branch.branches.values() for x in branches(child)]]


@pytest.fixture
def resized(monkeypatch):
    """Each plan that a template gave, with its numbers. No kernel is compiled or run."""
    made, resize = [], Plan.resized
    lamina.ones(2, requires_grad=True).exp()  # which loads the built-in functions

    def noting(self, specs, numbers, *others):
        made.append((plan := resize(self, specs, numbers, *others), numbers))
        return plan

    monkeypatch.setattr(Plan, "resized", noting)
    monkeypatch.setattr(size_templates, "PLANS_BEFORE_TEMPLATE", 1)
    forget_plans()
    with monkeypatch.context() as inner:
        inner.setattr(Kernel, "address", property(lambda self: hash((self._build, repr(self._arguments)))))
        inner.setattr(program, "_launcher", lambda *_: lambda *_: None)
        yield made
    forget_plans()


@pytest.mark.parametrize("name", OPS)
def test_a_template_gives_what_planning_does(name, resized, monkeypatch):
    rng, call = np.random.default_rng(0), op_calls.call_of(name)
    for _ in range(14):
        sizes = {"m": 12 * int(rng.integers(1, 30)), "n": int(rng.integers(5, 90)), "s": int(rng.integers(4, 70))}
        monkeypatch.setitem(op_calls.SIZES, "any", sizes | {"b": int(rng.integers(2, 6)), "c": 8, "h": 12, "d": 4})
        scope = op_calls.scope_for(lamina, call, "any", "float32")
        leaves = op_calls.leaves_in(lamina, scope)
        with warnings.catch_warnings(action="ignore"):
            result = eval(call, scope)
        if (result := result[0] if isinstance(result, tuple) else result).requires_grad:
            lamina.autograd.grad(result, leaves, result.detach(), allow_unused=True)
    found = [x for root in BoundedCache.named["plan templates"].values() for x in branches(root)]
    assert resized and {x.refusal for x in found} == {None}
    for plan, numbers in resized:
        in_full = plan._laid_out()
        assert in_full.described()[0] == numbers
        assert (plan.results, plan.fresh, plan.is_all_new) == (in_full.results, in_full.fresh, in_full.is_all_new)


def test_results_and_errors_at_new_sizes():
    weight = lamina.randn(7, 5, requires_grad=True)
    for rows in range(2, 40):
        x = lamina.randn(rows, 7)
        (gradient,) = lamina.autograd.grad((x @ weight).tanh().sum(), weight)
        slopes = 1 - np.tanh(x.numpy() @ weight.detach().numpy()) ** 2
        np.testing.assert_allclose(gradient.numpy(), x.numpy().T @ slopes, atol=1e-4)
        assert x[lamina.tensor([0, rows - 1])].tolist() == [x[0].tolist(), x[-1].tolist()]
        with pytest.raises(IndexError, match=f"index {rows} is out of range for dimension 0 with size {rows}$"):
            x[lamina.tensor([0, rows])]
        x + lamina.ones(rows, 7)
        with pytest.raises(RuntimeError, match=f"sizes {rows} and {rows + 1} differ"):
            x + lamina.ones(rows + 1, 7)


def test_compile_takes_a_plan_that_came_from_a_template():
    def function(x):
        return (x * 2).sum(0)

    for rows in range(2, 20):
        x = lamina.randn(rows, 3)
        assert lamina.allclose(function(x), lamina.compile(function)(x))
