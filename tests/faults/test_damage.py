"""A damaged file is either used or refused by name."""

import random
from pathlib import Path

import pytest

import nnet
from nnet._support import limits
from tests.faults.damage import FORMATS, attempt, damaged, write_images
from tests.tasks.detect.shapes import write_cfg


@pytest.mark.parametrize("name", FORMATS)
def test_only_our_own_error_comes_of_it(name, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda *_: 0)  # keeps networks small
    samples, rng = FORMATS[name](), random.Random(0)
    assert [sample for sample in samples if not attempt(sample, sample.content)] == []
    used = [attempt(s, damaged(s.content, rng)) for s in rng.choices(samples, k=300)]
    assert 0 < sum(used) < len(used)


def test_no_listed_name_leads_out_of_the_output_folder(run, tmp_path):
    write_images("data/deep")
    write_images("outside")
    Path("data/deep/list.txt").write_text(f"../../outside/0.png\n{tmp_path}/outside/1.png\n0.png\n")
    nnet.load(cfg := write_cfg()).save("a.weights")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    outputs = "--draw", "out/drawn", "--labels", "out/labels"
    run("predict", cfg, "--weights", "a.weights", "data/deep/list.txt", *outputs)
    after = {path: path.read_bytes() for path in Path().rglob("*.*")}
    assert len(after) == len(before) + 6
    assert {path: content for path, content in after.items() if path.parts[0] != "out"} == before


def test_a_fault_behind_a_yaml_file_names_that_file_too():
    Path("empty").mkdir()
    Path("set.yaml").write_text("train: empty\n")
    with pytest.raises(nnet.Error, match=r"set\.yaml: .*empty: found no images"):
        nnet.data.open_data("set.yaml")
