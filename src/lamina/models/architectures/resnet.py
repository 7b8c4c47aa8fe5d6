"""ResNet, from the checkpoints of transformers and the plain ones of timm."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.encoders.encoder import EncoderConfig, read_head, read_labels
from lamina.models.encoders.image_encoder import ImageEncoder
from lamina.models.encoders.image_processing import Preprocessing
from lamina.models.layers.mlp import ACTIVATIONS, check_activation
from lamina.models.loading.checkpoint import Checkpoint
from lamina.models.loading.config import ModelError, option, refuse_unless
from lamina.nn import functional as F
from lamina.ops.array.creation import DeviceLike

_NAMES = {
    "stem.convolution": "embedder.embedder.convolution",
    "stem.norm": "embedder.embedder.normalization",
    "stages.{}.{}.path.{}.convolution": "encoder.stages.{}.layers.{}.layer.{}.convolution",
    "stages.{}.{}.path.{}.norm": "encoder.stages.{}.layers.{}.layer.{}.normalization",
    "stages.{}.{}.shortcut.convolution": "encoder.stages.{}.layers.{}.shortcut.convolution",
    "stages.{}.{}.shortcut.norm": "encoder.stages.{}.layers.{}.shortcut.normalization",
}
_TIMM_ARCHITECTURES = {
    "resnet18": ("basic", (2, 2, 2, 2)),
    "resnet34": ("basic", (3, 4, 6, 3)),
    "resnet26": ("bottleneck", (2, 2, 2, 2)),
    "resnet50": ("bottleneck", (3, 4, 6, 3)),
    "resnet101": ("bottleneck", (3, 4, 23, 3)),
    "resnet152": ("bottleneck", (3, 8, 36, 3)),
}


def _timm_name(key: str) -> str:
    """timm counts stages and convolutions from one, and the blocks of a stage from zero."""
    key = re.sub(r"^stages\.(\d+)", lambda found: f"layer{int(found[1]) + 1}", key.replace("stem.", "path.0."))
    key = re.sub(r"path\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}", key)
    key = re.sub(r"path\.(\d)\.norm", lambda found: f"bn{int(found[1]) + 1}", key)
    key = key.replace("shortcut.convolution", "downsample.0").replace("shortcut.norm", "downsample.1")
    return key.replace("classifier.", "fc.")


@dataclass(frozen=True, kw_only=True)
class ResNetConfig(EncoderConfig):
    model_type: str = "resnet"
    num_channels: int = 3
    embedding_size: int = 64
    hidden_sizes: tuple[int, ...] = (256, 512, 1024, 2048)
    depths: tuple[int, ...] = (3, 4, 6, 3)
    layer_type: str = "bottleneck"
    hidden_act: str = "relu"
    downsample_in_first_stage: bool = False
    downsample_in_bottleneck: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("num_channels", "embedding_size")
        refuse_unless(vars(self), "layer_type", "basic", "bottleneck")
        check_activation("hidden_act", self.hidden_act)
        if len(self.depths) != len(self.hidden_sizes) or min(self.depths + self.hidden_sizes, default=0) < 1:
            raise ModelError("the config's depths and hidden_sizes should each have a positive number for every stage")

    @property
    def is_from_timm(self) -> bool:
        return "pretrained_cfg" in self.original

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], **known: Any) -> Self:
        if "pretrained_cfg" in raw:
            return cls._from_timm(raw)
        head = read_head(raw, {"Model": None, "ForImageClassification": "image"})
        return super().from_json(raw, **{"labels": read_labels(raw) if head else (), **known})

    @classmethod
    def _from_timm(cls, raw: Mapping[str, Any]) -> Self:
        refuse_unless(raw, "architecture", *_TIMM_ARCHITECTURES)
        refuse_unless(raw, "global_pool", "avg")
        refuse_unless(raw, "model_args", {})
        layer_type, depths = _TIMM_ARCHITECTURES[option(raw, "architecture", str)]
        sizes = tuple((64 if layer_type == "basic" else 256) << stage for stage in range(4))
        labels = option(raw, "label_names", tuple[str, ...], ())
        labels = labels or read_labels({"num_labels": option(raw, "num_classes", int)})
        return cls(original=raw, labels=labels, layer_type=layer_type, depths=depths, hidden_sizes=sizes)

    def to_json(self) -> dict[str, Any]:
        if self.is_from_timm:
            return {**self.original, "num_classes": len(self.labels), "label_names": list(self.labels)}
        return super().to_json() | {"architectures": ["ResNetForImageClassification" if self.labels else "ResNetModel"]}


class NormalizedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, device: DeviceLike = None) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False, device=device)
        self.norm = nn.BatchNorm2d(outputs, device=device)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.convolution(x))


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions, or a narrow one between two of 1×1, whose result is added to their input."""

    def __init__(self, config: ResNetConfig, inputs: int, outputs: int, stride: int, device: DeviceLike = None) -> None:
        super().__init__()
        if config.layer_type == "basic":
            path = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        else:
            narrow, (first, second) = outputs // 4, (stride, 1) if config.downsample_in_bottleneck else (1, stride)
            path = [(inputs, narrow, 1, first), (narrow, narrow, 3, second), (narrow, outputs, 1, 1)]
        self.path = nn.ModuleList([NormalizedConvolution(*sizes, device) for sizes in path])
        keeps_shape = inputs == outputs and stride == 1
        self.shortcut = nn.Identity() if keeps_shape else NormalizedConvolution(inputs, outputs, 1, stride, device)
        self.activation = ACTIVATIONS[config.hidden_act]

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.path
        y = first(x)
        for layer in others:
            y = layer(F.relu(y))  # in transformers, hidden_act applies to the sum alone
        return self.activation(y + self.shortcut(x))


class ResNet(ImageEncoder):
    """From pixels (batch, channels, height, width) to logits (batch, labels), or to hidden states without labels."""

    config: ResNetConfig
    _image_processor = "ConvNextImageProcessor"

    def __init__(self, config: ResNetConfig, *, device: DeviceLike = None) -> None:
        super().__init__(config)
        width = config.embedding_size
        self.stem = NormalizedConvolution(config.num_channels, width, 7, 2, device)
        self.activation = ACTIVATIONS[config.hidden_act]
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.stages = nn.Sequential()
        for index, (outputs, depth) in enumerate(zip(config.hidden_sizes, config.depths)):
            first = ResidualBlock(config, width, outputs, 2 if index or config.downsample_in_first_stage else 1, device)
            others = [ResidualBlock(config, outputs, outputs, 1, device) for _ in range(depth - 1)]
            self.stages.append(nn.Sequential(first, *others))
            width = outputs
        self.classifier = nn.Linear(width, len(config.labels), device=device) if config.labels else None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        config = ResNetConfig.from_json(checkpoint.config)
        checkpoint.check_count("sum of depths", sum(config.depths))
        return checkpoint.build(cls, config)._fill(checkpoint, lambda name: name.removeprefix("resnet."))

    def _published_names(self) -> dict[str, str]:
        prefix = "resnet." if self.config.labels else ""
        return {own: prefix + name for own, name in _NAMES.items()} | {"classifier": "classifier.1"}

    def _published_name(self, key: str) -> str:
        return _timm_name(key) if self.config.is_from_timm else super()._published_name(key)

    def _published_preprocessing(self) -> Preprocessing:
        if self.config.is_from_timm:
            saved = self.source.json("preprocessor_config.json") if self.source else None
            if "rounds_margin" not in (saved or {}):  # `save` writes that for a preprocessing that was changed
                return Preprocessing.from_timm(option(self.config.original, "pretrained_cfg", dict))
        return super()._published_preprocessing()

    def hidden_states(self, pixels: Tensor) -> Tensor:
        """The last stage's output, (batch, channels, height, width). Four stages shrink each side 32 times."""
        self._check_pixels(pixels)
        return self.stages(self.pool(self.activation(self.stem(pixels))))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.hidden_states(pixels)
        return x if self.classifier is None else self.classifier(x.mean((2, 3)))
