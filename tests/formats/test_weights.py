import struct
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet._kernels._kernel import INSTRUCTION_SETS
from tests.helpers import ROOT, assert_close, cfg_text, digest, normal

CASES = sorted((ROOT / "tests" / "darknet_cases").glob("*.cfg"))
pytestmark = pytest.mark.filterwarnings("ignore:.*does not use 'pad'")


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
@pytest.mark.parametrize("cfg", CASES, ids=lambda path: path.stem)
def test_outputs_are_darknets(cfg, isa, monkeypatch):
    monkeypatch.setenv("NNET_ISA", isa)
    with np.load(cfg.with_suffix(".npz")) as case:
        found = nnet.load(cfg, cfg.with_suffix(".weights")).predict(case["input"])
        assert found.shape == case["output"].shape
        np.testing.assert_allclose(found, case["output"], rtol=1e-4, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("cfg", CASES, ids=lambda path: path.stem)
def test_written_weights_have_darknets_bytes(cfg):
    network = nnet.load(cfg, cfg.with_suffix(".weights"))
    network.save("copy.weights")
    written = Path("copy.weights").read_bytes()
    assert struct.unpack_from("<3iQ", written) == (0, 2, 5, 0)
    assert digest(nnet.load(cfg, "copy.weights", seed=1)) == digest(network)
    if cfg.stem != "batchnorm_pj":  # which is written with AlexeyAB's extra bias
        header = 16 if cfg.stem == "header_seen32" else 20
        assert written[20:] == cfg.with_suffix(".weights").read_bytes()[header:]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], "needs a file of 3,904 bytes, but it has 3,900"),
        (lambda data: data + bytes(4), "needs a file of 3,904 bytes, but it has 3,908"),
        (lambda data: b"<!DOCTYPE html><html>", "web page"),
        (lambda data: b"", "not a Darknet weights file"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(make_cfg, damage, message):
    nnet.load(make_cfg()).save("good.weights")
    Path("bad.weights").write_bytes(damage(Path("good.weights").read_bytes()))
    with pytest.raises(nnet.Error, match=f"bad.weights: .*{message}"):
        nnet.load(make_cfg(), "bad.weights")


def test_a_backbone_loads_if_its_name_says_so(make_cfg, run):
    trained, fresh = nnet.load(make_cfg(), seed=1), nnet.load(make_cfg())
    trained.save("all.weights")
    run("partial", make_cfg(), "all.weights", "small.conv.2", 2)
    with pytest.warns(nnet.InputWarning, match="small.conv.2: loaded layers 0 to 0; the later"):
        loaded = nnet.load(make_cfg(), "small.conv.2")
    for name, parameter in loaded.parameters.items():
        expected = (trained if name.startswith("0.") else fresh).parameters[name]
        assert (parameter.value == expected.value).all()
    Path("small.conv.2").rename("cut.weights")
    with pytest.raises(nnet.Error, match=r"but it has 436; if .* end its name in .conv.1"):
        nnet.load(make_cfg(), "cut.weights")
    Path("cut.conv.2").write_bytes(Path("cut.weights").read_bytes()[:-4])
    with pytest.raises(nnet.Error, match="but it has 432"):
        nnet.load(make_cfg(), "cut.conv.2")


def test_a_header_from_2015_means_dense_weights_by_input():
    Path("old.cfg").write_text(
        cfg_text("[net] height=2 width=1 channels=2 [conn] output=3 activation=linear")
    )
    by_input, x = normal(0, 4, 3), normal(1, 5, 2, 1, 2)
    Path("old.weights").write_bytes(
        struct.pack("<3fi3f", 0.01, 0.9, 5e-4, 7, 1, 2, 3) + by_input.tobytes()
    )
    expected = x.transpose(0, 3, 1, 2).reshape(5, 4) @ by_input + (1, 2, 3)
    assert_close(nnet.load("old.cfg", "old.weights").predict(x), expected)
