"""Every kernel that the back end can launch. The stand-in's fixture checks that none is missing."""

from nnet.backends.cuda.convolutions import PASSES, tiles_for
from nnet.backends.cuda.sources import kernel

PLAIN = {
    "dropout": "dropout",
    "loss": "softmax softmax_loss add_loss",
    "norm": "moments normalize normalize_gradient bias_gradient",
    "pointwise": "add_sums",
    "update": "start_step start_pass sum_squares follow_statistics update",
}
PACKED = {"depthwise": "depthwise depthwise_gradient", "pointwise": "pointwise add_images"}


def kernels_for(capability):
    for file, names in PLAIN.items():
        yield from (kernel(file, name) for name in names.split())
    for width in (1, 4):
        for file, names in PACKED.items():
            yield from (kernel(file, name, width) for name in names.split())
        for reduction in ("MAX", "MEAN", "SUM"):
            yield from (kernel("pool", name, reduction, width) for name in ("pool", "unpool"))
    for tf32 in {False, capability >= 80}:
        for tile in tiles_for(tf32):
            yield from (tile.kernel(direction, tf32) for direction in PASSES.values())
