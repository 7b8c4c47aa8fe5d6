#!/bin/sh
# Run the tests of replays and shortcuts, which read the interpreter's memory, on each later Python. It needs micromamba.
set -eu
cd "$(dirname "$0")/.."

for version in 3.12 3.13 3.14; do
    root=$PWD/.venv/python$version
    if [ ! -e "$root/ready" ]; then
        rm -rf "$root"
        micromamba create -y -q -p "$root" -c conda-forge "python=$version" pip >/dev/null
        "$root/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --editable . pytest pytest-xdist
        touch "$root/ready"
    fi
    "$root/bin/python" -m pytest --quiet --numprocesses auto --maxprocesses 8 tests/transforms/replay tests/autodiff tests/core "$@"
done
