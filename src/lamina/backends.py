"""PyTorch's switches for the libraries that it calls. They can be set, and only `cuda.matmul`'s do anything."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from lamina.core import precision
from lamina.core.device import aliases, is_available
from lamina.devices.cuda import has_bindings
from lamina.kernel.target import host_target


def _no(*args: Any, **kwargs: Any) -> bool:
    return False


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


def _unchanged(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    return nullcontext()


def _absent(**flags: Any) -> SimpleNamespace:
    return SimpleNamespace(is_available=_no, flags=_unchanged, **flags)


def _precision() -> SimpleNamespace:
    return SimpleNamespace(fp32_precision="none")


def _cpu_capability() -> str:
    """One of PyTorch's words, which packages compare it with. It has none for NEON."""
    return {"avx2": "AVX2", "avx512": "AVX512"}.get(host_target().name.split()[0], "DEFAULT")


fp32_precision = "none"
cpu = SimpleNamespace(get_cpu_capability=_cpu_capability)
cuda = SimpleNamespace(
    is_built=has_bindings,
    matmul=precision.matmul,
    sdp_kernel=_unchanged,
    **{f"enable_{kind}_sdp": _ignore for kind in ("flash", "math", "mem_efficient", "cudnn")},
    **{f"{kind}_sdp_enabled": _no for kind in ("flash", "math", "mem_efficient", "cudnn")},
)
cudnn = _absent(
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    conv=_precision(),
    rnn=_precision(),
    version=_ignore,
    is_acceptable=_no,
)
mha = SimpleNamespace(get_fastpath_enabled=_no, set_fastpath_enabled=_ignore)
mkl, openmp = _absent(), _absent()
mkldnn = _absent(enabled=True, deterministic=False, matmul=_precision())
mps = SimpleNamespace(is_available=lambda: is_available("mps"), is_built=lambda: "mps" in aliases)
opt_einsum = SimpleNamespace(is_available=lambda: True, enabled=True, strategy="auto", flags=_unchanged)

__all__ = ["cpu", "cuda", "cudnn", "fp32_precision", "mha", "mkl", "mkldnn", "mps", "openmp", "opt_einsum"]
