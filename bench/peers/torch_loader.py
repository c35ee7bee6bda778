"""PyTorch's DataLoader as a contestant, with the steps of torchvision's ImageNet recipe."""

import math
import random
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

SIDE = 224


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    for _ in range(10):
        area, ratio = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and tall <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - tall)
            return left, top, left + wide, top + tall
    return 0, 0, width, height


def central_box(width: int, height: int) -> tuple[int, int, int, int]:
    side = min(width, height)
    left, top = (width - side) // 2, (height - side) // 2
    return left, top, left + side, top + side


class Photos:
    """With `lean`, bytes go to the main process and become floats there, a batch at a time, and the
    resize does the cropping. Otherwise each step is as torchvision's transforms take it."""

    def __init__(self, folder: str, lean: bool, crops: bool) -> None:
        self.paths, self.lean = sorted(Path(folder).glob("*/*.jpg")), lean
        self.box_in = random_box if crops else central_box

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open(self.paths[index]) as file:
            box = self.box_in(*file.size)
            if self.lean and file.mode == "RGB":
                image = file.resize((SIDE, SIDE), Image.Resampling.BILINEAR, box)
            else:
                image = (
                    file.convert("RGB").crop(box).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
                )
        if random.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image))
        return pixels if self.lean else pixels.permute(2, 0, 1).contiguous().float().div(255), 0


def epoch(
    folder: str, batch: int, workers: int, lean: bool, crops: bool = True
) -> Callable[[], object]:
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    torch.set_num_threads(1)  # its idle threads would spin against the workers
    loader = torch.utils.data.DataLoader(
        Photos(folder, lean, crops),
        batch,
        True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )

    def run() -> None:
        for images, _ in loader:
            images = images.float().div_(255) if lean else images
            assert images.dtype == torch.float32 and images.numel() == batch * SIDE * SIDE * 3

    return run


def first_epoch(folder: str, batch: int, workers: int) -> float:
    return timeit.timeit(epoch(folder, batch, workers, lean=False, crops=False), number=1)
