"""Cuts the bundled fashion-sample from Fashion-MNIST: the first images of each class.

apt-get install dataset-fashion-mnist
python tools/cut_fashion_sample.py /usr/share/datasets/fashion-mnist
"""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np

from nnet.data.dataset import BUNDLED
from nnet.data.sources.idx import read_idx

PER_CLASS = {"train": 800, "t10k": 100}


def main(source: Path) -> None:
    for split, count in PER_CLASS.items():
        names = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        images, labels = (read_idx(source / name) for name in names)
        picks = np.sort(np.concatenate([np.flatnonzero(labels == n)[:count] for n in range(10)]))
        for name, array in zip(names, (images[picks], labels[picks]), strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            content = gzip.compress(header + array.tobytes(), mtime=0)
            (BUNDLED["fashion-sample"] / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
