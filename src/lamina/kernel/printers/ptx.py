"""A kernel as PTX, which NVIDIA's driver compiles for its GPU. LLVM's NVPTX target writes it, and it links nothing."""

from __future__ import annotations

from functools import cache
from math import inf, nan
from typing import Any

import llvmlite.binding as llvm

from lamina.base import system
from lamina.base.signals import uninterrupted
from lamina.kernel import jit, object_cache
from lamina.kernel.builder import Builder
from lamina.kernel.ir import Function, Instruction, Register, Type
from lamina.kernel.printers.llvm import Printer
from lamina.kernel.target import gpu_target

# PTX for one architecture runs on all later ones. Volta is the first whose atomics have scopes.
TARGET = gpu_target("ptx", has_f64=True, triple="nvptx64-nvidia-cuda", cpu="sm_70", features="+ptx70")

_SPECIAL_REGISTERS = {"group": "ctaid", "thread": "tid"}


def _fmod(type: Type) -> Function:
    """The exact remainder, by long division. NVPTX's own is `x - trunc(x / y) * y`, which is not."""
    k = Builder(f"fmod_{type}", TARGET)
    x, y = k.argument(type), k.argument(type)
    rest, divisor = k.var(abs(x)), abs(y)
    with k.when(~((rest < inf) & (divisor > 0))):
        k.finish(k.constant(nan, type))
    multiple = k.var(divisor)
    with k.forever():
        k.break_if(multiple * 2 > rest)
        multiple *= 2
    with k.forever():
        rest.set(k.select(rest >= multiple, rest - multiple, rest))
        k.break_if(multiple == divisor)
        multiple *= 0.5
    k.finish(k.copysign(rest, x))
    return k.function


class _GpuPrinter(Printer):
    # Only a later launch reads what atomics leave, so they need order nothing.
    scope, ordering = 'syncscope("device") ', "monotonic"

    def alignment(self, x: Register) -> int:
        """With less, NVPTX would move each byte on its own."""
        return x.type.size

    def effect(self, instruction: Instruction) -> str:
        if instruction.op == "barrier":
            return self.call("llvm.nvvm.barrier0", None)  # LLVM 21 renames it, and still reads this name
        if instruction.op != "store":
            raise TypeError(f"a GPU has no instruction {instruction.op}")
        return super().effect(instruction)

    def value(self, instruction: Instruction, result: Register) -> str:
        op, type = instruction.op, result.type
        if op in _SPECIAL_REGISTERS:
            return self.call(f"llvm.nvvm.read.ptx.sreg.{_SPECIAL_REGISTERS[op]}.x", result)
        if op == "shared":
            (element, count), name = instruction.detail, f"@shared{result.number}"
            array = f"[{count * element.type.size} x i8]"
            self.declarations[name] = f"{name} = internal addrspace(3) global {array} undef, align 16"
            return f"addrspacecast ptr addrspace(3) {name} to ptr"
        if op == "rem" and type.kind == "float":
            routine = _fmod(type)
            text, printer = self.call(routine.name, result, *instruction.operands), _GpuPrinter(TARGET)
            self.declarations[routine.name] = printer.define(routine, "nounwind", "internal ")
            self.declarations |= printer.declarations
            return text
        if op in ("call", "intrinsic"):  # an unknown intrinsic would end the process
            raise TypeError(f"a GPU has no instruction {op}")
        return super().value(instruction, result)


def print_nvptx(function: Function) -> str:
    """An LLVM module that defines `function` as a kernel, for groups of `function.threads`."""
    printer = _GpuPrinter(TARGET)
    return "\n".join(
        [
            f'target triple = "{TARGET.triple}"',
            printer.define(function, "convergent nounwind", "ptx_kernel "),
            *printer.declarations.values(),
            # The assembler may then use all the registers that one such group can have, and not spill to fit more in.
            "!nvvm.annotations = !{!0}",
            f'!0 = !{{ptr @{function.name}, !"maxntidx", i32 {function.threads}, !"minctasm", i32 1}}',
        ]
    )


@cache
def _machine() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(TARGET.triple)
    return target.create_target_machine(cpu=TARGET.cpu, features=TARGET.features, opt=2, codemodel="default")


def compile_ptx(function: Function) -> str:
    """The PTX, from the disk cache if it is there."""
    source = print_nvptx(function)
    key = object_cache.key(source, repr(TARGET), str(llvm.llvm_version_info))
    if (stored := object_cache.read(key)) is not None:
        jit.counts["read from disk"] += 1
        return stored.decode()
    with system.fork_lock, uninterrupted():
        ptx: str = _machine().emit_assembly(jit.optimized(source, _machine()))
    jit.counts["compiled"] += 1
    object_cache.write(key, ptx.encode())
    return ptx
