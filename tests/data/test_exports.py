"""Data as labelling tools export it and as public sets are laid out, each rebuilt in miniature."""

import json
import re
import warnings
from pathlib import Path

import pytest

from nnet import Error, InputWarning
from nnet.data import open_data
from tests.data.miniatures import (
    ALL,
    HEIGHT,
    NAMES,
    TRAIN,
    VALID,
    WIDTH,
    assert_is_whole,
    coco,
    corner_and_size,
    corners,
    fractions,
    joined,
    name_of,
    picture,
    pictures,
    rows,
    voc,
    write,
    yolo,
)

SPLITS = {"train": TRAIN, "valid": VALID}
LAYOUTS = {}


def layout(*, boxes, splits, names=True):
    def enter(make):
        LAYOUTS[make.__name__] = make, boxes, splits, names
        return make

    return enter


def roboflow(file, content):
    write("README.roboflow.txt", "exported\n")
    for split, numbers in SPLITS.items():
        pictures(split + "/im{n}_jpg.rf.0a{n}.jpg", numbers)
        write(f"{split}/{file}", content({n: f"im{n}_jpg.rf.0a{n}.jpg" for n in numbers}))


@layout(boxes=True, splits=True)
def roboflow_tensorflow_csv():
    head = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    roboflow(
        "_annotations.csv",
        lambda files: (
            head
            + "".join(
                joined(f, WIDTH, HEIGHT, name_of(n), *corners(n)) + "\n" for n, f in files.items()
            )
        ),
    )


@layout(boxes=True, splits=True)
def roboflow_retinanet_csv():
    roboflow(
        "_annotations.csv",
        lambda files: "".join(joined(f, *corners(n), name_of(n)) + "\n" for n, f in files.items()),
    )


@layout(boxes=True, splits=True)
def roboflow_create_ml():
    def item(n, file):
        box = dict(
            zip(("x", "y", "width", "height"), fractions(n) * ((WIDTH, HEIGHT) * 2), strict=True)
        )
        return {"image": file, "annotations": [{"label": name_of(n), "coordinates": box}]}

    roboflow("_annotations.createml.json", lambda files: [item(*pair) for pair in files.items()])


@layout(boxes=True, splits=True)
def roboflow_keras_text():
    roboflow("_classes.txt", lambda _: "bolt\nnut")
    roboflow(
        "_annotations.txt",
        lambda files: "".join(f"{f} {joined(*corners(n), n % 2)}\n" for n, f in files.items()),
    )


@layout(boxes=True, splits=True)
def roboflow_darknet():
    roboflow("_darknet.labels", lambda _: "bolt\nnut")
    for split, numbers in SPLITS.items():
        for n in numbers:
            write(f"{split}/im{n}_jpg.rf.0a{n}.txt", yolo(n))


@layout(boxes=True, splits=True)
def roboflow_oriented_boxes():
    write("data.yaml", "train: train/images\nval: valid/images\nnames:\n  0: bolt\n  1: nut\n")
    for split, numbers in SPLITS.items():
        pictures(split + "/images/{n}.jpg", numbers)
        for n in numbers:
            left, top, right, bottom = (
                v / s for v, s in zip(corners(n), (WIDTH, HEIGHT) * 2, strict=True)
            )
            points = left, top, right, top, right, bottom, left, bottom
            rows(f"{split}/labels/{n}.txt", joined(n % 2, *points, by=" "))


@layout(boxes=False, splits=True)
def roboflow_multiclass_csv():
    roboflow(
        "_classes.csv",
        lambda files: (
            "filename, bolt, nut\n"
            + "".join(f"{f}, {1 - n % 2}, {n % 2}\n" for n, f in files.items())
        ),
    )


@layout(boxes=True, splits=True)
def cvat_for_images():
    def image(n):
        sides = zip(("xtl", "ytl", "xbr", "ybr"), corners(n), strict=True)
        box = " ".join(f'{side}="{value:.2f}"' for side, value in sides)
        subset = "Train" if n in TRAIN else "Validation"
        return (
            f'<image id="{n}" name="{n}.png" subset="{subset}" width="{WIDTH}" height="{HEIGHT}">'
            f'<box label="{name_of(n)}" occluded="0" {box}></box></image>'
        )

    pictures("images/Train/{n}.png", TRAIN)
    pictures("images/Validation/{n}.png", VALID)
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    rows(
        "annotations.xml",
        '<?xml version="1.0" encoding="utf-8"?>',
        "<annotations>",
        f"<meta><project><labels>{labels}</labels></project></meta>",
        *map(image, ALL),
        "</annotations>",
    )


@layout(boxes=True, splits=True)
def cvat_coco():
    for subset, numbers in (("Train", TRAIN), ("Validation", VALID)):
        pictures(f"images/{subset}/{{n}}.jpg", numbers)
        write(f"annotations/instances_{subset}.json", coco("{n}.jpg", numbers))


@layout(boxes=True, splits=False)
def cvat_voc():
    pictures("JPEGImages/batch/{n}.jpg")
    rows("labelmap.txt", "# label:color_rgb:parts:actions", "background:0,0,0::", "bolt:1,2,3::")
    rows("ImageSets/Main/default.txt", *(f"batch/{n}" for n in ALL))
    for n in ALL:
        write(f"Annotations/batch/{n}.xml", voc(n, f"batch/{n}.jpg"))


@layout(boxes=True, splits=False)
def cvat_ultralytics():
    pictures("images/train/{n}.png")
    write("data.yaml", "names:\n  0: bolt\n  1: nut\npath: .\ntrain: train.txt\n")
    rows("train.txt", *(f"data/images/train/{n}.png" for n in ALL))
    for n in ALL:
        write(f"labels/train/{n}.txt", yolo(n))


@layout(boxes=False, splits=False)
def cvat_ultralytics_classes():
    pictures("train/{name}/{n}.jpg")
    write(
        "train/labels.json",
        {str(n): {"path": f"{name_of(n)}/{n}.jpg", "labels": [name_of(n)]} for n in ALL},
    )


@layout(boxes=True, splits=False)
def label_studio_yolo():
    pictures("images/0badc0de-{n}.jpg")
    rows("classes.txt", *NAMES)
    write(
        "notes.json",
        {"categories": [{"id": 0, "name": "bolt"}, {"id": 1, "name": "nut"}], "info": {}},
    )
    for n in ALL:
        write(f"labels/0badc0de-{n}.txt", yolo(n))


@layout(boxes=True, splits=False)
def label_studio_coco():
    pictures("images/0badc0de-{n}.jpg")
    write("result.json", coco("../../media/upload/3/0badc0de-{n}.jpg", first=0))


@layout(boxes=True, splits=False)
def label_studio_json():
    def task(n):
        left, top, width, height = corner_and_size(n)
        value = {
            "x": 100 * left / WIDTH,
            "y": 100 * top / HEIGHT,
            "width": 100 * width / WIDTH,
            "height": 100 * height / HEIGHT,
            "rotation": 0,
            "rectanglelabels": [name_of(n)],
        }
        result = {"original_width": WIDTH, "original_height": HEIGHT, "value": value}
        return {
            "id": n,
            "annotations": [{"result": [result]}],
            "data": {"image": f"/data/upload/3/0badc0de-im{n}.jpg"},
        }

    pictures("photos/im{n}.jpg")
    write("project-3-at-2024-05-01.json", list(map(task, ALL)))


@layout(boxes=False, splits=False)
def label_studio_csv():
    pictures("photos/im{n}.jpg")
    rows(
        "project-3-at-2024-05-01.csv",
        "annotation_id,annotator,choice,created_at,id,image,lead_time,updated_at",
        *(
            f"{n},1,{name_of(n)},2024-05-01,{n},/data/upload/3/0badc0de-im{n}.jpg,2.{n},2024-05-01"
            for n in ALL
        ),
    )


@layout(boxes=True, splits=False)
def label_img_with_a_save_folder():
    pictures("photos/{n}.jpg")
    rows("saved/classes.txt", *NAMES)
    for n in ALL:
        write(f"saved/{n}.txt", yolo(n))


@layout(boxes=True, splits=False)
def label_img_create_ml():
    pictures("{n}.jpg")
    for n in ALL:
        box = dict(
            zip(("x", "y", "width", "height"), fractions(n) * ((WIDTH, HEIGHT) * 2), strict=True)
        )
        write(
            f"{n}.json",
            [{"image": f"{n}.jpg", "annotations": [{"label": name_of(n), "coordinates": box}]}],
        )


@layout(boxes=True, splits=False)
def labelme():
    pictures("{n}.jpg")
    for n in ALL:
        shape = {
            "label": name_of(n),
            "points": [corners(n)[2:], corners(n)[:2]],
            "shape_type": "rectangle",
        }
        write(
            f"{n}.json",
            {
                "version": "5.4.1",
                "shapes": [shape],
                "imagePath": f"{n}.jpg",
                "imageData": None,
                "imageHeight": HEIGHT,
                "imageWidth": WIDTH,
            },
        )


@layout(boxes=True, splits=False)
def make_sense_csv():
    pictures("{n}.jpg")
    rows(
        "labels_my-project.csv",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
        *(joined(name_of(n), *corner_and_size(n), f"{n}.jpg", WIDTH, HEIGHT) for n in ALL),
    )


@layout(boxes=True, splits=False)
def vott_csv():
    pictures("vott-csv-export/im {n}.jpg")
    rows(
        "vott-csv-export/parts-export.csv",
        '"image","xmin","ymin","xmax","ymax","label"',
        *(joined(f'"im%20{n}.jpg"', *corners(n), f'"{name_of(n)}"') for n in ALL),
    )


@layout(boxes=False, splits=True)
def fiftyone_classes():
    for split, numbers in (("train", TRAIN), ("validation", VALID)):
        pictures(split + "/data/{n:06}.jpg", numbers)
        write(
            f"{split}/labels.json",
            {"classes": NAMES, "labels": {f"{n:06}": n % 2 for n in numbers}},
        )


@layout(boxes=True, splits=True)
def fiftyone_coco():
    for split, numbers in (("train", TRAIN), ("validation", VALID)):
        pictures(split + "/data/{n:06}.jpg", numbers)
        write(f"{split}/labels.json", coco("{n:06}.jpg", numbers))


@layout(boxes=True, splits=False)
def fiftyone_voc():
    pictures("data/{n}.jpg")
    for n in ALL:
        write(f"labels/{n}.xml", voc(n, f"{n}.jpg"))


@layout(boxes=True, splits=False)
def fiftyone_yolo():
    pictures("data/{n}.jpg")
    rows("obj.names", *NAMES)
    rows("images.txt", *(f"data/{n}.jpg" for n in ALL))
    for n in ALL:
        write(f"data/{n}.txt", yolo(n))


@layout(boxes=False, splits=False)
def kaggle_dog_breeds():
    pictures("train/0f{n}c.jpg")
    pictures("test/9e{n}d.jpg", (20, 21))
    rows("labels.csv", "id,breed", *(f"0f{n}c,{name_of(n)}" for n in ALL))
    rows("sample_submission.csv", "id,bolt,nut", "9e20d,0.5,0.5", "9e21d,0.5,0.5")


@layout(boxes=False, splits=False, names=False)
def kaggle_retinas():
    pictures("train_images/0f{n}c.png")
    pictures("test_images/9e{n}d.png", (20, 21))
    rows("train.csv", "id_code,diagnosis", *(f"0f{n}c,{n % 2}" for n in ALL))
    rows("test.csv", "id_code", "9e20d", "9e21d")
    rows("sample_submission.csv", "id_code,diagnosis", "9e20d,0", "9e21d,0")


@layout(boxes=False, splits=False)
def kaggle_digits_with_one_name_in_both_splits():
    pictures("train/{n}.png")
    for n in ALL[:4]:
        picture(f"test/{n}.png", 20)
    rows("trainLabels.csv", "id,label", *(f"{n},{name_of(n)}" for n in ALL))


@layout(boxes=False, splits=True)
def kaggle_birds():
    pictures("train/{name}/{n}.jpg", TRAIN)
    pictures("valid/{name}/{n}.jpg", VALID)
    splits = ["train" if n in TRAIN else "valid" for n in ALL]
    rows(
        "birds.csv",
        "class id,filepaths,labels,data set",
        *(f"{n % 2},{splits[n]}/{name_of(n)}/{n}.jpg,{name_of(n)},{splits[n]}" for n in ALL),
    )


@layout(boxes=False, splits=False)
def kaggle_radiographs_with_masks():
    pictures("Radiography/{name}/images/{name}-{n}.png")
    for n in ALL:
        picture(f"Radiography/{name_of(n)}/masks/{name_of(n)}-{n}.png", 20)


@layout(boxes=False, splits=True)
def kaggle_chest_xray_unpacked_twice():
    for home in ("chest", "chest/chest"):
        pictures(home + "/train/{name}/{n}.jpeg", TRAIN)
        pictures(home + "/val/{name}/{n}.jpeg", VALID)
    write("chest/__MACOSX/chest/train/bolt/._0.jpeg", "resource fork")


@layout(boxes=True, splits=False)
def kaggle_face_masks():
    pictures("images/maks{n}.png")
    for n in ALL:
        write(f"annotations/maks{n}.xml", voc(n, f"maks{n}.png"))


@layout(boxes=False, splits=True)
def food_101():
    pictures("food/images/{name}/10{n}.jpg")
    rows("food/meta/classes.txt", *NAMES)
    for split, numbers in (("train", TRAIN), ("test", VALID)):
        rows(f"food/meta/{split}.txt", *(f"{name_of(n)}/10{n}" for n in numbers))
        write(f"food/meta/{split}.json", {name: [] for name in NAMES})


@layout(boxes=False, splits=True)
def tiny_imagenet():
    pictures("train/{name}/images/{name}_{n}.JPEG", TRAIN)
    pictures("val/images/val_{n}.JPEG", VALID)
    pictures("test/images/test_{n}.JPEG", (20, 21))
    rows("wnids.txt", *NAMES)
    rows("train/bolt/bolt_boxes.txt", "bolt_0.JPEG\t0\t1\t20\t9")
    rows(
        "val/val_annotations.txt",
        *(joined(f"val_{n}.JPEG", name_of(n), *corners(n), by="\t") for n in VALID),
    )


@layout(boxes=False, splits=True)
def hugging_face_csv():
    for split, numbers in (("train", TRAIN), ("validation", VALID)):
        pictures(f"data/{split}/{{n}}.png", numbers)
        rows(
            f"data/{split}/metadata.csv",
            "file_name,label",
            *(f"{n}.png,{name_of(n)}" for n in numbers),
        )


@layout(boxes=False, splits=False)
def hugging_face_json_lines():
    pictures("{n}.png")
    rows(
        "metadata.jsonl",
        *(
            json.dumps({"file_name": f"{n}.png", "label": name_of(n), "text": "a part"})
            for n in ALL
        ),
    )


@layout(boxes=True, splits=True, names=False)
def hugging_face_objects():
    for split, numbers in (("train", TRAIN), ("test", VALID)):
        pictures(split + "/{n}.png", numbers)
        objects = {n: {"bbox": [corner_and_size(n)], "categories": [n % 2]} for n in numbers}
        rows(
            f"{split}/metadata.jsonl",
            *(json.dumps({"file_name": f"{n}.png", "objects": objects[n]}) for n in numbers),
        )


@pytest.mark.parametrize("is_told", [True, False], ids=["told", "guessed"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_an_export_opens_as_it_is(name, is_told, tmp_path, monkeypatch):
    make, boxes, has_splits, has_names = LAYOUTS[name]
    (home := tmp_path / "set").mkdir()
    monkeypatch.chdir(home)
    make()
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        dataset = open_data("set", boxes=boxes if is_told else None)
    assert dataset.names == (NAMES if has_names else None)
    assert hasattr(getattr(dataset.train, "source", dataset.train), "boxes") == boxes
    assert_is_whole(dataset, has_splits)


@pytest.mark.parametrize("junk", ["null", "0", "[]", '"a\\u0000"'])
@pytest.mark.parametrize("make", [label_studio_json, roboflow_create_ml, fiftyone_classes, labelme])
def test_any_value_in_a_json_export_is_read_or_refused_by_name(make, junk):
    make()
    file = min(Path().rglob("*.json"))
    text, refusals = file.read_text(), []
    for value in list(re.finditer(r'(?<=: )("[^"]*"|[0-9.]+)', text))[:12]:
        file.write_text(text[: value.start()] + junk + text[value.end() :])
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            try:
                open_data(".")
            except Error as error:
                refusals.append(str(error))
    assert [refusal for refusal in refusals if file.name not in refusal] == []
