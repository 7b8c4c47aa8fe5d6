"""What can be said of `cuda` with neither a GPU nor NVIDIA's packages. See tests/simulated_cuda for the rest."""

import pytest

import lamina
from lamina.devices import cuda
from lamina.kernel import ir, jit
from lamina.kernel.builder import Builder
from lamina.kernel.printers import ptx


@pytest.mark.parametrize(
    ("lacking", "named", "unnamed"), [("has_driver", "driver", "pip"), ("has_bindings", r"\[cuda\]", "driver")]
)
def test_what_is_missing_is_named(monkeypatch, lacking, named, unnamed):
    for name in ("has_driver", "has_bindings"):
        monkeypatch.setattr(cuda, name, lambda name=name: name != lacking)
    with pytest.raises(RuntimeError, match=named) as raised:
        cuda.open_backend()
    assert unnamed not in str(raised.value)


def test_ptx_rounds_each_step_and_is_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    k = Builder("lamina_sample", ptx.TARGET)
    x, (_, thread) = k.pointer(ir.f32), k.workgroup(64)
    x[thread] = k.sqrt(x[thread] * x[64] + x[65]) / x[66]
    text, read = ptx.compile_ptx(k.function), jit.counts["read from disk"]
    for words in (".entry lamina_sample", ".maxntid 64", "ld.global.", "mul.rn.f32", "sqrt.rn.f32", "div.rn.f32"):
        assert words in text
    assert "fma" not in text and "ftz" not in text
    assert ptx.compile_ptx(k.function) == text and jit.counts["read from disk"] == read + 1


def test_the_two_switches_for_tf32_are_one():
    matmul = lamina.backends.cuda.matmul
    lamina.set_float32_matmul_precision("medium")
    assert matmul.allow_tf32 and matmul.fp32_precision == "tf32"
    matmul.allow_tf32 = False
    assert lamina.get_float32_matmul_precision() == "highest"
