from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import open_data
from nnet.data.dataset import with_validation

LINES = [
    f"slides/s{slide}/slide{slide}_{number}.jpg,{slide % 2}"
    for slide in range(30)
    for number in range(3 + slide % 4)
]


def held(lines=LINES, header="path,label", **options):
    Path("a.csv").write_text("\n".join([header, *lines]))
    data = open_data("a.csv", **options)
    assert sorted([*data.train.indices, *data.valid.indices]) == list(range(len(lines)))
    return {lines[index] for index in data.valid.indices}


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.9])
def test_each_class_gives_its_share_and_keeps_an_image(fraction):
    labels = np.repeat([0, 1, 2], [1000, 20, 1])
    data = with_validation({"train": [(None, label) for label in labels]}, fraction)
    assert np.bincount(data.valid.labels, minlength=3).tolist() == [
        1000 * fraction,
        20 * fraction,
        0,
    ]


def test_the_split_follows_names_and_so_survives_reordering_and_additions():
    before = held()
    assert held(LINES[::-1]) == before
    assert len(held(["new.jpg,0", *LINES]) ^ before) <= 2


@pytest.mark.parametrize("group", ["folder", "^[^_]+", r"slide(\d+)_", "Patient", None])
def test_groups_stay_whole_and_classes_in_proportion(group):
    lines = [f"{line},{line.split('/')[1]}" for line in LINES]
    chosen = held(lines, f"path,label,{'patient' if group else 'group'}", valid_group=group)
    slides = {line.split("/")[1] for line in chosen}
    assert chosen == {line for line in lines if line.split("/")[1] in slides}
    for label in (",0,", ",1,"):
        share = sum(label in line for line in chosen) / sum(label in line for line in lines)
        assert abs(share - 0.2) < 0.05


def test_large_groups_give_one_or_none():
    source = [(None, n % 2) for n in range(8)]
    assert len(with_validation({"train": source}, groups=[0] * 4 + [1] * 4).valid) == 4
    assert with_validation({"train": source}, groups=[0, 1] * 4).valid is None


def test_a_fraction_keeps_the_test_split_untouched(stripes_data):
    data = open_data(stripes_data, valid_fraction=0.25)
    assert [len(source) for source in (data.train, data.valid, data.test)] == [72, 24, 30]
    assert open_data(stripes_data, valid_fraction=0).valid is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid_fraction": 20}, "below 1, not 20"),
        ({"valid_group": "("}, "not a regular expression"),
        ({"valid_group": "patient"}, r"a\.csv:2: .*is no column of the data, and finds nothing"),
        ({"valid_group": [1, 2]}, "has 2 items"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(nnet.Error, match=message):
        held(**options)
