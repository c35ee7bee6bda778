import pytest

import nnet
from tests.detect.shapes import write_cfg, write_shapes


@pytest.fixture
def shapes():
    return write_shapes()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a run that has learned the shapes. Its data lies beside it."""
    home = tmp_path_factory.mktemp("trained")
    write_shapes(home / "shapes", train=160)
    cfg = write_cfg(name=home / "shapes.cfg", max_batches=400, policy="cosine", valid_every=400)
    nnet.train(cfg, out=home / "run", settings={"yolo.jitter": 0.1})
    return home / "run"
