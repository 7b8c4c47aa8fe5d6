"""NVIDIA's assembler, on PTX texts."""

import re
import subprocess
import tempfile
from importlib.metadata import files
from pathlib import Path

ARCHITECTURES = ("sm_80", "sm_90")

_PTXAS = next(file.locate() for file in files("nvidia-cuda-nvcc") if file.stem == "ptxas")


def _joined(texts):
    """One module, since starting the assembler takes longer than assembling most kernels."""
    header, bodies = "", []
    for number, text in enumerate(texts):
        header, *_, body = re.split(r"(?<=\.address_size 64\n)", text)
        bodies.append(re.sub(r"\b(lamina_|fmod_|shared(?=\d))", rf"k{number}_\1", body))
    return header + "".join(bodies)


def assemble(texts, architecture):
    """For each kernel and routine, the bytes that it spills. It raises if any does not assemble."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(_joined(texts))
        command = [_PTXAS, "--verbose", "--gpu-name", architecture, "kernels.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    found = re.findall(r"properties for (\w+)\s.* (\d+) bytes spill stores, (\d+) bytes spill loads", done.stderr)
    assert len(found) >= len(texts), done.stderr
    return {name: int(stores) + int(loads) for name, stores, loads in found}
