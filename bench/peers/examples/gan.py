from typing import Any

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from bench.peers.examples.data import TRAIN

CODE, leaky = 32, nn.LeakyReLU(0.1)
forger = nn.Sequential(
    *(nn.ConvTranspose2d(CODE, 64, 7), nn.BatchNorm2d(64), nn.ReLU()),
    *(nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.ConvTranspose2d(32, 1, 4, 2, 1), nn.Sigmoid()),
)
critic = nn.Sequential(
    nn.Conv2d(1, 32, 4, 2, 1), leaky, nn.Conv2d(32, 64, 4, 2, 1), leaky, nn.Conv2d(64, 1, 7)
)


def critic_loss(images: Any) -> Any:
    fakes = forger(torch.randn(len(images), CODE, 1, 1)).detach()
    return (F.softplus(-critic(images)) + F.softplus(critic(fakes))).mean()


def forger_loss(images: Any) -> Any:
    return F.softplus(-critic(forger(torch.randn(len(images), CODE, 1, 1)))).mean()


players = [
    (model, loss_of, torch.optim.Adam(model.parameters(), 0.001, betas=(0.5, 0.999)))
    for model, loss_of in ((critic, critic_loss), (forger, forger_loss))
]
for _ in range(12):
    for images, _ in DataLoader(TRAIN, 64, shuffle=True):
        for model, loss_of, optimizer in players:
            optimizer.zero_grad()
            loss_of(images).backward(inputs=list(model.parameters()))
            optimizer.step()

fakes, reals = forger.eval()(torch.randn(500, CODE, 1, 1))[:, 0].detach(), TRAIN[:500][0][:, 0]
spreads = torch.stack([fakes.std(0).ravel(), reals.std(0).ravel()])
print(f"likeness of spread {torch.corrcoef(spreads)[0, 1]:.3f}")
Image.fromarray((255 * torch.hstack(list(fakes[:12]))).byte().numpy()).save("forged.png")
