"""What a PyTorch user would write for the coffee leaves: timm's ResNet-18 with a new head, all
images stretched and held in memory, float32, channels last, AdamW in one cycle, and mirror images.
Only the training steps are timed."""

import csv
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn import metrics
from torch import Tensor, nn

from bench.peers.published import import_timm

BACKBONE = "hf-hub:timm/resnet18.a1_in1k"
DISEASES = "miner", "rust", "phoma", "cercospora"
LEAF_SIZE, MASK_CLASSES = (256, 128), 3
Split = tuple[Tensor, Tensor]


def _images(paths: list[Path], size: tuple[int, int]) -> Tensor:
    pixels = np.array(
        [Image.open(p).convert("RGB").resize(size, Image.Resampling.BILINEAR) for p in paths]
    )
    mean, std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    x = (pixels / np.float32(255) - mean) / std
    return torch.from_numpy(x).movedim(-1, 1)


def _trained(
    model: nn.Module,
    train: Split,
    valid: Tensor,
    epochs: int,
    batch: int,
    loss_of: Callable[..., Tensor],
) -> tuple[Tensor, float]:
    """The outputs for the validation images, and the seconds of training."""
    (x, y), steps = train, -(-len(train[0]) // batch)
    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.002, total_steps=epochs * steps)
    start = time.perf_counter()
    for picks in (part for _ in range(epochs) for part in torch.randperm(len(x)).split(batch)):
        images, targets = x[picks], y[picks]
        if torch.rand(()) < 0.5:
            images, targets = images.flip(-1), targets.flip(-1) if targets.ndim == 3 else targets
        optimizer.zero_grad()
        loss_of(model(images.contiguous(memory_format=torch.channels_last)), targets).backward()
        optimizer.step()
        schedule.step()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        return torch.cat([model.eval()(part) for part in valid.split(batch)]), seconds


def _resnet(**options: Any) -> nn.Module:
    return import_timm().create_model(BACKBONE, pretrained=True, **options)


def _symptoms(home: Path) -> tuple[float, float]:
    classes = sorted(path.name for path in (home / "symptoms/train").iterdir())

    def split(name: str) -> Split:
        paths = sorted((home / "symptoms" / name).glob("*/*"))
        return _images(paths, (224, 224)), torch.tensor(
            [classes.index(p.parent.name) for p in paths]
        )

    x, y = split("val")
    found, seconds = _trained(
        _resnet(num_classes=len(classes)), split("train"), x, 10, 20, F.cross_entropy
    )
    return metrics.accuracy_score(y, found.argmax(1)), seconds


def _leaves(
    home: Path, columns: tuple[str, ...], loss_of: Callable[..., Tensor]
) -> tuple[Tensor, Tensor, float]:
    rows = list(csv.DictReader((home / "leaves/dataset.csv").read_text().splitlines()))
    x = _images([home / f"leaves/leaf/{row['id']}.jpg" for row in rows], LEAF_SIZE)
    y, held = (
        torch.tensor([[float(row[c]) for c in columns] for row in rows]),
        torch.arange(len(rows)) % 5 == 0,
    )
    model = _resnet(num_classes=len(columns))
    return y[held], *_trained(model, (x[~held], y[~held]), x[held], 4, 32, loss_of)


def _diseases(home: Path) -> tuple[float, float]:
    truth, found, seconds = _leaves(home, DISEASES, F.binary_cross_entropy_with_logits)
    return metrics.average_precision_score(truth, found), seconds


def _severity(home: Path) -> tuple[float, float]:
    truth, found, seconds = _leaves(home, ("severity",), F.mse_loss)
    return metrics.r2_score(truth, found), seconds


class UNet(nn.Module):
    def __init__(self, size: tuple[int, ...]) -> None:
        super().__init__()
        self.encoder, self.size = _resnet(features_only=True), size
        self.ups = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            )
            for inputs, outputs in ((512 + 256, 128), (128 + 128, 64), (64 + 64, 32), (32 + 64, 32))
        )
        self.scores = nn.Conv2d(32, MASK_CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for up, skip in zip(self.ups, reversed(skips), strict=True):
            x = up(torch.cat([F.interpolate(x, scale_factor=2), skip], 1))
        return F.interpolate(self.scores(x), self.size, mode="bilinear")


def _lesions(home: Path) -> tuple[float, float]:
    def split(name: str) -> Split:
        images, masks = (
            sorted(
                (home / "lesions" / kind / name).iterdir(),
                key=lambda p: p.stem.removesuffix("_mask"),
            )
            for kind in ("images", "annotations")
        )
        colours = np.array([Image.open(path).convert("RGB") for path in masks])
        classes = np.where(colours[..., 0] > 127, 2, colours[..., 1] > 127)
        return _images(images, LEAF_SIZE), torch.from_numpy(classes).long()

    x, y = split("val")
    found, seconds = _trained(UNet(y.shape[1:]), split("train"), x, 8, 8, F.cross_entropy)
    return metrics.jaccard_score(y.ravel(), found.argmax(1).ravel(), average="macro"), seconds


def script(job: str, home: str, seed: int) -> tuple[float, float]:
    """A job's score after the last step, and its seconds of training."""
    torch.manual_seed(seed)
    jobs = {
        "symptoms": _symptoms,
        "diseases": _diseases,
        "severity": _severity,
        "lesions": _lesions,
    }
    score, seconds = jobs[job](Path(home))
    return float(score), seconds
