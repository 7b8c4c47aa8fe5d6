"""From image files to the pixels that a model was trained on."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from lamina.base.extras import require
from lamina.core.memory.numpy_views import Array
from lamina.models.loading.config import ModelError, option, refuse_unless

if TYPE_CHECKING:
    from PIL.Image import Image

ImageLike: TypeAlias = "str | os.PathLike[str] | Image"

# Pillow's filters, in the order of their numbers.
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
_LONGEST_SIDE = 8192


def open_image(image: ImageLike, mode: str = "RGB") -> Image:
    """A file or a Pillow image as a viewer shows it: upright, in 8 bits, and on white where it is transparent."""
    pillow = require("PIL.Image", "models")
    if isinstance(image, pillow.Image):
        return _as_shown(image, mode)
    if not isinstance(image, str | os.PathLike):
        raise TypeError(f"expected the path of an image or a Pillow image, got {type(image).__name__}")
    with open(image, "rb") as file:
        try:
            with pillow.open(file) as opened:
                return _as_shown(opened, mode)
        except pillow.UnidentifiedImageError:
            raise ValueError(f"{os.fspath(image)} is not an image in a format that Pillow reads") from None
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            raise ValueError(f"cannot read the image {os.fspath(image)}: {error}") from error


def _as_shown(image: Image, mode: str) -> Image:
    pillow = require("PIL.Image", "models")
    if not image.width or not image.height:
        raise ValueError(f"the image is empty: {image.width} by {image.height} pixels")
    if image.mode == "F":
        raise ValueError("floating-point pixels have no agreed range; convert the image to 8 or 16 bits")
    image = require("PIL.ImageOps", "models").exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which Pillow's own conversion would clip and not scale
        image = pillow.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = pillow.alpha_composite(pillow.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _size(raw: Mapping[str, Any], name: str, default: int, *, is_square: bool) -> int | tuple[int, int]:
    """A height and a width, or the length of the shorter side."""
    size = option(raw, name, int | dict | tuple[int, ...], default)
    if isinstance(size, int):
        return (size, size) if is_square else size
    if isinstance(size, tuple) and len(size) == 2:
        return size
    given = {key for key, value in size.items() if value is not None} if isinstance(size, dict) else None
    if given == {"height", "width"}:
        return option(size, "height", int), option(size, "width", int)
    if given == {"shortest_edge"}:
        return option(size, "shortest_edge", int)
    raise ModelError(f"the preprocessing option {name} = {size!r:.80} is not supported")


def _numbers(raw: Mapping[str, Any], name: str) -> tuple[float, ...]:
    values = option(raw, name, float | tuple[float, ...], 0.5)
    return values if isinstance(values, tuple) else (values,)


def _enlarged(side: int, raw: Mapping[str, Any]) -> int:
    """The side of which a crop of `side` is the share `crop_pct`."""
    if not 0.01 <= (share := option(raw, "crop_pct", float, 0.875)) <= 2:
        raise ModelError(f"the preprocessing option crop_pct = {share} is out of range")
    return int(side / share)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resize, crop the middle, and compute `(pixel * scale - mean) / std`.

    Sizes are (height, width). One number for `resize` is the shorter side, and keeps the proportions.
    """

    resize: int | tuple[int, int] | None = None
    filter: str = "bilinear"
    crop: tuple[int, int] | None = None
    # Half of an odd margin is rounded down by transformers, and to the even number by timm.
    rounds_margin: bool = False
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    channels: int = 3

    def __post_init__(self) -> None:
        refuse_unless(vars(self), "filter", *_FILTERS)
        if self.channels not in (1, 3):
            raise ModelError(f"this model takes {self.channels} channels, but images have 1 or 3; call it on a tensor")
        if {len(self.mean), len(self.std)} - {1, self.channels} or 0 in self.std:
            raise ModelError(f"the mean {self.mean} and std {self.std} cannot normalize {self.channels} channels")
        for size in (self.resize, self.crop):
            if size is not None and not all(0 < side <= _LONGEST_SIDE for side in np.atleast_1d(size)):
                raise ModelError(f"the preprocessing size {size} should be from 1 to {_LONGEST_SIDE} pixels")

    @classmethod
    def from_transformers(cls, raw: Mapping[str, Any], default_kind: str, channels: int) -> Self:
        """Read a `preprocessor_config.json`."""
        name = option(raw, "image_processor_type", str, option(raw, "feature_extractor_type", str, default_kind))
        kind = name.replace("FeatureExtractor", "ImageProcessor").removesuffix("Fast").removesuffix("Pil")
        if kind not in ("ViTImageProcessor", "DeiTImageProcessor", "ConvNextImageProcessor"):
            raise ModelError(f"the image processor {name} is not supported; Lamina has ViT's, DeiT's and ConvNeXt's")
        is_deit, is_convnext = kind.startswith("DeiT"), kind.startswith("ConvNext")
        refuse_unless(raw, "do_pad", False)
        refuse_unless(raw, "resample", *range(len(_FILTERS)))
        steps: dict[str, Any] = {"filter": _FILTERS[option(raw, "resample", int, 3 if is_deit or is_convnext else 2)]}

        if option(raw, "do_resize", bool, True):
            size = _size(raw, "size", 384 if is_convnext else 256 if is_deit else 224, is_square=not is_convnext)
            if is_convnext and isinstance(size, int):  # which crops small sizes, and squeezes large ones
                steps |= (
                    {"resize": _enlarged(size, raw), "crop": (size, size)} if size < 384 else {"resize": (size,) * 2}
                )
            else:
                steps["resize"] = size
        if option(raw, "do_center_crop", bool, is_deit):
            crop = _size(raw, "crop_size", 224, is_square=True)
            if isinstance(crop, int) or steps.setdefault("crop", crop) != crop:
                raise ModelError(f"the preprocessing option crop_size = {raw.get('crop_size')} is not supported")
        rescales = option(raw, "do_rescale", bool, True)
        steps["scale"] = option(raw, "rescale_factor", float, 1 / 255) if rescales else 1.0
        if option(raw, "do_normalize", bool, True):
            steps |= {"mean": _numbers(raw, "image_mean"), "std": _numbers(raw, "image_std")}
        return cls(**steps, rounds_margin=option(raw, "rounds_margin", bool, False), channels=channels)

    def to_transformers(self) -> dict[str, Any]:
        """What `preprocessor_config.json` holds. Only Lamina reads its `rounds_margin`."""
        raw: dict[str, Any] = {
            "image_processor_type": "ViTImageProcessor" if self.crop is None else "DeiTImageProcessor",
            "resample": _FILTERS.index(self.filter),
            "do_resize": self.resize is not None,
            "do_center_crop": self.crop is not None,
            "rounds_margin": self.rounds_margin,
            "rescale_factor": float(self.scale),
        }
        for name, values in ("image_mean", self.mean), ("image_std", self.std):
            raw[name] = float(values[0]) if len(values) == 1 else list(map(float, values))
        for name, size in ("size", self.resize), ("crop_size", self.crop):
            if size is not None:
                raw[name] = {"shortest_edge": size} if isinstance(size, int) else {"height": size[0], "width": size[1]}
        return raw

    @classmethod
    def from_timm(cls, raw: Mapping[str, Any]) -> Self:
        """Read the `pretrained_cfg` of a timm config."""
        refuse_unless(raw, "crop_mode", "center")
        size = option(raw, "input_size", tuple[int, ...])
        if len(size) != 3 or size[1] != size[2]:
            raise ModelError(f"the preprocessing option input_size = {list(size)} is not supported; it must be square")
        return cls(
            resize=_enlarged(size[1], raw),
            filter=option(raw, "interpolation", str),
            crop=size[1:],
            rounds_margin=True,
            mean=option(raw, "mean", tuple[float, ...]),
            std=option(raw, "std", tuple[float, ...]),
            channels=size[0],
        )

    def __call__(self, image: ImageLike) -> Array:
        """float32, (channels, height, width)."""
        pixels = np.atleast_3d(self._fitted(open_image(image, "RGB" if self.channels == 3 else "L")))
        return ((pixels * self.scale - self.mean) / self.std).transpose(2, 0, 1).astype(np.float32, order="C")

    def _fitted(self, image: Image) -> Array:
        if isinstance(self.resize, int):
            height, width = (self.resize * side // min(image.size) for side in (image.height, image.width))
        else:
            height, width = self.resize or (image.height, image.width)
        rows, columns = self.crop or (height, width)
        top, left = (round(x / 2) if self.rounds_margin else x // 2 for x in (height - rows, width - columns))
        box, resample = (left, top, left + columns, top + rows), _FILTERS.index(self.filter)
        if self.resize is None or max(height, width) <= _LONGEST_SIDE:
            return np.asarray(image.resize((width, height), resample).crop(box))
        if self.crop is None or min(top, left) < 0:
            raise ValueError(f"an image of {image.width} by {image.height} pixels is too thin to resize")
        # Enlarging all of a thin strip could take gigabytes, so only the part that is kept is resized.
        across, down = image.width / width, image.height / height
        part = box[0] * across, box[1] * down, min(box[2] * across, image.width), min(box[3] * down, image.height)
        return np.asarray(image.resize((columns, rows), resample, part))
