"""Every layout gives the same images, however people saved it."""

import gzip
import hashlib
import io
import json
import mmap
import struct
import tarfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.data import Loader, open_data
from nnet.data.sources import shards
from nnet.data.sources.tfrecord import _features, _field, record_of

NAMES = ["cat", "hot dog", "rain"]
LABELS = np.arange(6) % 3
IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 3), np.uint8)
PATHS = [f"my pics/{NAMES[label]}/é {number}.PNG" for number, label in enumerate(LABELS)]


def png(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def pictures():
    for path, image in zip(PATHS, IMAGES, strict=True):
        Path("set", path).parent.mkdir(parents=True, exist_ok=True)
        Path("set", path).write_bytes(png(image))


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
    return faults


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def records(first=0):
    pairs = zip(IMAGES, LABELS.tolist(), strict=True)
    return [record_of({"image/encoded": png(x), "image/class/label": y + first}) for x, y in pairs]


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("{path}", NAMES),
        ("{path} {label}", None),
        ("{path}\t{label}.0  ", None),
        ("{path},{name}", NAMES),
        ('"{path}" "{name}"', NAMES),
        ("  {windows} {name}", NAMES),
        ("set/{path} {label}", None),
    ],
)
def test_lists(pictures, form, names):
    lines = [
        form.format(path=path, windows=path.replace("/", "\\"), label=label, name=NAMES[label])
        for path, label in zip(PATHS, LABELS, strict=True)
    ]
    data = open_data(write("set/all.TXT", ["# a note", *lines, "", " "], "\r\n", "utf-8-sig"))
    assert data.names == names
    assert_holds(data.unsplit)


def test_a_lists_faults_have_their_lines(pictures):
    write("set/a.txt", [f"{PATHS[0]} 0", "", PATHS[1], "gone\t.png 1"])
    assert faults_of("set/a.txt") == [
        f"set/a.txt:3: {PATHS[1]}: it has no label, unlike the first image; write PATH or PATH "
        "LABEL on every line"
    ]
    with pytest.raises(nnet.Error, match=r"a\.txt:4: gone\\t\.png: there is no such file"):
        open_data("set/a.txt", _report=print).unsplit[1]
    with pytest.raises(nnet.Error, match=r"b\.txt: this is not UTF-8 text; save it as UTF-8"):
        open_data(write("b.txt", PATHS, encoding="utf-16"))
    with pytest.raises(nnet.Error, match="nothing tells the class"):
        open_data(write("c.txt", ["images/1.jpg", "images/2.jpg"]))


def test_a_darknet_data_file(pictures):
    write("set/My Drive/train.list", [f"../{path}  " for path in PATHS], "\r\n")
    write("set/valid.list", PATHS[:2])
    write("set/test.list", ["unknown/1.jpg"])
    write("set/labels.txt", NAMES[::-1], "\r\n", "utf-8-sig")
    write("set/shown.txt", ["Rain", "Sausage", "Cat"])
    lines = ["classes = 3 # three", "train = My Drive\\train.list", "valid=valid.list", "; no"]
    lines += ["test=test.list", "labels=set/labels.txt", "names = shown.txt", "backup=/none"]
    write("set/a.data", lines, "\r\n", "utf-8-sig")
    for location in ("set/a.data", "set"):
        with pytest.warns(nnet.InputWarning, match="test split is passed over"):
            data = open_data(location)
        assert data.names == ["Rain", "Sausage", "Cat"] and data.valid.labels.tolist() == [2, 1]
        assert_holds(data.train, labels=2 - LABELS)
    write("set/b.data", ["classes=4", "train=valid.list", "valid=gone", "labels=labels.txt", "top"])
    assert [fault[:34] for fault in faults_of("set/b.data")] == [
        "set/b.data:5: expected key=value, ",
        "set/b.data:3: there is no file 'go",
        "set/labels.txt has 3 classes and s",
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("train/rain/1.jpg", "rain"),
        ("classification/train/1_cat.jpg", "cat"),
        ("x/noperson_1.jpg", "noperson"),
        ("x/person.1.jpg", "person"),
        ("x/hot_dog-3.png", "hot_dog"),
        ("dog/dog_and_cat.jpg", "dog"),
        ("cat/img_10.jpg", "cat"),
        ("x/a_10.jpg", "10"),
        ("x/dog_and_cat.jpg", "could be 'cat' or 'dog'"),
        ("cat/dog_1.jpg", "could be 'cat' or 'dog'"),
        ("location/training.jpg", "no class is its folder"),
    ],
)
def test_a_class_is_a_folder_or_whole_words_never_a_substring(path, expected):
    classes = ["rain", "cat", "person", "noperson", "dog", "hot_dog", "10", "0"]
    write("a.txt", [path])
    write("a.names", classes)
    write("a.data", ["train=a.txt", "names=a.names"])
    if expected in classes:
        assert open_data("a.data").train.labels.tolist() == [classes.index(expected)]
    else:
        with pytest.raises(nnet.Error, match=f"a.txt:1: {path}: .*{expected}"):
            open_data("a.data")


@pytest.mark.parametrize(
    ("above", "form"),
    [
        ([], "{path},{name}"),
        (["File,Kind"], '"{path}", "{name}" ,'),
        (["My pictures;", "", "Label;Image"], "{name};{path}"),
        (["sep=;", "Exported 1, 2;;", ";path;kind"], "{number};{path};{name}"),
        (["width\tpath\tclass\tnote"], "4\t{path}\t{name}\ta, b"),
        (["path"], "{path}"),
    ],
)
def test_manifests(pictures, above, form):
    rows = [form.format(number=n, path=path, name=NAMES[n % 3]) for n, path in enumerate(PATHS)]
    data = open_data(write("set/all.csv", [*above, *rows[:2], "", *rows[2:]], "\r\n", "utf-8-sig"))
    assert data.names == NAMES
    assert_holds(data.unsplit)


def test_a_manifest_may_set_the_splits(pictures):
    splits = ["train", "Train", "train", "val", "test", "test"]
    rows = [f"{path},{n % 3},{splits[n]}" for n, path in enumerate(PATHS)]
    data = open_data(write("set/a.csv", ["path,label,split", *rows]))
    assert [len(source) for source in (data.train, data.valid, data.test)] == [3, 1, 2]
    assert_holds(data.test, IMAGES[4:], [1, 2])


def test_a_competitions_folder():
    for split, numbers in (("train", range(6)), ("test", [0])):
        Path("set", split).mkdir(parents=True)
        for number in numbers:
            Path("set", split, f"{number}.png").write_bytes(png(IMAGES[number]))
    with pytest.raises(nnet.Error, match="set: nothing tells its images' classes"):
        open_data("set")
    write("set/train.csv", ["id,label", *(f"{n}.png,{n % 3}" for n in range(6))])
    write("set/test.csv", ["id", "0.png"])
    write("set/sample_submission.csv", ["id,label", "0.png,0"])
    with pytest.warns(nnet.InputWarning, match="test split is passed over"):
        assert_holds(open_data("set").unsplit)


def test_a_manifests_faults_and_doubts():
    write("a.csv", ["path,label", "a.jpg,1", "b.jpg,", "c,d.jpg,1"])
    assert faults_of("a.csv") == [
        "a.csv:3: the label is missing",
        "a.csv:4: it has 3 cells, not 2; put quotes around text with a ','",
    ]
    with pytest.raises(nnet.Error, match="which column has the labels, of age, sex"):
        open_data(write("b.csv", ["path,age,sex", "a.jpg,1,2"]))
    assert len(open_data(write("c.csv", ["a.jgp,cat", "b.jpg,cat"])).unsplit) == 2


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", [None, "named", "numbered", "last", "indexed"])
def test_rows_of_pixels(delimiter, header):
    table = [[label, *image.ravel()] for image, label in zip(IMAGES, LABELS, strict=True)]
    if header:
        table.insert(0, ["label", *(n if header == "numbered" else f"p{n}" for n in range(48))])
    if header == "last":
        table = [[*row[1:], row[0]] for row in table]
    if header == "indexed":
        table = [[n - 1 if n else "", *row] for n, row in enumerate(table)]
    lines = [delimiter.join(map(str, row)) for row in table]
    write("a.csv", ["Digits", "", *lines, delimiter * 48], "\r\n", "utf-8-sig")
    assert_holds(open_data("a.csv").unsplit)


def test_pixel_rows_of_other_shapes_and_kinds():
    write("a.csv", ["cat;0,5;0,25;1;0;0;0", '"dog";1;1;1;1;1;0'])
    data = open_data("a.csv", shape=(2, 3, 1))
    assert data.train[0][0][..., 0].tolist() == [[0.5, 0.25, 1], [0, 0, 0]]
    assert data.names == ["cat", "dog"]
    with pytest.raises(nnet.Error, match=r"a\.csv:1: 6 values are not a square image"):
        open_data("a.csv")
    assert open_data(write("b.csv", ["1,4000,0,0,7"])).train[0][0].dtype == np.uint16
    write("c.csv", ["1,9,x,9,9", "1,9,9,9,9", "1,9,9", ",9,9,9,9", "1,9,9,nan,9"])
    assert sorted(faults_of("c.csv")) == [
        "c.csv:1: column 3 is not a number",
        "c.csv:3: it has 3 cells, not 5",
        "c.csv:4: the label is missing",
        "c.csv:5: column 4 is not a number",
    ]


def is_mapped(array):
    return array is not None and (
        isinstance(array, mmap.mmap) or is_mapped(getattr(array, "base", None))
    )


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
def test_numpy_arrays(save, names, x, y):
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
        assert is_mapped(source.images) == (save is not np.savez_compressed)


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


def test_stray_files_do_not_hide_class_folders_but_split_lists_do(pictures):
    for stray in ("README.txt", "features.npy", "x.npy", "backup.tar"):
        write(f"set/my pics/{stray}", ["junk"])
        assert open_data("set/my pics").layout == "class folders"
    for table in ("train.txt", "labels.csv"):
        path = Path(write(f"set/my pics/{table}", ["junk"]))
        with pytest.warns(nnet.InputWarning, match=f"{table} is passed over"):
            assert open_data("set/my pics").layout == "class folders"
        path.unlink()
    write("set/my pics/train.txt", [f"../{path}" for path in PATHS[:4]])
    write("set/my pics/val.txt", [f"../{path}" for path in PATHS[4:]])
    assert len(open_data("set/my pics").valid) == 2


def test_numbered_classes_are_matched_to_a_models_by_name():
    np.savez("a.npz", x=IMAGES, y=LABELS)
    assert open_data("a.npz", ["0", "10", "2", "1"]).unsplit.labels.tolist() == [0, 3, 2] * 2
    write("a.names", NAMES)
    assert open_data("a.npz", NAMES[::-1]).unsplit.labels.tolist() == [2, 1, 0] * 2
    assert open_data("a.npz", ["x", "y", "z"]).unsplit.labels.tolist() == [0, 1, 2] * 2


def test_labels_written_as_floats_keep_their_numbers():
    np.savetxt("a.csv", np.c_[np.arange(12), np.full((12, 16), 7)], delimiter=",")
    assert open_data("a.csv").unsplit.labels.tolist() == list(range(12))


@pytest.mark.parametrize("mark", ["NA", "nan", "#DIV/0!", "?"])
def test_a_missing_label_among_numbers_is_a_fault(mark):
    write("a.txt", ["0.jpg 10", f"1.jpg {mark}", "2.jpg 2"])
    assert faults_of("a.txt") == [f"a.txt:2: 1.jpg: its label is '{mark}'; give it a number"]


def test_a_list_may_have_comments_and_decomposed_accents(pictures):
    lines = [f"{path} {label} # blurred" for path, label in zip(PATHS, LABELS, strict=True)]
    write("set/a.txt", [unicodedata.normalize("NFD", line) for line in ("# old.jpg 0", *lines)])
    assert_holds(open_data("set/a.txt").unsplit)


def test_pandas_numbers_a_manifests_columns(pictures):
    write("set/a.csv", ["0,1", *(f"{p},{label}" for p, label in zip(PATHS, LABELS, strict=True))])
    assert_holds(open_data("set/a.csv").unsplit)


def test_a_label_after_the_pixels_is_found_by_its_header_or_refused():
    rows = [f"0,{'9,' * 15}{number % 3}" for number in range(12)]
    write("a.csv", [",".join([*(f"p{n}" for n in range(16)), "digit"]), *rows])
    assert open_data("a.csv").unsplit.labels.tolist() == [0, 1, 2] * 4
    with pytest.raises(nnet.Error, match="column 1 is taken as the labels, but never changes"):
        open_data(write("b.csv", rows))


def test_the_splits_of_pixel_tables_share_a_scale():
    write("set/train.csv", ["0,9,9,9,510"])
    write("set/val.csv", ["0,9,9,9,255"])
    data = open_data("set")
    assert data.train[0][0].dtype == data.valid[0][0].dtype == np.uint16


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
