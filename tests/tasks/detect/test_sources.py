"""Every layout of boxes gives the same data, and every fault its file and line."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import open_data
from tests.tasks.detect.shapes import (
    NAMES,
    coco_of,
    picture,
    write_cfg,
    write_coco,
    write_images,
    write_shapes,
    write_voc,
)

TRAIN, VALID = range(5), range(500, 503)
SPLITS = {"train": TRAIN, "val": VALID}


def darknet():
    return write_shapes("d", 5, 3)


def lists_in_a_folder():
    Path(darknet()).unlink()
    return "d"


def a_given_label_folder():
    data = Path(darknet())
    Path("d/labels").rename("d/my boxes")
    data.write_text(data.read_text() + "labels = my boxes")
    return data


def beside():
    for split, seeds in SPLITS.items():
        write_images(f"raw_images/strawberry/{split}", seeds)
    Path("raw_images/strawberry/train/classes.txt").write_text("\n".join(NAMES))
    return "raw_images/strawberry"


def ultralytics():
    for split, seeds in SPLITS.items():
        write_images(f"images/d/images/{split}", seeds, f"images/d/labels/{split}")
    text = "path: .\ntrain: images/train\nval: images/val\ntest:\n"
    text += "names:\n  0: red\n  1: green\n  2: blue\n"
    Path("images/d/data.yaml").write_text(text)
    return "images/d"


def roboflow():
    for split, seeds in SPLITS.items():
        write_images(f"d/{split}/images", seeds, f"d/{split}/labels")
    Path("d/data.yaml").write_text(
        f"train: ../train/images\nval: ../val/images\nnc: 3\nnames: {NAMES}"
    )
    return "d/data.yaml"


def coco():
    for split, seeds in SPLITS.items():
        write_images(f"d/{split}2017", seeds, False)
        write_coco(f"d/annotations/instances_{split}2017.json", coco_of(seeds))
        write_coco(f"d/annotations/captions_{split}2017.json", {})
    return "d"


def coco_beside():
    for split, seeds in SPLITS.items():
        write_images(f"d/{split}", seeds, False)
        write_coco(f"d/{split}/_annotations.coco.json", coco_of(seeds))
    return "d"


def voc():
    Path("d/VOC2007/ImageSets/Main").mkdir(parents=True)
    for split, seeds in SPLITS.items():
        write_images("d/VOC2007/JPEGImages", seeds, False)
        write_voc("d/VOC2007/Annotations", seeds)
        Path(f"d/VOC2007/ImageSets/Main/{split}.txt").write_text(
            "".join(f"{s:03}\n" for s in seeds)
        )
    return "d"


def voc_beside_without_sizes():
    for split, seeds in SPLITS.items():
        write_images(f"d/{split}", seeds, False)
        write_voc(f"d/{split}", seeds, (0, 0))
    return "d"


def several_folders_and_no_test():
    write_images("d/a", TRAIN[:2]), write_images("d/b", TRAIN[2:]), write_images("d/c", VALID)
    Path("d/mine.yaml").write_text(f"train: [a, b]\nval: c\ntest: null\nnames: {NAMES}")
    return "d"


def loose_images_beside_val():
    write_images("d", TRAIN), write_images("d/val", VALID)
    Path("d/_darknet.labels").write_text("\n".join(NAMES))
    return "d"


def cvat():
    for split, seeds in SPLITS.items():
        write_images(f"d/obj_{split}_data", seeds)
        Path(f"d/{split}.txt").write_text(
            "".join(f"data/obj_{split}_data/{s:03}.png\n" for s in seeds)
        )
    Path("d/obj.names").write_text("\n".join(NAMES))
    Path("d/obj.data").write_text(
        "train = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names"
    )
    return "d"


@pytest.mark.parametrize(
    "layout",
    [
        darknet,
        lists_in_a_folder,
        a_given_label_folder,
        beside,
        ultralytics,
        roboflow,
        coco,
        coco_beside,
        voc,
        voc_beside_without_sizes,
        several_folders_and_no_test,
        loose_images_beside_val,
        cvat,
    ],
)
def test_layouts(layout):
    dataset = open_data(layout(), boxes=True if layout is a_given_label_folder else None)
    assert sorted(dataset.names) == sorted(NAMES)
    for source, seeds in ((dataset.train, TRAIN), (dataset.valid, VALID)):
        assert len(source) == len(seeds)
        for index, seed in enumerate(seeds):
            (image, rows), (pixels, expected) = source[index], picture(seed)
            assert (image == pixels).all()
            assert [dataset.names[int(n)] for n in rows[:, 0]] == [
                NAMES[int(n)] for n in expected[:, 0]
            ]
            np.testing.assert_allclose(rows[:, 1:], expected[:, 1:], atol=1e-6)
    again = open_data(dataset.location, NAMES[::-1], boxes=True)
    assert (again.train[0][1][:, 0] == 2 - picture(0)[1][:, 0]).all()


def opened(text):
    write_images("d", range(2))
    Path("d/001.txt").write_bytes(text.encode())
    return open_data("d", boxes=True).unsplit[1][1].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1 0.5 0 0.25 1  \r\n\r\n",
        "1.0\t.5\t0.0\t2.5e-1\t1",
        "# by hand\n1 0.5 0 0.25 1 # top",
    ],
)
def test_labels_as_people_save_them(text):
    assert opened(text) == [[1, 0.5, 0, 0.25, 1]]


@pytest.mark.parametrize(
    "text", ["1,0.5,0,0.25,1", "1, 0.5, 0, 0.25, 1", "1 0,5 0 0,25 1", "1;0,5;0;0,25;1"]
)
def test_commas(text):
    with pytest.warns(nnet.InputWarning, match="001.txt:1: commas"):
        assert opened(text) == [[1, 0.5, 0, 0.25, 1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 40 30 10 10", "40 is more than 1; if these are pixels"),
        ("0 0.5 0.5 -0.1 0.1", "its width or height is negative"),
        ("0 -0.5 0.5 0.1 0.1", "its centre lies outside"),
        ("0 0.5 0.5 0.1 0.1 0.9", "6 values; is the last a score"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.5 0.2", "there are 8 values"),
        ("cat 0.5 0.5 0.1 0.1", "expected the class's number first, not 'cat'"),
        ("0 0.5 0.5 nan 0.1", "not finite"),
        ("0 0.5 0.5 a 0.1", "expected four numbers"),
    ],
)
def test_bad_labels(line, message):
    with pytest.raises(nnet.Error, match=f"001.txt:2: .*{message}"):
        opened(f"0 0.5 0.5 0.1 0.1\n{line}")


def test_empty_missing_flat_and_conflicting_labels():
    assert opened("") == []
    with pytest.warns(nnet.InputWarning, match="001.txt:2: a box with no area is dropped"):
        assert opened("1 0.5 0.5 1 1\n0 0.5 0.5 0 0.1") == [[1, 0.5, 0.5, 1, 1]]
    Path("d/001.txt").unlink()
    with pytest.warns(nnet.InputWarning, match="001.png: 1 of 2 images have no .txt file"):
        assert len(open_data("d").unsplit[1][1]) == 0
    write_images("e/images", range(2), "lables")
    with pytest.raises(
        nnet.Error, match=r"neither .* would be .*e/images/000.txt or .*e/labels/000.txt"
    ):
        open_data("e", boxes=True)
    Path("lables").rename("e/labels")
    write_images("e/images", range(2))
    assert len(open_data("e").unsplit) == 2
    Path("e/images/001.txt").write_text("")
    with pytest.raises(nnet.Error, match=r"images/001.txt and .*labels/001.txt differ"):
        open_data("e")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.pop("images"), "'images' is missing"),
        (lambda c: c.update(categories=3), "expected COCO's"),
        (lambda c: c["categories"][1].update(name=None), "with id 3 has no name"),
        (lambda c: c["images"][1].update(id=0), "an id of its own"),
        (lambda c: c["annotations"][1].update(image_id=-1), "annotation 2: no image has the id -1"),
        (lambda c: c["annotations"][1].update(category_id=8), "annotation 2: no category"),
        (lambda c: c["annotations"][1].update(bbox=[]), "annotation 2: expected a 'bbox'"),
        (lambda c: c["annotations"][1].update(bbox=[90, 0, 5, 5]), "outside the 80x60 image"),
    ],
)
def test_bad_coco(change, message):
    change(content := coco_of(TRAIN))
    write_coco("a.json", content)
    with pytest.raises(nnet.Error, match=f"a.json: .*{message}"):
        open_data("a.json")


def test_coco_with_its_numbers_as_text():
    write_images(".", TRAIN, False)
    write_coco("a.json", coco_of(TRAIN))
    write_coco("b.json", json.loads(Path("a.json").read_text(), parse_int=str, parse_float=str))
    plain, quoted = (open_data(file, valid_fraction=0).train for file in ("a.json", "b.json"))
    assert [item[1].tolist() for item in quoted] == [item[1].tolist() for item in plain]


def test_names_that_look_the_same_are_one_class():
    voc()
    spellings = itertools.cycle(["caf\xe9 noir", "cafe\u0301 noir", "caf\xe9\xa0noir"])
    for file in Path("d").rglob("*.xml"):
        text = re.sub("(?<=<name>)[^<]*", next(spellings), file.read_text())
        file.write_text(text, encoding="utf-8")
    assert open_data("d").names == ["caf\xe9 noir"]


@pytest.mark.parametrize(
    ("keys", "message"), [("names: [a, '']", "is empty"), ("nc: 3\nnames: [a, b]", "nc: 3, but 2")]
)
def test_a_yaml_file_that_lacks_a_name(keys, message):
    Path("d.yaml").write_text(f"train: images\n{keys}")
    with pytest.raises(nnet.Error, match=f"d.yaml: .*{message}"):
        open_data("d.yaml")


def test_difficult_and_damaged_voc():
    voc()
    file = Path("d/VOC2007/Annotations/000.xml")
    file.write_text(file.read_text().replace("<name>", "<difficult>1</difficult><name>", 1))
    assert len(open_data("d").train[0][1]) == len(picture(0)[1]) - 1
    file.write_text(file.read_text()[:-5])
    with pytest.raises(nnet.Error, match=r"000.xml: this is not XML"):
        open_data("d")


def test_captions_beside_a_classifiers_images_are_no_boxes():
    for name in "ab":
        write_images(f"d/{name}", range(3), False)
        Path(f"d/{name}/000.txt").write_text("3 boxes on a table")
    assert open_data("d").layout == "class folders"


def test_names_that_disagree_with_a_models():
    data = darknet()
    with pytest.raises(nnet.Error, match="class 0 is 'red' in the data, and 'blue' in the model"):
        open_data(data, ["blue", "red", "purple"])
    with pytest.warns(nnet.InputWarning, match="'red' in the data, and 'rot' .* by their numbers"):
        open_data(data, ["rot", "grün", "blau"])


def test_two_formats_in_one_folder():
    write_images("d", [0]), write_images("d", [1], False), write_voc("d", [1])
    with pytest.raises(nnet.Error, match=r"001.xml: other images have their boxes as .txt"):
        open_data("d")


def test_check_compares_stated_sizes_and_takes_a_split_without_boxes(run):
    voc_beside_without_sizes(), write_voc("d/train", [1], (80, 80))
    for label in Path("d/val").glob("*.xml"):
        label.write_text("<annotation/>")
    output = run("check", write_cfg(data="d", batch=1), status=2)
    assert "001.png: its labels are for a 80x80 image" in output.out
    assert "none of the validation images has a box" in output.err and "batch=1" in output.err
