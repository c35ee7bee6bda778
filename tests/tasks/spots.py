"""Made-up data for every task: pictures with a red and perhaps a green rectangle."""

import csv
import json
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = np.array([(0, 0, 0), (0, 176, 0), (255, 0, 0)], np.uint8)  # in sorted order
ROW_NET = (
    "[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=relu [avgpool] "
    "[connected] output=2 activation=linear"
)
MAP_NET = (
    "[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=relu "
    "[convolutional] filters=3 size=1 activation=linear"
)
KEYS = {
    "height": 16,
    "width": 32,
    "channels": 3,
    "batch": 8,
    "optimizer": "adamw",
    "flip": None,
    "shift": None,
    "learning_rate": 0.03,
    "data": None,
}


def spots(seed, height=24, width=48):
    """An image and its mask. Every second has class 1, and two in three have class 2."""
    rng, mask = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for number, is_there in ((1, seed % 2), (2, seed % 3)):
        rows, columns = (
            rng.integers(height // 4, height // 2),
            rng.integers(width // 5, width // 2 - 2),
        )
        top, left = rng.integers(height - rows), (number - 1) * width // 2 + rng.integers(2)
        mask[top : top + rows, left : left + columns] = number * bool(is_there)
    return (COLOURS[mask] * 0.8 + rng.integers(0, 40, (height, width, 3))).astype(np.uint8), mask


def arrays(count, height=16, width=32):
    return tuple(map(np.array, zip(*(spots(n, height, width) for n in range(count)), strict=True)))


def save(array, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path)


def write_masks(
    count=30, image="data/images/{}.png", mask="data/masks/{}.png", coded=lambda m: m, first=0
):
    for number in range(first, first + count):
        pixels, classes = spots(number)
        save(pixels, image.format(number))
        save(coded(classes), mask.format(number))
    return "data"


def write_table(count=40, name="data/table.csv"):
    """With a flag for each colour, both as names in a cell, and the red pixels in an odd unit."""
    rows = [["file", "green", "red", "tags", "area"]]
    for number in range(count):
        pixels, mask = spots(number)
        save(pixels, f"data/{number}.png")
        flags = [int((mask == own).any()) for own in (1, 2)]
        tags = "|".join(name for name, flag in zip(("green", "red"), flags, strict=True) if flag)
        rows.append([f"{number}.png", *flags, tags, 1e9 + (mask == 2).sum() / 8])
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def as_json(output):
    return [json.loads(line) for line in output.out.splitlines()]
