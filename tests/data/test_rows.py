"""Tables of several labels and of measurements."""

from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import open_data
from nnet.data.dataset import account_of
from tests.tasks.spots import save, spots

NAN = float("nan")


def opened(header, *rows, delimiter=",", **keys):
    for number in range(len(rows)):
        save(spots(number)[0], f"{number}.png")
    lines = [
        f"file{delimiter}{header}",
        *(f"{n}.png{delimiter}{row}" for n, row in enumerate(rows)),
    ]
    Path("table.csv").write_text("\n".join(lines), encoding="utf-8")
    return open_data("table.csv", valid_fraction=0, **keys)


@pytest.mark.parametrize(
    ("header", "rows", "keys"),
    [
        ("sea,sky", ["1,1", "0,0", "0,1"], {}),
        ("sea,sky,id", ["TRUE,true,4", ",,5", "0,1.0,6"], {}),
        ("sea,sky,depth", ["1,1,4", "0,0,5", "0,1,6"], {"label_column": "sea,sky"}),
        ("tags", ["sky sea", "", "sky"], {"label_separator": " "}),
        ("tags", ["sky | sea", "NA", "sky"], {"targets": "labels"}),
        ("tags", ['"sky, sea"', "", "sky"], {"targets": "labels"}),
        ("tags", ["\"['sky', 'sea']\"", "[]", "['sky']"], {"targets": "labels"}),
    ],
)
def test_labels(header, rows, keys):
    dataset = opened(header, *rows, **keys)
    assert dataset.names == ["sea", "sky"]
    assert dataset.train.labels.tolist() == [[1, 1], [0, 0], [0, 1]]


def test_a_models_names_set_the_order_of_the_columns():
    dataset = opened("sea,sky", "1,1", "0,1", names=["sky", "sea"])
    assert dataset.train.labels.tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize(
    ("cells", "delimiter", "values"),
    [
        (["1,5", "", "-2", "1,234"], ";", [1.5, NAN, -2, 1.234]),
        (["987,5", "1.234", "1.250,5", "2"], ";", [987.5, 1234, 1250.5, 2]),
        (['"1,5"', "NA", "1e3", '"1,234"'], ",", [1.5, NAN, 1000, 1.234]),
        (
            ["1.234,5", "1 234,5", "\u22122", "1700000000.25"],
            ";",
            [1234.5, 1234.5, -2, 1700000000.25],
        ),
    ],
)
def test_measurements(cells, delimiter, values):
    dataset = opened("weight", *cells, delimiter=delimiter, targets="measurements")
    assert dataset.names == ["weight"]
    np.testing.assert_array_equal(dataset.train.labels[:, 0], values)
    assert (
        any("1 empty cell" in note for note in account_of(dataset).notes) == np.isnan(values).any()
    )


@pytest.mark.parametrize(
    ("header", "rows", "keys", "message"),
    [
        ("kg", ["1", "12 kg"], {"targets": "measurements"}, "table.csv:3: its kg is '12 kg'"),
        ("kg", ["1", '"1,234"'], {"targets": "measurements"}, ":3: .*thousands or decimals"),
        ("kg", ["1", "1e999"], {"targets": "measurements"}, ":3: its kg"),
        ("plant,weight", ["1,20 g", "2,30 g"], {"targets": "measurements"}, "cannot tell which"),
        ("kg", ["950", "1.200"], {"targets": "measurements", "delimiter": ";"}, "thousands or"),
        ("kg,cm", ["1,2", "3,4"], {"targets": "measurements"}, "label_column=kg,cm"),
        ("a,b", ["1,1", "0,2", "1,0"], {"targets": "labels"}, ":3: its b is '2'"),
        (
            "tags",
            ["red car", "blue car"],
            {"targets": "labels"},
            "one label or several; .*label_separator",
        ),
        ("tags", ["a|b", "c"], {"targets": "labels", "names": ["a", "b"]}, "no class 'c'"),
        ("a,b", ["1,1", "0,1"], {"names": ["a", "b", "c"]}, "no column 'c'"),
    ],
)
def test_what_is_doubtful_is_refused(header, rows, keys, message):
    with pytest.raises(nnet.Error, match=message):
        opened(header, *rows, **keys)


def test_a_list_gives_measurements_too():
    save(spots(0)[0], "a.png")
    save(spots(1)[0], "b.png")
    Path("list.txt").write_text("a.png 10.5\nb.png 9\n")
    assert open_data(
        "list.txt", valid_fraction=0, targets="measurements"
    ).train.labels.tolist() == [[10.5], [9]]
