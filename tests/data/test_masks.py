"""Masks in the layouts and codings that people have, and how they move with their images."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data import Loader, open_data
from nnet.learner.learner import learner_of
from nnet.vision.masks import IGNORED
from nnet.vision.outlines import Polygons, Runs, painted
from tests.tasks.spots import COLOURS, save, spots, write_masks


def opened(**keys):
    return open_data("data", **{"valid_fraction": 0} | keys)


def assert_masks(source, expected=lambda mask: mask, count=6):
    """Each image is told by its pixels, so a mask that is joined to another's shows."""
    known = {spots(n)[0].tobytes(): spots(n)[1] for n in range(20)}
    assert len(source) == count
    for image, mask in (source[n] for n in range(count)):
        assert (mask == expected(known[image.tobytes()])).all()


def with_palette(mask, colours=COLOURS):
    picture = Image.fromarray(mask)
    picture.putpalette(colours.ravel().tolist())
    return picture


def with_own_palette(mask):
    """As an optimiser leaves it: each file lists only its own colours."""
    used, places = np.unique(mask, return_inverse=True)
    return with_palette(places.reshape(mask.shape).astype(np.uint8), COLOURS[used])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("images/{}.png", "annotations/{}_mask.png"),
        ("{}.png", "{}_mask.png"),
        ("{}_sat.png", "{}_mask.png"),
        ("image_{}.png", "mask_{}.png"),
        ("Image/{}.bmp", "GT/{}.tif"),
        ("segmentation-set/img/{}.png", "segmentation-set/labels/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("images/{}_training.tif", "1st_manual/{}_manual1.png"),
        ("leftImg8bit/ulm/u_{}_leftImg8bit.png", "gtFine/ulm/u_{}_gtFine_labelIds.png"),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
    ],
)
def test_layouts(image, mask):
    write_masks(6, f"data/{image}", f"data/{mask}")
    assert_masks(opened().train)


@pytest.mark.parametrize("form", ["data/{kind}/{split}/{{}}.png", "data/{split}/{kind}/{{}}.png"])
def test_splits_with_the_same_names(form):
    for split, first in (("train", 0), ("val", 10)):
        for number in range(6):
            for kind, array in zip(("images", "masks"), spots(first + number), strict=True):
                save(array, form.format(kind=kind, split=split).format(number))
    dataset = open_data("data")
    assert_masks(dataset.train)
    assert_masks(dataset.valid)


def test_lists_a_table_and_keys():
    write_masks(6, "data/a/{}.png", "data/b/{}.png")
    assert_masks(opened(mask_folder="b", targets="masks").train)
    Path("data/b").rename("data/masks")
    Path("pairs.csv").write_text(
        "image,mask\n" + "".join(f"data/a/{n}.png,data/masks/{n}.png\n" for n in range(6))
    )
    assert_masks(open_data("pairs.csv", valid_fraction=0).train)
    (home := Path("data/ImageSets/Segmentation")).mkdir(parents=True)
    (home / "train.txt").write_text("0\n1\n2\n")
    (home / "val.txt").write_text("4\n5\n")
    assert_masks(open_data("data").valid, count=2)


@pytest.mark.parametrize(
    ("coded", "expected", "keys"),
    [
        (lambda m: COLOURS[m], lambda m: m, {}),
        (lambda m: np.dstack([COLOURS[m], 255 * (m > 0).astype(np.uint8)]), lambda m: m, {}),
        (with_palette, lambda m: m, {}),
        (with_own_palette, lambda m: m, {}),
        (lambda m: m.astype(np.uint16), lambda m: m, {}),
        (lambda m: np.dstack([m] * 3), lambda m: m, {}),
        (lambda m: np.uint8([0, 128, 255])[m], lambda m: m, {}),
        (lambda m: np.uint8([0, 255, 255])[m], lambda m: m > 0, {}),
        (lambda m: m > 0, lambda m: m > 0, {}),
        (lambda m: np.uint8([0, 1, 255])[m], lambda m: np.uint8([0, 1, IGNORED])[m], {}),
        (
            lambda m: np.uint8([0, 1, 9])[m],
            lambda m: np.uint8([0, 1, IGNORED])[m],
            {"ignore_label": 9},
        ),
    ],
)
def test_codings(coded, expected, keys):
    write_masks(6, coded=coded)
    assert_masks(opened(**keys).train, expected)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("class_dict.csv", "name,r,g,b\nsoil,0,0,0\nrust,255,0,0\nleaf 1,0,176,0\n"),
        (
            "class_dict.csv",
            '\ufeffname;r;g;b\r\nsoil; 0; 0; 0\r\n\r\nrust;255;0;0\r\n"leaf 1";0;176;0',
        ),
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nsoil:0,0,0::\nrust:255,0,0::\nleaf 1:0,176,0::\n",
        ),
        ("label_colors.txt", "0 0 0\tsoil\n255 0 0\trust\n0 176 0\tleaf 1\n"),
        ("class_dict.csv", "b,g,r,name,id\n0,0,0,soil,7\n0,0,255.0,rust,8\n0,176,0,leaf 1,9\n"),
        ("classes.csv", "soil,#000000\nrust,#FF0000\nleaf 1,#00b000\n"),
    ],
)
def test_a_legend_names_and_numbers_the_colours(name, text):
    write_masks(6, coded=lambda m: COLOURS[m])
    Path("data", name).write_bytes(text.encode())
    dataset = opened()
    assert dataset.names == ["soil", "rust", "leaf 1"]
    assert_masks(dataset.train, lambda m: np.uint8([0, 2, 1])[m])


def smoothed(mask):
    return Image.fromarray(COLOURS[mask]).resize((31, 17), 3).resize((48, 24), 3)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (
            lambda: save(spots(5)[1][:, :40], "data/masks/5.png"),
            r"masks/5\.png: .*40x24, and its image .*48x24",
        ),
        (
            lambda: (
                save(COLOURS[spots(5)[1]], "data/masks/5.jpg") or Path("data/masks/5.png").unlink()
            ),
            r"5\.jpg: JPEG has smeared",
        ),
        (lambda: save(smoothed(spots(5)[1]), "data/masks/5.png"), r"5\.png: .*smoothed"),
        (lambda: Path("data/masks/5.png").unlink(), r"images/5\.png: this image has no mask"),
        (lambda: Path("data/masks/5.png").write_text("?"), r"5\.png: cannot read the mask"),
        (lambda: save(spots(5)[1], "data/masks/5.tif"), "its mask could be"),
        (
            lambda: Path("data/classes.txt").write_text("a\nb\n"),
            "3 classes, and there are only 2 names",
        ),
    ],
)
def test_faults_name_the_file_and_the_cause(harm, message):
    write_masks(6)
    harm()
    with pytest.raises(nnet.Error, match=message):
        opened(targets="masks")


def test_class_folders_with_masks_are_classes_unless_masks_are_asked_for():
    for first, kind in ((0, "benign"), (3, "malignant")):
        write_masks(3, f"data/{kind}/{{}}.png", f"data/{kind}/{{}}_mask.png", first=first)
    assert opened().names == ["benign", "malignant"]
    assert_masks(opened(targets="masks").train)


def rectangles(mask):
    for number in (1, 2):
        if len(rows := np.argwhere(mask == number)):
            (top, left), (bottom, right) = rows.min(0).tolist(), (rows.max(0) + 1).tolist()
            yield number, [[left, top], [right, top], [right, bottom], [left, bottom]]


@pytest.mark.parametrize("form", ["yolo", "labelme", "coco", "runs"])
def test_outlines(form):
    tools, annotations = pytest.importorskip("pycocotools.mask"), []
    for number in range(6):
        image, mask = spots(number)
        save(image, f"data/{number}.png")
        shapes = list(rectangles(mask))
        if form == "yolo":
            lines = (
                f"{n - 1} {' '.join(map(str, np.divide(p, (48, 24)).ravel()))}\n" for n, p in shapes
            )
            Path(f"data/{number}.txt").write_text("".join(lines))
            Path("data/classes.txt").write_text("green\nred\n")
        elif form == "labelme":
            drawn = [
                {"label": "green", "points": p}
                if n == 1
                else {"label": "red", "points": p[::2], "shape_type": "rectangle"}
                for n, p in shapes
            ]
            Path(f"data/{number}.json").write_text(json.dumps({"shapes": drawn}))
        for own, points in shapes:
            runs = tools.encode(np.asfortranarray(mask == own).astype(np.uint8))
            runs["counts"] = runs["counts"].decode()
            outline = runs if form == "runs" else [np.ravel(points).tolist()]
            annotations.append({"image_id": number, "category_id": own, "segmentation": outline})
    if form in ("coco", "runs"):
        images = [{"id": n, "file_name": f"{n}.png", "height": 24, "width": 48} for n in range(6)]
        categories = [{"id": 1, "name": "green"}, {"id": 2, "name": "red"}]
        Path("data/instances.json").write_text(
            json.dumps({"images": images, "categories": categories, "annotations": annotations})
        )
    dataset = opened(targets="masks")
    assert dataset.names == ["background", "green", "red"]
    assert_masks(dataset.train)
    assert_masks(opened(names=dataset.names, targets="masks").train)


def test_boxes_give_no_masks(shapes):
    with pytest.raises(nnet.Error, match="a box but no outline"):
        open_data(shapes, targets="masks")


def test_polygons_and_runs_against_pycocotools():
    tools, rng = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    points = (
        np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(60, 130, (12, 1)) + (150, 100)
    ).ravel()
    (runs,) = tools.frPyObjects([points.tolist()], 200, 300)
    theirs = painted((200, 300), [Runs.of(runs["size"], runs["counts"].decode())], [1])
    assert theirs.sum() == tools.area(runs)
    ours = painted((200, 300), [Polygons.of([points]).in_fractions((200, 300))], [1])
    assert (ours != theirs).sum() < 0.005 * theirs.sum()


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize(
    "augment",
    [
        {},
        {"flip": 1, "angle": 40},
        {"shift": 9},
        {"crop_area": 0.3, "aspect": 1.5},
        {"max_crop": 96},
    ],
)
def test_masks_move_with_their_images(resize, augment):
    source = [(COLOURS[mask], mask) for mask in (spots(n, 120, 200)[1] for n in range(8))]
    batch = next(iter(Loader(source, 8, (48, 64), augment, masks=True, resize=resize, workers=0)))
    distances = np.square(255 * batch.images[..., None, :] - COLOURS).sum(-1)
    is_inside = batch.targets != IGNORED
    assert (distances.argmin(-1) == batch.targets)[is_inside].mean() > 0.99
    assert (
        (batch.images[~is_inside] == 0.5).mean() > 0.9
        if (~is_inside).any()
        else resize == "stretch"
    )
    assert set(np.unique(batch.targets[is_inside])) == {0, 1, 2}


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
def test_a_classifier_keeps_a_long_images_ends(make_cfg, resize):
    image = np.zeros((9, 60, 1), np.uint8)
    image[:, :10] = image[:, -10:] = 255
    fit = learner_of(nnet.load(make_cfg(resize=resize))).model
    (x,), _ = fit.as_inputs([image])
    assert (x[5, [0, -1]] > 0.99).all() and x[0, 5] == (0.5 if resize == "letterbox" else 0)
    (batch,) = Loader((image[None], [0]), 1, (12, 12), resize=resize, epochs=1)
    assert (batch.images[0] == x).all()


def test_a_legends_classes_are_matched_by_name():
    write_masks(6)
    Path("data/_classes.csv").write_text("Pixel Value, Class\n0, soil\n1, leaf\n2, rust\n")
    assert_masks(
        opened(names=["soil", "rust", "moss", "leaf"]).train, lambda m: np.uint8([0, 3, 1])[m]
    )
    with pytest.raises(nnet.Error, match="legend has the class 'leaf'"):
        opened(names=["soil", "rust", "moss"])


def test_objects_of_255_are_not_ignored_for_one_odd_mask():
    write_masks(6, coded=lambda m: np.uint8([0, 255, 255])[m])
    save(np.uint8(spots(5)[1] > 0), "data/masks/5.png")
    with pytest.raises(nnet.Error, match="only 0 and 255"):
        opened()


def test_a_colour_can_be_ignored_and_values_may_start_at_one():
    write_masks(6, coded=lambda m: COLOURS[m])
    assert_masks(opened(ignore_label=2).train, lambda m: np.uint8([0, 1, IGNORED])[m])
    write_masks(6, coded=lambda m: m + 1)
    assert_masks(opened(names=["pet", "around", "border"]).train)


def test_tables_and_lists_set_the_splits_of_frames_with_the_same_names():
    for first, clip in ((0, "a"), (10, "b")):
        for number in range(3):
            for kind, array in zip(("images", "masks"), spots(first + number), strict=True):
                save(array, f"data/{kind}/{clip}/{number}.png")
    Path("data/trainval.txt").write_text("a/0\na/1\na/2\n")
    Path("data/test.txt").write_text("b/0\n")
    assert_masks(open_data("data").valid, count=1)
    for split, clip in (("train", "a"), ("val", "b")):
        rows = (f"images/{clip}/{n}.png,masks/{clip}/{n}.png\n" for n in range(2))
        Path(f"data/{split}.csv").write_text("image,mask\n" + "".join(rows))
    assert_masks(open_data("data").valid, count=2)


@pytest.mark.parametrize("far", ["1e999", "NaN", "1e308"])
def test_an_outline_beyond_any_image(far):
    save(np.zeros((4, 4), np.uint8), "data/1.png")
    shape = f'{{"label": "a", "points": [[0, 0], [2, 0], [{far}, 2]]}}'
    Path("data/1.json").write_text(f'{{"shapes": [{shape}]}}')
    with pytest.raises(nnet.Error, match=r"1\.json.*not finite"):
        open_data("data", targets="masks")
