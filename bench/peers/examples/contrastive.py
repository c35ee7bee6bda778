from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from bench.peers.examples.data import TRAIN, VALID

encoder = nn.Sequential()
for inputs, n in pairwise((1, 16, 32, 128)):
    encoder.extend([nn.Conv2d(inputs, n, 3, padding=1), nn.BatchNorm2d(n), nn.ReLU()])
    encoder.append(nn.MaxPool2d(2, ceil_mode=True))
encoder.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
projector = nn.Sequential(nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 32))


def changed(image: Any) -> Any:
    """Cropped, brightened and flipped, as three of torchvision's transforms would give it."""
    side = int(28 * (0.4 + 0.6 * torch.rand(())) ** 0.5)
    top, left = torch.randint(29 - side, (2,)).tolist()
    image = F.interpolate(image[None, :, top:, left:][..., :side, :side], 28, mode="bilinear")[0]
    image = (image * 3 ** (2 * torch.rand(()) - 1)).clamp(0, 1)
    return image.flip(2) if torch.rand(()) < 0.5 else image


def loss_of(first: Any, second: Any, temperature: float) -> Any:
    a, b = (F.normalize(projector(encoder(views))) for views in (first, second))
    scores = a @ b.T / temperature
    return F.cross_entropy(torch.cat([scores, scores.T]), torch.arange(len(a)).repeat(2))


@torch.no_grad()
def neighbour_accuracy() -> float:
    known, unseen = (F.normalize(encoder.eval()(split[:2000][0])) for split in (TRAIN, VALID))
    return float((TRAIN[(unseen @ known.T).argmax(1)][1] == VALID[:2000][1]).float().mean())


print(f"untrained accuracy {neighbour_accuracy():.3f}")
optimizer = torch.optim.AdamW([*encoder.train().parameters(), *projector.parameters()], 0.003)
for _ in range(20):
    for images, _ in DataLoader(TRAIN, 250):
        first, second = (torch.stack([changed(image) for image in images]) for _ in range(2))
        optimizer.zero_grad()
        loss_of(first, second, 0.2).backward()
        optimizer.step()
print(f"trained accuracy {neighbour_accuracy():.3f}")
