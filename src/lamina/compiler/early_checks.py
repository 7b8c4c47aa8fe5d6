"""What a recording does at once, so that a bad index raises at its own line, before any later Python has run.

Indices and labels are mostly known when their op is recorded, or follow from known ones by a little integer arithmetic.
So that arithmetic is not put off, and known indices are checked on the spot. A GPU would have to be waited for.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.outline import SizedPlan, plan_outline
from lamina.compiler.passes.functionalize import fails_by_integers
from lamina.compiler.passes.fusion import fuse
from lamina.compiler.rewriting import Rewriter
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import plan_cache
from lamina.core.errors import VALUE_ERRORS
from lamina.core.graphs.extent import Extents
from lamina.core.graphs.graph import Graph, Node
from lamina.core.memory.storage import Storage
from lamina.core.plan import Plan
from lamina.core.primitives import linalg
from lamina.core.primitives.indexing import along
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor

# On more elements than this, fusing integer ops is worth more than knowing their values early.
_FEW = 1 << 16
# These raise for some matrices, unless their `name` is None.
_FACTORIZATIONS = {linalg.cholesky, linalg.lu_factor, linalg.ldl_factor, linalg.svd, linalg.svdvals}
_FACTORIZATIONS |= {linalg.eigh, linalg.eigvalsh, linalg.eig, linalg.eigvals}

# The positions of some operands, and a graph of those.
_Part: TypeAlias = tuple[list[int], Graph]
_MOST_VARIANTS = 8
_traced: BoundedCache[list[tuple[Extents, _Part | None]]] = plan_cache("index checks", 512)


class Verdict(Enum):
    DEFER = auto()
    RUN = auto()
    FAILS = auto()
    # It depends on values that are not at hand.
    MAY_FAIL = auto()


class EarlyCheck(NamedTuple):
    # The operands whose values must be at hand.
    positions: Sequence[int]
    # A plan on those that fails if the op would.
    check: Plan | None = None
    # The verdicts if some of those are pending, and if none is and the check passes.
    unknown: Verdict = Verdict.MAY_FAIL
    known: Verdict = Verdict.DEFER
    # Whether it is a cheap op that writes, which it may do at once only if nothing before it was put off.
    writes: bool = False

    def verdict(self, operands: Sequence[Any], is_first: bool) -> Verdict:
        known = [operands[position] for position in self.positions]
        if self.writes and not is_first:
            return self.unknown
        for x in known:
            if isinstance(x, Tensor) and type(x._storage) is not Storage:
                return self.unknown
        if self.check is not None:
            try:
                (self.check.run or self.check.prepare())(known)
            except VALUE_ERRORS:
                return Verdict.FAILS
        return self.known


def _is_integral(spec: Spec) -> bool:
    return not spec.dtype.is_differentiable


def early_check_for(plan: Plan) -> EarlyCheck | None:
    device, graph = plan.schedule.device, plan.graph.unfused or plan.graph
    if device.is_accelerator or device.type == "meta":
        return None
    if any(node.primitive in _FACTORIZATIONS and node.params["name"] is not None for node in graph.nodes):
        return EarlyCheck((), known=Verdict.MAY_FAIL)
    given, can_fail = [place.spec for place in plan.schedule.given], any(map(fails_by_integers, graph.nodes))
    if all(spec.is_number or (_is_integral(spec) and spec.numel <= _FEW) for spec in (*given, *plan.result_specs)):
        unknown = Verdict.MAY_FAIL if can_fail else Verdict.DEFER
        return EarlyCheck(range(len(given)), None, unknown, Verdict.RUN, writes=len(given) > len(plan.operands))
    return _check_of(plan) if can_fail else None


def _check_of(plan: Plan) -> EarlyCheck | None:
    """Like a recipe, a check is traced once for all sizes, so that a new bound on indices needs no new kernel."""
    form, sizes = plan_outline(plan)
    is_free = [type(size) is float or (size or 0) > 1 for size in sizes]
    key, free = (form, *[... if varies else size for size, varies in zip(sizes, is_free)]), [*compress(sizes, is_free)]
    variants = _traced.get(key) or []
    for variant in variants:
        extents, traced = variant
        if (values := extents.evaluate(free)) is not None:
            break
    else:
        extents = Extents()
        inputs = [extents.any(size) if varies else size for size, varies in zip(sizes, is_free)]
        traced = _failing_part(SizedPlan(plan, iter(inputs)), plan.schedule.device.backend.fusion_limit)
        _traced.put(key, [(extents, traced), *variants[: _MOST_VARIANTS - 1]])
        values = extents.evaluate(free)
    if traced is None:
        return None
    positions, part = traced
    operands = [plan.operands[position] for position in positions]
    return EarlyCheck(positions, Plan("check", part, values or (), operands, len(part.outputs) > 1))


def _failing_part(plan: SizedPlan, fusion_limit: int) -> _Part | None:
    """The part of a plan's graph that can fail and that needs no floating-point tensor."""
    rewriter, checked = Rewriter(), []

    def check_indices(indexed: Any, indices: Sequence[Any], params: dict[str, Any]) -> None:
        for axis, index in zip(params["axes"], indices):
            size, wide = indexed.shape[axis], p.convert(index, dtype=dtypes.int64)
            checked.append(p.checked(wide, (wide >= (-size if params["wraps"] else 0)) & (wide < size), message=""))

    def note(node: Node, *operands: Any) -> None:
        if node.primitive in (p.take, p.put):
            check_indices(operands[0], operands[-len(node.params["axes"]) :], node.params)
        elif node.primitive is p.scatter_reduce:
            check_indices(operands[0], operands[1:2], along(node.params["dim"], node.params["name"]))
        elif fails_by_integers(node):
            checked.append(node.primitive(*operands, **node.params))

    with rewriter.writing():
        rewriter.copy(plan.graph, [*map(rewriter.placeholder, plan.operands)], plan.sizes, note)
        totals = [p.sum(x, axes=tuple(range(x.ndim))) for x in checked if not x._spec.is_number]
    whole = rewriter.graph(totals)
    floats = {x for x in whole.inputs if not (_is_integral(x.spec) or x.spec.is_number)}
    outputs = [x for x in whole.outputs if floats.isdisjoint(whole.needed_for([x])[1])]
    if not outputs:
        return None
    nodes, read = whole.needed_for(outputs)
    positions = [position for position, x in enumerate(whole.inputs) if x in read]
    return positions, fuse(Graph([whole.inputs[n] for n in positions], nodes, outputs), fusion_limit)
