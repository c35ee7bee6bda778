"""What is too large is refused before it is allocated."""

import gzip
import os
import re
import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet._support import cgroups, limits
from nnet.data import Loader, open_data
from tests.data.samples import IMAGES, png
from tests.helpers import ROOT, SMALL
from tests.systems import needs_ulimit
from tests.tasks.detect.shapes import write_cfg, write_images

DENSE = "[connected] output=3000 "


@pytest.fixture
def refused(monkeypatch):
    """On a machine with 200 MB to spare, and without taking a tenth of that."""
    monkeypatch.setattr(limits, "memory_limits", lambda: [])
    monkeypatch.setattr(limits, "available_memory", lambda *_: 200 << 20)

    def refused(action, message, most=20 << 20):
        tracemalloc.start()
        try:
            with pytest.raises(nnet.Error, match=message):
                action()
            assert tracemalloc.get_traced_memory()[1] < most
        finally:
            tracemalloc.stop()

    return refused


@pytest.mark.parametrize(
    ("sections", "keys", "message"),
    [
        ("[dropout] " * 10_001, {}, "at most 10,000 layers"),
        (SMALL, {"height": 50_000, "width": 50_000}, "1x50000x50000x1 has more than"),
        ("[upsample] stride=1000 [upsample] stride=1000", {}, "has more than the 2,147,483,647"),
        ("[convolutional] size=1025 pad=1", {}, "size must be a whole number from 1 to 1,024"),
        ("[maxpool] stride=99999999999", {}, "from 1 to 1,024"),
        ("[connected] output=999999999", {}, "144,999,999,855 weights are more than"),
        (DENSE * 100, {}, r"weights would need 2\d\d MB of memory, and 200 MB"),
        (SMALL, {"batch": 10**9}, "batch=1000000000: must be at least 1 and below"),
        ("[convolutional] [yolo] anchors=1,1 classes=99999999999", {}, "from 1 to 1,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_cfg(make_cfg, refused, sections, keys, message):
    cfg = make_cfg(sections, **keys)
    refused(lambda: nnet.load(cfg), rf"small\.cfg:\d+: .*{message}")


def test_layers_and_networks_in_python(refused):
    huge, large = (np.broadcast_to(np.float32(0), (n, 1024, 1024, 1)) for n in (2048, 40))
    refused(lambda: layers.MaxPool()(huge), "2048x1024x1024x1 has more than")
    refused(lambda: layers.Conv(64)(large), "40x1024x1024x64 has more than")
    refused(lambda: nnet.build([layers.Connected(3000) for _ in range(9)], (9,)), "weights would")
    net = nnet.build([layers.AvgPool(), layers.Connected(2), layers.Softmax()], huge.shape[1:])
    refused(lambda: net.train_step(huge, np.zeros(2048, int)), "has more than")
    refused(lambda: net.forward(huge), "has more than")
    refused(lambda: net.fit_classes(10**12), "from 1 to 1,000,000")
    refused(lambda: next(iter(Loader((IMAGES, range(6)), 10**5, (99, 99)))), "loader's batches")


def test_a_step_is_refused_before_its_memory_is_touched(make_cfg, refused):
    cfg = make_cfg(f"[convolutional] filters=20000 [convolutional] {SMALL}", batch=64)
    refused(lambda: nnet.train(cfg), "would need .* MB .* more subdivisions", most=100 << 20)


def test_files(refused):
    header = b"IHDR" + struct.pack(">II", 13_000, 6_000) + png(IMAGES[0])[24:29]
    checked = header + struct.pack(">I", zlib.crc32(header))
    Path("vast.png").write_bytes(png(IMAGES[0])[:12] + checked + png(IMAGES[0])[33:])
    net = nnet.load("net")
    refused(lambda: net.infer("vast.png"), r"vast\.png: the image would need 595 MB")
    for name in ("long.png", "long.txt"):
        Path(name).touch()
        os.truncate(name, 2**30 + 1)
    refused(lambda: net.infer("long.png"), r"long\.png: its 1,073,741,825 bytes are more")
    refused(lambda: open_data("long.txt"), r"long\.txt: this text would need")
    for name in ("a-images-idx3-ubyte.gz", "a-labels-idx1-ubyte.gz"):
        Path(name).write_bytes(gzip.compress(struct.pack(">HBB3I", 0, 8, 3, 10**6, 999, 999)))
    refused(lambda: open_data("a-images-idx3-ubyte.gz"), "its header promises would need")


def test_the_command_line_admits_a_cameras_pixels_and_no_more(run):
    for name, side in (("camera.png", 15_000), ("bomb.png", 17_000)):
        header = b"IHDR" + struct.pack(">II", side, side) + png(IMAGES[0])[24:29]
        checked = header + struct.pack(">I", zlib.crc32(header))
        Path(name).write_bytes(png(IMAGES[0])[:12] + checked + png(IMAGES[0])[33:])
    assert "pixels" not in run("predict", "net", "camera.png", status=2).err
    assert "289,000,000 pixels are more" in run("predict", "net", "bomb.png", status=2).err


@needs_ulimit
def test_under_a_real_cap():
    import resource

    def train(*words):
        command = [sys.executable, "-m", "nnet", "train", "net", "--threads=1", *words]
        return subprocess.run(
            [*command, "--set=max_batches=2", "--set=workers=0"],
            env=os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
            capture_output=True,
            text=True,
        )

    assert train().returncode == 0
    done = train("--set=batch=20000")
    assert done.returncode == 2 and "MB are available; use a smaller batch" in done.stderr


def test_a_containers_limit_counts(monkeypatch):
    Path("membership").write_text("0::/job\n4:memory:/job\n")
    for name, text in {"job/memory.max": "max", "memory/job/memory.limit_in_bytes": "9"}.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text + "\n")
    assert cgroups.memory_limits(Path("membership").resolve(), Path()) == [9]
    assert limits.available_memory() > 0
    monkeypatch.setattr(limits, "memory_limits", lambda: [9])
    assert limits.available_memory() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_memory_that_check_expects_covers_a_new_detectors_validation():
    write_images("photos", range(1))
    for number in range(1, 400):
        for suffix in ("png", "txt"):
            Path(f"photos/{number}.{suffix}").hardlink_to(f"photos/000.{suffix}")
    Path("photos/classes.txt").write_text("".join(f"n{number}\n" for number in range(80)))
    cfg = write_cfg(data="photos", max_batches=2, valid_fraction=0.9, valid_every=1)

    def output_of(command):
        code = f"""
import atexit, pathlib, nnet.cli
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
nnet.cli.main([{command!r}, {str(cfg)!r}, "--fit-classes"])
"""
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    expected = int(re.search(r"expected memory: (\d+) MB", output_of("check"))[1])
    peak = int(re.search(r"VmHWM:\s*(\d+)", output_of("train"))[1]) / 1024
    assert 0.5 * expected < peak < 1.15 * expected
