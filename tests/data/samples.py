"""Six images that every layout must give back."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from nnet.data import Loader, open_data

NAMES = ["cat", "hot dog", "rain"]
LABELS = np.arange(6) % 3
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 3), np.uint8)
PATHS = [f"my pics/{NAMES[label]}/é {number}.PNG" for number, label in enumerate(LABELS)]


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()


def write(path, lines, newline="\n", encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes("".join(line + newline for line in lines).encode(encoding))
    return path


def assert_holds(source, images=IMAGES, labels=LABELS):
    (batch,) = Loader(source, 99, sampler="sequential", epochs=1)
    assert batch.targets.tolist() == list(labels) == source.labels.tolist()
    assert (batch.images == images / np.float32(255)).all()
    assert (source[-1][0] == images[-1]).all()


def faults_of(data):
    faults = []
    open_data(data, _report=faults.append)
    return list(map(str, faults))
