"""Random views and mixtures of images, drawn from each sample's position in the stream."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from nnet._kernels import _image
from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import Error, printable, suggest, whole_number
from nnet.vision.preprocess import Preprocess, upright_views

CROP_TRIES = 10  # for a crop of random area and shape to fit
DECODED_ZOOM = 2  # the detail that a reduced JPEG keeps for crops of random area
MOST: dict[str, float] = {"flip": 1, "mixup": 1, "cutmix": 1, "mosaic": 1, "hue": 1, "crop_area": 1}
MOST |= {"angle": 360, "aspect": 100, "resize": 10, "jitter": 0.9}
MOVING_KEYS = ("flip", "angle", "shift", "min_crop", "max_crop", "crop_area", "aspect", "cutmix")

# The columns of a sample's uniform draws. Saved runs rely on their order.
FLIP, ANGLE, ZOOM, HUE, MIXED, KIND = range(6)
SHIFT, PLACE, HOLE, ASPECT, SATURATION, EXPOSURE, PATCH, PATCH_PLACE = (
    slice(start, start + 2) for start in range(6, 22, 2)
)
AREAS, SHAPES = slice(22, 22 + CROP_TRIES), slice(22 + CROP_TRIES, 22 + 2 * CROP_TRIES)


@dataclass(frozen=True)
class Augmentation:
    """The keys that classifiers and detectors share. Each is off at its default."""

    flip: int = 0
    angle: float = 0.0
    hue: float = 0.0
    saturation: float = 1.0
    exposure: float = 1.0
    mixup: int = 0

    @classmethod
    def from_keys(cls, keys: Mapping[str, Any]) -> Self:
        if not isinstance(keys, Mapping):
            raise Error(f"augment must be a dict of keys or a function, not {keys!r}")
        for key, value in keys.items():
            cls.check(key, value)
        return cls(**keys)

    @classmethod
    def check(cls, key: str, value: Any) -> None:
        known = {field.name: field for field in fields(cls)}
        if key not in known:
            raise Error(f"unknown augmentation '{printable(key)}'; {suggest(key, known)}")
        if key in ("mixup", "cutmix") and value not in (0, 1) and "mix_alpha" in known:
            raise Error(f"{key} must be 0 or 1; for a random share, add mix_alpha={value}")
        if known[key].type is int:
            whole_number(key, value, least=0)
        least, most = 0.01 * (known[key].default == 1), MOST.get(key, 100_000)
        if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
            raise Error(f"{key} must be a number from {least:g} to {most:,}, not {value!r}")

    @property
    def antialiases(self) -> bool:
        """Whether to antialias by default. The recipes that crop by area were made with Pillow."""
        return bool(vars(self).get("crop_area"))

    @property
    def active(self) -> dict[str, float]:
        """The keys that are on."""
        return {
            key: value for key, value in vars(self).items() if value != getattr(type(self), key)
        }

    @property
    def mixes(self) -> bool:
        """Whether it turns class numbers into weights."""
        return False

    def detail(self, width: int) -> float:
        """How much larger than the input an image needs to be decoded."""
        raise NotImplementedError

    def colours(self, draws: Array) -> Array:
        """For views."""
        hues = self.hue * (2 * draws[:, HUE] - 1)
        saturations = _factors(self.saturation, draws[:, SATURATION])
        return np.stack([hues, saturations, _factors(self.exposure, draws[:, EXPOSURE])], 1)


@dataclass(frozen=True)
class Augment(Augmentation):
    """A classifier's: the keys of docs/data.md."""

    shift: int = 0
    min_crop: int = 0
    max_crop: int = 0
    crop_area: float = 0.0
    aspect: float = 1.0
    cutout: int = 0
    cutmix: int = 0
    mix_alpha: float = 0.0

    def __post_init__(self) -> None:
        if self.crop_area and self._zooms:
            raise Error("crop_area is another kind of crop than min_crop and max_crop; keep one")
        if 0 < self.max_crop < self.min_crop:
            raise Error(f"min_crop={self.min_crop} is more than max_crop={self.max_crop}")
        if self.mix_alpha and not self.mixes:
            raise Error("mix_alpha needs something to mix; add mixup=1 or cutmix=1")

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def moving_keys(self) -> list[str]:
        """The active keys that move pixels about."""
        return [key for key in self.active if key in MOVING_KEYS]

    def cannot_move(self, targets: str) -> Error:
        return Error(
            f"{', '.join(self.moving_keys)} would move the images but not their {targets}; turn "
            "that off, or move both in a function given as a Loader's augment="
        )

    @property
    def _zooms(self) -> bool:
        return bool(self.min_crop or self.max_crop)

    def _zoom_range(self, width: int) -> tuple[float, float]:
        low = self.min_crop or min(width, self.max_crop or width)
        return low / width, (self.max_crop or max(low, width)) / width

    def detail(self, width: int) -> float:
        zoom = (
            min(self.crop_area**-0.5, DECODED_ZOOM)
            if self.crop_area
            else self._zoom_range(width)[1]
        )
        return zoom * max(self.aspect, 1 / self.aspect) ** (0.5 if self.crop_area else 1)

    def draws(self, seed: int, positions: Array) -> Array:
        count = SHAPES.stop if self.crop_area else AREAS.start
        return random.uniform(random.Stream.AUGMENT, seed, positions[:, None], np.arange(count))

    def views(self, fit: Preprocess, shapes: Array, draws: Array) -> Array:
        """A view of each (height, width)."""
        size = np.array([fit.height, fit.width])
        if self.crop_area or self._zooms or self.aspect != 1:
            extents = self._extents(fit, shapes, draws)
            place = draws[:, PLACE] if self.crop_area or self._zooms else 0.5
            spare = shapes - extents
            corners = np.where(spare > 0, place, 0.5) * spare
            views = upright_views(corners + extents / size / 2 - 0.5, extents / size)
        else:
            views = fit.centred(shapes)
        linear, origins = views["matrix"][:, :, :2], views["matrix"][:, :, 2]
        if self.angle:
            angles = np.radians(self.angle * (2 * draws[:, ANGLE] - 1))
            cos, sin = np.cos(angles), np.sin(angles)
            turned = np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2) @ linear
            origins += (linear - turned) @ ((size - 1) / 2)
            linear[...] = turned
        if self.shift:
            moves = np.floor(draws[:, SHIFT] * (2 * self.shift + 1)) - self.shift
            origins += (linear * moves[:, None]).sum(2)
        if self.flip:
            mirrored = draws[:, FLIP, None] < 0.5
            origins += mirrored * linear[:, :, 1] * (fit.width - 1)
            linear[:, :, 1] *= 1 - 2 * mirrored
        if self.hue or self.saturation != 1 or self.exposure != 1:
            views["colour"] = self.colours(draws)
        if self.cutout:
            corners = np.floor(draws[:, HOLE] * size) - self.cutout // 2
            views["hole"] = np.hstack([corners.clip(0), (corners + self.cutout).clip(0, size)])
        return views

    def _extents(self, fit: Preprocess, shapes: Array, draws: Array) -> Array:
        """The height and width of the part of each image that the input shows."""
        size = np.array([fit.height, fit.width])
        crop = self._area_crops if self.crop_area else self._zooms_in
        if fit.resize == "cover":
            return crop(size, shapes, draws)
        # The crop is made of the image as it is stretched or fitted inside.
        steps = shapes / size if fit.resize == "stretch" else (shapes / size).max(1, keepdims=True)
        return crop(size, np.broadcast_to(size, shapes.shape), draws) * steps

    def _zooms_in(self, size: Array, shapes: Array, draws: Array) -> Array:
        """Darknet's: the image is squeezed, then enlarged past the size that covers the input."""
        low, high = self._zoom_range(size[1])
        unzoomed = (
            np.stack([np.ones(len(draws)), _factors(self.aspect, draws[:, ASPECT])], 1) * size
        )
        cover = (shapes / unzoomed).min(1)
        return unzoomed * (cover / (low + (high - low) * draws[:, ZOOM]))[:, None]

    def _area_crops(self, size: Array, shapes: Array, draws: Array) -> Array:
        """The first crop of a random area and shape that fits, or else the largest of a shape."""
        areas = (self.crop_area + (1 - self.crop_area) * draws[:, AREAS]) * shapes.prod(1)[:, None]
        ratios = self.aspect ** (2 * draws[:, SHAPES] - 1) * size[1] / size[0]
        tries = np.sqrt(np.stack([areas / ratios, areas * ratios], 2))
        excess = (tries / shapes[:, None]).max(2).clip(1)
        chosen = np.arange(len(draws)), excess.argmin(1)
        return tries[chosen] / excess[chosen][:, None]

    def mix(self, images: Array, after: Array, draws: Array) -> Array:
        """Mixes half of the images with the next. Returns the next one's share in each."""
        count, height, width, channels = images.shape
        size = np.array([height, width])
        patched = draws[:, KIND] < self.cutmix / (self.cutmix + self.mixup)
        blends, sides = np.full(count, 0.5), 0.3 + 0.5 * draws[:, PATCH]
        if self.mix_alpha:
            from scipy.special import betaincinv

            blends = betaincinv(self.mix_alpha, self.mix_alpha, draws[:, PATCH.start])
            sides = np.sqrt(blends)[:, None]
        extents = np.where(patched[:, None], np.round(sides * size), size)
        extents *= draws[:, MIXED, None] < 0.5
        corners = np.floor(draws[:, PATCH_PLACE] * (size - extents + 1))
        boxes = np.hstack([corners, corners + extents]) * (1, channels, 1, channels)
        blends = np.where(patched, 1, blends).astype(np.float32)
        rows = images.reshape(count, height, -1)
        _image.mix(rows, after.reshape(height, -1), boxes.astype(np.intp), blends)
        return blends * extents.prod(1) / math.prod(size)


def _factors(limit: float, draws: Array) -> Array:
    """Darknet's: uniform between 1 and the limit, and inverted half of the time."""
    factors = 1 + (limit - 1) * draws[:, 0]
    return np.where(draws[:, 1] < 0.5, factors, 1 / factors)
