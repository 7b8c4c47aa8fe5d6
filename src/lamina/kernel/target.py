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
    # Which of `EXTENSIONS` kernels are built for. Those that `features` lacks are spelled out in other instructions.
    extensions: tuple[str, ...] = ()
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

    @property
    def dot(self) -> str | None:
        """How a dot product of four bytes takes its first operand, "unsigned" or "signed", if there is one."""
        return "unsigned" if self.has("avx512vnni", "avxvnni") else "signed" if self.has("dotprod") else None

    def has(self, *extensions: str) -> bool:
        """Whether kernels are built for any of these."""
        return any(name in self.extensions for name in extensions)

    def runs(self, *extensions: str) -> bool:
        """Whether the instructions of any of these can be used."""
        return any(f"+{name}" in self.features.split(",") for name in extensions)

    def lanes(self, type: Type) -> int:
        """How many elements fill one vector register."""
        return 1 if self.is_gpu else self.vector_bits // (8 * type.size)

    def masks(self, type: Type) -> bool:
        return self.masked_bits is not None and 8 * type.size >= self.masked_bits

    def masks_stores(self, type: Type) -> bool:
        """AVX2's masked store is microcode on AMD, and twice as slow on a short row as storing it in pieces."""
        return self.masks(type) and self.vector_bits > 256


def gpu_target(name: str, *, has_f64: bool, triple: str = "", cpu: str = "", features: str = "") -> Target:
    return Target(name, triple, cpu, features, 32, 255, None, is_gpu=True, has_f64=has_f64)


_AVX2_FEATURES = ("avx2", "fma", "f16c", "bmi2")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq")

TARGETS = {
    "avx512": Target("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4", "", 512, 32, 8, l2_bytes=1 << 20),
    "avx2": Target("avx2", "x86_64-unknown-linux-gnu", "x86-64-v3", "", 256, 16, 32),
    "neon": Target("neon", "aarch64-unknown-linux-gnu", "generic", "", 128, 32, None, l2_bytes=1 << 20),
}


# What each instruction set may have for products of narrow numbers, by LLVM's names.
EXTENSIONS = {
    "avx512": ("avx512vnni", "avx512bf16", "amx-bf16"),
    "avx2": ("avxvnni",),
    "neon": ("dotprod", "i8mm", "bf16"),
}


def with_extensions(target: Target, *extensions: str) -> Target:
    name = f"{target.name} with {', '.join(extensions)}" if extensions else target.name
    return replace(target, name=name, features=",".join(f"+{x}" for x in extensions), extensions=extensions)


def _present(name: str) -> list[str]:
    """This processor's extensions of an instruction set."""
    has = system.has_arm_extension if name == "neon" else llvm.get_host_cpu_features().get
    return list(filter(has, EXTENSIONS[name]))


def _gainful(name: str) -> list[str]:
    """Intel's `vdpbf16ps` is slower than its float32, so there it serves only beside AMX. SSE4a marks AMD."""
    found = _present(name)
    is_slow = "avx512bf16" in found and "amx-bf16" not in found and not llvm.get_host_cpu_features().get("sse4a")
    return [x for x in found if not (is_slow and x == "avx512bf16")]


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
    wanted = () if like.name == "avx2" else tuple(x for x in EXTENSIONS[like.name] if x != "amx-bf16")
    is_native = like.name == target.name
    return replace(
        with_extensions(target, *[x for x in wanted if is_native and x in _present(target.name)]),
        name=f"{target.name} at {like.vector_bits} bits",
        vector_bits=like.vector_bits,
        registers=like.registers,
        masked_bits=like.masked_bits and target.masked_bits,
        extensions=wanted,
        is_emulated=not is_native,
    )


def select_target(choice: str) -> Target:
    """The target that `LAMINA_CPU=choice` asks for.

    An instruction set's name narrows the code to it, without any extension. A width in bits takes the tiles and tails
    of the instruction set of that width, with its vector extensions at 512 and 128, and lets LLVM express them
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
    return target if choice else with_extensions(target, *_gainful(target.name))


@cache
def host_target() -> Target:
    """The target of this process."""
    return select_target(os.environ.get("LAMINA_CPU", "").strip().lower())
