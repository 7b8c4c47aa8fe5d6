"""Lazy weights, rearranged between a file's layout and a module's. Each is read when it is needed, one at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lamina import nn, quant
from lamina.core import dtypes
from lamina.core.device import resolve
from lamina.core.memory import numpy_views
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.io.stored import DTYPES, TYPE_NAMES, StoredTensor
from lamina.models.loading.config import ModelError
from lamina.models.lora.layers import LoRALinear


def _rows_of(array: Array) -> Array:
    return np.array(array, order="C").reshape(math.prod(array.shape[:-1]), math.prod(array.shape[-1:])).view(np.uint8)


@dataclass(frozen=True)
class Weight:
    """A tensor of a `type` such as "BF16" or "Q4_K". `read()` gives new memory: uint8, (rows, bytes per row)."""

    shape: tuple[int, ...]
    type: str
    read: Callable[[], Array]
    # Gives the same elements where they lie, in a file's pages or a module's memory.
    map: Callable[[], Tensor] | None = None
    # If this is a quantized matrix plus an adapter's change, that matrix's type.
    base_type: str | None = None

    @classmethod
    def in_file(cls, stored: StoredTensor) -> Weight:
        return cls(tuple(stored.shape), stored.type, stored.read, stored.tensor if stored.type in DTYPES else None)

    @classmethod
    def of(cls, value: Tensor | Array) -> Weight:
        array = numpy_views.as_array(value) if isinstance(value, Tensor) else value
        kind = TYPE_NAMES[dtypes.from_numpy(array.dtype)]
        return cls(array.shape, kind, lambda: _rows_of(array), value.detach if isinstance(value, Tensor) else None)

    def values(self) -> Array:
        """The elements, in their own dtype, or in float32 if they are quantized."""
        if self.type in DTYPES:
            return self.read().view(DTYPES[self.type].numpy).reshape(self.shape)
        matrix = quant.QuantizedMatrix.from_blocks(self.read(), self.type)
        return numpy_views.as_array(matrix.dequantize()).reshape(self.shape)

    def floats(self) -> Array:
        return self.values().astype(np.float32, copy=False)

    def tensor(self) -> Tensor:
        return self.map() if self.map else numpy_views.wrap_array(self.values(), resolve("cpu"), is_exposed=False)

    def reshaped(self, *shape: int) -> Weight:
        """The same rows, grouped in another way."""
        return Weight(shape, self.type, self.read)

    def with_rows(self, order: Array) -> Weight:
        """The rows of a matrix, or the elements of a vector, in another order. Blocks stay as they are."""
        if len(self.shape) == 1:
            return Weight(self.shape, self.type, lambda: _rows_of(self.values()[order]))
        return Weight((len(order), *self.shape[1:]), self.type, lambda: self.read()[order], None, self.base_type)

    def transposed(self) -> Weight:
        kind = self.type if self.type in DTYPES else "F32"
        return Weight(self.shape[::-1], kind, lambda: _rows_of(self.values().T))

    def plus(self, amount: float) -> Weight:
        return Weight(self.shape, "F32", lambda: _rows_of(self.floats() + np.float32(amount)))


def has_own_head(weights: Mapping[str, Weight], embedding: str) -> bool:
    """Whether the output matrix is there and differs from the embedding, which outranks a config that ties them."""
    head, table = weights.get("lm_head.weight"), weights.get(embedding)
    if head is None or table is None:
        return False
    return (head.type, head.shape) != (table.type, table.shape) or not np.array_equal(head.read(), table.read())


def _like_gguf(type: str) -> str:
    return type if type in quant.TYPES else "Q8_0"


def _of_matrix(matrix: quant.QuantizedMatrix) -> Weight:
    if isinstance(matrix, quant.Int8Matrix):  # for which files have no type
        return Weight((*matrix.shape, *matrix.taps), "F32", lambda: Weight.of(matrix.dequantize()).read())
    return Weight(tuple(matrix.shape), matrix.type, matrix.blocks)


def _merged(layer: LoRALinear) -> dict[str, Weight]:
    base, shape = layer.base_layer, (layer.out_features, layer.in_features)
    base_type = _like_gguf(base.matrix.type) if isinstance(base, quant.QuantizedLinear) else None
    kind = "F32" if base_type else TYPE_NAMES[base.weight.dtype]
    weight = Weight(shape, kind, lambda: Weight.of(layer.weight).read(), None, base_type)
    return {"weight": weight} | ({} if layer.bias is None else {"bias": Weight.of(layer.bias)})


def weights_of(root: nn.Module) -> dict[str, Weight]:
    """A module's state under the names that ordinary layers give it. What is tied appears once, by its first name.

    An adapter is merged with its base when the weight is read.
    """
    found: dict[str, Weight] = {}
    seen: set[int] = set()
    adapted: tuple[str, ...] = ()
    for path, module in root.named_modules():  # which lists a shared matrix once
        if path.startswith(adapted):
            continue
        if isinstance(module, LoRALinear):
            adapted = (f"{path}.",)
            found |= {f"{path}.{name}": weight for name, weight in _merged(module).items()}
            continue
        if isinstance(module, quant.QuantizedMatrix):
            found[path.removesuffix("matrix") + "weight"] = _of_matrix(module)
            continue
        for name, tensor in module._own_state():
            if id(tensor) not in seen:
                seen.add(id(tensor))
                found[f"{path}.{name}" if path else name] = Weight.of(tensor)
    return found


def _stacked(name: str, parts: Sequence[Weight]) -> Weight:
    """Matrices of one shape and type, one under another."""
    if len({(part.shape, part.type) for part in parts}) != 1 or len(parts[0].shape) != 2:
        raise ModelError(f"the parts of {name} should be matrices of one shape and type")
    rows, columns = parts[0].shape
    return Weight((len(parts) * rows, columns), parts[0].type, lambda: np.concatenate([x.read() for x in parts]))


def join_experts(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Stack the experts as `Experts` holds them. Files have a matrix for each, or arrays of three dimensions."""
    joined: dict[str, Weight] = {}
    numbered: dict[str, dict[int, Weight]] = {}
    for name, weight in weights.items():
        if match := re.fullmatch(r"(.*\.experts)\.([0-9]{1,9})(\..*)", name):
            numbered.setdefault(match[1] + match[3], {})[int(match[2])] = weight
        elif ".experts." not in name or len(weight.shape) != 3:
            joined[name] = weight
        else:
            count, rows, columns = weight.shape
            matrix, name = weight.reshaped(count * rows, columns), name.removesuffix(".weight") + ".weight"
            if "gate_up_proj" in name:
                gate, up = np.array_split(np.arange(count * rows).reshape(count, rows), 2, axis=1)
                joined[name.replace("gate_up", "gate")] = matrix.with_rows(gate.ravel())
                joined[name.replace("gate_up", "up")] = matrix.with_rows(up.ravel())
            else:
                joined[name] = matrix
    for name, parts in numbered.items():
        if absent := [number for number in range(len(parts)) if number not in parts]:
            raise ModelError(f"the checkpoint lacks expert {absent[0]} of {name}")
        joined[name] = _stacked(name, [parts[number] for number in range(len(parts))])
    return joined


def split_experts(weights: Mapping[str, Weight], count: int) -> dict[str, Weight]:
    """A matrix for each of `count` experts, as they are published."""
    split = {}
    for name, weight in weights.items():
        if ".experts." not in name:
            split[name] = weight
            continue
        for number, part in enumerate(np.split(weight.values(), count)):
            split[name.replace(".experts.", f".experts.{number}.")] = Weight.of(part)
    return split
