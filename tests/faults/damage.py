"""Sound files of each format that nnet parses, ways to damage them, and how a user would open them.

`python -m tests.faults.fuzz` searches on with atheris.
"""

import gzip
import io
import json
import re
import struct
import tarfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nnet
from nnet.data import Dataset, Loader, open_data
from nnet.data.loader import changed_loader
from nnet.data.sources import tfrecord
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch
from nnet.training.loaders import training_loader
from tests.data.samples import IMAGES, png
from tests.helpers import BRANCHING, ROOT, SMALL, cfg_text
from tests.models.families.cases import write_published
from tests.tasks.detect.shapes import GRID, REGION, TWO_HEADS

NAME = "suspect"  # of every damaged file
WORDS = (
    *(str(n).encode() for n in (0, 1, -1, 2, 3, 7, 64, 1000, 1025, 2**31, 2**32, 10**18, 10**30)),
    *b"0.5 -0.5 1e-40 1e308 1e999 nan NaN inf -Infinity null true [] {} [[]] ./x ~x".split(),
    *(b'""', b'"a"', b"", "²".encode(), "٣".encode(), b"\\u0000", b"\\ud800", b"9" * 5000),
    *(b"[" * 5000, b"a" * 5000),
)
NET = "[net] height=16 width=16 channels=3 batch=2 max_batches=9"
RECIPES = (
    "policy=steps steps=2,4 scales=.1,.1 burn_in=2 power=2 freeze=1 mean=0.5 std=0.2 angle=5",
    "optimizer=adamw policy=sgdr sgdr_cycle=2 sgdr_mult=2 ema_alpha=0.9 subdivisions=2 clip_norm=1",
    "policy=step step=1 scale=2 label_smooth_eps=0.1 normalize=image crop_area=0.5 workers=1",
    "flip=1 shift=2 min_crop=8 max_crop=30 aspect=0.7 cutout=3 cutmix=1 mix_alpha=1 hue=0.1",
    "bicubic=1 crop_fraction=0.9 pixel_range=99 saturation=2 exposure=2 sampler=class_aware",
)


class Sample(NamedTuple):
    name: str
    content: bytes
    opener: Callable[[Path], object]


def damaged(content, rng):
    """With one to three words or bytes replaced, or with stretches dropped or repeated."""
    for _ in range(rng.randint(1, 3)):
        words = [found.span() for found in re.finditer(rb'"[^"]*"|[\w.-]+', content)] or [(0, 0)]
        start, stop = rng.choice(words)
        at, other = rng.randrange(len(content) + 1), slice(*rng.choice(words))
        content = rng.choice(
            [
                *[content[:start] + rng.choice(WORDS) + content[stop:]] * 6,
                content[:start] + content[other] + content[stop:],
                content[:at] + rng.randbytes(1) + content[at + 1 :],
                content[:at] + content[at + rng.randint(1, 40) :],
                content[:stop] + content[start:],
                content[:at],
            ]
        )
    return content


def attempt(sample, content):
    """Whether the content could be used. Any failure but nnet's own, naming the file, is raised."""
    path = Path(sample.name)
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore"):
        try:
            sample.opener(path)
        except nnet.Error as error:
            assert NAME in str(error), error
            return False
        finally:
            path.unlink()
    return True


def use(network):
    with suppress(nnet.Error):  # such as for want of a loss, which is no damage
        str(network)
        if np.prod(network.input_shape) < 10_000:
            images, targets = random_batch(learner_of(network), 2)
            network.predict(images)
            network.train_step(images, targets)
            if len(network.input_shape) == 3:
                source = list(zip(IMAGES, targets, strict=False))
                next(
                    iter(
                        changed_loader(
                            training_loader(learner_of(network), Dataset(source)),
                            batch=4,
                            workers=0,
                        )
                    )
                )


def cfgs():
    nets = [f"{NET} {recipe} {SMALL}" for recipe in RECIPES] + [f"{NET} {BRANCHING}"]
    nets += [f"{NET.replace('16', '64')} {head}" for head in (TWO_HEADS, REGION, GRID)]
    nets.append(f"{NET} mosaic=1 mixup=1 angle=9 letter_box=1 {REGION} jitter=0.3 resize=1.5")
    cases = sorted((ROOT / "tests/darknet_cases").glob("*.cfg"))
    texts = [*map(cfg_text, nets), *(case.read_text() for case in cases)]
    return [
        Sample(f"{NAME}.cfg", t.encode(), lambda p: use(nnet.load(p, threads=1))) for t in texts
    ]


def weights():
    Path("sound.cfg").write_text(cfg_text(f"[net] height=2 width=2 channels=1 {SMALL}"))
    nnet.load("sound.cfg").save("sound.weights")
    content = Path("sound.weights").read_bytes()

    def load(path):
        use(nnet.load("sound.cfg", path, threads=1))

    old = struct.pack("<3fI", 0.01, 0.9, 0.0005, 7) + content[20:]
    files = [(".weights", content), (".weights", old), (".conv.1", content[: 20 + 4 * 104])]
    return [Sample(NAME + suffix, content, load) for suffix, content in files]


def checkpoints():
    def sample(number, text):
        Path("sound.cfg").write_text(text)
        with warnings.catch_warnings(action="ignore"):
            network = nnet.load("sound.cfg", threads=1)
        use(network)
        network.names = map(str, range(learner_of(network).model.classes))
        network.save(sound := f"sound{number}.safetensors")
        with safe_open(sound, "np") as file:
            metadata, arrays = file.metadata()["nnet"], load_file(sound)

        def load(path):
            text = path.read_bytes().decode(errors="replace")
            save_file(arrays, path, {"nnet": text})
            use(nnet.load(path, threads=1))

        return Sample(f"{NAME}.safetensors", metadata.encode(), load)

    return [sample(number, cfg.content.decode()) for number, cfg in enumerate(cfgs())]


def load_batch(path):
    source = open_data(path, valid_fraction=0).train
    if len(source):
        with Loader(source, 4, (4, 4), sampler="sequential", workers=0) as loader:
            next(iter(loader))


def write_images(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(2):
        Path(folder, f"{number}.png").write_bytes(png(IMAGES[number]))


def lists():
    for folder in ("cat", "dog"):
        write_images(f"{NAME}s/{folder}")
    plain = f"{NAME}s/cat/0.png\n{NAME}s/dog/1.png\n"
    Path(f"{NAME}s.list").write_text(plain)
    Path(f"{NAME}s.names").write_text("cat\ndog\n")
    data = f"classes = 2\ntrain = {NAME}s.list\nvalid = {NAME}s.list\nlabels = {NAME}s.names\n"
    Path("sound.data").write_text(data.replace("s.names", ".names"))
    texts = [
        (".txt", plain),
        (".txt", f'{NAME}s/cat/0.png 0 # one\n"{NAME}s/dog/1.png",1\n'),
        (".data", data),
        (
            ".csv",
            f"file,label,weight,split\n{NAME}s/cat/0.png,cat,1,train\n{NAME}s/dog/0.png,dog,2,val\n",
        ),
        (".csv", "label,p0,p1,p2,p3\n0,1,2,3,4\n1,255,0,0,9\n"),
    ]
    names = Sample(f"{NAME}.names", b"cat\ndog\n", lambda _: load_batch("sound.data"))
    return [names, *(Sample(NAME + suffix, text.encode(), load_batch) for suffix, text in texts)]


def labels():
    for folder in ("yolo", "voc"):
        Path(folder).mkdir(exist_ok=True)
        Path(folder, f"{NAME}.png").write_bytes(png(IMAGES[0]))
    write_images(f"{NAME}s/images")
    Path(f"{NAME}s/images/0.txt").write_text("0 .5 .5 .2 .2")
    voc = (
        "<annotation><size><width>4</width><height>4</height></size><object><name>cat</name>"
        "<difficult>0</difficult><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>3</ymax>"
        "</bndbox></object></annotation>"
    )
    coco = {
        "images": [{"id": 1, "file_name": f"{NAME}s/images/0.png", "width": 4, "height": 4}],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 7, "bbox": [1, 1, 2, 2], "iscrowd": 0}],
    }
    yaml = f"path: {NAME}s\ntrain: images\nval: [images]\nnc: 2\nnames:\n  0: cat\n  1: dog\n"

    def load_folder(path):
        source = open_data(path.parent, boxes=True, valid_fraction=0).train
        next(iter(Loader(source, 2, (4, 4), {"flip": 1}, workers=0)))

    return [
        Sample(f"yolo/{NAME}.txt", b"0 0.5 0.5 0.2 0.3\n1 0.25 0.5 0.5 1\n", load_folder),
        Sample(f"voc/{NAME}.xml", voc.encode(), load_folder),
        Sample(f"{NAME}.json", json.dumps(coco).encode(), load_batch),
        Sample(f"{NAME}.yaml", yaml.encode(), load_batch),
    ]


def records():
    record = tfrecord.record_of({"image/encoded": png(IMAGES[0]), "label": 1, "column/a": b"b"})
    Path(f"{NAME}s.tfrecord").write_bytes(2 * record)

    def load_example(path):  # with checksums that let the damage through
        path.write_bytes(tfrecord.framed(path.read_bytes()))
        load_batch(path)

    shard = io.BytesIO()
    with tarfile.open(fileobj=shard, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in (("a.png", png(IMAGES[0])), ("a.json", b'{"label": 1}')):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    arrays = [io.BytesIO() for _ in range(2)]
    for save, file in zip((np.savez, np.savez_compressed), arrays, strict=True):
        save(file, images=IMAGES[:2], labels=[0, 1])
    Path(f"{NAME}-labels-idx1-ubyte").write_bytes(struct.pack(">HBBI2B", 0, 8, 1, 2, 0, 1))
    idx = struct.pack(">HBB3I", 0, 8, 3, 2, 2, 2) + bytes(8)
    index = f"0 {len(record)}\n{len(record)} {len(record)}\n".encode()
    return [
        Sample(f"{NAME}.tfrecord", 2 * record, load_batch),
        Sample(f"{NAME}.tfrecord", record[12:-4], load_example),
        Sample(f"{NAME}s.idx", index, lambda _: load_batch(f"{NAME}s.tfrecord")),
        Sample(f"{NAME}.tar", shard.getvalue()[:3072], load_batch),
        Sample(f"{NAME}-images-idx3-ubyte", idx, load_batch),
        Sample(f"{NAME}-images-idx3-ubyte.gz", gzip.compress(idx, mtime=0), load_batch),
        *(Sample(f"{NAME}.npz", file.getvalue(), load_batch) for file in arrays),
    ]


def tables():
    write_images(f"{NAME}s")

    def opener(kind):
        return lambda path: open_data(path, valid_fraction=0, targets=kind)

    texts = [
        ("labels", "file,a,b\nsuspects/0.png,1,1\nsuspects/1.png,0,\n"),
        ("labels", 'file,tags\nsuspects/0.png,a|b\nsuspects/1.png,"[""a""]"\n'),
        ("measurements", "file;weight\nsuspects/0.png;1.234,5\nsuspects/1.png;NA\n"),
    ]
    return [Sample(f"{NAME}.csv", text.encode(), opener(kind)) for kind, text in texts]


def masks():
    height, width = IMAGES[0].shape[:2]
    mask = (np.arange(height * width) % 2).astype(np.uint8).reshape(height, width)
    for layout in ("png", "legend", "yolo", "labelme", "coco"):
        write_images(f"{NAME}-{layout}")
        Path(f"{NAME}-{layout}/1.png").unlink()
    Path(f"{NAME}-legend/0_mask.png").write_bytes(png(np.dstack([mask * 9, mask * 0, mask * 0])))

    def opener(path):
        source = open_data(path.parent, valid_fraction=0, targets="masks").train
        with Loader(source, 2, (4, 4), workers=0) as loader:
            next(iter(loader))

    shapes = [
        {"label": "a", "points": [[0, 0], [2, 0], [2, 2]]},
        {"label": "b", "points": [[1, 1], [2, 2]], "shape_type": "circle"},
    ]
    outlines = [[0, 0, 2, 0, 2, 2]], {"size": [height, width], "counts": [1, height * width - 1]}
    coco = {
        "images": [{"id": 1, "file_name": "0.png", "height": height, "width": width}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": own} for own in outlines],
    }
    files = {
        "png/0_mask.png": png(mask),
        "legend/class_dict.csv": b"name,r,g,b\na,0,0,0\nb,9,0,0\n",
        "yolo/0.txt": b"0 0.1 0.1 0.9 0.1 0.5 0.9\n",
        "labelme/0.json": json.dumps({"shapes": shapes}).encode(),
        "coco/instances.json": json.dumps(coco).encode(),
    }
    return [Sample(f"{NAME}-{name}", content, opener) for name, content in files.items()]


def published():
    samples = []
    for case, file in (
        ("resnet", "config"),
        ("vit", "config"),
        ("hf-dinov2-head", "config"),
        ("hf-vit", "preprocessor_config"),
    ):
        path = write_published(case, f"{NAME}-{case}") / f"{file}.json"
        samples.append(Sample(str(path), path.read_bytes(), lambda path: nnet.load(path.parent)))
    return samples


FORMATS = {
    make.__name__: make
    for make in (cfgs, weights, checkpoints, lists, labels, records, tables, masks, published)
}
