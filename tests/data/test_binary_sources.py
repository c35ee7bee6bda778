"""Arrays, records and shards, as other programs write them."""

import gzip
import hashlib
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import Loader, open_data
from nnet.data.sources import arrays, shards
from nnet.data.sources.array_files import FileRows
from nnet.data.sources.tfrecord import _features, _field, record_of
from tests.data.samples import IMAGES, LABELS, NAMES, assert_holds, faults_of, png, write


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def records(first=0):
    pairs = zip(IMAGES, LABELS.tolist(), strict=True)
    return [record_of({"image/encoded": png(x), "image/class/label": y + first}) for x, y in pairs]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, np.save])
@pytest.mark.parametrize(
    ("names", "x", "y"),
    [
        (("x_train", "y_train"), IMAGES, LABELS),
        (("train_images", "train_labels"), IMAGES.transpose(0, 3, 1, 2).copy(), LABELS[:, None]),
        (("X", "Y"), np.asfortranarray(IMAGES), np.eye(3)[LABELS]),
        (("data", "target"), IMAGES.reshape(6, -1), np.array(NAMES)[LABELS]),
    ],
)
def test_numpy_arrays(monkeypatch, is_large, save, names, x, y):
    if is_large:
        monkeypatch.setattr(arrays, "READ_WHOLE_BYTES", 0)
    if x.shape[1:] == (3, 4, 4):  # a width of 4 could be channels
        x = np.concatenate([x, x], 3)
    if save is np.save:
        for name, array in zip(names, (x, y), strict=True):
            np.save(name, array)
    else:
        save("a.npz", **dict(zip(names, (x, y), strict=True)))
    for location in (".", f"{names[0]}.npy" if save is np.save else "a.npz"):
        source = open_data(location).unsplit
        assert_holds(
            source, np.concatenate([IMAGES, IMAGES], 2) if x.size > IMAGES.size else IMAGES
        )
        is_left_on_disk = is_large and save is not np.savez_compressed and x.flags.c_contiguous
        assert isinstance(source.images, FileRows) == is_left_on_disk
        batch = next(iter(Loader(source, 6, sampler="sequential")))
        assert (np.round(255 * batch.images) == np.asarray(source.images)).all()


def test_nothing_is_unpickled():
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    np.savez("a.npz", x=IMAGES, y=np.array([Trap()] * 6))
    np.savez_compressed("b.npz", x=IMAGES, y=np.array([Trap()] * 6))
    for name in ("a.npz", "b.npz"):
        with pytest.raises(nnet.Error, match=f"{name}: y: it holds Python objects"):
            open_data(name)
    assert not Path("sprung").exists()


def test_an_npz_has_splits_and_damage_is_named():
    np.savez("a.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    assert len(open_data("a.npz").test) == 2
    np.save("x.npy", IMAGES)
    with pytest.raises(nnet.Error, match=r"x\.npy: it has no labels"):
        open_data("x.npy")
    np.save("y.npy", LABELS)
    for name in ("a.npz", "x.npy"):
        Path(name).write_bytes(Path(name).read_bytes()[:-30])
        with pytest.raises(nnet.Error, match=f"{name}: this is not"):
            open_data(name)


@pytest.mark.parametrize(
    ("files", "labels"),
    [(["data_batch_1", "data_batch_2", "test_batch"], 1), (["train", "test"], 2)],
)
def test_cifar(files, labels):
    images = np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), np.uint8)
    rows = np.hstack(
        [np.full((6, labels - 1), 9), LABELS[:, None], images.transpose(0, 3, 1, 2).reshape(6, -1)]
    )
    write("cifar/bin/batches.meta.txt", [*NAMES, ""])
    for name, part in zip(files, [*np.split(rows, len(files) - 1), rows[:1]], strict=True):
        part.astype(np.uint8).tofile(f"cifar/bin/{name}.bin")
    data = open_data("cifar")
    assert data.names == NAMES and len(data.test) == 1
    assert_holds(data.train, images)
    Path(f"cifar/bin/{files[0]}.bin").write_bytes(bytes(5000))
    with pytest.raises(nnet.Error, match="5,000 bytes are no whole number of CIFAR records"):
        open_data("cifar")


def test_a_record_is_what_protobuf_and_tensorflows_framing_give():
    # Checked against protobuf's parser and the tfrecord package's checksums.
    assert record_of({"image/encoded": b"abc", "image/class/label": 300}).hex() == (
        "39000000000000008b0737f10a370a180a0d696d6167652f656e636f64656412070a050a0361"
        "62630a1b0a11696d6167652f636c6173732f6c6162656c12061a040a02ac022ac76ace"
    )


def test_tfrecords_with_and_without_an_index():
    Path("set/val").mkdir(parents=True)
    Path("set/train").mkdir()
    parts = {"train/part-00000-of-00002": slice(4), "train/part-00001-of-00002": slice(4, 6)}
    for name, part in (parts | {"val/a.tfrecords": slice(1)}).items():
        Path("set", name).write_bytes(b"".join(records(first=1)[part]))
    sizes = [len(record) for record in records()[:4]]
    index = [f"{sum(sizes[:n])} {size}" for n, size in enumerate(sizes)]
    write("set/train/part-00000-of-00002.idx", index, "\r\n")
    data = open_data("set", first_label=1)
    assert_holds(data.train)
    assert len(data.valid) == 1 and len(list(Path("set").rglob("*.idx"))) == 1
    write("set/train/part-00000-of-00002.idx", ["0 99"])
    with pytest.raises(nnet.Error, match=r"\.idx:1: this is not the index of .* remove it"):
        open_data("set")


def test_damaged_tfrecords_are_named():
    content = bytearray(b"".join(records()))
    content[len(records()[0]) + 60] ^= 1
    Path("a.tfrecord").write_bytes(content)
    with pytest.raises(nnet.Error, match=r"a\.tfrecord: record 1: .*checksum is wrong"):
        open_data("a.tfrecord").unsplit[1]
    for damaged in (content[:-1], gzip.compress(content), struct.pack("<QI", 2**62, 0)):
        Path("a.tfrecord").write_bytes(damaged)
        with pytest.raises(nnet.Error, match=r"a\.tfrecord: at byte .* cut short"):
            open_data("a.tfrecord")


def test_tar_shards():
    members = {"._0.png": b"junk"}
    for number, (image, label) in enumerate(zip(IMAGES, LABELS.tolist(), strict=True)):
        members[f"a b/{number}.PNG"] = png(image)
        if number % 2:
            members[f"a b/{number}.cls"] = b"%d\r\n" % label
        else:
            members[f"a b/{number}.json"] = json.dumps({"label": label}).encode()
    items = list(members.items())
    write_tar("train-0.tar", dict(items[:5]))
    write_tar("train-1.tar", dict(items[5:]))
    write_tar("val-0.tar", dict(items[:3]))
    data = open_data(".")
    assert_holds(data.train)
    assert len(data.valid) == 1 and data.train.describe(2) == "train-1.tar: a b/2.PNG"
    write_tar("a.tar", dict(items[:4]))
    (fault,) = faults_of("a.tar")
    assert fault.startswith("a.tar: a b/1.PNG has no label")
    write_tar("b.tar", members, "w:gz")
    Path("c.tar").write_bytes(Path("train-1.tar").read_bytes()[:2048])
    for name in ("b.tar", "c.tar"):
        with pytest.raises(nnet.Error, match=f"{name}: cannot read it as an uncompressed tar"):
            open_data(name)


def test_indexes_are_cached_away_from_the_data_until_it_changes(monkeypatch, cache):
    def state():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("set").iterdir()}

    monkeypatch.setattr(shards, "KEPT_FROM", 0)
    Path("set").mkdir()
    Path("set/a.tfrecord").write_bytes(b"".join(records()))
    before = state()
    open_data("set")
    (kept,) = (cache / "indexes").iterdir()
    written = kept.stat().st_mtime_ns
    assert_holds(open_data("set").unsplit)
    assert state() == before and kept.stat().st_mtime_ns == written
    Path("set/a.tfrecord").write_bytes(b"".join(records()[:3]))
    monkeypatch.setenv("NNET_CACHE", "set/a.tfrecord/unwritable")
    assert len(open_data("set").unsplit) == 3


def test_a_records_label_may_be_one_hot_or_a_float():
    def label(kind, numbers):
        feature = _field(kind, _field(1, numbers))
        example = _field(1, _field(1, _field(1, b"label") + _field(2, feature)))
        return _features(example, (0, len(example)))["label"]

    assert label(3, bytes([0, 0, 1])) == label(2, struct.pack("<f", 2)) == 2
    assert label(3, bytes([4, 7])) is label(2, struct.pack("<f", 0.5)) is None


@pytest.mark.parametrize(
    "names",
    ["{n}.png {n}.cls", "x.png x.cls", "{n}.in.png {n}.out.cls", "a.{n}.png a.{n}.cls"],
)
def test_a_shards_members_are_grouped_as_webdataset_groups_them(names):
    with tarfile.open("a.tar", "w") as archive:
        for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
            members = [*names.format(n=number).split(), f"{number}.mask.png"]
            contents = [png(image), b"%d" % label] + [b"mask"] * names.startswith("{n}.png")
            for name, content in zip(members, contents, strict=False):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    assert_holds(open_data("a.tar").unsplit)
