"""Write `docs/ops.md`: each public op's dtypes, devices and derivatives, as calling it finds them.

Run it after adding or changing an op: `python tools/generate_op_table.py`.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from op_samples import NOT_OPS, Fixed, Values, sample

import lamina
from lamina.core.dispatch import execute_now, state
from lamina.core.plan import Plan
from lamina.core.primitive import Primitive
from lamina.core.primitives.host import HostPrimitive
from lamina.devices.cpu.lowering import LOWERINGS
from lamina.devices.gpu.lowering import LOWERINGS as ON_GPUS
from lamina.ops.registry import METHODS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"

HEADER = """\
# Ops

`tools/generate_op_table.py` writes this page from small calls of each op. Other arguments may narrow a row: `div` takes
no complex numbers with a `rounding_mode`, for example. Methods and in-place forms share their function's row.

- **dtypes** are the operands', or the result's if there are no operands. `int` is tried as int64, `half` as float16,
  `float` as float64 and `complex` as complex128.
- **devices**: `cpu (SciPy)` has a step that SciPy or NumPy computes, which does not fuse. An op without `meta` needs
  its operands' values. `gpu` means each [GPU device](devices.md), in the dtypes that it has.
- **derivatives**: `any` means that forward mode works, and reverse mode twice over. Derivatives are made of the same
  ops, so higher orders follow. With `none`, asking for one raises. With `-`, the result is not tracked.
"""

KINDS = {
    "bool": lamina.bool,
    "int": lamina.int64,
    "half": lamina.float16,
    "float": lamina.float64,
    "complex": lamina.complex128,
}
# The methods that compute something and have no function.
ONLY_METHODS = "H T contiguous expand mH mT repeat unfold view"
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError)


class Watcher:
    """An executor that runs each plan at once, and notes its primitives."""

    journal = None

    def __init__(self) -> None:
        self.primitives: set[Primitive] = set()

    def execute(self, plan: Plan, operands: Sequence[Any]) -> Any:
        self.primitives.update(call.primitive for call in plan.schedule.calls)
        return execute_now(plan, operands)

    def flush(self) -> None:
        """Nothing is put off."""

    def __enter__(self) -> set[Primitive]:
        state.executor = self
        return self.primitives

    def __exit__(self, *exception: object) -> None:
        state.executor = None


def works(action: Callable[..., Any], *arguments: Any) -> bool:
    try:
        action(*arguments)
    except REFUSALS:
        return False
    return True


class Trial:
    """Calls of one op on its sample."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        self.arguments, self.keywords = sample(name, function)
        flat = [x for argument in self.arguments for x in (argument if isinstance(argument, list) else [argument])]
        self.values = [x for x in flat if isinstance(x, Values)]

    def operands(self, dtype: lamina.dtype, device: str = "reference") -> list[lamina.Tensor]:
        return [x.make(dtype, device) for x in self.values]

    def call(self, dtype: lamina.dtype, device: str = "reference", operands: Sequence[Any] = ()) -> list[Any]:
        """The results that are tensors."""
        remaining = iter(operands or self.operands(dtype, device))

        def made(x: Any) -> Any:
            if isinstance(x, Values | Fixed):
                return next(remaining) if isinstance(x, Values) else x.make(dtype, device)
            return list(map(made, x)) if isinstance(x, list) else x

        keywords = (
            {name: made(x) for name, x in self.keywords.items()} if self.values else {"dtype": dtype, "device": device}
        )
        results = self.function(*map(made, self.arguments), **keywords)
        return [x for x in (results if isinstance(results, tuple | list) else [results]) if lamina.is_tensor(x)]

    def devices(self, dtype: lamina.dtype) -> str:
        """`cpu` and `gpu` are read from their tables of lowerings, so that nothing needs compiling."""
        with Watcher() as primitives:
            self.call(dtype)
        on_host = {x for x in primitives if isinstance(x, HostPrimitive)}
        found = ["reference", "meta"] if works(self.call, dtype, "meta") else ["reference"]
        if all(x.is_fusable or x in LOWERINGS for x in primitives - on_host):
            found.insert(0, "cpu (SciPy)" if on_host else "cpu")
        if all(x.is_fusable or x in ON_GPUS for x in primitives):
            found.insert(1, "gpu")
        return ", ".join(found)

    def differentiate(self, dtype: lamina.dtype, first: int) -> bool:
        """By the operands from `first` on, twice in reverse and once forward. Whether the result is tracked."""
        operands = self.operands(dtype)
        leaves = [x.requires_grad_() for x in operands[first:]]
        results = self.call(dtype, operands=operands)
        if not any(x.requires_grad for x in results):
            return False
        for is_last in (False, True):
            if tracked := [x for x in results if x is not None and x.requires_grad]:
                seeds = [x.new_zeros(x.shape) for x in tracked]  # zero, which no choice of phases can upset
                results = lamina.autograd.grad(tracked, leaves, seeds, create_graph=not is_last, allow_unused=True)

        def moved(*moving: lamina.Tensor) -> tuple[lamina.Tensor, ...]:
            results = self.call(dtype, operands=[*operands[:first], *moving])
            return tuple(x for x in results if x.dtype.is_differentiable)

        point = tuple(x.detach() for x in leaves)
        lamina.func.jvp(moved, point, point)
        return True

    def derivatives(self, dtype: lamina.dtype) -> str:
        if not self.values or not dtype.is_differentiable:
            return "-"
        with suppress(RuntimeError):
            return "any" if self.differentiate(dtype, first=0) else "-"
        with suppress(RuntimeError):
            if self.differentiate(dtype, first=1):
                return "any, but not by the first operand"
        return "none"

    def row(self) -> str:
        kinds = [kind for kind, dtype in KINDS.items() if works(self.call, dtype)]
        if not kinds:
            raise SystemExit(f"{self.name} refuses its sample in every dtype: give it one in tools/op_samples.py")
        dtype = KINDS["float" if "float" in kinds else kinds[-1]]
        name = self.name.rpartition(".")[2]
        return f"| `{name}` | {', '.join(kinds)} | {self.devices(dtype)} | {self.derivatives(dtype)} |\n"


def exported(module: Any) -> dict[str, Callable[..., Any]]:
    members = {name: getattr(module, name) for name in sorted(module.__all__) if name not in NOT_OPS.split()}
    return {name: x for name, x in members.items() if callable(x) and not inspect.isclass(x) and name[-1] != "_"}


def sections() -> Iterator[tuple[str, str, dict[str, Callable[..., Any]]]]:
    """Each heading, the prefix of its samples' names, and its ops."""
    yield "lamina", "", exported(lamina)
    yield "Tensor", "Tensor.", {name: getattr(METHODS[name], "fget", METHODS[name]) for name in ONLY_METHODS.split()}
    for name in ("fft", "linalg", "special"):
        yield f"lamina.{name}", f"{name}.", exported(getattr(lamina, name))
    yield "lamina.nn.functional", "F.", exported(lamina.nn.functional)


def page() -> str:
    parts = [HEADER]
    with warnings.catch_warnings(action="ignore"):
        for heading, prefix, ops in sections():
            parts.append(f"\n## `{heading}`\n\n| op | dtypes | devices | derivatives |\n| --- | --- | --- | --- |\n")
            parts += [Trial(prefix + name, function).row() for name, function in ops.items()]
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
