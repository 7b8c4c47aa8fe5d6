"""`ImageEncoder`, the base of ResNet and ViT: `preprocess` and `classify`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby, islice
from typing import Any, ClassVar

import numpy as np

from lamina.core.errors import ShapeError
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.models.encoders.encoder import Encoder, Ranking
from lamina.models.encoders.image_processing import ImageLike, Preprocessing
from lamina.models.eval_mode import in_eval_mode
from lamina.models.loading.config import ModelError
from lamina.models.loading.saving import Files, json_file
from lamina.ops.array.creation import tensor

_IMAGES_PER_BATCH = 8


def _is_one(images: Any) -> bool:
    return isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable)


class ImageEncoder(Encoder):
    """A model from pixels (batch, channels, height, width) to logits."""

    companion_files = ("preprocessor_config.json",)
    # The kind of preprocessing that a preprocessor_config.json means if it names none.
    _image_processor: ClassVar[str]

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """How an image becomes pixels, as the source says. Another may be assigned."""
        return self._published_preprocessing()

    def _published_preprocessing(self) -> Preprocessing:
        if self.source is None or (raw := self.source.json("preprocessor_config.json")) is None:
            name = self.source.name if self.source else f"this {type(self).__name__}"
            raise ModelError(f"{name} has no preprocessor_config.json to say how images become pixels")
        return Preprocessing.from_transformers(raw, self._image_processor, self.config.num_channels)

    def _settings_files(self) -> Files:
        if self._was_changed("preprocessing", Preprocessing):
            return {"preprocessor_config.json": json_file(self.preprocessing.to_transformers())}
        return super()._settings_files()

    def preprocess(self, images: ImageLike | Iterable[ImageLike]) -> Tensor:
        """Paths or Pillow images as one batch for the model, (images, channels, height, width)."""
        batch: Any = [images] if _is_one(images) else images
        arrays = [self.preprocessing(image) for image in batch]
        if len(shapes := {array.shape for array in arrays}) != 1:
            raise ShapeError(f"preprocess: a batch needs images that come to one size, but got {sorted(shapes)}")
        return self._pixels(arrays)

    def classify(self, images: ImageLike | Iterable[ImageLike], top_k: int | None = 5) -> Any:
        """For each path or Pillow image, its `top_k` likeliest (label, probability). One image gives one such list."""
        self._check_classifies(top_k)
        batch: Any = [images] if _is_one(images) else images
        rankings: list[Ranking] = []
        for _, alike in groupby(map(self.preprocessing, batch), key=np.shape):
            while arrays := list(islice(alike, _IMAGES_PER_BATCH)):
                rankings += self._rank(in_eval_mode(self, self, self._pixels(arrays)), top_k)
        return rankings[0] if _is_one(images) else rankings

    def _pixels(self, arrays: list[Array]) -> Tensor:
        like = next(self.parameters())
        return tensor(np.stack(arrays), dtype=like.dtype, device=like.device)

    def _check_pixels(self, pixels: Tensor, size: tuple[int, ...] | None = None) -> None:
        name, channels = type(self).__name__, self.config.num_channels
        if not isinstance(pixels, Tensor):
            raise TypeError(f"{name} takes a tensor of pixels, not a {type(pixels).__name__}; see preprocess")
        if pixels.ndim != 4 or pixels.shape[1] != channels or (size and pixels.shape[2:] != size):
            height, width = size or ("height", "width")
            raise ShapeError(f"{name} takes pixels (batch, {channels}, {height}, {width}), not {tuple(pixels.shape)}")
