"""What a kernel needs to know about the processor that it is built for."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm

from lamina.base import system
from lamina.kernel.ir import Type, i32, i64


@dataclass(frozen=True)
class Target:
    """An instruction set, and the geometry that kernels are tiled for."""

    name: str
    triple: str
    cpu: str
    features: str
    vector_bits: int
    registers: int
    # The narrowest element that the hardware loads and stores under a mask; LLVM scalarizes narrower ones.
    masked_bits: int | None
    l2_bytes: int = 512 << 10
    # How a dot product of four bytes takes its first operand, "unsigned" or "signed", if there is one.
    dot: str | None = None
    # Whether the geometry is another instruction set's, so that no intrinsic fits it.
    is_emulated: bool = False
    # On a GPU a value has one lane, and threads in workgroups take the place of vectors.
    is_gpu: bool = False
    # Without it, f64 can only be loaded, stored and converted, as the 16-bit floats can.
    has_f64: bool = True

    @property
    def index(self) -> Type:
        """The type of offsets, sizes and loop counters."""
        return i32 if self.is_gpu else i64

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple

    def lanes(self, type: Type) -> int:
        """How many elements fill one vector register."""
        return 1 if self.is_gpu else self.vector_bits // (8 * type.size)

    def masks(self, type: Type) -> bool:
        return self.masked_bits is not None and 8 * type.size >= self.masked_bits


def gpu_target(name: str, *, has_f64: bool, triple: str = "", cpu: str = "", features: str = "") -> Target:
    return Target(name, triple, cpu, features, 32, 255, None, is_gpu=True, has_f64=has_f64)


_AVX2_FEATURES = ("avx2", "fma", "f16c", "bmi2")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq")

TARGETS = {
    "avx512": Target("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4", "", 512, 32, 8, l2_bytes=1 << 20),
    "avx2": Target("avx2", "x86_64-unknown-linux-gnu", "x86-64-v3", "", 256, 16, 32),
    "neon": Target("neon", "aarch64-unknown-linux-gnu", "generic", "", 128, 32, None, l2_bytes=1 << 20),
}


_DOT_PRODUCTS = {"avx512": ("avx512vnni", "unsigned"), "avx2": ("avxvnni", "unsigned"), "neon": ("dotprod", "signed")}


def with_dot_product(target: Target) -> Target:
    feature, dot = _DOT_PRODUCTS[target.name]
    return replace(target, name=f"{target.name} with {feature}", features=f"+{feature}", dot=dot)


def _has_dot_product(name: str) -> bool:
    return system.has_arm_dot_product() if name == "neon" else llvm.get_host_cpu_features().get(_DOT_PRODUCTS[name][0])


def runnable_targets() -> list[str]:
    """The instruction sets that this processor has, widest first."""
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        return [] if "-windows" in triple else ["neon"]  # LLVM cannot give that system's stack probe a far address
    if not triple.startswith("x86_64"):
        return []
    features = llvm.get_host_cpu_features()
    needs = {"avx512": _AVX512_FEATURES, "avx2": _AVX2_FEATURES}
    return [name for name, needed in needs.items() if all(features.get(feature) for feature in needed)]


def _with_tiles_of(like: Target, target: Target) -> Target:
    dot = None if like.name == "avx2" else with_dot_product(like).dot
    is_native = like.name == target.name and (dot is None or _has_dot_product(target.name))
    return replace(
        with_dot_product(target) if is_native and dot else target,
        name=f"{target.name} at {like.vector_bits} bits",
        vector_bits=like.vector_bits,
        registers=like.registers,
        masked_bits=like.masked_bits and target.masked_bits,
        dot=dot,
        is_emulated=not is_native,
    )


def select_target(choice: str) -> Target:
    """The target that `LAMINA_CPU=choice` asks for.

    An instruction set's name narrows the code to it, without any dot product. A width in bits takes the tiles and tails
    of the instruction set of that width, with VNNI's or NEON's dot product at 512 and 128, and lets LLVM express them
    in this processor's instructions, so each can be tested anywhere.
    """
    runnable = runnable_targets()
    if not runnable:
        raise RuntimeError("Lamina needs an x86-64 processor with AVX2 and FMA, or on Linux and macOS a 64-bit Arm one")
    widths = {str(target.vector_bits): target for target in TARGETS.values()}
    if choice and choice not in runnable and choice not in widths:
        options = ", ".join([*runnable, *widths])
        raise RuntimeError(f"LAMINA_CPU={choice} is not available on this processor; choose from {options}")
    target = replace(TARGETS[choice if choice in runnable else runnable[0]], triple=llvm.get_process_triple())
    if choice in widths:
        return _with_tiles_of(widths[choice], target)
    return with_dot_product(target) if not choice and _has_dot_product(target.name) else target


@cache
def host_target() -> Target:
    """The target of this process."""
    return select_target(os.environ.get("LAMINA_CPU", "").strip().lower())
