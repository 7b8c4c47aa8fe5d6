#!/bin/sh
# Run the Arm kernels on another Linux machine. It needs qemu-aarch64 (Debian's qemu-user), micromamba and pip.
set -eu
cd "$(dirname "$0")/.."
root=$PWD/.venv/arm

if [ ! -e "$root/ready" ]; then
    rm -rf "$root"
    micromamba create -y -q -p "$root" --platform linux-aarch64 -c conda-forge python=3.12 sysroot_linux-aarch64=2.28
    "${PYTHON:-python3}" -m pip install -q --target "$root/packages" --python-version 3.12 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
        numpy llvmlite ml_dtypes opt_einsum platformdirs safetensors scipy threadpoolctl mpmath pytest
    touch "$root/ready"
fi

export PYTHONPATH="src:tests:$root/packages" LAMINA_CACHE_DIR="$root/kernels" OPENBLAS_NUM_THREADS=1
# The kernels that OpenBLAS picks for the emulator's "max" give wrong Cholesky factors, and they are the reference.
export OPENBLAS_CORETYPE=ARMV8
on() {
    processor=$1
    shift
    qemu-aarch64 -cpu "$processor" -L "$root/aarch64-conda-linux-gnu/sysroot" "$root/bin/python3.12" "$@"
}

# An emulator that lacked these would pass with the kernels that spell them out.
on max -c "from lamina.kernel.target import *; assert host_target().extensions == EXTENSIONS['neon'], 'qemu is too old'"
on max -m hardening.ragged  # which has sdot, smmla and bfdot
on max -m pytest --quiet tests/devices/cpu/test_bfloat16.py tests/devices/cpu/test_depthwise.py \
    tests/devices/test_packed.py tests/quant/test_int8.py "$@"
on neoverse-n1 -m hardening.ragged  # which has the dot product
on cortex-a72 -m hardening.ragged  # which lacks it
on cortex-a72 -m pytest --quiet tests/kernel/test_math.py tests/kernel/test_values.py tests/kernel/test_memory.py \
    tests/kernel/test_threefry.py "$@"
