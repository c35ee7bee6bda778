"""Labels find their images, two readings are never chosen between, and nothing is lost unsaid."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet import InputWarning
from nnet.data import open_data
from nnet.data.copies import copy_groups
from nnet.data.dataset import account_of
from nnet.data.sources import Files
from tests.data.miniatures import (
    ALL,
    NAMES,
    TRAIN,
    VALID,
    assert_is_whole,
    coco,
    corner_and_size,
    corners,
    joined,
    name_of,
    numbers_in,
    picture,
    pictures,
    rows,
    voc,
    write,
    yolo,
)
from tests.systems import needs_links


def test_two_folders_of_the_same_names_need_image_folder():
    pictures("set/small/{n}.jpg")
    for n in ALL:
        picture(f"set/large/{n}.jpg", 20)
    rows("set/parts.csv", "id,label", *(f"{n},{name_of(n)}" for n in ALL))
    with pytest.raises(nnet.Error, match=r"set/large/0.jpg or set/small/0.jpg; set image_folder="):
        open_data("set/parts.csv")
    assert_is_whole(open_data("set/parts.csv", image_folder="small"), has_splits=False)
    with pytest.raises(nnet.Error, match="image_folder=smal: there is no such folder"):
        open_data("set/parts.csv", image_folder="smal")


def test_a_missing_image_does_not_become_another_splits():
    pictures("set/train/{n}.jpg")
    picture("set/test/5.jpg", 20)
    Path("set/train/5.jpg").unlink()
    rows("set/train.csv", "id,label", *(f"{n},{name_of(n)}" for n in ALL))
    source = open_data("set/train.csv").unsplit
    with pytest.raises(nnet.Error, match=r"train\.csv:7: 5: there is no such file"):
        source[5]


def test_columns_are_chosen_by_their_keys():
    pictures("set/{n}.jpg")
    pictures("set/{n}_side.jpg", range(20, 32))
    lines = (f"{n}.jpg,{n + 20}_side.jpg,{name_of(n)},{n % 3}" for n in ALL)
    rows("set/a.csv", "top,side,part,grade", *lines)
    with pytest.raises(nnet.Error, match="in 'top' and 'side'; choose one with image_column="):
        open_data("set/a.csv")
    with pytest.raises(nnet.Error, match=r"part, grade; choose with label_column="):
        open_data("set/a.csv", image_column="top")
    with pytest.raises(nnet.Error, match="no column 'prat' for label_column=; did you mean 'part'"):
        open_data("set/a.csv", image_column="top", label_column="prat")
    assert_is_whole(open_data("set/a.csv", image_column="Top", label_column="part"), False)


def test_a_separator_shows_cells_with_several_labels():
    pictures("set/{n}.jpg")
    rows("set/a.csv", "file,tags", "0.jpg,bolt ", "1.jpg,nut bolt")
    with pytest.raises(nnet.Error, match=r"a\.csv:3: it has both 'nut' and 'bolt'"):
        open_data("set/a.csv", label_separator=" ", targets="classes")
    dataset = open_data("set/a.csv", label_separator=" ", valid_fraction=0)
    assert (dataset.names, dataset.train.labels.tolist()) == (["bolt", "nut"], [[1, 0], [1, 1]])


def test_a_key_without_effect_is_told():
    pictures("set/{name}/{n}.jpg")
    with pytest.warns(InputWarning, match="image_column= has no effect on this data"):
        open_data("set", image_column="file")


def test_a_table_and_folders_that_disagree_are_both_named():
    for n in ALL:
        picture(f"set/{('left', 'right')[n < 6]}/{n}.jpg", n)
    rows("set/info.csv", "file,label", *(f"{n}.jpg,{name_of(n)}" for n in ALL))
    with pytest.raises(nnet.Error, match="label_column=label or label_column=folder"):
        open_data("set")
    assert_is_whole(open_data("set", label_column="label"), has_splits=False)
    assert open_data("set", label_column="folder").names == ["left", "right"]
    Path("set/left").rename("set/scans_part_1"), Path("set/right").rename("set/scans_part_2")
    assert_is_whole(open_data("set"), has_splits=False)


@pytest.mark.parametrize("pattern", ["set/{name}/SPLIT/{n}.jpg", "set/{name}/SPLIT_{n}.jpg"])
def test_paths_give_splits(pattern):
    pictures(pattern.replace("SPLIT", "train"), TRAIN)
    pictures(pattern.replace("SPLIT", "val"), VALID)
    assert_is_whole(open_data("set"), has_splits=True)
    assert_is_whole(open_data("set", valid_fraction=0.5), has_splits=False)


def test_pixels_in_one_cell_with_their_usage():
    usage = ["Training"] * 8 + ["PublicTest"] * 4 + ["PrivateTest"] * 2
    lines = (joined(n % 2, joined(*[10 + 10 * n] * 36, by=" "), use) for n, use in enumerate(usage))
    rows("fer.csv", "emotion,pixels,Usage", *lines)
    dataset = open_data("fer.csv")
    assert_is_whole(dataset, has_splits=True)
    assert (dataset.train[0][0].shape, numbers_in(dataset.test)) == ((6, 6, 1), [12, 13])


def test_images_that_no_split_has_are_counted():
    pictures("set/images/{n}.jpg")
    pictures("set/masks/{n}.png")
    rows("set/labels.csv", "file,label", *(f"{n}.jpg,{name_of(n)}" for n in TRAIN))
    with pytest.warns(InputWarning, match="the images in images/ are passed over, 4 in all"):
        dataset = open_data("set")
    assert account_of(dataset).left_out == [
        "12 images taken for masks, in masks/",
        "4 images in no split, in images/",
    ]


def test_masks_beside_their_photographs_are_no_photographs():
    pictures("set/{name}/{n}.png")
    picture("set/bolt/0_mask.png", 20), picture("set/bolt/0_mask_1.png", 20)
    assert_is_whole(open_data("set"), has_splits=False)


def test_a_class_named_like_a_structural_folder_is_suspect():
    pictures("set/{name}/{n}.jpg")
    picture("set/images/a.jpg", 20)
    with pytest.warns(InputWarning, match="images/ is taken as a class"):
        open_data("set")


def test_labels_in_two_folders_need_label_folder():
    pictures("set/images/{n}.jpg")
    for n in ALL:
        write(f"set/first/{n}.xml", voc(n)), write(f"set/second/{n}.xml", voc(n + 1))
    with pytest.raises(nnet.Error, match=r"differ; keep one, or set label_folder="):
        open_data("set", boxes=True)
    assert_is_whole(open_data("set", boxes=True, label_folder="first"), has_splits=False)


def test_a_file_of_boxes_may_name_its_image():
    pictures("set/photos/IMG_{n}.jpg")
    for n in ALL:
        write(f"set/xml/export{n}.xml", voc(n, f"IMG_{n}.jpg"))
    assert_is_whole(open_data("set", boxes=True), has_splits=False)


def test_every_year_of_a_voc_kit_keeps_its_test_images():
    for year, lists in (
        ("07", {"trainval": TRAIN[:4], "test": VALID}),
        ("12", {"trainval": TRAIN[4:]}),
    ):
        for split, numbers in lists.items():
            rows(f"kit/VOC{year}/ImageSets/Main/{split}.txt", *numbers)
            pictures(f"kit/VOC{year}/JPEGImages/{{n}}.jpg", numbers)
            pictures(f"kit/VOC{year}/SegmentationClass/{{n}}.png", numbers)
            for n in numbers:
                write(f"kit/VOC{year}/Annotations/{n}.xml", voc(n))
    assert_is_whole(open_data("kit"), has_splits=True)


def test_outlines_and_repeated_rows():
    pictures("set/{n}.jpg")
    for n in ALL:
        write(f"set/{n}.txt", yolo(n) * (1 + (n == 3)))
    rows("set/0.txt", "0 0.05 0.2 0.35 0.3 0.2 0.6")
    with pytest.warns(InputWarning, match=r"3\.txt:2: a box written twice is dropped"):
        assert_is_whole(open_data("set"), has_splits=False)


def test_cocos_ids_parents_and_turned_boxes():
    pictures("set/{n}.jpg")
    content = coco("{n}.jpg")
    content["categories"] = [{"id": 0, "name": "parts", "supercategory": "none"}] + [
        each | {"supercategory": "parts"} for each in content["categories"]
    ]
    content["annotations"][1]["category_id"] = "2"
    content["annotations"][0] |= {"bbox": [4, 2, 8, 12], "attributes": {"rotation": 90}}
    write("set/a.json", content)
    dataset = open_data("set")
    assert dataset.names == NAMES
    assert_is_whole(dataset, has_splits=False)


def test_four_numbers_that_could_be_either_form_are_refused():
    pictures("set/{n}.jpg")
    rows(
        "set/a.csv",
        "file,bbox,label",
        *(f'{n}.jpg,"{corner_and_size(n)}",{name_of(n)}' for n in ALL),
    )
    with pytest.raises(nnet.Error, match="two corners, or a corner and a size; head the column"):
        open_data("set/a.csv")
    rows(
        "set/a.csv", "file,bbox_xyxy,label", *(f'{n}.jpg,"{corners(n)}",{name_of(n)}' for n in ALL)
    )
    assert_is_whole(open_data("set/a.csv"), has_splits=False)


def test_a_yaml_may_list_images_and_name_a_split_that_is_absent():
    pictures("set/images/{n}.jpg")
    for n in ALL:
        write(f"set/labels/{n}.txt", yolo(n))
    rows("set/data.yaml", "train:", *(f"  - images/{n}.jpg" for n in ALL), "val: ../valid/images")
    with pytest.warns(InputWarning, match="so it has no validation split"):
        assert_is_whole(open_data("set"), has_splits=False)


def test_lists_of_names_that_disagree_are_reported():
    for split, numbers in (("train", TRAIN), ("val", VALID)):
        pictures(f"set/{split}/{{n}}.jpg", numbers)
        for n in numbers:
            write(f"set/{split}/{n}.txt", yolo(n))
    rows("set/train/classes.txt", "bolt"), rows("set/val/classes.txt", "bolt", "nut")
    assert open_data("set").names == NAMES
    rows("set/train/classes.txt", "nut", "bolt")
    with pytest.raises(nnet.Error, match=r"class 0 is 'nut' in set/train/classes.txt, and 'bolt'"):
        open_data("set")


def test_numbered_folders_keep_their_numbers():
    pictures("set/train/{n}/a.jpg")
    pictures("set/val/{n:03}/a.jpg")
    dataset = open_data("set")
    assert dataset.names == list(map(str, ALL))
    for source in (dataset.train, dataset.valid):
        assert all(round(image.mean() / 10) - 1 == label for image, label in source)


def test_numbers_in_one_split_and_names_in_another_are_not_matched_in_silence():
    pictures("set/{n}.jpg")
    rows("set/train.txt", *(f"{n}.jpg {name_of(n)}" for n in TRAIN))
    rows("set/val.txt", *(f"{n}.jpg {n % 2}" for n in VALID))
    with pytest.warns(InputWarning, match="the valid labels are numbers and others are names"):
        open_data("set")
    assert_is_whole(open_data("set", NAMES), has_splits=True)


@pytest.mark.parametrize("groups", [None, r"(\d+)\D*$"])
def test_copies_stay_on_one_side(groups):
    pictures("set/{name}/{n}.png", range(20))
    for n in range(20):
        shutil.copy(f"set/{name_of(n)}/{n}.png", f"set/{name_of(n)}/copy of {n + 50}.png")
    dataset = open_data("set", valid_group=groups)
    assert len(dataset.valid) == 8
    assert not set(numbers_in(dataset.train)) & set(numbers_in(dataset.valid))


def test_copies_in_arrays_stay_on_one_side():
    images = np.tile(np.arange(10, 210, 10, dtype=np.uint8), 3)[:, None, None].repeat(4, 1)
    np.savez("set.npz", x=images.repeat(4, 2), y=np.arange(60) % 2)
    dataset = open_data("set.npz")
    assert len(dataset.valid) == 12
    assert not set(numbers_in(dataset.train)) & set(numbers_in(dataset.valid))


def test_columns_of_flags_may_have_others_beside_them_and_faults_among_them():
    pictures("set/{n}.jpg")
    lines = [f"{n}.jpg,{1 - n % 2},{n % 2},seen" for n in ALL]
    rows("set/a.csv", "file,bolt,nut,remarks", *lines)
    assert_is_whole(open_data("set"), has_splits=False)
    rows("set/a.csv", "file,bolt,nut,remarks", "0.jpg,n/a,0,", *lines[1:])
    with pytest.raises(nnet.Error, match=r"a\.csv:2: expected 0 or 1, not 'n/a'"):
        open_data("set")


def test_a_column_that_nearly_gives_the_splits_is_pointed_out():
    pictures("set/{n}.jpg")
    uses = ["train"] * 8 + ["tset"] + ["test"] * 3
    rows("set/a.csv", "file,label,use", *(f"{n}.jpg,{name_of(n)},{uses[n]}" for n in ALL))
    with pytest.warns(InputWarning, match="a.csv:10: 8.jpg: its use is 'tset', so that column"):
        open_data("set")


def yolo_set(images, labels, numbers):
    pictures(f"set/{images}/{{n}}.jpg", numbers)
    for n in numbers:
        write(f"set/{labels}/{n}.txt", yolo(n))


@pytest.mark.filterwarnings("ignore:.*without an image")
def test_labels_of_another_camera_are_not_borrowed():
    yolo_set("images/a", "labels/a", TRAIN), yolo_set("images/b", "labels/c", VALID)
    with pytest.warns(InputWarning, match="4 of 12 images have no .txt file"):
        source = open_data("set").unsplit
    assert [len(source[n][1]) for n in ALL] == [1] * 8 + [0] * 4


def test_labels_of_another_split_and_predictions_are_not_borrowed():
    yolo_set("train/images", "train/labels", TRAIN), yolo_set("val/images", "runs/labels", VALID)
    with pytest.raises(nnet.Error, match="neither this image nor any other of its 4"):
        open_data("set")
    Path("set/runs/labels").rename("set/val/lables")
    assert_is_whole(open_data("set"), has_splits=True)


def test_validation_images_may_lie_among_training_images_but_not_be_them():
    pictures("set/train/{n}.jpg")
    rows("set/train.csv", "id,label", *(f"{n},{name_of(n)}" for n in TRAIN))
    rows("set/val.csv", "id,label", *(f"{n},{name_of(n)}" for n in VALID))
    assert_is_whole(open_data("set"), has_splits=True)
    rows("set/val.csv", "file,label", "val/0.jpg,nut")
    with pytest.raises(nnet.Error, match="only a training image has this name; are the valid"):
        open_data("set")


def photograph(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 40, 3), np.uint8)).save(path)


def test_photographs_are_not_taken_for_masks_by_their_names():
    pictures("faces/{name}/{n}.jpg")
    photograph("faces/bolt/0_mask.jpg"), photograph("faces/nut/no_mask/1.jpg")
    assert len(open_data("faces", valid_fraction=0).train) == 14
    yolo_set("images/with_mask", "labels/with_mask", ALL)
    photograph("set/images/without_mask/0.jpg")
    with pytest.warns(InputWarning, match="1 of 13 images have no .txt file"):
        open_data("set")


def test_a_table_of_boxes_has_its_other_columns_too():
    pictures("set/{n}.jpg")

    def table(head, cell):
        lines = (joined(f"{n}.jpg", *corners(n), cell(n)) for n in ALL)
        rows("set/a.csv", f"file,xmin,ymin,xmax,ymax,{head}", *lines)

    table("part", name_of)
    with pytest.raises(nnet.Error, match="label_column=part, or label_column=none for one class"):
        open_data("set")
    assert open_data("set", label_column="none").names == ["object"]
    table("group", lambda n: n // 3)
    assert len({n // 3 for n in numbers_in(open_data("set", valid_fraction=0.25).valid)}) == 1
    table("split", lambda n: "train" if n < 8 else "val" if n < 11 else "holdout")
    with pytest.raises(nnet.Error, match=r"11\.jpg: its split is 'holdout'"):
        open_data("set")


def test_an_ellipse_is_a_box_and_a_point_is_counted():
    picture("set/a.jpg", 0)
    size = {"original_width": 40, "original_height": 20}
    ellipse = {"x": 50, "y": 50, "radiusX": 10, "radiusY": 40, "rotation": 90, "labels": ["nut"]}
    point = {"x": 5, "y": 5, "width": 0.2, "keypointlabels": ["nut"]}
    results = [size | {"value": ellipse}, size | {"value": point}, {"type": "relation"}]
    write("set/a.json", [{"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}])
    shapes = (
        '<ellipse label="nut" cx="20" cy="10" rx="4" ry="8" rotation="90"/><points label="nut"/>'
    )
    write("set/a.xml", f'<annotations><image name="a.jpg">{shapes}</image></annotations>')
    for file in ("set/a.json", "set/a.xml"):
        with pytest.warns(InputWarning, match="drawn as a point"):
            np.testing.assert_allclose(open_data(file).train[0][1], [[0, 0.5, 0.5, 0.4, 0.4]])


def test_a_slip_in_a_yaml_does_not_lose_the_validation_split():
    yolo_set("images/train", "labels/train", TRAIN), yolo_set("images/val", "labels/val", VALID)
    rows("set/data.yaml", "train: images/train", "val: images/valid")
    with pytest.raises(nnet.Error, match=r"is it meant to be set/images/val\?"):
        open_data("set")


def test_a_missing_images_boxes_do_not_go_to_its_namesake():
    pictures("set/camera/{n}.jpg")
    Path("set/camera/1.jpg").rename("set/1.jpg")
    write("set/a.json", coco("camera/{n}.jpg"))
    with pytest.raises(nnet.Error, match=r"camera/1\.jpg: there is no such file"):
        open_data("set/a.json").unsplit[1]


def test_any_number_of_files_may_each_have_some_images_boxes():
    pictures("set/images/{n}.jpg", range(20))
    for n in range(20):
        write(f"set/tasks/{n}.json", coco("{n}.jpg", [n]))
    assert numbers_in(open_data("set").unsplit) == [*range(20)]


def test_a_first_row_without_its_path_is_named():
    pictures("set/{n}.jpg")
    rows("set/a.csv", "label,id", "bolt,", *(f"{name_of(n)},{n}" for n in ALL))
    with pytest.raises(nnet.Error, match=r"a\.csv:2: the path is missing"):
        open_data("set/a.csv")


@needs_links
def test_links_and_copies_are_one_group_and_files_that_differ_at_their_end_are_not():
    start = np.random.default_rng(0).bytes(20_000)
    for name, end in (("a", b"1"), ("b", b"2"), ("c", b"1"), ("e", b"longer")):
        Path(name).write_bytes(start + end)
    Path("d").symlink_to("a"), Path("f").symlink_to("e")
    source = Files.unlabelled([*"abcdef", "absent", "absent"])
    assert copy_groups([source]) == [[0, 2, 3], [4, 5]]
