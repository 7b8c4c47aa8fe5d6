"""What dispatch calls in the code above it. Each hook is set once, by the module that its comment names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from lamina.core.dispatch import Op
    from lamina.core.opaque import Opaque
    from lamina.core.primitive import Primitive
    from lamina.core.spec import Spec
    from lamina.core.tensor import Tensor

Operands: TypeAlias = Sequence[Any]
Params: TypeAlias = dict[str, Any]


class Hooks:
    # `core/primitives/elementwise.py`: the copies that a schedule adds, and those into an existing tensor.
    convert: Primitive
    fill: Primitive

    # `autodiff/tape/recording.py`: run an op whose operands may have a history, given its plan or that plan's key.
    record: Callable[..., Any]
    # The same for a write to destinations. It gives whether it did the write, which it does if that is tracked.
    record_write: Callable[[Op, Operands, Params, Sequence[Tensor]], bool]
    # `autodiff/tape/opaque_nodes.py`: run an op that brings its own rules, once no observer is left to see it.
    record_opaque: Callable[[Opaque, Sequence[Tensor]], tuple[Tensor, ...]]

    # `autodiff/shortcuts/learner.py`: make a call of an op, and give its result and its shortcut.
    learn: Callable[..., tuple[Any, Any]]

    # `autodiff/conjugate_views.py`: `dispatch` with its `out`, if an operand is a view such as `z.conj()`.
    dispatch_conj_neg: Callable[[Op, Operands, Params, Any], Any]
    # An untracked write, if a destination is such a view.
    write_conj_neg: Callable[[Op, Operands, Params, Sequence[Tensor]], None]
    # `ops/elementwise/complex_numbers.py`: the product of two operands, given whether to conjugate each.
    conjugate_product: Callable[[Any, Any, bool, bool], Tensor]

    # `transforms/staging/recipes.py`: given which operands need gradients, the tape's `Derivative` of an op that is
    # not linear, and the values of its extents.
    derive: Callable[[Op, Sequence[Spec], Params, tuple[bool, ...]], tuple[Any, Sequence[Any]]]


hooks = Hooks()
