import os
import struct
import subprocess
import sys

import pytest
from kernel.running import TYPES, build

from lamina.kernel import jit, loader, target
from lamina.kernel import math as vector_math
from lamina.kernel.ir import f32, f64, i8, i64
from lamina.kernel.target import TARGETS, select_target
from lamina.kernel.threefry import threefry

AVX2 = ["avx2", "fma", "f16c", "bmi2"]
AVX512 = [*AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq"]
X86, ARM = "x86_64-pc-windows-msvc", "arm64-apple-darwin"


@pytest.fixture
def pretend(monkeypatch):
    def processor(triple, features=()):
        monkeypatch.setattr(target.llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(target.llvm, "get_host_cpu_features", lambda: dict.fromkeys(features, True))
        monkeypatch.setattr(target.system, "has_arm_extension", features.__contains__)

    return processor


@pytest.mark.parametrize(
    ("triple", "features", "choice", "name"),
    [
        (X86, AVX512, "", "avx512"),
        (X86, AVX512, "avx2", "avx2"),
        (X86, AVX512[:-1], "", "avx2"),
        (X86, [*AVX512, "avx512vnni"], "", "avx512 with avx512vnni"),
        (X86, [*AVX2, "avxvnni"], "", "avx2 with avxvnni"),
        (X86, [*AVX2, "avxvnni"], "avx2", "avx2"),
        (X86, [*AVX512, "avx512bf16"], "", "avx512"),
        (X86, [*AVX512, "avx512bf16", "sse4a"], "", "avx512 with avx512bf16"),
        (X86, [*AVX512, "avx512bf16", "amx-bf16"], "", "avx512 with avx512bf16, amx-bf16"),
        (ARM, ["dotprod", "i8mm", "bf16"], "", "neon with dotprod, i8mm, bf16"),
        (ARM, [], "", "neon"),
        (ARM, ["dotprod"], "", "neon with dotprod"),
    ],
)
def test_the_widest_instruction_set_is_chosen_unless_narrowed(pretend, triple, features, choice, name):
    pretend(triple, features)
    chosen = select_target(choice)
    assert (chosen.name, chosen.triple) == (name, triple)


def test_a_width_changes_the_geometry_but_not_the_instructions(pretend):
    pretend(X86, AVX2)
    wide, narrow = select_target("512"), select_target("128")
    assert wide.cpu == narrow.cpu == TARGETS["avx2"].cpu
    assert (wide.lanes(f32), wide.registers, wide.masks(f32), wide.masks(i8)) == (16, 32, True, False)
    assert (narrow.lanes(f64), narrow.masks(f32)) == (2, False)


@pytest.mark.parametrize(("extra", "features"), [([], ""), (["avx512vnni"], "+avx512vnni")])
def test_a_width_uses_the_dot_product_instruction_only_where_there_is_one(pretend, extra, features):
    pretend(X86, AVX512 + extra)
    wide = select_target("512")
    assert (wide.dot, wide.features, wide.runs("avx512vnni")) == ("unsigned", features, bool(extra))


@pytest.mark.parametrize("choice", ["avx512", "neon", "skylake", "64"])
def test_a_choice_that_cannot_run_lists_those_that_can(pretend, choice):
    pretend(X86, AVX2)
    with pytest.raises(RuntimeError, match=f"LAMINA_CPU={choice} is not available.*avx2, 512, 256, 128"):
        select_target(choice)


@pytest.mark.parametrize(
    ("triple", "features"), [(X86, ["avx2"]), ("riscv64-unknown-linux-gnu", []), ("aarch64-pc-windows-msvc", [])]
)
def test_an_unsupported_processor(pretend, triple, features):
    pretend(triple, features)
    with pytest.raises(RuntimeError, match="needs an x86-64 processor with AVX2"):
        select_target("")


def test_the_environment_chooses_the_host_target():
    script = "from lamina.kernel.target import host_target; print(host_target().vector_bits)"

    def run(choice):
        environment = os.environ | {"LAMINA_CPU": choice}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert run(" 128 ").stdout.strip() == "128"
    assert "RuntimeError: LAMINA_CPU=pentium is not available" in run("Pentium").stderr


def undefined_symbols(elf):
    (start,), (size, count) = struct.unpack_from("<Q", elf, 0x28), struct.unpack_from("<HH", elf, 0x3A)
    sections = [struct.unpack_from("<4xI16xQQI", elf, start + i * size) for i in range(count)]
    offset, length, link = next(rest for kind, *rest in sections if kind == 2)  # the symbol table
    names = elf[sections[link][1] :]
    symbols = struct.iter_unpack("<I2xH16x", elf[offset : offset + length])
    return {names[name : names.index(0, name)].decode() for name, section in symbols if name and not section}


def all_math(k):
    for type in (f32, f64):
        x, out, lanes = k.pointer(type), k.pointer(type), k.target.lanes(type)
        for i, name in enumerate(vector_math.ULP_BOUNDS):
            arguments = [(x + i + j).load(lanes) for j in range(2 if name in ("atan2", "hypot", "pow", "zeta") else 1)]
            (out + i * lanes).store(getattr(vector_math, name)(*arguments))
    counters = k.pointer(i64)
    counters.store(threefry(k.argument(), counters.load(k.target.lanes(f32))))


def all_conversions(k):
    memory = k.pointer(i8)
    for lanes in (1, 4):
        for source in TYPES.values():
            x = memory.cast(source).load(lanes)
            for type in TYPES.values():
                memory += 32
                memory.cast(type).store(x.to(type))


def memory_and_remainder(k):
    count = k.argument()
    for type in (i8, f32, f64):
        x = k.pointer(type)
        x.store(x.load(4, count) % x[0], count)
    large = k.array(f32, 10_000)
    large[count] = large[count + 1]
    large.prefetch()
    k.pointer(i64).atomic_add(1)
    k.pointer(i64).atomic_replace(1, 2)
    k.pause()


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("body", [all_math, all_conversions, memory_and_remainder])
def test_every_target_compiles_to_an_object_that_would_link(name, body):
    undefined = undefined_symbols(jit.compile_object(build(body).function(TARGETS[name]), TARGETS[name]))
    assert undefined <= set(loader.RUNTIME_SYMBOLS)
    assert ("fmod" in undefined) == (body is memory_and_remainder)
