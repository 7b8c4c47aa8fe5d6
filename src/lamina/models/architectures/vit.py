"""The vision transformer: an image is cut into patches, and read as a sequence of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from lamina import nn
from lamina.core.tensor import Tensor
from lamina.models.encoders.encoder import read_head, read_labels
from lamina.models.encoders.image_encoder import ImageEncoder
from lamina.models.layers.encoder_block import BlockConfig, EncoderBlock
from lamina.models.loading.checkpoint import Checkpoint
from lamina.models.loading.config import ModelError
from lamina.ops.array.creation import DeviceLike, zeros
from lamina.ops.array.joining import cat

_NAMES = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "blocks.{}.query": "encoder.layer.{}.attention.attention.query",
    "blocks.{}.key": "encoder.layer.{}.attention.attention.key",
    "blocks.{}.value": "encoder.layer.{}.attention.attention.value",
    "blocks.{}.output": "encoder.layer.{}.attention.output.dense",
    "blocks.{}.attention_norm": "encoder.layer.{}.layernorm_before",
    "blocks.{}.up": "encoder.layer.{}.intermediate.dense",
    "blocks.{}.down": "encoder.layer.{}.output.dense",
    "blocks.{}.perceptron_norm": "encoder.layer.{}.layernorm_after",
    "norm": "layernorm",
    "pooler": "pooler.dense",
}


def _pair(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return (size, size) if isinstance(size, int) else size


@dataclass(frozen=True, kw_only=True)
class ViTConfig(BlockConfig):
    model_type: str = "vit"
    image_size: int | tuple[int, ...] = 224
    patch_size: int | tuple[int, ...] = 16
    num_channels: int = 3
    qkv_bias: bool = True
    pooler_output_size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("num_channels", "pooler_output_size")
        image, patch = _pair(self.image_size), _pair(self.patch_size)
        if not len(image) == len(patch) == 2 or not all(0 < part <= whole for part, whole in zip(patch, image)):
            raise ModelError(f"the config's image_size {self.image_size} has no patches of {self.patch_size}")

    @classmethod
    def from_json(cls, raw: Mapping[str, Any], **known: Any) -> Self:
        head = read_head(raw, {"Model": None, "ForImageClassification": "image"})
        return super().from_json(raw, **{"labels": read_labels(raw) if head else (), **known})

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"architectures": ["ViTForImageClassification" if self.labels else "ViTModel"]}


class ViT(ImageEncoder):
    """From pixels (batch, channels, height, width) to logits (batch, labels), or to hidden states if it has no labels.

    Nothing uses `pooler`. With `keep_pooler` it is there all the same, so that saving loses nothing.
    """

    config: ViTConfig
    _image_processor = "ViTImageProcessor"

    def __init__(self, config: ViTConfig, keep_pooler: bool = False, *, device: DeviceLike = None) -> None:
        super().__init__(config)
        width, patch = config.hidden_size, _pair(config.patch_size)
        rows, columns = (whole // part for whole, part in zip(_pair(config.image_size), patch))
        self.class_token = nn.Parameter(zeros(1, 1, width, device=device))
        self.positions = nn.Parameter(zeros(1, 1 + rows * columns, width, device=device))
        self.patches = nn.Conv2d(config.num_channels, width, patch, stride=patch, device=device)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        block = partial(EncoderBlock, config, norm_first=True, bias=config.qkv_bias, device=device)
        self.blocks = nn.Sequential(*[block() for _ in range(config.num_hidden_layers)])
        self.norm = nn.LayerNorm(width, config.layer_norm_eps, device=device)
        if keep_pooler:
            self.pooler = nn.Linear(width, config.pooler_output_size or width, device=device)
        self.classifier = nn.Linear(width, len(config.labels), device=device) if config.labels else None

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        config = ViTConfig.from_json(checkpoint.config)
        checkpoint.check_count("num_hidden_layers", config.num_hidden_layers)
        has_pooler = any(name.endswith("pooler.dense.weight") for name in checkpoint.tensors)
        return checkpoint.build(cls, config, has_pooler)._fill(checkpoint, lambda name: name.removeprefix("vit."))

    def _published_names(self) -> dict[str, str]:
        return {own: f"vit.{name}" for own, name in _NAMES.items()} if self.config.labels else _NAMES

    def hidden_states(self, pixels: Tensor) -> Tensor:
        """(batch, 1 + patches, width). The first position stands for the whole image."""
        self._check_pixels(pixels, _pair(self.config.image_size))
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        x = cat([self.class_token.expand(len(pixels), -1, -1), patches], dim=1) + self.positions
        return self.norm(self.blocks(self.dropout(x)))

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.hidden_states(pixels)
        return x if self.classifier is None else self.classifier(x[:, 0])
