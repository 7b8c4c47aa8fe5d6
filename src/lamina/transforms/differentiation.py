"""Derivatives of functions of nested tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.jvp import push_forward
from lamina.autodiff.transposition import linearize
from lamina.core.tensor import Tensor
from lamina.transforms.nesting import put_together, take_apart


def _flattened(value: Any) -> tuple[list[Tensor], Any]:
    found: list[tuple[str, Tensor]] = []
    nest = take_apart(value, "", found, lambda *_: None)
    return [x for _, x in found], nest


def _on_tensors(func: Callable[..., Any], nest: Any, nests: list[Any]) -> Callable[..., Any]:
    def call(*tensors: Tensor) -> Any:
        results, result_nest = _flattened(func(*put_together(nest, iter(tensors))))
        nests.append(result_nest)
        return tuple(results)

    return call


def _filled(nest: Any, derivatives: Any, like: Any) -> Any:
    return put_together(nest, (zeros(x._spec) if dot is None else dot for dot, x in zip(derivatives, like)))


def jvp(func: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    """`func(*primals)`, and its derivative along `tangents`."""
    inputs, nest = _flattened(primals)
    nests: list[Any] = []
    results, dots = push_forward(_on_tensors(func, nest, nests), inputs, _flattened(tangents)[0])
    return put_together(nests[0], iter(results)), _filled(nests[0], dots, results)


def vjp(func: Callable[..., Any], *primals: Any) -> Any:
    """`func(*primals)`, and a function from its cotangents to those of `primals`."""
    inputs, nest = _flattened(primals)
    nests: list[Any] = []
    results, _, pull_back = linearize(_on_tensors(func, nest, nests), inputs, [True] * len(inputs))
    return put_together(nests[0], iter(results)), lambda seeds: _filled(nest, pull_back(_flattened(seeds)[0]), inputs)
