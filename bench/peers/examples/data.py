"""The bundled images as tensors. The PyTorch examples get them for free, as from torchvision."""

import torch

from nnet.data import Loader, open_data

_data = open_data("fashion-sample")
assert _data.valid
_train, _valid = (next(iter(Loader(part, len(part)))) for part in (_data.train, _data.valid))
TRAIN, VALID = (
    torch.utils.data.TensorDataset(torch.tensor(b.images).movedim(-1, 1), torch.tensor(b.targets))
    for b in (_train, _valid)
)
