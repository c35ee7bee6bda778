from itertools import pairwise
from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from bench.peers.examples.data import TRAIN


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.enter, self.timing = nn.Conv2d(inputs, width, 3, stride, 1), nn.Conv2d(32, width, 1)
        conv = nn.Conv2d(width, width, 3, padding=1)
        self.branch = nn.Sequential(nn.GroupNorm(8, width), nn.SiLU(), conv)

    def forward(self, x: Any, clock: Any) -> Any:
        x = self.enter(x)
        return x + self.branch(x + self.timing(clock))


down, up = [Block(1, 16), Block(16, 32, 2), Block(32, 64, 2)], [Block(96, 32), Block(48, 16)]
head = nn.Sequential(nn.GroupNorm(8, 16), nn.SiLU(), nn.Conv2d(16, 1, 3, padding=1))


def velocity(x: Any, time: Any) -> Any:
    clock, skips = torch.sin(time * 50 ** torch.linspace(0, 1, 32)[:, None, None]), []
    for block in down:
        skips.append(x := block(x, clock))
    for block, skip in zip(up, skips[-2::-1], strict=True):
        x = block(torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1), clock)
    return head(x)


def loss_of(images: Any) -> Any:
    time, noise = torch.pi / 2 * torch.rand(len(images), 1, 1, 1), torch.randn_like(images)
    kept, lost, images = torch.cos(time), torch.sin(time), 2 * images - 1
    return F.mse_loss(velocity(kept * images + lost * noise, time), kept * noise - lost * images)


optimizer = torch.optim.AdamW(nn.ModuleList([*down, *up, head]).parameters(), 0.002, weight_decay=0)
batches = (batch for _ in range(8) for batch in DataLoader(TRAIN, 64, shuffle=True))
for step, (images, _) in enumerate(batches):
    optimizer.zero_grad()
    (loss := loss_of(images)).backward()
    optimizer.step()
    if step % 111 == 0:
        print(f"step {step}: loss {loss:.3f}")

x = torch.randn(12, 1, 28, 28)
for now, then in pairwise(torch.linspace(torch.pi / 2, 0, 50)):
    x = torch.cos(now - then) * x - torch.sin(now - then) * velocity(x, now).detach()
picture = torch.hstack(list(127.5 * (x[:, 0].clip(-1, 1) + 1)))
Image.fromarray(picture.byte().numpy()).save("drawn.png")
