"""Pictures of coloured rectangles, whose class is their colour, and a detector for them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import cfg_text

NAMES = ["red", "green", "blue"]
HEAD = (
    "anchors=8,8,12,18,18,12,24,24 num=4 classes=3 iou_loss=ciou iou_normalizer=0.2 iou_thresh=0.5"
)
BLOCK = "size=3 pad=1 batch_normalize=1 activation=leaky"
TRUNK = f"""
    [convolutional] filters=8 stride=2 {BLOCK}
    [convolutional] filters=16 stride=2 {BLOCK}
    [convolutional] filters=24 stride=2 {BLOCK}
    [convolutional] filters=24 stride=2 {BLOCK}
"""
TWO_HEADS = f"""{TRUNK}
    [convolutional] filters=16 size=1 activation=linear
    [yolo] mask=2,3 {HEAD}
    [route] layers=3 [upsample] stride=2 [route] layers=-1,2
    [convolutional] filters=24 {BLOCK}
    [convolutional] filters=16 size=1 activation=linear
    [yolo] mask=0,1 {HEAD}
"""
REGION = f"""{TRUNK} [convolutional] filters=16 size=1 activation=linear
    [region] anchors=0.7,0.7,1.3,1.3 num=2 classes=3 softmax=1 bias_match=1 object_scale=5"""
GRID = f"""{TRUNK} [convolutional] filters=24 {BLOCK} [local] filters=8 activation=leaky
    [connected] output=208 activation=linear
    [detection] classes=3 coords=4 side=4 num=2 sqrt=1 rescore=1 coord_scale=5 noobject_scale=0.5"""


def picture(seed, height=60, width=80, most=3):
    """Pixels, and rows of class, x, y, w, h. The rectangles do not touch."""
    rng = np.random.default_rng(seed)
    pixels, rows = rng.integers(0, 40, (height, width, 3), np.uint8), []
    for cell in rng.permutation(4)[: rng.integers(1, most + 1)]:
        room = np.array([width, height]) // 2
        size = rng.integers(room // 3, room - 2)
        low = room * divmod(cell, 2) + rng.integers(1, room - size)
        pixels[low[1] : low[1] + size[1], low[0] : low[0] + size[0], kind := rng.integers(3)] = 255
        rows.append([kind, *(low + size / 2) / (width, height), *size / (width, height)])
    return pixels, np.array(rows)


def write_images(folder, seeds, labels=None):
    """With YOLO's labels beside them or in `labels`; with False, without."""
    for home in filter(None, (folder, labels)):
        Path(home).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        pixels, rows = picture(seed)
        Image.fromarray(pixels).save(Path(folder, f"{seed:03}.png"))
        if labels is not False:
            np.savetxt(Path(labels or folder, f"{seed:03}.txt"), rows, "%d %.8f %.8f %.8f %.8f")


def in_pixels(row):
    return ((np.r_[row[1:3] - row[3:] / 2, row[3:]]) * (80, 60, 80, 60)).round(6).tolist()


def coco_of(seeds):
    boxes = [(seed, row) for seed in seeds for row in picture(seed)[1]]
    return {
        "images": [
            {"id": 7 * s, "file_name": f"{s:03}.png", "height": 60, "width": 80} for s in seeds
        ],
        "categories": [{"id": 2 * n + 1, "name": name} for n, name in enumerate(NAMES)],
        "annotations": [
            {
                "id": n,
                "image_id": 7 * seed,
                "category_id": 2 * int(row[0]) + 1,
                "bbox": in_pixels(row),
            }
            | {"iscrowd": 0, "area": 1}
            for n, (seed, row) in enumerate(boxes, 1)
        ],
    }


def write_coco(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))


def write_voc(folder, seeds, size=(80, 60)):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        text = f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>"
        for row in picture(seed)[1]:
            x, y, w, h = in_pixels(row)
            sides = {"xmin": x, "ymin": y, "xmax": x + w, "ymax": y + h}
            box = "".join(f"<{key}>{value:g}</{key}>" for key, value in sides.items())
            text += f"<object><name>{NAMES[int(row[0])]}</name><bndbox>{box}</bndbox></object>"
        Path(folder, f"{seed:03}.xml").write_text(text + "</annotation>")


def write_shapes(folder="shapes", train=48, valid=12):
    """As both Darknets find it."""
    for split, seeds in (("train", range(train)), ("valid", range(500, 500 + valid))):
        write_images(f"{folder}/images", seeds, f"{folder}/labels")
        Path(folder, f"{split}.txt").write_text("".join(f"images/{s:03}.png\n" for s in seeds))
    Path(folder, "shapes.names").write_text("\n".join(NAMES))
    Path(folder, "shapes.data").write_text(
        "classes=3\ntrain=train.txt\nvalid=valid.txt\nnames=shapes.names\n"
    )
    return f"{folder}/shapes.data"


def write_cfg(layers=TWO_HEADS, name="shapes.cfg", **keys):
    defaults = {"height": 64, "width": 64, "channels": 3, "batch": 8, "max_batches": 12}
    defaults |= {"optimizer": "adam", "learning_rate": 0.01, "flip": 1, "data": "shapes"}
    net = " ".join(f"{k}={v}" for k, v in (defaults | keys).items() if v is not None)
    Path(name).write_text(cfg_text(f"[net] {net} {layers}"))
    return str(name)
