from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from bench.peers.examples.data import TRAIN, VALID

CODE = 16
encoder = nn.Sequential(
    *(nn.Conv2d(1, 32, 4, 2, 1), nn.SiLU(), nn.Conv2d(32, 64, 4, 2, 1), nn.SiLU()),
    *(nn.Flatten(), nn.Linear(7 * 7 * 64, 2 * CODE)),
)
decoder = nn.Sequential(
    *(nn.Linear(CODE, 7 * 7 * 64), nn.Unflatten(1, (64, 7, 7)), nn.SiLU()),
    *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.SiLU(), nn.ConvTranspose2d(32, 1, 4, 2, 1)),
)


def loss_of(images: Any) -> Any:
    mean, log_variance = encoder(images).chunk(2, 1)
    codes = mean + torch.exp(log_variance / 2) * torch.randn_like(mean)
    mismatch = F.binary_cross_entropy_with_logits(decoder(codes), images, reduction="sum")
    divergence = (mean**2 + torch.exp(log_variance) - log_variance - 1).sum() / 2
    return (mismatch + divergence) / len(images)


optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 0.002)
batches = (batch for _ in range(20) for batch in DataLoader(TRAIN, 64, shuffle=True))
for step, (images, _) in enumerate(batches):
    optimizer.zero_grad()
    (loss := loss_of(images)).backward()
    optimizer.step()
    if step % 250 == 0:
        print(f"step {step}: loss {loss:.1f}")

with torch.no_grad():
    print(f"unseen loss {loss_of(VALID[:500][0]):.1f}")
    invented = torch.sigmoid(decoder(torch.randn(12, CODE)))
Image.fromarray((255 * torch.hstack(list(invented[:, 0]))).byte().numpy()).save("invented.png")
