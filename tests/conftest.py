import ctypes
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import nnet
from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet._support import arrays
from nnet.cli import main
from nnet.layers import guards
from tests.helpers import SMALL, cfg_text, stripes, write_idx
from tests.systems import IS_WINDOWS
from tests.tasks.detect.shapes import write_cfg, write_shapes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the tests need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"nnet: {Path(nnet.__file__).parent}, with {', '.join(INSTRUCTION_SETS)}"


@pytest.fixture(autouse=True)
def strict_under_address_sanitizer(monkeypatch):
    """It cannot know that the spare bytes around an aligned array are out of bounds."""
    if poison := not IS_WINDOWS and getattr(ctypes.CDLL(None), "__asan_poison_memory_region", None):
        aligned = arrays._aligned

        def guarded(allocate, count, dtype):
            # NumPy would hand a smaller block out again, poison and all.
            array = aligned(lambda size, kind: allocate(size + 1024, kind), count, dtype)
            poison(ctypes.c_void_p(array.ctypes.data + array.nbytes), ctypes.c_size_t(1024))
            return array

        monkeypatch.setattr(arrays, "_aligned", guarded)


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NNET_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_twins_from_earlier_tests():
    guards._UNSEEDED.clear()


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    return run


@pytest.fixture
def third_party():
    folder = os.environ.get("NNET_TEST_DATA")
    if not folder:
        pytest.skip("NNET_TEST_DATA does not name the folder of third-party files")
    return Path(folder)


@pytest.fixture(scope="session")
def hub_resnet():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        pytest.skip(f"Hugging Face cannot be reached: {type(error).__name__}")


@pytest.fixture
def stripes_data():
    """A folder of IDX files, in the working directory."""
    folder = Path("stripes")
    folder.mkdir()
    for seed, (split, count) in enumerate([("train", 96), ("t10k", 30)]):
        images, labels = stripes(count, seed)
        write_idx(folder / f"{split}-images-idx3-ubyte", images)
        write_idx(folder / f"{split}-labels-idx1-ubyte", labels)
    (folder / "classes.names").write_text("rows\ncolumns\nplain\n")
    return folder


@pytest.fixture
def make_cfg(stripes_data):
    """Writes a cfg for the stripes. A key replaces its default or, as None, drops it."""

    def make(layers=SMALL, name="small.cfg", **keys):
        defaults = {"height": 12, "width": 12, "channels": 1, "batch": 16, "max_batches": 24}
        defaults |= {"learning_rate": 0.02, "data": "stripes", "flip": 1, "shift": 1}
        net = " ".join(f"{k}={v}" for k, v in (defaults | keys).items() if v is not None)
        Path(name).write_text(cfg_text(f"[net] {net} {layers}"))
        return name

    return make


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
