"""The state dict in a PyTorch file, as stored tensors."""

from __future__ import annotations

from lamina.core import host
from lamina.core.tensor import Tensor
from lamina.io.loading import read_object
from lamina.io.opened import OpenFile
from lamina.io.stored import StoredTensor, stored_by


def read_state_dict(file: OpenFile) -> dict[str, StoredTensor]:
    state = read_object(file.stream, "cpu", {}, Tensor, "utf-8")
    return {name: stored_by(host.as_array(t).copy, name, tuple(t.shape), t.dtype) for name, t in state.items()}
