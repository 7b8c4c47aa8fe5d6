"""A published model's files, and filling a module from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lamina import io, nn, quant
from lamina.core import dtypes
from lamina.core.block_formats import FORMATS
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import ShapeError
from lamina.core.memory import numpy_views
from lamina.core.tensor import Tensor
from lamina.io.stored import DTYPES, StoredTensor
from lamina.models.loading.config import ModelError
from lamina.models.loading.weights import Weight
from lamina.ops.random.generators import get_rng_state, set_rng_state
from lamina.quant.int8 import INT8

if TYPE_CHECKING:
    from lamina.models.loading.sources import Source

M = TypeVar("M", bound=nn.Module)

# The new name of a file's tensor, or None to leave it out.
Rename = Callable[[str], str | None]

_WEIGHT_FILES = (
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)


@dataclass(frozen=True)
class _Slot:
    """A place in a module for a tensor. Tied places hold the same one."""

    key: str
    owner: nn.Module
    name: str
    tensor: Tensor

    @property
    def is_matrix(self) -> bool:
        return self.name == "weight" and type(self.owner) in (nn.Linear, nn.Embedding)


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


@dataclass
class Checkpoint:
    """A source's configuration and tensors, and the form in which the caller of `load` wants them."""

    source: Source
    device: Device
    dtype: DType | None = None
    quantization: str | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        """The parsed `config.json`, or what a GGUF file's metadata amounts to."""
        if self.source.gguf_file is not None:
            from lamina.models.gguf import names as gguf_names

            return gguf_names.config_from(self.source.gguf_file.metadata, self._stored)
        if (config := self.source.json("config.json")) is None:
            if self.source.file("adapter_config.json"):
                raise ModelError(f"{self.source.name} is an adapter; name its base model, and give this as the adapter")
            raise ModelError(f"{self.source.name} has no config.json, so it is not a model that can be loaded")
        for name in ("quantization_config", "quantization"):
            if (method := config.get(name)) is not None:
                method = method.get("quant_method", method) if isinstance(method, dict) else method
                raise ModelError(
                    f"the config option {name} = {method!r:.80} is not supported; load the model's original weights "
                    "or a GGUF file of it"
                )
        return config

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        """The tensors as the files name them."""
        if self.source.gguf_file is not None:
            return self.source.gguf_file.tensors
        for name in _WEIGHT_FILES:
            if (path := self.source.file(name)) is not None:
                return io.open_tensors(path)
        raise ModelError(f"{self.source.name} has no weights: looked for {', '.join(_WEIGHT_FILES)}")

    @property
    def _stored(self) -> dict[str, Weight]:
        return {name: Weight.in_file(stored) for name, stored in self.tensors.items()}

    def weights(self, rename: Rename) -> dict[str, Weight]:
        """The tensors under the names that `transformers` gives them, whatever the format, and then renamed."""
        weights = self._stored
        if self.source.gguf_file is not None:
            from lamina.models.gguf import names as gguf_names

            weights = gguf_names.weights_from(self.config, weights)
        renamed: dict[str, Weight] = {}
        for name, weight in weights.items():
            if (new := rename(name)) in renamed:
                raise ModelError(f"{self.source.name} holds two tensors for {new}")
            if new is not None:
                renamed[new] = weight
        return renamed

    def check_count(self, name: str, count: int) -> None:
        """Refuse more layers than the files could hold, before the time to build them is spent."""
        if count > len(self.tensors):
            raise ModelError(f"the config's {name} is {count}, but there are only {len(self.tensors)} tensors")

    def build(self, family: Callable[..., M], *args: Any) -> M:
        """`family(*args, device="meta")`: a module with shapes and no values, for `fill` to complete."""
        state = get_rng_state()
        try:
            return family(*args, device="meta")
        except ShapeError as error:
            raise ModelError(f"the config gives sizes that no tensor can have: {error}") from None
        finally:
            set_rng_state(state)  # nothing was drawn, but the generator moved on

    def fill(self, module: M, weights: Mapping[str, Weight]) -> M:
        """Give a module these of the checkpoint's `weights`. Each must be used, and none be missing.

        Tied parameters stay tied, and need one of their names. An `nn.Linear` or `nn.Embedding` whose matrix stays
        packed is replaced by its quantized form, so a family calls such layers and does not read their `weight`.
        """
        ties: dict[int, list[_Slot]] = {}
        for path, owner in module.named_modules(remove_duplicate=False):
            for name, tensor in owner._own_state():
                ties.setdefault(id(tensor), []).append(_Slot(f"{path}.{name}" if path else name, owner, name, tensor))
        self._check(type(module).__name__, list(ties.values()), weights)

        matrices = []
        for slots in ties.values():
            key, weight = next(((x.key, weights[x.key]) for x in slots if x.key in weights), ("", None))
            if weight is None:  # it is optional, as a batch norm's count is
                weight = Weight.of(np.zeros(slots[0].tensor.shape, slots[0].tensor.dtype.numpy))
            if (kind := self._packed_type(slots, weight)) is not None:
                matrices.append((slots, self._matrix(key, weight, kind)))
                continue
            like = slots[0].tensor
            value = self._tensor(weight, (self.dtype or dtypes.float32) if like.is_floating_point() else like.dtype)
            value = nn.Parameter(value, like.requires_grad) if isinstance(like, nn.Parameter) else value
            for slot in slots:
                setattr(slot.owner, slot.name, value)
        for slots, matrix in matrices:  # last, so that their biases are there
            for slot in slots:
                is_linear = isinstance(slot.owner, nn.Linear)
                layer = (
                    quant.QuantizedLinear(matrix, slot.owner.bias) if is_linear else quant.QuantizedEmbedding(matrix)
                )
                module.set_submodule(slot.key.removesuffix(".weight"), layer)
        return module

    def _check(self, family: str, ties: list[list[_Slot]], weights: Mapping[str, Weight]) -> None:
        slots = {slot.key: slot for slots in ties for slot in slots}
        missing = [
            first.key
            for first, *others in ties
            if all(x.key not in weights for x in (first, *others)) and first.name not in first.owner._optional_state
        ]
        problems = [f"it lacks {some_of(missing)}"] if missing else []
        if unused := [key for key in weights if key not in slots]:
            problems.append(f"it holds {some_of(unused)}, which the model would not use")
        found = [(key, weights[key], tuple(slot.tensor.shape)) for key, slot in slots.items() if key in weights]
        if wrong := [f"{key} is {x.shape} and not {shape}" for key, x, shape in found if x.shape != shape]:
            problems.append(some_of(wrong))
        if problems:
            raise ModelError(f"{self.source.name} does not fit the {family} of its config: {'; '.join(problems)}")
        for key, weight, _ in found:
            is_integer = weight.type in DTYPES and not DTYPES[weight.type].is_floating_point
            if weight.type not in (*DTYPES, *quant.TYPES) or (is_integer and slots[key].tensor.is_floating_point()):
                supported = ", ".join(["F64", "F32", *quant.TYPES])
                raise ModelError(f"{key} has the type {weight.type}, which is not supported; Lamina reads {supported}")

    def _packed_type(self, slots: list[_Slot], weight: Weight) -> str | None:
        """The type of the `QuantizedMatrix` that a weight becomes, or None if it becomes an ordinary tensor."""
        if self.dtype is not None or not all(slot.is_matrix for slot in slots):
            return None
        if self.quantization in (INT8, *quant.TYPES) and any(isinstance(slot.owner, nn.Linear) for slot in slots):
            return self.quantization
        keeps_type = self.quantization is not None or self.source.gguf is not None
        # Rows of 16-bit floats can have a length that does not fill the kernels' blocks. float32 holds them exactly.
        can_be_packed = weight.type in FORMATS and weight.shape[1] % FORMATS[weight.type].size == 0
        return weight.type if keeps_type and can_be_packed else None

    def _matrix(self, key: str, weight: Weight, kind: str) -> quant.QuantizedMatrix:
        if weight.type == kind:
            return quant.QuantizedMatrix.from_blocks(weight.read(), kind, device=self.device)
        if kind == INT8:
            return quant.Int8Matrix.from_floats(weight.floats(), self.device)
        from lamina.quant.encoding import encode

        if weight.shape[1] % (block := FORMATS[kind].size):
            raise ModelError(
                f"cannot quantize {key} to {kind}: its rows of {weight.shape[1]} are no multiple of {block}"
            )
        return quant.QuantizedMatrix.from_blocks(encode(weight.floats(), kind), kind, device=self.device)

    def _tensor(self, weight: Weight, dtype: DType) -> Tensor:
        # Small tensors are copied, since touching one page of a mapped file brings its neighbours in too.
        if weight.map is not None and DTYPES[weight.type] is dtype and len(weight.shape) > 1:
            return weight.map().to(self.device)
        return numpy_views.wrap_array(weight.values().astype(dtype.numpy, copy=False), self.device, is_exposed=False)
