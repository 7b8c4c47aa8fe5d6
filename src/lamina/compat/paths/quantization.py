"""`torch.ao.quantization`, as far as `quantize_dynamic`, on `lamina.quant`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from lamina.base.public_names import packages_of
from lamina.compat.lacking import Lacking
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.nn import Linear, Module
from lamina.quant import QuantizedLinear
from lamina.quant.replacing import replace_layers


class QConfig(NamedTuple):
    """Here it is only the type that `lamina.quant` gives a layer."""

    type: str


default_dynamic_qconfig = per_channel_dynamic_qconfig = QConfig("int8")
float16_dynamic_qconfig = QConfig("F16")


class DynamicQuantizedLinear(QuantizedLinear):
    def weight(self) -> Tensor:  # type: ignore[override]
        """A method, as in PyTorch. Packages tell a quantized layer by that."""
        return self.matrix.dequantize()


def _config_of(dtype: Any) -> QConfig:
    if dtype is dtypes.float16:
        return float16_dynamic_qconfig
    if dtype is None or (isinstance(dtype, Lacking) and dtype.__name__ == "qint8"):
        return default_dynamic_qconfig
    raise ValueError(f"quantize_dynamic: dtype must be torch.qint8 or torch.float16, not {dtype}")


def quantize_dynamic(
    model: Module,
    qconfig_spec: Collection[Any] | None = None,
    dtype: Any = None,
    mapping: Any = None,
    inplace: bool = False,
) -> Module:
    """Quantize the linear layers in what is listed, by name or by class. Other layers stay as they are."""
    if mapping is not None:
        raise NotImplementedError("Lamina lacks quantize_dynamic's mapping")
    configs = qconfig_spec if isinstance(qconfig_spec, Mapping) else None
    configs = configs or dict.fromkeys([Linear] if qconfig_spec is None else qconfig_spec, _config_of(dtype))
    model = (model if inplace else copy.deepcopy(model)).eval()
    everything, by_type = dict(model.named_modules(remove_duplicate=False)), dict[str, dict[str, Module]]()
    for name, layer in everything.items():
        keys = [key for path in ("", *packages_of(name)) for key in (type(everything[path]), path) if key in configs]
        if name and type(layer) is Linear and keys and (config := configs[keys[-1]]) is not None:
            by_type.setdefault(config.type, {})[name] = layer
    for kind, layers in by_type.items():
        replace_layers(model, layers, kind, None)
        for layer in map(model.get_submodule, layers):
            if type(layer) is QuantizedLinear:
                layer.__class__ = DynamicQuantizedLinear
    return model


__all__ = ["default_dynamic_qconfig", "float16_dynamic_qconfig", "per_channel_dynamic_qconfig", "quantize_dynamic"]
