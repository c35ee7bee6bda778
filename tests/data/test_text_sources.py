"""Lists and tables give the same images, however people saved them."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import open_data
from tests.data.samples import IMAGES, LABELS, NAMES, PATHS, assert_holds, faults_of, png, write


@pytest.fixture
def pictures():
    for path, image in zip(PATHS, IMAGES, strict=True):
        Path("set", path).parent.mkdir(parents=True, exist_ok=True)
        Path("set", path).write_bytes(png(image))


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
    assert sorted(faults_of("a.csv")) == [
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
    with pytest.warns(nnet.InputWarning, match="matched by their numbers"):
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
