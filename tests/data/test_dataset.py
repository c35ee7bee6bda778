import gzip
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import Loader, open_data
from tests.helpers import make_classes, write_idx
from tests.systems import needs_links


def test_the_bundled_sample_is_balanced():
    data = open_data("fashion-sample")
    assert np.bincount(data.train.labels).tolist() == [800] * 10
    assert np.bincount(data.test.labels).tolist() == [100] * 10
    assert (
        data.valid is data.test
        and data.names[3] == "dress"
        and data.train[0][0].shape == (28, 28, 1)
    )


def test_idx_files_may_be_gzipped_and_named_with_a_dot(stripes_data):
    expected = open_data(stripes_data)
    for path in list(stripes_data.glob("*ubyte")):
        path.with_name(path.name.replace("-idx", ".idx") + ".gz").write_bytes(
            gzip.compress(path.read_bytes())
        )
        path.unlink()
    found = open_data(stripes_data)
    assert (found.train.images == expected.train.images).all() and len(found.valid) == 30
    assert len(open_data(stripes_data / "train-images.idx3-ubyte.gz").unsplit) == 96


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda path: path.write_bytes(path.read_bytes()[:-1]),
            "promises 96 bytes, but it holds 95",
        ),
        (lambda path: path.write_bytes(b"<html>"), "not an IDX file"),
        (lambda path: write_idx(path, np.zeros(5)), "expected 96 whole numbers"),
        (lambda path: path.unlink(), "labels are missing"),
    ],
)
def test_damaged_idx_files_are_named(stripes_data, damage, message):
    damage(stripes_data / "train-labels-idx1-ubyte")
    with pytest.raises(nnet.Error, match=f"stripes/train-.*{message}"):
        open_data(stripes_data)


def test_class_folders_are_sorted_and_a_fifth_of_each_is_held_out():
    make_classes("photos", train=10, rain=5, **{".ipynb_checkpoints": 1})
    for junk in ("Thumbs.db", "._0.PNG", "notes.txt"):
        Path("photos/rain", junk).write_text("junk")
    data = open_data("photos")
    assert data.names == ["rain", "train"]
    assert (data.train.labels.tolist(), data.valid.labels.tolist()) == (
        [0] * 4 + [1] * 8,
        [0, 1, 1],
    )
    assert sorted([*data.train.indices, *data.valid.indices]) == list(range(15))
    assert next(iter(Loader(data.train, 4, size=(4, 4)))).images.shape == (4, 4, 4, 3)


def test_splits_and_trained_models_match_classes_by_name():
    make_classes("photos/train", cat=2, dog=1, eel=1)
    make_classes("photos/val", dog=2)
    make_classes("photos/test", eel=1)
    data = open_data("photos")
    assert (data.valid.labels.tolist(), data.test.labels.tolist()) == ([1, 1], [2])
    assert open_data("photos", ["eel", "dog", "ant", "cat"]).train.labels.tolist() == [3, 3, 1, 0]
    make_classes("photos/val", dogs=1)
    with pytest.raises(nnet.Error, match=r"photos/val/dogs/.*did you mean 'dog'"):
        open_data("photos")


def test_split_folders_are_never_taken_for_classes():
    make_classes("photos/Testing", cat=1, dog=1)
    make_classes("photos", cat=1, dog=1)
    with pytest.raises(nnet.Error, match="has Testing/ but no train/"):
        open_data("photos")
    make_classes("photos/Training", cat=1, dog=1)
    with pytest.warns(nnet.InputWarning, match="images in cat/, dog/ are passed over"):
        assert open_data("photos").names == ["cat", "dog"]


@pytest.mark.parametrize("wrapper", ["", "unzipped/twice/"])
@pytest.mark.parametrize(
    "splits", ["training_set test_set", "seg_train seg_test", "train validate"]
)
def test_splits_as_archives_name_and_wrap_them(wrapper, splits):
    for split, count in zip(splits.split(), (3, 1), strict=True):
        make_classes(f"photos/{wrapper}{split}", cat=count, dog=count)
    data = open_data("photos")
    assert (data.names, len(data.train), len(data.valid)) == (["cat", "dog"], 6, 2)


def test_a_class_called_train_stays_one_and_unknown_splits_are_doubted():
    make_classes("vehicles", bus=1, train=1, freight_train=1)
    make_classes("vehicles/train", old=1, new=1)
    assert len(open_data("vehicles").unsplit) == 5
    for split in ("learn", "exam"):
        make_classes(f"photos/{split}", cat=1, dog=1)
    with pytest.warns(nnet.InputWarning, match="though each holds cat/, dog/"):
        open_data("photos")


@needs_links
def test_links_are_followed_once_and_unreadable_kinds_are_counted():
    make_classes("photos", cat=1, dog=1)
    make_classes("elsewhere", more=2)
    Path("photos/cat/more").symlink_to("../../elsewhere/more")
    Path("photos/cat/more/loop").symlink_to(Path("photos").resolve())
    Path("photos/dog/a.JXL").touch()
    with pytest.warns(nnet.InputWarning, match=r"photos: files are passed over \(1 with \.jxl\)"):
        assert open_data("photos").unsplit.labels.tolist() == [0, 0, 0, 1]


def test_what_is_not_data_is_named():
    Path("empty").mkdir()
    for name, message in [("absent", "no such file"), ("empty", "found no data")]:
        with pytest.raises(nnet.Error, match=f"{name}: .*{message}"):
            open_data(name)


def test_names_files(stripes_data):
    path = stripes_data / "classes.names"
    path.write_bytes("\ufeffa b \r\né\r\nc\r\n\r\n".encode())
    assert open_data(stripes_data).names == ["a b", "é", "c"]
    path.write_text("a\n\nb\n")
    with pytest.raises(nnet.Error, match=r"classes\.names:2: a blank line"):
        open_data(stripes_data)
