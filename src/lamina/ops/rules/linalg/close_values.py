"""Differentiating a decomposition: choosing which close values to merge, and applying `spectra.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lamina.autodiff.cotangents import shrunk_to
from lamina.autodiff.look_ahead import Choosing
from lamina.autodiff.transposition import LinearPart, Tangent
from lamina.core import primitives as p
from lamina.core.dispatch import Op, state
from lamina.core.graphs.graph import Graph
from lamina.core.opaque import Optionals
from lamina.core.primitives import linalg
from lamina.core.recording.tracing import tracing
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, Tracer, untraced
from lamina.ops.checks import holds
from lamina.ops.linalg.matrices import adjoint, epsilon
from lamina.ops.rules.linalg import spectra
from lamina.transforms.staging.recipes import fused_graph


class _Rule(NamedTuple):
    """`push(merged, dot, *saved)` is the JVP. `saved` is the results, after the operands if it `reads_operands`."""

    push: Callable[..., tuple[Tensor, ...]]
    results: int
    reads_operands: bool = False


_RULES: dict[Op, _Rule] = {
    linalg.eig: _Rule(spectra.eig, 2),
    linalg.eigh: _Rule(spectra.eigh, 3),
    linalg.svd: _Rule(spectra.svd, 4),
    linalg.svd_leading: _Rule(spectra.svd_leading, 4, reads_operands=True),
}


def _factors(op: Op, saved: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """All the values, between a factor with the matrix's rows and one with its columns."""
    if op is linalg.svd_leading:
        return saved[1], saved[2], saved[3]
    return (saved[0], saved[1], saved[2]) if op is linalg.svd else (saved[1], saved[0], saved[1])


def _merged(op: Op, saved: Sequence[Tensor], cotangents: Optionals, **options: Any) -> tuple[Tensor, ...]:
    left, values, right = map(p.detach, _factors(op, saved))
    constants: list[Any] = [x if x is None else p.detach(x) for x in cotangents]
    if op in (linalg.eig, linalg.eigh):
        vectors, of_vectors, of_values, rank = [left], [constants[1]], constants[0], values._spec.shape[-1]
    else:
        of_u, of_values, of_vh, _ = constants
        vectors, of_vectors = [left, adjoint(right)], [of_u, of_vh if of_vh is None else adjoint(of_vh)]
        rank = saved[-1]._spec.shape[-1]
        if left._spec.shape[-2] < right._spec.shape[-1]:
            vectors, of_vectors = vectors[::-1], of_vectors[::-1]
    known = [of_values, None if op is linalg.eig else constants[-1], *of_vectors]
    params = {"kind": op.name, "given": _given(known), "rank": rank, **options}
    return linalg.merged_pairs(values, *vectors, *_present(known), **params)


def _given(tensors: Optionals) -> tuple[bool, ...]:
    return tuple([x is not None for x in tensors])


def _present(tensors: Optionals) -> list[Tensor]:
    return [x for x in tensors if x is not None]


class _Backward(Op):
    """The choice and the transposed JVP, as one fused op on what was saved and the cotangents that are `given`."""

    is_composite = is_backward = True

    def __init__(self, op: Op) -> None:
        self.op, self.name = op, f"{op.name}_backward"

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
        return fused_graph(self, specs, params)

    def expand(self, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        count = len(operands) - sum(params["given"])
        saved, remaining = operands[:count], iter(operands[count:])
        cotangents = [next(remaining) if is_given else None for is_given in params["given"]]
        merged = _merged(self.op, saved, cotangents, **{key: params[key] for key in ("name", "is_loss", "is_last")})
        left, _, right = _factors(self.op, saved)
        with LinearPart() as linear:
            dot = Tangent(linear, Spec(left.dtype, left.device, (*left._spec.shape[:-1], right._spec.shape[-1])))
            tangents = _RULES[self.op].push(merged, dot, *saved)
        return linear.pull_back(tangents, cotangents, [dot])[0]


_BACKWARDS = {op: _Backward(op) for op in _RULES}


class _Decomposition(Choosing):
    def __init__(self, op: Op, operands: Sequence[Tensor], params: dict[str, Any]) -> None:
        super().__init__(op, params)
        self.rule, self.matrix, self.blamed = _RULES[op], operands[0]._spec, params.get("name", "linalg.svd_truncated")
        self.reads = range(0 if self.rule.reads_operands else len(operands), len(operands) + self.rule.results)
        self.merged: tuple[Tensor, ...] | None = None

    def must_look_ahead(self, values: Optionals) -> bool:
        left, spectrum, _ = _factors(self.op, _present(values))
        if not spectrum.numel():
            return False
        if left.dtype.is_complex or tracing.listener is not None or isinstance(untraced(spectrum), Tracer):
            return True
        spectrum = p.detach(spectrum)
        near = p.abs(spectrum).amax(-1, keepdim=True) * (linalg.CLOSE_ROUNDINGS * epsilon(spectrum))
        is_apart = (p.abs(spectrum[..., 1:] - spectrum[..., :-1]) > near).all()  # real values are in order
        return not holds(is_apart if self.op is linalg.eigh else is_apart & (spectrum > near).all())

    def backward(self, values: Optionals, cotangents: Optionals, wanted: Sequence[bool]) -> Optionals:
        saved, gradients = _present(values), [None] * len(wanted)
        if self.is_looking_ahead:
            self.merged = _merged(self.op, saved, cotangents, name=self.blamed, is_loss=self.is_loss, is_last=False)
        if not wanted[0]:
            return gradients
        is_last = not state.grad_enabled and state.observer is None and tracing.listener is None
        params = {"given": _given(cotangents), "name": self.blamed, "is_loss": self.is_loss, "is_last": is_last}
        return [shrunk_to(_BACKWARDS[self.op](*saved, *_present(cotangents), **params), self.matrix), *gradients[1:]]

    def jvp(self, values: Optionals, tangents: Optionals) -> Optionals:
        saved = _present(values)
        unknown = [None] * self.rule.results
        merged = self.merged or _merged(self.op, saved, unknown, name=self.blamed, is_loss=False, is_last=False)
        return self.rule.push(merged, tangents[0], *saved)


for _primitive in _RULES:
    _primitive.choosing_rule = _Decomposition
