import struct
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet._kernel import INSTRUCTION_SETS
from tests.helpers import ROOT, digest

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


@pytest.mark.filterwarnings("ignore::nnet.InputWarning")
@pytest.mark.parametrize("name", ["cifar", "darknet", "tiny", "densenet201", "csdarknet53-omega"])
def test_published_classifiers_have_darknets_number_of_weights(third_party, name):
    rows = [
        line.split("\t") for line in (third_party / "darknet/census.tsv").read_text().splitlines()
    ]
    counts = {
        cell for row in rows if any(f"{name}.cfg" == Path(c).name for c in row) for cell in row
    }
    network = nnet.load(third_party / f"darknet/cfg/{name}.cfg")
    assert str(sum(p.value.size for p in network.parameters.values())) in counts
